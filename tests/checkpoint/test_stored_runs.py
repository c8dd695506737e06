"""Runs that earlier versions interrupted must resume to the recorded result."""

import shutil
import sys

import pytest
import torch

import mnist_torch
from tests.fixtures.stored_runs import STORED_RUNS, STORED_RUNS_DIRECTORY, copy_stored_run
from tests.helpers.processes import REPOSITORY, run_cli_ok
from tests.helpers.runs import load_weights

# Other instruction sets change a weight by under 1e-6, and losing any one entry of the state by over 1e-2.
TOLERANCE = 1e-4
# Keys under `training`, and the stored run in which resetting that entry must change the weights.
STATE_ENTRIES = [
    ("cnn_muon", "hard", "losses"),
    ("cnn_muon", "optimizer", "velocity"),
    ("cnn_muon", "optimizer", "mean"),
]


@pytest.fixture(scope="module")
def resume_stored_run(build_once):
    """A function (name, run_directory) -> result that resumes a copy of a stored run on its dataset."""

    def resume_run(name, run_directory):
        stored_run = STORED_RUNS[name]
        data_root = build_once(f"stored_run_{name}", stored_run.write_dataset)
        return mnist_torch.fit([f"resume={run_directory}", f"data.root={data_root}"], **stored_run.components)

    return resume_run


def load_expected(name):
    return torch.load(STORED_RUNS_DIRECTORY / name / "expected.pt", weights_only=True)


def assert_expected_weights(name, run_directory):
    weights = load_weights(run_directory / "last.pt")
    torch.testing.assert_close(weights, load_expected(name)["weights"], atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("name", STORED_RUNS)
def test_resume_stored_run_matches_recorded_result(resume_stored_run, tmp_path, name):
    result = resume_stored_run(name, copy_stored_run(name, tmp_path / "run"))

    expected = load_expected(name)
    assert_expected_weights(name, result.folder)
    assert result.best_step == expected["best_step"]
    assert result.test_loss == pytest.approx(expected["test_loss"], abs=TOLERANCE)
    for row, expected_row in zip(result.history, expected["history"], strict=True):
        assert row == pytest.approx(expected_row | {"train_seconds": row["train_seconds"]}, abs=TOLERANCE)


@pytest.mark.parametrize(("name", "section", "key"), STATE_ENTRIES)
def test_resume_stored_run_with_zeroed_state_exceeds_tolerance(resume_stored_run, tmp_path, name, section, key):
    run_directory = copy_stored_run(name, tmp_path / "run")
    checkpoint = torch.load(run_directory / "last.pt", weights_only=True)
    for tensor in checkpoint["training"][section][key]:
        tensor.zero_()
    torch.save(checkpoint, run_directory / "last.pt")

    resume_stored_run(name, run_directory)

    with pytest.raises(AssertionError, match="not close"):
        assert_expected_weights(name, run_directory)


def test_resume_stored_custom_model_reports_no_code_change(resume_stored_run, tmp_path, capsys):
    recorded_version = load_expected("custom_model")["python_version"]
    if sys.version_info[:2] != recorded_version:
        pytest.skip(f"the stored hash is of the bytecode of Python {'.'.join(map(str, recorded_version))}")
    run_directory = copy_stored_run("custom_model", tmp_path / "run")
    stored_hashes = torch.load(run_directory / "last.pt", weights_only=True)["code"]

    result = resume_stored_run("custom_model", run_directory)

    assert stored_hashes.keys() == {"model", "optimizer", "loss"}
    assert result.code == stored_hashes
    assert "has changed" not in capsys.readouterr().err


@pytest.mark.parametrize("name", STORED_RUNS)
def test_load_model_stored_best_checkpoint_restores_weights(name):
    path = STORED_RUNS_DIRECTORY / name / "best.pt"
    trained_model = mnist_torch.load_model(path, STORED_RUNS[name].components.get("model"))
    torch.testing.assert_close(trained_model.model.state_dict(), load_weights(path), atol=0, rtol=0)


@pytest.mark.slow
def test_format_1_run_evaluates_and_resumes(tmp_path):
    run_directory = shutil.copytree(REPOSITORY / "tests/fixtures/format-1", tmp_path / "run")
    assert '"examples": 10000' in run_cli_ok("evaluate", run_directory, "--json")

    result = mnist_torch.fit([f"resume={run_directory}"])

    assert result.steps == 40
    assert result.test_accuracy == pytest.approx(0.9143, abs=0.01)
