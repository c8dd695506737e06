"""Inspecting and interrupting training runs."""

import signal

import torch

TINY_CNN = ["model=cnn", "model.widths=[8,16]", "model.hidden=[32]"]


def load_weights(checkpoint_path):
    return torch.load(checkpoint_path, weights_only=True)["model"]


def has_same_weights(first_path, second_path):
    first, second = load_weights(first_path), load_weights(second_path)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def interrupt_at_step(monkeypatch, step):
    """Make the next run in this process send itself SIGINT during `step`, counted from 1."""
    from mnist_torch.training.batch_buffer import BatchBuffer

    prepare_batch = BatchBuffer.prepare_batch
    has_interrupted = False

    def prepare_batch_and_interrupt(buffer, completed_step_count):
        nonlocal has_interrupted
        prepare_batch(buffer, completed_step_count)
        if completed_step_count >= step - 1 and not has_interrupted:
            has_interrupted = True
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(BatchBuffer, "prepare_batch", prepare_batch_and_interrupt)
