"""Format measurements as Markdown tables."""

import statistics
from collections.abc import Sequence

from tabulate import tabulate

from bench.runner import Metrics

COLUMN_NAMES = ["", "test %", "work, s", "ratio", "whole command, s", "ratio", "peak MB", "MB added"]


def format_median_range(values: Sequence[float], decimal_count: int = 2) -> str:
    """Return "MEDIAN (MINIMUM to MAXIMUM)"."""
    median = statistics.median(values)
    return f"{median:.{decimal_count}f} ({min(values):.{decimal_count}f} to {max(values):.{decimal_count}f})"


def format_accuracy(runs: list[Metrics]) -> str:
    """Return the test accuracy's mean and standard deviation in percent, or "" if the runs report none."""
    if not runs[0].get("test_accuracy"):
        return ""
    percentages = [100 * run["test_accuracy"] for run in runs]
    mean = f"{statistics.fmean(percentages):.2f}"
    return f"{mean} ± {statistics.stdev(percentages):.2f}" if len(runs) > 1 else mean


def print_table(title: str, runs_by_name: dict[str, list[Metrics]]) -> None:
    """Print one row for each name, omitting empty columns. Ratios are relative to the first row."""
    reference_runs = next(iter(runs_by_name.values()))
    rows = [[name, *_format_cells(runs, reference_runs)] for name, runs in runs_by_name.items()]
    columns = [column for column in zip(COLUMN_NAMES, *rows, strict=True) if any(column[1:])]
    header, *body = zip(*columns, strict=True)
    print(f"\n### {title}\n\n{tabulate(body, header, 'github', disable_numparse=True)}", flush=True)


def _format_cells(runs: list[Metrics], reference_runs: list[Metrics]) -> list[str]:
    cells = [format_accuracy(runs)]
    for key in ("train_seconds", "wall_seconds"):
        times, reference_times = _get_values(runs, key), _get_values(reference_runs, key)
        cells.append(format_median_range(times) if times else "")
        if times and reference_times:
            cells.append(f"{statistics.median(times) / statistics.median(reference_times):.2f}x")
        else:
            cells.append("")
    for key in ("peak_mb", "added_mb"):
        megabytes = _get_values(runs, key)
        cells.append(f"{statistics.median(megabytes):.0f}" if megabytes else "")
    return cells


def _get_values(runs: list[Metrics], key: str) -> list[float]:
    return [run[key] for run in runs if key in run]
