"""The installed `mnist-torch` script: dispatch, import cost and tab completion in a real shell."""

import configparser
import os
import re
import select
import shlex
import shutil
import subprocess
import sys

import pytest

from mnist_torch.cli.runner import COMMANDS
from tests.helpers.processes import (
    CONDITION_TIMEOUT_SECONDS,
    PROCESS_TIMEOUT_SECONDS,
    REPOSITORY,
    get_error_line,
)
from tests.helpers.runs import has_same_weights

pytestmark = pytest.mark.slow

MODEL_SOURCE = """
from torch import nn

def Net():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
"""
SHELL_ARGUMENTS = {"bash": ["--norc", "--noprofile"], "zsh": ["-f"]}
# The keystrokes after `mnist-torch`, and the arguments that they must produce.
EXPECTED_COMPLETIONS = {
    "tr\tmodel=so\ttrainer.ep\t3": "train model=softmax trainer.epochs=3",
    "train tra\tsch\tcos\texp\ttu\t": "train trainer.schedule=cosine experiment=tutorial",
    "train --mu\tmodel=mlp,so\tdata.augment.ro\t5 data.shuffle=f\t": (
        "train --multirun model=mlp,softmax data.augment.rotate=5 data.shuffle=false"
    ),
    "train 'model.activation=ta\t": "train model.activation=tanh",
    "train resume=out\tmy\tX": "train 'resume=outputs/my run/X'",
    "train trainer.epochs=out\t": "train trainer.epochs=out",
    "train --config-dir conf experiment=own\t": "train --config-dir conf experiment=own_preset",
    "ev\tout\tmy\tX --sp\tv\t--device=cu\t": "evaluate 'outputs/my run/X' --split val --device=cuda",
    "compare --js\t--plot out\tX": "compare --json --plot outputs/X",
    "completion --\t": "completion --help",
    "gradcheck so\t": "gradcheck softmax",
}


@pytest.fixture(scope="module")
def script_variables(installed_wheel, tmp_path_factory):
    """Environment variables that put the wheel's entry point on the PATH, as an installer does."""
    entry_points = configparser.ConfigParser()
    entry_points.read(next(installed_wheel.glob("*.dist-info/entry_points.txt")))
    module, function = entry_points["console_scripts"]["mnist-torch"].split(":")
    script = tmp_path_factory.mktemp("bin") / "mnist-torch"
    script.write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    script.chmod(0o755)
    return {"PYTHONPATH": str(installed_wheel), "PATH": f"{script.parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def run_script(script_variables):
    def run_installed_script(*arguments, **variables):
        environment = os.environ | script_variables | variables
        command = ["mnist-torch", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PROCESS_TIMEOUT_SECONDS)

    return run_installed_script


def test_overview_from_script_and_module_lists_every_command(run_script):
    modules = {path.stem for path in REPOSITORY.glob("mnist_torch/[!_]*.py") if '== "__main__"' in path.read_text()}
    module_output = subprocess.check_output([sys.executable, "-m", "mnist_torch"], cwd=REPOSITORY, text=True)
    for output in (run_script().stdout, module_output):
        assert set(re.findall(r"^  (\w+)  +\w", output, re.MULTILINE)) == modules == set(COMMANDS)


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        ([], {"torch", "hydra", "yaml"}),
        (["train", "--help"], {"torch"}),
        (["completion", "bash", "--line=mnist-torch train model="], {"torch", "hydra", "omegaconf"}),
        (["completion", "bash", "--line=mnist-torch evaluate --"], {"torch", "hydra", "numpy"}),
    ],
)
def test_help_and_completion_import_no_large_library(run_script, arguments, forbidden_modules):
    result = run_script(*arguments, PYTHONPROFILEIMPORTTIME="1")
    imported_modules = set(re.findall(r"\| +(\w+)", result.stderr))
    assert result.returncode == 0
    assert "mnist_torch" in imported_modules
    assert not imported_modules & forbidden_modules


def test_script_unknown_command_suggests_valid_command(run_script):
    assert get_error_line(run_script("eval", "my run")).endswith("write mnist-torch evaluate 'my run'")
    assert get_error_line(run_script("model=cnn", "seed=1")).endswith("write mnist-torch train model=cnn seed=1")
    assert "choose from train, evaluate" in get_error_line(run_script("zzz"))


@pytest.mark.parametrize("launcher", [None, "joblib", "slurm_local"])
def test_script_imports_model_from_working_directory_first(
    run_script, small_dataset_overrides, run_fit, tmp_path, launcher
):
    (tmp_path / "pooch.py").write_text(MODEL_SOURCE)  # shadows an installed package that this run does not use
    overrides = ["model=custom", "trainer.epochs=1"]
    location = ["-m", f"launcher={launcher}", "hydra.sweep.dir=sweep"] if launcher else ["hydra.run.dir=sweep/0"]
    result = run_script("train", *location, *small_dataset_overrides, *overrides, "model._target_=pooch.Net")
    assert result.returncode == 0, result.stderr
    namespace = {}
    exec(MODEL_SOURCE, namespace)
    expected_run = run_fit(*overrides, model=namespace["Net"])
    assert has_same_weights(tmp_path / "sweep/0/best.pt", expected_run.folder / "best.pt")


def send_line(terminal, line):
    """Write `line` to a shell's terminal, and wait until the shell has run it."""
    os.write(terminal, f"{line}; echo done$((1+1))\n".encode())  # the echoed input does not contain "done2"
    output = b""
    while b"done2" not in output:
        assert select.select([terminal], [], [], CONDITION_TIMEOUT_SECONDS)[0], output
        output += os.read(terminal, 4096)


@pytest.mark.parametrize(
    ("shell", "setup"),
    [("bash", ":"), ("bash", "enable -n compopt"), ("zsh", ":")],
    ids=["bash", "bash without compopt, as in 3.2", "zsh"],
)
def test_completion_in_interactive_shell_produces_expected_arguments(script_variables, tmp_path, shell, setup):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (tmp_path / "outputs/my run").mkdir(parents=True)
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/own_preset.yaml").touch()
    (tmp_path / "yaml.py").write_text("raise SystemExit")  # neither the setup nor completion may import it
    # After the setup, a shell function replaces the command and records its arguments.
    recorder = 'mnist-torch() { printf "%s|" "$@" >> arguments; echo >> arguments; }'
    environment = os.environ | script_variables | {"HOME": str(tmp_path), "ZDOTDIR": str(tmp_path), "TERM": "xterm"}
    terminal, shell_terminal = os.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], shell_terminal)
    command = [shell, *SHELL_ARGUMENTS[shell], "-i"]
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:
        try:
            send_line(terminal, f'{setup}; eval "$(mnist-torch completion {shell})"; {recorder}')
            for keystrokes in EXPECTED_COMPLETIONS:
                send_line(terminal, f"mnist-torch {keystrokes}")
        finally:
            process.kill()
            os.close(terminal)
            os.close(shell_terminal)
    actual = [line.split("|")[:-1] for line in (tmp_path / "arguments").read_text().splitlines()]
    assert actual == list(map(shlex.split, EXPECTED_COMPLETIONS.values()))
