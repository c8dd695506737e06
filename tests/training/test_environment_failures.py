"""A full disk, and a driver that is too old."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from mnist_torch import UserError, fit
from mnist_torch.training.loggers.tensorboard import TensorBoardLogger
from mnist_torch.utils.device import select_device
from tests.helpers.processes import get_error_line, run_cli
from tests.helpers.runs import has_same_weights

OLD_DRIVER_MESSAGE = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver"


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("failing_file", ["checkpoint", "events"])
def test_full_disk_names_the_path_and_the_resume_command(run_fit, small_dataset_overrides, monkeypatch, failing_file):
    expected = run_fit("trainer.epochs=2")
    with monkeypatch.context() as patch:
        log_event = (
            raise_disk_full if failing_file == "events" else lambda *_: patch.setattr(os, "fsync", raise_disk_full)
        )
        patch.setattr(TensorBoardLogger, "log_event", log_event)
        line = get_error_line(run_cli("train", *small_dataset_overrides, "trainer.epochs=2", "hydra.run.dir=full"))
    directory = Path("full").absolute()
    assert (
        f"{directory / 'last.pt' if failing_file == 'checkpoint' else directory}: {os.strerror(errno.ENOSPC)}" in line
    )
    assert f"resume={directory}" in line
    assert has_same_weights(fit([f"resume={directory}"]).folder / "last.pt", expected.folder / "last.pt")


def test_full_disk_before_the_first_checkpoint_offers_no_resume_command(run_fit, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(UserError, match=r"could not write .*run0") as error:
        run_fit()
    assert "resume=" not in str(error.value)


@pytest.fixture
def _old_driver(monkeypatch):
    def initialize_cuda():
        raise RuntimeError(OLD_DRIVER_MESSAGE)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", initialize_cuda)


@pytest.mark.usefixtures("_old_driver")
def test_select_device_with_an_old_driver_explains_it(capsys):
    assert select_device("auto").type == "cpu"
    assert OLD_DRIVER_MESSAGE in capsys.readouterr().err
    with pytest.raises(UserError, match=r"trainer\.device=cuda: .*driver on your system is too old"):
        select_device("cuda")


@pytest.mark.usefixtures("_old_driver")
def test_select_device_with_hidden_gpus_is_silent(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert select_device("auto").type == "cpu"
    assert not capsys.readouterr().err
