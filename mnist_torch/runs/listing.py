"""Listing the runs under a directory that was passed where a single run is expected."""

from pathlib import Path

import yaml

from mnist_torch.errors import escape_control_characters
from mnist_torch.runs.directory import RunDirectory, find_run_directories
from mnist_torch.utils.console import format_shell_command

MAX_LISTED_RUN_COUNT = 20
COLUMN_NAMES = ["run, newest first", "validation", "test", "overrides"]


def list_runs_by_start_time(path: Path) -> list[RunDirectory]:
    """Return the runs under `path` that have a best.pt, newest first. The list is empty for a file or a run."""
    if not path.is_dir() or RunDirectory(path).has_run():
        return []
    runs = [run for run in find_run_directories([path]) if run.best_checkpoint_path.exists()]
    return sorted(runs, key=RunDirectory.get_start_time_key, reverse=True)


def format_ambiguous_run_error(path: Path, runs: list[RunDirectory]) -> str:
    """Return the error message for a `path` that is not a run but contains `runs`, which are sorted newest first."""
    newest = format_shell_command([str(runs[0].path)])
    if len(runs) == 1:
        return f"{path}: expected a run, got a directory that contains one. Pass {newest}"
    return f"{path}: expected a run, got a directory of {len(runs):,} runs. Pass one, such as the newest, {newest}"


def format_run_list(runs: list[RunDirectory]) -> str:
    """Return a table of the accuracies and overrides of the first `MAX_LISTED_RUN_COUNT` runs."""
    from tabulate import tabulate

    rows = []
    for run in runs[:MAX_LISTED_RUN_COUNT]:
        rows.append([escape_control_characters(cell) for cell in (run.path, *_summarize_run(run))])
    table = tabulate(rows, COLUMN_NAMES, disable_numparse=True)
    omitted_count = len(runs) - len(rows)
    return f"{table}\nand {omitted_count:,} older" if omitted_count else table


def _summarize_run(run: RunDirectory) -> list[str]:
    try:
        overrides = " ".join(run.read_overrides())
        if not run.metrics_path.exists():
            return ["unfinished", "-", overrides]
        metrics = run.read_metrics()
        return [_format_accuracy(metrics["val_accuracy"]), _format_accuracy(metrics["test_accuracy"]), overrides]
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        return ["-", "-", "(its records are missing or damaged)"]


def _format_accuracy(accuracy: float | None) -> str:
    return "-" if accuracy is None else f"{accuracy:.2%}"
