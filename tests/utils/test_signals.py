"""A second SIGINT aborts a step that hangs."""

import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from mnist_torch import fit
from mnist_torch.utils.signals import DUPLICATE_SIGNAL_SECONDS, SignalHandler
from tests.helpers.processes import PAUSED_MARKER, build_environment, start_cli_process, wait_for_process, wait_until

# Key derivation is a native call that releases the GIL and checks for no signal, as a wait for a GPU is.
NATIVE_HANG_SCRIPT = f"""
import hashlib, pathlib
from mnist_torch.utils import signals
signals.ABORT_TIMEOUT_SECONDS = 0.1
with signals.SignalHandler():
    pathlib.Path({str(PAUSED_MARKER)!r}).touch()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""
SIGNAL_INTERVAL_SECONDS = 6 * DUPLICATE_SIGNAL_SECONDS
needs_posix_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT to a subprocess")


def interrupt_twice(process):
    try:
        wait_until(Path(PAUSED_MARKER).exists, process)
        for _ in range(2):
            time.sleep(SIGNAL_INTERVAL_SECONDS)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
        return wait_for_process(process)
    finally:
        process.kill()


@pytest.mark.slow
@needs_posix_signals
def test_second_sigint_aborts_a_hung_step_and_the_run_resumes(small_dataset_overrides):
    overrides = [*small_dataset_overrides, "trainer.epochs=3", "trainer.batch_size=128", "hydra.run.dir=run"]
    result = interrupt_twice(start_cli_process("train", *overrides, pause_at_step=10))
    assert result.returncode in (128 + signal.SIGINT, -signal.SIGINT)
    assert "Traceback" not in result.stderr
    assert "stopped and saved" not in result.stdout
    assert len(fit(["resume=run"]).history) == 3


@needs_posix_signals
def test_second_sigint_exits_a_process_that_hangs_in_native_code():
    command = [sys.executable, "-c", NATIVE_HANG_SCRIPT]
    result = interrupt_twice(subprocess.Popen(command, env=build_environment(), stderr=subprocess.PIPE, text=True))
    assert result.returncode == 128 + signal.SIGINT
    assert "resume=" in result.stderr


def test_signal_handler_treats_a_forwarded_sigint_as_one(monkeypatch):
    monkeypatch.setattr("mnist_torch.utils.signals.DUPLICATE_SIGNAL_SECONDS", 60)
    with SignalHandler() as handler:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
    assert handler.signal_number == signal.SIGINT


def test_signal_handler_keeps_the_wakeup_descriptor_of_an_event_loop_and_leaves_no_thread():
    threads_before = set(threading.enumerate())
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        reader.settimeout(10)
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        try:
            with SignalHandler():
                signal.raise_signal(signal.SIGINT)
        finally:
            assert signal.set_wakeup_fd(previous_descriptor) == writer.fileno()
        assert reader.recv(1)[0] == signal.SIGINT
    assert set(threading.enumerate()) <= threads_before
