"""`run_cli` must behave as a real process does, because most tests of the commands rely on it."""

import logging
import os
import sys
from pathlib import Path

import pytest

from tests.helpers.processes import run_cli, run_cli_ok, run_cli_process

CUSTOM_MODEL_SOURCE = """
import warnings
from torch import nn

def build():
    warnings.warn("{message}")
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
"""


def get_interpreter_state():
    return list(sys.argv), list(sys.path), dict(os.environ), Path.cwd(), list(logging.root.handlers), sys.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [["__main__", "--help"], ["compare", "missing"], ["compare", "--unknown"], ["train", "model=unknown"]],
    ids=" ".join,
)
def test_run_cli_same_arguments_matches_a_real_process(arguments):
    actual, expected = run_cli(*arguments), run_cli_process(*arguments)
    assert (actual.returncode, actual.stdout, actual.stderr) == (expected.returncode, expected.stdout, expected.stderr)


def test_run_cli_after_training_restores_the_interpreter_state(small_dataset_overrides):
    original_state = get_interpreter_state()
    run_cli_ok("train", *small_dataset_overrides, "trainer.epochs=1", "hydra.job.chdir=true")
    assert get_interpreter_state() == original_state


def test_run_cli_edited_user_module_is_imported_again_and_its_warnings_reach_stderr(small_dataset_overrides):
    overrides = [*small_dataset_overrides, "trainer.epochs=1", "model=custom", "model._target_=edited_model.build"]
    for message in ("first", "second version"):
        Path("edited_model.py").write_text(CUSTOM_MODEL_SOURCE.format(message=message))
        result = run_cli("train", *overrides)
        assert result.returncode == 0
        assert f"UserWarning: {message}" in result.stderr
