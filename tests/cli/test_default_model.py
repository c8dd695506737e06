"""`predict` and `draw` without MODEL. A small run replaces the real default model."""

import argparse
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock
from PIL import Image

from mnist_torch import UserError
from mnist_torch.cli import default_model
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import CONDITION_TIMEOUT_SECONDS, get_error_line, run_cli, run_cli_process
from tests.helpers.runs import has_same_weights, interrupt_at_step, read_directory_contents

SMALL_RUN_OVERRIDES = ("model=softmax", "trainer.epochs=1")


@pytest.fixture
def cached_run(monkeypatch, small_dataset_overrides, tmp_path):
    """The default model's run directory, which does not exist yet. digit.png is in the working directory."""
    monkeypatch.setattr(default_model, "TRAINING_OVERRIDES", (*SMALL_RUN_OVERRIDES, *small_dataset_overrides))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache, 1" / name)
    Image.fromarray(load_mnist_subset()[2][0]).save("digit.png")
    return default_model.get_default_run_directory()


def test_predict_without_model_trains_once_and_prints_only_json(cached_run):
    first = run_cli("predict", "digit.png", "--json")
    assert json.loads(first.stdout)[0]["label"] == "7"
    assert str(cached_run.path) in first.stderr
    assert not Path("outputs").exists()

    expected_contents = read_directory_contents(cached_run.path)
    second = run_cli("predict", "digit.png", "--json")
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert read_directory_contents(cached_run.path) == expected_contents


def test_predict_after_interrupted_training_resumes(cached_run, softmax_run, monkeypatch):
    interrupt_at_step(monkeypatch, 1)
    assert run_cli("predict", "digit.png").returncode == 130
    assert not cached_run.metrics_path.exists()
    result = run_cli("predict", "digit.png")
    assert "resuming after step" in result.stderr
    assert has_same_weights(cached_run.best_checkpoint_path, softmax_run.folder / "best.pt")


@pytest.mark.parametrize("is_finished", [True, False])
def test_predict_damaged_cache_is_retrained(cached_run, softmax_run, is_finished):
    shutil.copytree(softmax_run.folder, cached_run.path)
    for path in (cached_run.best_checkpoint_path, cached_run.last_checkpoint_path):
        path.write_bytes(path.read_bytes()[:100])
    if not is_finished:
        cached_run.metrics_path.unlink()
    result = run_cli("predict", "digit.png")
    assert "discarding the cached default model" in result.stderr
    assert result.stdout.startswith("digit.png: 7")


def test_load_default_while_locked_waits_and_does_not_train(cached_run, softmax_run, monkeypatch):
    is_waiting, messages = threading.Event(), []
    monkeypatch.setattr(default_model, "print_warning", lambda line: (messages.append(line), is_waiting.set()))
    arguments = argparse.Namespace(model=None, device="cpu", **dict.fromkeys(default_model.MODEL_OPTIONS))
    cached_run.path.mkdir(parents=True)
    with ThreadPoolExecutor() as executor, FileLock(cached_run.path.with_suffix(".lock")):
        future = executor.submit(default_model.load_model_or_default, arguments)
        assert is_waiting.wait(CONDITION_TIMEOUT_SECONDS)
        shutil.copytree(softmax_run.folder, cached_run.path, dirs_exist_ok=True)
    assert future.result().path == cached_run.best_checkpoint_path
    assert [message.split()[0] for message in messages] == ["waiting"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["missing.png"], "expected an existing file or directory, got missing.png"),
        (["missing-run", "digit.png"], "missing-run does not exist"),
        (["best.pt"], "after the model best.pt, got none"),
        (["digit.png", "--ensemble"], "--ensemble has no effect without MODEL"),
    ],
)
def test_predict_invalid_arguments_train_nothing(cached_run, arguments, expected):
    assert expected in get_error_line(run_cli("predict", *arguments))
    assert not cached_run.path.exists()


def test_predict_unwritable_cache_suggests_model(cached_run):
    cached_run.path.parents[2].touch()  # a file in place of the cache directory
    assert "Pass a MODEL" in get_error_line(run_cli("predict", "digit.png"))


@pytest.mark.parametrize(
    ("first_argument", "is_model"),
    [("a.JPG", False), ("a.csv", False), ("photos", False), ("run", True), ("sweep", True), ("a.npz", True)],
)
def test_separate_model_from_paths_classifies_first_argument(first_argument, is_model):
    for name in ("b.png", "photos/a.png", "run/best.pt", "run/errors.png", "sweep/0/best.pt", "sweep/curves.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    arguments = argparse.Namespace(model=first_argument, paths=[Path("b.png")])
    default_model.separate_model_from_paths(arguments)
    expected = (first_argument, [Path("b.png")]) if is_model else (None, [Path(first_argument), Path("b.png")])
    assert (arguments.model, arguments.paths) == expected


def test_separate_model_from_paths_lone_run_is_rejected(softmax_run):
    with pytest.raises(UserError, match="PATH: expected an image"):
        default_model.separate_model_from_paths(argparse.Namespace(model=None, paths=[softmax_run.folder]))


@pytest.mark.slow
def test_predict_with_model_imports_no_training_module(cached_run, softmax_run, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_cli_process("predict", softmax_run.folder, "--json", "digit.png")
    assert result.returncode == 0
    assert "mnist_torch.cli.default_model" in result.stderr
    assert "mnist_torch.training" not in result.stderr
