"""Limiting OpenMP's busy-waiting while other processes compete for the cores.

torch's threads spin between operations, which is fastest on an idle machine. Under contention each thread spins while
the one that it waits for is descheduled, and a run takes 60 times as long. GOMP_SPINCOUNT is read when torch is
imported, which may precede this package. However, libgomp documents that it almost stops spinning while it has more
threads than cores, so idle thread pools are added for as long as contention lasts. Results are unaffected.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

TASK_DIRECTORY = Path("/proc/self/task")
SPIN_VARIABLES = {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}  # if the user sets either, it takes precedence
POLL_INTERVAL_SECONDS = 0.1
CONTENTION_THRESHOLD = 0.15  # fraction of the wall time spent in the run queue
IDLE_POLL_COUNT = 10  # polls without contention before spinning resumes
PARALLEL_REGION_SIZE = 2**17  # elements; enough for torch to start a parallel region


@contextmanager
def limit_openmp_spinning() -> Iterator[None]:
    """Monitor CPU contention in a background thread, on Linux, for the duration of the block."""
    finished = threading.Event()
    if TASK_DIRECTORY.is_dir() and torch.get_num_threads() > 1 and not SPIN_VARIABLES & os.environ.keys():
        threading.Thread(target=_monitor_contention, args=(finished,), name="mnist_torch contention monitor").start()
    try:
        yield
    finally:
        finished.set()


def _monitor_contention(finished: threading.Event) -> None:
    uncontended, idle_poll_count = threading.Event(), 0
    uncontended.set()
    previous_wait, previous_time = _read_run_queue_seconds(), time.monotonic()
    while not finished.wait(POLL_INTERVAL_SECONDS):
        wait, now = _read_run_queue_seconds(), time.monotonic()
        is_contended = wait - previous_wait > CONTENTION_THRESHOLD * (now - previous_time)
        previous_wait, previous_time = wait, now
        idle_poll_count = 0 if is_contended else idle_poll_count + 1
        if is_contended and uncontended.is_set():
            uncontended = threading.Event()
            _start_idle_thread_pools(uncontended)
        elif idle_poll_count == IDLE_POLL_COUNT:
            uncontended.set()
    uncontended.set()


def _start_idle_thread_pools(release: threading.Event) -> None:
    """Start enough pools that libgomp has more threads than there are cores."""
    pool_count = ((os.cpu_count() or 1) - 1) // max(1, torch.get_num_threads() - 1)
    for _ in range(max(1, pool_count)):
        threading.Thread(target=_create_idle_thread_pool, args=(release,), name="mnist_torch idle pool").start()


def _create_idle_thread_pool(release: threading.Event) -> None:
    torch.ones(PARALLEL_REGION_SIZE)  # creates an OpenMP thread pool that lives as long as this thread
    release.wait()


def _read_run_queue_seconds() -> float:
    """Return the total time that this process's threads have been runnable without a core."""
    nanoseconds = 0
    for task in TASK_DIRECTORY.iterdir():
        with suppress(OSError):  # the thread has exited
            nanoseconds += int((task / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9
