"""Deferred handling of SIGINT and SIGTERM, so that a run stops between two steps."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

DUPLICATE_SIGNAL_SECONDS = 0.05  # a wrapper such as `timeout` forwards the Ctrl-C that this process also receives
ABORT_TIMEOUT_SECONDS = 3.0  # after a second SIGINT, for the main thread to return from native code
ABORT_MESSAGE = b"aborted: the step did not return after a second Ctrl-C. Continue from last.pt with resume=\n"


class TrainingInterrupted(KeyboardInterrupt):
    """Raised after a signal, once the run has saved its checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class SignalHandler:
    """A context manager that records SIGINT and SIGTERM instead of raising or terminating.

    A second SIGINT raises `KeyboardInterrupt` at once, which aborts a step that hangs and keeps the last checkpoint.
    If the step hangs in native code, the process exits instead, unless it is an interactive session.

    Attributes:
        signal_number: The last signal received, or 0.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._first_signal_time: float | None = None

    def __enter__(self) -> Self:
        numbers = []
        if threading.current_thread() is threading.main_thread():  # no other thread may install handlers
            numbers.append(signal.SIGINT)
            # An existing SIGTERM handler stays: submitit ignores SIGTERM, as Slurm's next signal requeues the job.
            if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                numbers.append(signal.SIGTERM)
        self._cleanup = ExitStack()
        for number in numbers:
            self._cleanup.callback(signal.signal, number, signal.signal(number, self._record_signal))
        if numbers and not hasattr(sys, "ps1"):  # exiting would discard the state of a notebook or a REPL
            self._cleanup.enter_context(_run_abort_watchdog())
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def has_signal(self) -> bool:
        """Return whether a signal has been received."""
        return bool(self.signal_number)

    def _record_signal(self, number: int, _frame: object) -> None:
        if self._first_signal_time is None:
            self._first_signal_time = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_signal_time > DUPLICATE_SIGNAL_SECONDS:
            raise KeyboardInterrupt
        self.signal_number = number


@contextmanager
def _run_abort_watchdog() -> Iterator[None]:
    """Python runs no signal handler during a native call, but it writes each signal to the wakeup descriptor at once.

    The watchdog thread needs the GIL, which torch releases in its operations and while it waits for a device.
    """
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        reader.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        if previous_descriptor != -1:  # the caller's event loop needs it
            signal.set_wakeup_fd(previous_descriptor)
        thread = threading.Thread(target=_exit_after_second_signal, args=(reader,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_descriptor)
            writer.shutdown(socket.SHUT_WR)
            thread.join()


def _exit_after_second_signal(reader: socket.socket) -> None:
    """Exit the process if `reader` is still open `ABORT_TIMEOUT_SECONDS` after a repeated SIGINT."""
    first_signal_time = None
    while message := reader.recv(1):
        if first_signal_time is None:
            first_signal_time = time.monotonic() if message[0] in (signal.SIGINT, signal.SIGTERM) else None
        elif message[0] == signal.SIGINT and time.monotonic() - first_signal_time > DUPLICATE_SIGNAL_SECONDS:
            break
    deadline = time.monotonic() + ABORT_TIMEOUT_SECONDS
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        reader.settimeout(remaining_seconds)
        with suppress(TimeoutError):
            if not reader.recv(1):
                return
    with suppress(OSError):
        os.write(2, ABORT_MESSAGE)  # the main thread may hold the lock of `sys.stderr`
    os._exit(128 + signal.SIGINT)
