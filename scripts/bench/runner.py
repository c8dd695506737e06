"""Run and time Python commands, each in a new process and a temporary directory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.measurement import MAX_RSS_UNITS_PER_MB, METRICS_FILE_NAME

SCRIPTS_DIRECTORY = Path(__file__).parents[1]
# The repository is on the path for the image renderers and dataset writers of tests/helpers.
SEARCH_PATHS = [str(SCRIPTS_DIRECTORY), str(SCRIPTS_DIRECTORY.parent), os.environ.get("PYTHONPATH")]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, SEARCH_PATHS))}
SEED_PLACEHOLDER = "{seed}"

Command = list[str]  # the arguments of `python`
Metrics = dict[str, float]  # the program's metrics.json, plus `wall_seconds` and `peak_mb`


def build_train_command(*overrides: str) -> Command:
    return ["-m", "mnist_torch.train", "trainer.device=cpu", f"seed={SEED_PLACEHOLDER}", *overrides]


def build_function_command(module_name: str, function_name: str, *arguments: object) -> Command:
    """Return the command that calls `bench.MODULE_NAME.FUNCTION_NAME(seed, *arguments)`."""
    return ["-m", f"bench.{module_name}", function_name, SEED_PLACEHOLDER, *map(str, arguments)]


def measure_commands(commands: dict[str, Command], run_count: int) -> dict[str, list[Metrics]]:
    """Run each command with the seeds `range(run_count)`.

    The commands are interleaved, so that a change in the machine's speed affects all of them equally.
    """
    runs: dict[str, list[Metrics]] = {name: [] for name in commands}
    for seed in range(run_count):
        for name, command in commands.items():
            runs[name].append(run_command(command, seed))
    return runs


def run_command(command: Command, seed: int = 0) -> Metrics:
    """Run `command` once and return its metrics. If it fails, exit with its output."""
    command = [argument.replace(SEED_PLACEHOLDER, str(seed)) for argument in command]
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *command], cwd=directory, stdout=output, stderr=output, env=ENVIRONMENT
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed with exit code {process.returncode}:\n{output.read()}")
        metrics = _read_metrics(Path(directory), command)
    return metrics | {"wall_seconds": wall_seconds, "peak_mb": usage.ru_maxrss / MAX_RSS_UNITS_PER_MB}


def run_module(module_name: str, *arguments: object) -> None:
    """Run `bench.MODULE_NAME`, which prints its own table."""
    command = [sys.executable, "-m", f"bench.{module_name}", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(command, check=True, cwd=directory, env=ENVIRONMENT)


def _read_metrics(working_directory: Path, command: Command) -> Metrics:
    output_directory = working_directory
    for argument in command:
        if argument.startswith("hydra.run.dir="):
            output_directory = working_directory / argument.partition("=")[2]
    path = next(output_directory.rglob(METRICS_FILE_NAME), None)
    return json.loads(path.read_text()) if path else {}
