"""The lock that gives one process write access to a run directory."""

import errno
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mnist_torch.errors import UserError
from mnist_torch.utils.console import print_warning

# What `flock` fails with on a file system that lacks it, such as some Lustre and NFS mounts.
FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
LEASE_SECONDS = 30.0  # the holder renews its lease after each third of this
LEASE_TIMEOUT_RATIO = 1.5  # of the time that a contender waits, to LEASE_SECONDS


def acquire_run_lock(path: Path) -> AbstractContextManager[object]:
    """Acquire the operating system's lock on `path`, or a lease if the file system has no locks.

    filelock's own fallback is a marker file with a process ID. No other host can tell whether that process is alive,
    so a killed job could not be requeued on another node. A lease expires unless its holder renews it.

    Args:
        path: The lock file, in the run directory.

    Returns:
        A context manager that releases the lock.

    Raises:
        UserError: If a live process holds the lock.
    """
    try:
        return _acquire_lock_or_lease(path)
    except Timeout:
        raise UserError(f"{path.parent} is in use by a run that is still in progress") from None


def _acquire_lock_or_lease(path: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(path, fallback_to_soft=False).acquire(blocking=False)
    except OSError as error:
        if error.errno not in FLOCK_UNSUPPORTED_ERRNOS:
            raise
    return _acquire_lease(path.with_suffix(".lease"))


def _acquire_lease(path: Path) -> AbstractContextManager[object]:
    from filelock import SoftFileLease

    def report_lost_lease(_: object) -> None:
        print_warning(f"the lease {path} was lost, so another process may be writing to {path.parent}")

    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, on_compromise=report_lost_lease)
    with suppress(Timeout):
        return lease.acquire(blocking=False)
    timeout = LEASE_TIMEOUT_RATIO * LEASE_SECONDS
    print_warning(f"waiting up to {timeout:g} s for another process's lease on {path.parent} to expire")
    return lease.acquire(timeout=timeout)
