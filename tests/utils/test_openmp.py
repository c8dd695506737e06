"""The idle thread pools that stop OpenMP from spinning under CPU contention."""

import threading

import pytest
import torch

from mnist_torch.utils import openmp
from tests.helpers.processes import wait_until

pytestmark = pytest.mark.skipif(not openmp.TASK_DIRECTORY.is_dir(), reason="needs Linux")


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)


def list_package_threads():
    return {thread.name for thread in threading.enumerate() if thread.name.startswith("mnist_torch")}


def test_limit_spinning_idle_pools_exist_only_under_contention(monkeypatch):
    total_wait_seconds, wait_seconds_per_poll = 0, 10

    def read_run_queue_seconds():
        nonlocal total_wait_seconds
        total_wait_seconds += wait_seconds_per_poll
        return total_wait_seconds

    monkeypatch.setattr(openmp, "_read_run_queue_seconds", read_run_queue_seconds)
    monkeypatch.setattr(openmp, "POLL_INTERVAL_SECONDS", 0.005)
    with openmp.limit_openmp_spinning():
        wait_until(lambda: "mnist_torch idle pool" in list_package_threads())
        wait_seconds_per_poll = 0
        wait_until(lambda: list_package_threads() == {"mnist_torch contention monitor"})
    wait_until(lambda: not list_package_threads())


def test_limit_spinning_explicit_wait_policy_starts_no_thread(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    with openmp.limit_openmp_spinning():
        assert not list_package_threads()
