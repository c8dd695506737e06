"""Device selection, with simulated GPUs."""

import pytest
import torch

from mnist_torch import UserError
from mnist_torch.utils import device
from tests.helpers.processes import get_error_line, run_cli


def simulate_gpus(monkeypatch, gpu_count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)


def test_select_device_gpu_without_kernels_warns_or_fails(monkeypatch, capsys):
    def raise_cuda_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    simulate_gpus(monkeypatch, 1)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    assert device.select_device("auto").type == "cpu"
    [warning] = capsys.readouterr().err.splitlines()
    assert "running on the CPU" in warning
    assert "no kernel image" in warning
    with pytest.raises(UserError, match=r"trainer\.device=cuda: .*no kernel image"):
        device.select_device("cuda")


@pytest.mark.parametrize(("job_indices", "expected_gpu"), [(range(6), 0), ([1, 4, 6], 1), ([2, 5], 3)])
def test_select_device_worker_keeps_gpu_of_first_job(monkeypatch, job_indices, expected_gpu):
    simulate_gpus(monkeypatch, 4)
    monkeypatch.setattr(device, "_probe_cuda_device", lambda index: "too old" if index == 2 else None)
    monkeypatch.setattr(device, "_first_job_index", None)
    assert {device.select_device("auto", job_index).index for job_index in job_indices} == {expected_gpu}


@pytest.mark.parametrize(("command", "paths"), [("evaluate", []), ("predict", ["a.png"])])
def test_command_missing_device_is_named(softmax_run, command, paths):
    result = run_cli(command, softmax_run.folder, *paths, "--device", "cuda:99")
    assert get_error_line(result).startswith("error: device=cuda:99: ")
