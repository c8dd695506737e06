"""Capturing the training step as a CUDA graph."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from mnist_torch.errors import UserError, get_first_line
from mnist_torch.training.step import TrainStep
from mnist_torch.utils.memory import is_oom_error
from mnist_torch.utils.rng import get_host_rng_state


def capture_cuda_graph(step: TrainStep) -> torch.cuda.CUDAGraph:
    """Capture `step`, leaving the model, the optimizer and the random state unchanged.

    Raises:
        UserError: If the step synchronizes with the host or modifies Python state.
    """
    device = step.batches.device
    graph, main_stream, capture_stream = (
        torch.cuda.CUDAGraph(),
        torch.cuda.current_stream(),
        _get_capture_stream(device),
    )
    with _preserve_training_state(step):
        # Libraries allocate workspaces on first use, which is not allowed during capture.
        capture_stream.wait_stream(main_stream)
        with torch.cuda.stream(capture_stream):
            warm_up_step(step)
        main_stream.wait_stream(capture_stream)
        try:
            with torch.cuda.graph(graph, stream=capture_stream, capture_error_mode="thread_local"):
                step()
        except RuntimeError as error:
            # A failed capture leaves the generator in capture mode, in which every later draw on this GPU fails.
            generator = torch.cuda.default_generators[device.index]
            generator.graphsafe_set_state(generator.clone_state())
            if is_oom_error(error):
                raise
            cause = get_first_line(error.__context__ or error)
            raise UserError(f"trainer.cuda_graph=true failed, as the step cannot be captured: {cause}") from error
        finally:
            torch.cuda.set_stream(main_stream)  # a failed capture does not restore the stream
    return graph


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """All runs share one stream, because cuBLAS keeps a workspace for each stream that it has used."""
    return torch.cuda.Stream(device)


def warm_up_step(step: TrainStep) -> None:
    """Run `step` eagerly, and verify that a custom model has no side effects that a replay would skip.

    Raises:
        UserError: If the second step changes Python state. The first may initialize some.
    """
    step()
    step.batches.chunk_offset.zero_()
    if step.model.spec.is_built_in:
        return
    state_before = _get_host_state(step)
    step()
    step.batches.chunk_offset.zero_()
    for name, (_, identity) in _get_host_state(step).items():
        if name not in state_before or state_before[name][1] != identity:
            raise UserError(
                f"trainer.cuda_graph=true would train this model incorrectly: each step changes {name} in Python, "
                "which a graph replay skips. Modify tensors in place, or set trainer.cuda_graph=false"
            )


def _get_host_state(step: TrainStep) -> dict[str, tuple[object, object]]:
    """Map names to (reference, identity). The reference keeps an object alive, so that its id is not reused."""
    values: dict[str, object] = {f"the {name} random state": state for name, state in get_host_rng_state().items()}
    if step.batches.device.type != "cpu":
        values["torch's random state on the CPU"] = torch.get_rng_state().numpy().tobytes()
    for prefix, module in step.model.named_modules():
        members = vars(module) | dict(module.named_buffers(recurse=False))
        members |= dict(module.named_parameters(recurse=False))
        values |= {f"{prefix}.{name}": member for name, member in members.items() if name != "_buffers"}
    return {
        name: (copy.copy(value) if isinstance(value, list | dict) else value, _get_identity(value))
        for name, value in values.items()
    }


def _get_identity(value: object) -> object:
    if isinstance(value, dict):
        return [_get_identity(item) for item in value.values()]
    if isinstance(value, list | tuple):
        return [_get_identity(item) for item in value]
    return value if isinstance(value, int | float | str | bytes) else id(value)


@contextmanager
def _preserve_training_state(step: TrainStep) -> Iterator[None]:
    """Restore the weights, buffers, optimizer state and CUDA random state in place after the block."""
    tensors = [*step.model.parameters(), *step.model.buffers()]
    saved_tensors = [tensor.detach().clone() for tensor in tensors]
    components = [component for component in (step.optimizer, step.loss_scaler, step.weight_average) if component]
    states = [copy.deepcopy(component.state_dict()) for component in components]
    rng_state = torch.cuda.get_rng_state(step.batches.device)
    yield
    for tensor, saved in zip(tensors, saved_tensors, strict=True):
        tensor.detach().copy_(saved)
    for component, state in zip(components, states, strict=True):
        component.load_state_dict(state)
    torch.cuda.set_rng_state(rng_state, step.batches.device)
