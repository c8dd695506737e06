"""Device selection, and copies from a device to the host."""

import os
import re
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mnist_torch.errors import UserError, get_first_line, validate_option
from mnist_torch.utils.console import print_warning

NO_CUDA_BUILD_MESSAGE = "this build of torch has no CUDA support. Install a CUDA build from pytorch.org"
_first_job_index: int | None = None  # of the sweep jobs that this process has run


def select_device(name: str, job_index: int = 0, option: str = "trainer.device") -> torch.device:
    """Resolve a device name to a device that can run kernels.

    Args:
        name: auto, cpu, cuda, cuda:N or mps.
        job_index: The index of the sweep job. `auto` distributes a sweep's processes over the GPUs by the index of each
            one's first job, because a process keeps a 0.5 GB context on every GPU that it has used.
        option: The setting or flag to name in an error.

    Raises:
        UserError: If the name is invalid, or the requested device is absent or unusable.
    """
    validate_option(re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name), option, name, "auto, cpu, cuda, cuda:N or mps")
    if name == "mps" and not torch.backends.mps.is_available():
        raise UserError(f"{option}=mps: this machine has no Apple GPU that torch can use")
    if name in ("cpu", "mps"):
        return torch.device(name)
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return _select_automatically(gpu_count, job_index)
    index = int(name.partition(":")[2] or 0)
    if index >= gpu_count:
        cause = f"torch sees {gpu_count} CUDA device(s) on this machine" if gpu_count else _explain_missing_cuda()
        raise UserError(f"{option}={name}: {cause}")
    if failure := _probe_cuda_device(index):
        raise UserError(f"{option}={name}: {failure}")
    return torch.device("cuda", index)


def _select_automatically(gpu_count: int, job_index: int) -> torch.device:
    global _first_job_index
    if _first_job_index is None:
        _first_job_index = job_index
    for offset in range(gpu_count):
        index = (_first_job_index + offset) % gpu_count
        if not _probe_cuda_device(index):
            return torch.device("cuda", index)
    if gpu_count:
        print_warning(f"running on the CPU: {_probe_cuda_device(0)}")
    elif shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        print_warning(f"running on the CPU: {_explain_missing_cuda()}")
    return torch.device("cpu")


def _explain_missing_cuda() -> str:
    """`is_available` is false for several reasons, such as a driver that is too old. `init` reports which."""
    if not torch.backends.cuda.is_built():
        return NO_CUDA_BUILD_MESSAGE
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return f"torch sees no CUDA device. It is built for CUDA {torch.version.cuda}: {get_first_line(error)}"
    return "torch sees no CUDA device"


def _probe_cuda_device(index: int) -> str | None:
    """Run a kernel and return the failure, if any: `is_available` is also true for a GPU too old for this torch."""
    try:
        torch.ones(1, device=torch.device("cuda", index)).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch {torch.__version__} cannot run on GPU {index} ({get_first_line(error)})"
    return None


class HostCopy:
    """An asynchronous copy to the CPU of the tensors in nested dicts, lists and tuples.

    Args:
        values: A tensor or a nested container.
        convert_other: Applied to each leaf that is not a tensor.
    """

    def __init__(self, values: Any, convert_other: Callable[[Any], Any] = lambda value: value) -> None:
        self._convert_other, self._gpus = convert_other, set[torch.device]()
        self._values = self._copy_value(values)
        # An event waits for this copy alone. A device-wide wait would also invalidate another thread's graph capture.
        self._events = [torch.cuda.current_stream(gpu).record_event() for gpu in self._gpus]

    def is_ready(self) -> bool:
        """Return whether `wait` would return at once."""
        return all(event.query() for event in self._events)

    def wait(self) -> Any:
        """Return the same structure, with detached copies."""
        for event in self._events:
            event.synchronize()
        return self._values

    def _copy_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._copy_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy_value(item) for item in value]
        if isinstance(value, tuple):
            return tuple(self._copy_value(item) for item in value)
        if not isinstance(value, torch.Tensor):
            return self._convert_other(value)
        if value.is_cuda:
            self._gpus.add(value.device)
        return value.detach().to("cpu", copy=True, non_blocking=value.is_cuda)


def copy_to_cpu(values: Any, convert_other: Callable[[Any], Any] = lambda value: value) -> Any:
    """Make a `HostCopy` and wait for it, with one synchronization for each GPU."""
    return HostCopy(values, convert_other).wait()


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `array` as a tensor on `device`, without waiting for the work that is enqueued there."""
    tensor = torch.from_numpy(array)
    # A copy from pageable memory would synchronize.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
