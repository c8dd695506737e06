"""Processing many images in parallel.

Threads pay unless the images are tiny, because Pillow and SciPy release the GIL. Page analysis also makes hundreds of
small NumPy calls, which hold it, so a long list of photos is worth the start-up time of processes.
"""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

from mnist_torch.errors import UserError

MAX_THREADS = 4
MAX_PROCESSES, MIN_ITEMS_PER_PROCESS, ITEMS_PER_MESSAGE = 8, 100, 8
CHUNK_SIZE = 64  # bounds the number of results in memory


def map_collecting_errors[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], use_threads: bool = True
) -> Iterator[Result | UserError]:
    """Yield `function(item)` for each item in order, or the `UserError` that it raised."""

    def call_function(item: Item) -> Result | UserError:
        try:
            return function(item)
        except UserError as error:
            return UserError(str(error))  # drops the traceback, which keeps the image alive

    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(items), CHUNK_SIZE):
            yield from (pool.map if use_threads else map)(call_function, items[start : start + CHUNK_SIZE])


def map_in_parallel[Result](function: Callable[..., Result], *arguments: Sequence[object]) -> Generator[Result]:
    """Yield what `map` would, computing ahead in threads or, for many items, in processes. `function` must pickle."""
    cpu_count = _count_cpus()
    process_count = min(MAX_PROCESSES, cpu_count, len(arguments[0]) // MIN_ITEMS_PER_PROCESS)
    pool: Executor
    if process_count > 1:
        # Spawned, because forking a process that has started torch's threads can deadlock.
        pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialize_worker)
    else:
        pool = ThreadPoolExecutor(min(MAX_THREADS, cpu_count))
    try:
        yield from pool.map(function, *arguments, chunksize=ITEMS_PER_MESSAGE)
    finally:
        pool.shutdown(cancel_futures=True)


def _count_cpus() -> int:
    """A cluster's job may use fewer CPUs than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    warnings.filterwarnings("ignore", "Image size")  # Pillow's, for a photo that is within this package's limit
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker whose parent is killed would otherwise block on its queue forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
