"""The Optuna sweeper and the launchers."""

import os
from pathlib import Path

import pytest

from mnist_torch.config.hydra_adapter import compose_hydra_config
from mnist_torch.config.plugins import VISIBLE_DEVICES_VARIABLE, restore_visible_devices
from mnist_torch.config.search_path import ConfigSearchPath
from tests.helpers.processes import get_error_line, run_cli


def compose_hydra_section(*overrides):
    return compose_hydra_config(overrides, ConfigSearchPath()).hydra


def test_search_without_validation_fails_before_any_trial():
    result = run_cli("train", "-m", "search=optuna", "data.val_size=0", "trainer.epochs=choice(1,2)")
    assert get_error_line(result).startswith("error: data.val_size: expected 1 or more")
    assert not Path("outputs").exists()


def test_search_with_only_failed_trials_ends_with_error_line():
    result = run_cli("train", "-m", "search=optuna", "hydra.sweeper.n_trials=1", "data.val_size=choice(0)")
    assert result.returncode == 1
    assert "error: data.val_size: expected 1 or more" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: search: expected at least 1 trial")
    assert not list(Path().rglob("last.pt"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], 1),
        (["launcher=joblib", "hydra.launcher.n_jobs=3"], 3),
        (["launcher=joblib", "hydra.launcher.n_jobs=3", "hydra.sweeper.n_jobs=2"], 2),
    ],
)
def test_search_batch_size_defaults_to_worker_count(overrides, expected):
    assert compose_hydra_section("search=optuna", *overrides).sweeper.n_jobs == expected


@pytest.mark.parametrize(
    ("overrides", "executor_value", "submitter_value", "expected"),
    [
        (["launcher=slurm_local"], "", None, None),
        (["launcher=slurm_local"], "", "2,3", "2,3"),
        (["launcher=slurm_local", "hydra.launcher.gpus_per_node=1"], "0", "2,3", "2"),
        (["launcher=slurm_local", "hydra.launcher.gpus_per_node=1"], "0", None, "0"),
        (["launcher=slurm"], "5", "2,3", "5"),
    ],
)
def test_restore_visible_devices_follows_submitter(monkeypatch, overrides, executor_value, submitter_value, expected):
    monkeypatch.setenv(VISIBLE_DEVICES_VARIABLE, executor_value)
    restore_visible_devices(compose_hydra_section(*overrides), submitter_value)
    assert os.environ.get(VISIBLE_DEVICES_VARIABLE) == expected
