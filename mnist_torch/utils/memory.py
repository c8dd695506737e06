"""Out-of-memory handling and allocator tuning."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from mnist_torch.errors import UserError

CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
# torch's CPU allocator and the CUDA libraries raise an untyped RuntimeError, which only its text identifies.
OOM_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "ALLOC_FAILED")
MMAP_THRESHOLD_BYTES = 31 * 2**20  # glibc's dynamic threshold is capped at 32 MiB; see mallopt(3)


def is_oom_error(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation on the host or on a device."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(message in str(error) for message in OOM_MESSAGES)


@contextmanager
def translate_oom_error(advice: str) -> Iterator[None]:
    """Re-raise a failed allocation as a `UserError` that ends with `advice`."""
    try:
        yield
    except Exception as error:
        if is_oom_error(error):
            raise UserError(f"out of memory: {advice}") from None
        raise


def check_host_memory(byte_count: int) -> None:
    """Fail early where Linux would overcommit and then kill the process with no message.

    Raises:
        MemoryError: If `byte_count` exceeds the physical memory or the container's limit.
    """
    limits = []
    with suppress(AttributeError):  # Windows has no sysconf, and does not overcommit
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(CGROUP_MEMORY_LIMIT_PATH.read_text()))
    if any(byte_count > limit for limit in limits):
        raise MemoryError


def raise_mmap_threshold() -> None:
    """Stop glibc from returning each step's activations to the kernel, which costs page faults in the next step.

    glibc raises its mmap and trim thresholds to the size of the largest block that has been freed.
    """
    torch.empty(MMAP_THRESHOLD_BYTES, dtype=torch.uint8)
