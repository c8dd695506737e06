"""The paths that a GPU takes, run on the CPU and on the meta device."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mnist_torch import IdxDataset, fit
from mnist_torch.config.compose import compose_request
from mnist_torch.training import cuda_graph
from mnist_torch.training.batch_buffer import BatchBuffer
from mnist_torch.training.components import UserComponents
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.training.step_builder import build_step
from mnist_torch.training.step_metrics import MetricsCollector, PendingMetrics
from mnist_torch.training.trainer import Trainer
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step
from tests.helpers.steps import build_seeded_model

# Both runs have several chunks between two validations.
UNIFORM_RUN = ["model=softmax", "trainer.batch_size=4", "trainer.epochs=1.1", "trainer.favour_hard=null"]
HARD_RUN = ["model=mlp", "model.hidden=[16]", "trainer.batch_size=32", "trainer.epochs=2", "trainer.favour_hard=0.5"]
STEP_OPTIONS = ["trainer.precision=float16", "trainer.grad_clip_norm=1", "trainer.ema_decay=0.9"]
both_runs = pytest.mark.parametrize("overrides", [UNIFORM_RUN, HARD_RUN], ids=["uniform", "hard"])


class RejectHostTensors(TorchDispatchMode):
    """On the meta device, where reading a value fails, this also fails on a copy from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), f"{function} received a host tensor"
        return None if "_fused_" in str(function) else function(*args, **kwargs or {})  # which has no meta kernel


def simulate_busy_device(monkeypatch):
    """Make no chunk ever ready. Return a list that receives the number of unread chunks before each read."""
    enqueue_metrics, wait = MetricsCollector.enqueue_metrics, PendingMetrics.wait
    unread_starts, queue_lengths = [], []

    def record_enqueue(collector, start, stop):
        unread_starts.append(start)
        return enqueue_metrics(collector, start, stop)

    def record_wait(pending):
        queue_lengths.append(len(unread_starts))
        assert unread_starts.pop(0) == pending.start
        return wait(pending)

    monkeypatch.setattr(PendingMetrics, "is_ready", lambda _: False)
    monkeypatch.setattr(PendingMetrics, "wait", record_wait)
    monkeypatch.setattr(MetricsCollector, "enqueue_metrics", record_enqueue)
    return queue_lengths


def use_device_buffers(monkeypatch):
    """Make `BatchBuffer` index its buffers by a tensor, as it does on a GPU."""
    initialize = BatchBuffer.__init__

    def initialize_as_on_device(buffer, *arguments):
        initialize(buffer, *arguments)
        buffer.is_on_host = False
        buffer.block_size *= buffer.is_augmented

    monkeypatch.setattr(BatchBuffer, "__init__", initialize_as_on_device)


def assert_runs_equal(actual, expected):
    for name in ("last.pt", "best.pt"):
        assert has_same_weights(actual.folder / name, expected.folder / name)
    assert [row | {"train_seconds": 0} for row in actual.history] == [
        row | {"train_seconds": 0} for row in expected.history
    ]


@both_runs
def test_train_with_a_busy_device_enqueues_ahead_and_equals_the_serial_run(run_fit, monkeypatch, overrides):
    expected = run_fit(*overrides)
    queue_lengths = simulate_busy_device(monkeypatch)
    assert_runs_equal(run_fit(*overrides), expected)
    assert max(queue_lengths) == 2
    assert queue_lengths.count(1) == len(expected.history)  # the queue drains only for a validation


@pytest.mark.parametrize(("overrides", "step"), [(UNIFORM_RUN, 130), (HARD_RUN, 38)], ids=["uniform", "hard"])
def test_train_interrupted_with_an_unread_chunk_resumes_exactly(run_fit, monkeypatch, overrides, step):
    expected = run_fit(*overrides)
    queue_lengths = simulate_busy_device(monkeypatch)
    use_device_buffers(monkeypatch)
    interrupt_at_step(monkeypatch, step)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides)
    assert queue_lengths[-2:] == [2, 1]
    assert torch.load("run1/last.pt")["step"] == step
    assert_runs_equal(fit(["resume=run1"]), expected)


@pytest.mark.parametrize(
    ("overrides", "components"),
    [
        ([*TINY_CNN, "trainer.epochs=1.5", "data.augment.rotate=10"], {}),
        ([*HARD_RUN, "data.augment.drawn=0.05", "data.augment.shift=0.1", *STEP_OPTIONS], {}),
        (HARD_RUN, {"transform": lambda images, labels: (images.flip(0), labels.flip(0))}),
    ],
    ids=["augmented", "synthetic", "transform"],
)
def test_batch_buffer_device_path_equals_the_host_path(run_fit, monkeypatch, overrides, components):
    monkeypatch.setattr("mnist_torch.data.transforms.BatchAugmenter.get_block_size", lambda *_: 3)
    expected = run_fit(*overrides, **components)
    use_device_buffers(monkeypatch)
    assert_runs_equal(run_fit(*overrides, **components), expected)


def test_graph_warm_up_leaves_no_trace_in_the_run(run_fit, monkeypatch):
    overrides = [*TINY_CNN, "data.train_size=112", "trainer.batch_size=16", "trainer.epochs=1.5", *STEP_OPTIONS]
    overrides += ["trainer.favour_hard=0.5"]
    expected = run_fit(*overrides)

    def warm_up(trainer):
        with cuda_graph._preserve_training_state(trainer.step):
            cuda_graph.warm_up_step(trainer.step)
        return trainer.step

    use_device_buffers(monkeypatch)
    monkeypatch.setattr(Trainer, "_build_step_function", warm_up)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda _state, _device: None)
    assert_runs_equal(run_fit(*overrides), expected)
    actual_state, expected_state = (torch.load(f"run{index}/last.pt")["training"] for index in (1, 0))
    assert actual_state["loss_scaler"] == expected_state["loss_scaler"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        [*STEP_OPTIONS, "trainer.label_smoothing=0.1"],
        ["optimizer=muon", "data.augment.bend=0.05", "data.augment.hooks=0.5"],
    ],
    ids=["step_options", "augmented"],
)
def test_chunks_with_hard_example_mining_never_access_the_host(small_dataset_overrides, monkeypatch, options):
    def allocate_on_device(array, device):  # replaces the only copy that does not synchronize
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)

    for module in ("batch_buffer", "hard_example_sampler", "sampler"):
        monkeypatch.setattr(f"mnist_torch.training.{module}.copy_to_device", allocate_on_device)
    monkeypatch.setattr("mnist_torch.training.step_metrics.HostCopy", lambda values: values)
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _type, *args, **kwargs: autocast("cpu", *args, **kwargs))
    config = compose_request([*small_dataset_overrides, *HARD_RUN, *options]).config
    schedule = BatchSchedule(config, IdxDataset(config.data.root).to("meta"), np.arange(224))
    model = build_seeded_model(*HARD_RUN).to("meta")
    step = build_step(model, schedule, UserComponents(), np.ones(10))
    collector = MetricsCollector(step)
    with RejectHostTensors():
        for index in range(3):
            step.batches.prepare_batch(index)
            step()
            collector.sample_gradient_norms(index + 1)
            collector.enqueue_metrics(index, index + 1)
    assert 0 < schedule.hard_sampler.seen_count < 3 * schedule.batch_size  # some were sampled by loss
