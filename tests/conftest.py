import itertools
import os
import shutil
import subprocess
import sys

# Tests run in parallel, and two runs are bit-identical only with the same number of threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

import mnist_torch
from tests.helpers.datasets import write_idx_dataset
from tests.helpers.processes import REPOSITORY

# Optional: the directory of a finished run with the overrides of `cnn_run`, to use instead of training one.
CNN_RUN_VARIABLE = "MNIST_TORCH_TEST_CNN_RUN"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _isolated_directories(tmp_path, monkeypatch):
    """Give each test its own working directory and download cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    # Windows ignores XDG_CACHE_HOME.
    monkeypatch.setattr("mnist_torch.data.download.user_cache_path", lambda name: tmp_path / name)


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """A function (name, build) -> directory that calls `build(directory)` once for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get_built_directory(name, build):
        directory, completion_marker = root / name, root / f"{name}.complete"
        with FileLock(root / f"{name}.lock"):
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)  # the remains of another worker's failed build
                directory.mkdir()
                build(directory)
                completion_marker.touch()
        return directory

    return get_built_directory


@pytest.fixture(scope="session")
def small_dataset_overrides(build_once):
    """Overrides for a quick CPU run on 1,000 MNIST images."""
    return [f"data.root={build_once('digits', write_idx_dataset)}", "trainer.device=cpu"]


@pytest.fixture
def run_fit(small_dataset_overrides, tmp_path):
    """A function that calls `fit` on the small dataset. Its runs are `tmp_path / "run0"`, `"run1"` and so on."""
    run_indices = itertools.count()

    def fit_small_dataset(*overrides, **components):
        run_directory = tmp_path / f"run{next(run_indices)}"
        return mnist_torch.fit([*small_dataset_overrides, f"hydra.run.dir={run_directory}", *overrides], **components)

    return fit_small_dataset


@pytest.fixture(scope="session")
def softmax_run(small_dataset_overrides, build_once):
    """The result of one epoch of softmax regression on the small dataset. Shared: do not modify its directory."""
    overrides = [*small_dataset_overrides, "trainer.epochs=1"]
    return _load_result(build_once("softmax", lambda directory: _train_model(overrides, directory)))


@pytest.fixture(scope="session")
def cnn_run(build_once):
    """The result of one epoch of `model=cnn` on MNIST. Shared: do not modify its directory."""
    if CNN_RUN_VARIABLE in os.environ:
        return _load_result(os.environ[CNN_RUN_VARIABLE])
    overrides = ["model=cnn", "trainer.epochs=1", "trainer.device=cpu"]
    return _load_result(build_once("cnn", lambda directory: _train_model(overrides, directory)))


@pytest.fixture(scope="session")
def trained_cnn(cnn_run):
    return mnist_torch.load_model(cnn_run.folder)


@pytest.fixture(scope="session")
def installed_wheel(build_once):
    """The directory of the unpacked wheel. The source that it was built from is deleted."""
    return build_once("wheel", _build_and_unpack_wheel) / "site"


def _train_model(overrides, run_directory):
    mnist_torch.fit([*overrides, f"hydra.run.dir={run_directory}"], quiet=True)


def _load_result(run_directory):
    """Resuming a finished run returns its result without training."""
    return mnist_torch.fit([f"resume={run_directory}"], quiet=True)


def _build_and_unpack_wheel(directory):
    source = directory / "source"
    for name in ("mnist_torch", "configs"):
        shutil.copytree(REPOSITORY / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    script = f"from setuptools.build_meta import build_wheel; build_wheel({str(directory)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=source, check=True, capture_output=True)
    shutil.rmtree(source)
    shutil.unpack_archive(next(directory.glob("*.whl")), directory / "site", "zip")
