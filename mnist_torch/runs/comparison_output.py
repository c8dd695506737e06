"""The output of `compare` and of a sweep's results, in each format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mnist_torch.errors import validate_option
from mnist_torch.runs.baseline import compare_with_baseline, find_baselines
from mnist_torch.runs.comparison import METRIC_NAMES, RunGroup, find_runs, group_runs, rank_groups
from mnist_torch.runs.group_names import find_differing_settings, format_group_names
from mnist_torch.runs.markup import render_blocks
from mnist_torch.runs.tables import RankedGroup, build_blocks, format_excluded_runs
from mnist_torch.utils.files import encode_csv

FORMATS = ("text", "markdown", "csv", "latex", "html")
DIFFERENCE_KEYS = ("difference", "ci_low", "ci_high", "p_value")


def format_comparison(directories: Sequence[Path], baseline: str | None = None, format: str = "text") -> str:
    """Compare the runs under `directories`, skipping a directory that no longer exists.

    Args:
        directories: Run directories, or their ancestors.
        baseline: The name or a setting of the group to test the others against.
        format: One of `FORMATS`. Only text lists the runs that are in no table.

    Returns:
        The tables, or "" if there is no run.

    Raises:
        UserError: If `format` is unknown, or `baseline` does not identify a group.
    """
    validate_option(format in FORMATS, "format", format, f"one of {', '.join(FORMATS)}")
    runs, excluded = find_runs([directory for directory in directories if directory.is_dir()])
    groups = group_runs(runs)
    sections = [format_rankings(build_rankings(groups, baseline), format)] if groups else []
    if format == "text" and (lines := format_excluded_runs(runs, groups, excluded)):
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


def build_rankings(groups: Sequence[RunGroup], baseline: str | None = None) -> list[list[RankedGroup]]:
    """Rank and label the groups, and test them against the group that `baseline` identifies.

    Raises:
        UserError: If `baseline` does not identify a group.
    """
    rankings = rank_groups(groups)
    all_labels = iter(format_group_names([group for ranking in rankings for group in ranking]))
    labels = [[next(all_labels) for _ in ranking] for ranking in rankings]
    baseline_indices = [None] * len(rankings) if baseline is None else find_baselines(rankings, labels, baseline)
    results = []
    for ranking, ranking_labels, baseline_index in zip(rankings, labels, baseline_indices, strict=True):
        differences = (
            [None] * len(ranking) if baseline_index is None else compare_with_baseline(ranking, baseline_index)
        )
        is_baseline = [index == baseline_index for index in range(len(ranking))]
        results.append(list(map(RankedGroup, ranking, ranking_labels, is_baseline, differences)))
    return results


def format_rankings(rankings: list[list[RankedGroup]], format: str) -> str:
    """Return the rankings in one of `FORMATS`."""
    return _format_csv(rankings) if format == "csv" else render_blocks(build_blocks(rankings), format)


def format_json(rankings: list[list[RankedGroup]]) -> str:
    """Return the output of `compare --json`."""
    return json.dumps(_summarize_groups(rankings))


def _summarize_groups(rankings: list[list[RankedGroup]]) -> list[dict[str, Any]]:
    has_baseline = any(entry.is_baseline for ranking in rankings for entry in ranking)
    summaries = []
    for ranking_index, ranking in enumerate(rankings):
        for group, _, is_baseline, difference in ranking:
            summary: dict[str, Any] = {"name": group.name, "overrides": group.overrides, "runs": len(group.runs)}
            for metric in METRIC_NAMES:
                summary[f"{metric}_mean"] = group.compute_mean(metric)
                summary[f"{metric}_std"] = group.compute_std(metric)
            if has_baseline:
                summary |= {key: getattr(difference, key) if difference else None for key in DIFFERENCE_KEYS}
            if is_baseline:
                summary["difference"] = 0.0
            summary["folders"] = [str(run.directory.path) for run in group.runs]
            summary["ranking"] = ranking_index
            summaries.append(summary)
    return summaries


def _format_csv(rankings: list[list[RankedGroup]]) -> str:
    """Return a row for each group, with the numbers of `--json` and a column for each setting that differs."""
    entries = [entry for ranking in rankings for entry in ranking]
    settings = find_differing_settings([entry.group for entry in entries])
    rows = []
    for index, (entry, summary) in enumerate(zip(entries, _summarize_groups(rankings), strict=True)):
        row = {key: value for key, value in summary.items() if key not in ("overrides", "folders")}
        row |= {"name": entry.label, "val_examples": entry.group.val_examples}
        rows.append(row | {key: values[index] for key, values in settings.items()})
    content = encode_csv(list(rows[0]), (row.values() for row in rows))
    return content.decode().replace("\r\n", "\n").removesuffix("\n")  # a text stream adds the platform's line ending
