"""Commands whose standard streams are closed, full, or unable to encode the output."""

import json
import subprocess
import sys

import pytest

from tests.helpers.processes import PROCESS_TIMEOUT_SECONDS, build_environment

pytestmark = pytest.mark.slow

# Run each module as `python -m` does, in a child process that inherits the streams. Forking imports torch only once.
FORK_SCRIPT = """
import gc, json, os, runpy, sys
import torch

gc.freeze()
for module, *arguments in json.loads(sys.argv[1]):
    if os.fork() == 0:
        sys.argv[1:] = arguments
        runpy.run_module(module, run_name="__main__", alter_sys=True)
        sys.exit()
    _, wait_status = os.wait()
    if wait_status:
        sys.exit(f"{module} {arguments}: wait status {wait_status}")
"""


def run_modules(commands, redirection="", **variables):
    python_command = [sys.executable, "-c", FORK_SCRIPT, json.dumps(commands)]
    return subprocess.run(
        ["bash", "-o", "pipefail", "-c", f'"$@" {redirection}', "bash", *python_command],
        env=build_environment() | variables,
        capture_output=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
    )


@pytest.mark.parametrize("redirection", ["| true", ">&-", ">&- 2>&-", ">/dev/full"])
def test_train_unwritable_output_finishes_every_run(small_dataset_overrides, tmp_path, redirection):
    command = ["mnist_torch.train", *small_dataset_overrides, "trainer.epochs=2"]
    single_run = [*command, "hydra.run.dir=single"]
    in_process_sweep = [*command, "-m", "seed=0,1", "hydra.sweep.dir=in_process"]
    hydra_sweep = [*command, "-m", "seed=0,1", "hydra.sweep.dir=launched", "hydra.job.name=through_hydra"]
    result = run_modules([single_run, in_process_sweep, hydra_sweep], redirection)
    assert (result.returncode, result.stderr) == (0, b"")
    finished_runs = {path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("metrics.json")}
    assert finished_runs == {"single", "in_process/0", "in_process/1", "launched/0", "launched/1"}


@pytest.mark.parametrize(("encoding", "plus_minus"), [("ascii", " +/- "), ("cp1252", " ± ")])
def test_commands_limited_encoding_succeed(small_dataset_overrides, tmp_path, encoding, plus_minus):
    overrides = [*small_dataset_overrides, "trainer.epochs=2"]
    fit_overrides = [*overrides, "seed=2", "hydra.run.dir=数字/2"]
    (tmp_path / "fit_script.py").write_text(f"import mnist_torch; mnist_torch.fit({fit_overrides!a})")
    commands = [
        ["mnist_torch.train", "-m", "seed=0,1", *overrides, "hydra.sweep.dir=数字"],
        ["fit_script"],
        ["mnist_torch.evaluate", "数字/0"],
        ["mnist_torch.compare", "数字"],
    ]
    result = run_modules(commands, PYTHONIOENCODING=encoding)
    assert (result.returncode, result.stderr) == (0, b"")
    assert plus_minus in result.stdout.decode(encoding)
