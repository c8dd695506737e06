"""The run lock on a file system without `flock`."""

import errno
import os
import socket

import pytest

from mnist_torch import UserError
from mnist_torch.runs.directory import RunDirectory

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def run_directory(request, monkeypatch, tmp_path):
    def raise_unsupported(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    monkeypatch.setattr("mnist_torch.runs.lock.LEASE_SECONDS", 0.4)
    monkeypatch.setattr("mnist_torch.runs.lock.LEASE_TIMEOUT_RATIO", 2)
    return RunDirectory(tmp_path / "run")


def test_lock_of_killed_process_on_another_host_expires(run_directory, monkeypatch, capsys):
    monkeypatch.setattr("mnist_torch.runs.lock.LEASE_TIMEOUT_RATIO", 50)
    lease_path = run_directory.lock_path.with_suffix(".lease")
    with run_directory.acquire_lock(is_new_run=True):
        marker = lease_path.read_text()
    lease_path.write_text(marker.replace(socket.gethostname(), "another-node"))

    with run_directory.acquire_lock(is_new_run=False):
        assert "another-node" not in lease_path.read_text()
    assert "waiting up to" in capsys.readouterr().err
    assert not list(run_directory.path.iterdir())


@pytest.mark.slow
def test_lock_of_live_process_is_not_taken_over(run_directory):
    with (
        run_directory.acquire_lock(is_new_run=True),
        pytest.raises(UserError, match="still in progress"),
        run_directory.acquire_lock(is_new_run=False),
    ):
        pass
