"""The package exports its public names lazily."""

import subprocess
import sys

import pytest

import mnist_torch
from tests.helpers.processes import build_environment


def test_dir_lists_exactly_the_public_names():
    assert {name for name in dir(mnist_torch) if not name.startswith("__")} == set(mnist_torch.__all__) > {"fit"}


@pytest.mark.slow
def test_load_model_imports_no_training_module(cnn_run):
    script = "import sys, mnist_torch; mnist_torch.load_model(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, cnn_run.folder]
    modules = subprocess.check_output(command, env=build_environment(), text=True).split()
    assert "mnist_torch.inference" in modules
    assert "mnist_torch.training" not in modules
