"""`--ensemble`, for `evaluate` and `predict`."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mnist_torch import classify, fit, sweep
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import get_error_line, run_cli, run_cli_ok

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def members(small_dataset_overrides, tmp_path_factory):
    overrides = ["model=mlp,cnn_small", "seed=0,1", "trainer.epochs=3"]
    return sweep([*small_dataset_overrides, *overrides, f"hydra.sweep.dir={tmp_path_factory.mktemp('sweep')}"])


@pytest.fixture
def sweep_directory(members, tmp_path):
    """A copy of the members' sweep, to which a test may add runs."""
    return shutil.copytree(members[0].folder.parent, tmp_path / "sweep")


def average_probabilities(members, images):
    return np.mean([member.probabilities(images) for member in members], axis=0)


def test_evaluate_ensemble_averages_calibrated_probabilities(members, sweep_directory):
    *_, images, labels = load_mnist_subset()
    expected = average_probabilities(members, images)
    summary = json.loads(run_cli_ok("evaluate", sweep_directory, "--ensemble", "--json"))
    assert summary["accuracy"] == (expected.argmax(1) == labels).mean()
    assert summary["loss"] == pytest.approx(-np.log(expected[np.arange(len(labels)), labels]).mean(), rel=1e-4)


def test_predict_ensemble_averages_calibrated_probabilities(members, sweep_directory):
    Image.fromarray(load_mnist_subset()[2][0]).save("seven.png")
    [prediction] = json.loads(run_cli_ok("predict", sweep_directory, "seven.png", "--ensemble", "--json"))
    model_input = classify(members[0].folder, "seven.png").pixels[None]
    assert prediction["confidence"] == pytest.approx(average_probabilities(members, model_input).max(), rel=1e-4)


def test_evaluate_sweep_directory_suggests_ensemble(sweep_directory):
    assert "--ensemble" in get_error_line(run_cli("evaluate", sweep_directory))


def test_evaluate_ensemble_with_different_folds_has_no_validation_split(sweep_directory, small_dataset_overrides):
    overrides = ["data.folds=2", "data.fold=1", "trainer.epochs=1", f"hydra.run.dir={sweep_directory}/fold"]
    fit([*small_dataset_overrides, *overrides])
    assert "no validation images" in run_cli("evaluate", sweep_directory, "--ensemble", "--split", "val").stderr


def test_evaluate_ensemble_with_different_classes_fails(sweep_directory):
    images, labels, *_ = load_mnist_subset()
    fit(["trainer.epochs=1", f"hydra.run.dir={sweep_directory}/parity"], data=(images, labels % 2))
    assert "differ in their dataset" in get_error_line(run_cli("evaluate", sweep_directory, "--ensemble"))
