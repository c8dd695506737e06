"""Completion candidates, from each command's parser. test_main.py tests the scripts in a real shell."""

import pytest

from mnist_torch.cli.runner import COMMANDS
from mnist_torch.completion import FILE_COMPLETION_EXIT_CODE, list_candidates
from tests.helpers.processes import run_cli, run_cli_ok


@pytest.mark.parametrize("command", COMMANDS)
def test_list_candidates_every_command_has_options(command):
    assert "--help" in list_candidates([command], "--")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("completion ", ["bash", "zsh"]),
        ("completion bash ", []),
        ("completion --", ["--help"]),
        ("evaluate run --split ", ["test", "train", "val"]),
        ("evaluate run --device c", ["cpu", "cuda"]),
        ("evaluate run --batch-size ", []),
        ("gradcheck so", ["softmax"]),
        ("gradcheck mlp model.act", ["model.activation="]),
        ("train --cfg ", ["job"]),
        ("train data.aug", ["data.augment.", "data.augment="]),
    ],
)
def test_completion_line_prints_matching_candidates(line, expected):
    word = line.rpartition(" ")[2]
    output = run_cli_ok("completion", "bash", f"--line=mnist-torch {line}", f"--replaces={len(word)}")
    assert output.splitlines() == expected


@pytest.mark.parametrize(
    "line",
    ["evaluate ", "evaluate run --report ", "compare --plot ", "gradcheck --config-dir ", "train resume="],
)
def test_completion_path_argument_is_delegated_to_shell(line):
    assert run_cli("completion", "bash", f"--line=mnist-torch {line}").returncode == FILE_COMPLETION_EXIT_CODE
