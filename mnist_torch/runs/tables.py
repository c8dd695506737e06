"""The tables that `compare` and the results of `sweep` print."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mnist_torch.errors import escape_control_characters
from mnist_torch.runs.baseline import BaselineDifference
from mnist_torch.runs.comparison import MetricName, RunGroup, RunRecord
from mnist_torch.runs.group_names import find_differing_settings
from mnist_torch.runs.intervals import SMALL_SAMPLE_COUNT, compute_accuracy_interval
from mnist_torch.runs.markup import Block, Table
from mnist_torch.runs.significance import format_significance_test

NAME_COLUMN_WIDTH = 60
SETTING_COLUMN_WIDTH = 30
MAX_GROUPS_PER_SETTINGS_TABLE = 5
CHECKSUM_DISPLAY_LENGTH = 8


class RankedGroup(NamedTuple):
    """One row of a ranking."""

    group: RunGroup
    label: str
    is_baseline: bool
    difference: BaselineDifference | None  # None for the baseline, and in a ranking without one


def build_blocks(rankings: list[list[RankedGroup]]) -> list[Block]:
    """Return a table for each ranking, each followed by its tests, and then the settings that the labels omit."""
    blocks: list[Block] = []
    if len(rankings) > 1:
        blocks.append("These runs differ in their data or validation images. Compare only those in one table.")
    for ranking in rankings:
        first_group = ranking[0].group
        has_caption = len(rankings) > 1 or first_group.is_cross_validated or _has_small_validation_set(first_group)
        caption = f"On {_describe_validation_data(first_group)}:" if has_caption else ""
        has_baseline = any(entry.is_baseline for entry in ranking)
        rows = [_format_row(entry, has_baseline) for entry in ranking]
        blocks.append(Table(caption, list(rows[0]), [list(row.values()) for row in rows], NAME_COLUMN_WIDTH))
        if has_baseline:
            blocks += _describe_baseline_tests(ranking)
        elif significance_test := format_significance_test([entry.group for entry in ranking]):
            blocks.append(significance_test)
    return [*blocks, *_build_settings_tables([entry for ranking in rankings for entry in ranking])]


def format_excluded_runs(runs: Sequence[RunRecord], groups: Sequence[RunGroup], excluded: dict[Path, str]) -> list[str]:
    """Return lines that account for the runs that are in no table.

    Args:
        runs: All finished runs, including those that repeat a seed.
        groups: The result of `group_runs(runs)`.
        excluded: The reason for each failed, unfinished or unreadable run, from `find_runs`.
    """
    lines = []
    grouped_count = sum(len(group.runs) for group in groups)
    if grouped_count < len(runs):
        line = f"{len(runs) - grouped_count} run(s) repeated a seed, and only the newest counts."
        if _count_distinct_results(runs) > grouped_count:
            line += " Their results differed, which happens when the code, the machine or the thread count changes."
        lines.append(line)
    if excluded:
        lines.append("Left out:")
        lines.extend(escape_control_characters(f"  {path}: {reason}") for path, reason in excluded.items())
    return lines


def _build_settings_tables(entries: list[RankedGroup]) -> list[Table]:
    """Return every setting that differs, with a column for each group, unless the labels already state them all."""
    settings = find_differing_settings([entry.group for entry in entries])
    if all(_is_stated_in_labels(key, values, entries) for key, values in settings.items()):
        return []
    tables = []
    for start in range(0, len(entries), MAX_GROUPS_PER_SETTINGS_TABLE):
        columns = slice(start, start + MAX_GROUPS_PER_SETTINGS_TABLE)
        header = ["setting", *(entry.label for entry in entries[columns])]
        rows = [[key, *(value or "-" for value in values[columns])] for key, values in settings.items()]
        tables.append(Table("" if start else "Settings that differ:", header, rows, SETTING_COLUMN_WIDTH))
    return tables


def _is_stated_in_labels(key: str, values: list[str | None], entries: list[RankedGroup]) -> bool:
    pairs = zip(values, entries, strict=True)
    return all(value in (None, "null") or f" {key}={value} " in f" {entry.label} " for value, entry in pairs)


def _has_small_validation_set(group: RunGroup) -> bool:
    return 0 < group.val_examples < SMALL_SAMPLE_COUNT


def _format_row(entry: RankedGroup, has_baseline: bool) -> dict[str, str]:
    """Return the cells by column name."""
    group = entry.group
    row = {"settings": entry.label, "runs": str(len(group.runs))}
    row["validation %"] = _format_percentage(group, "val_accuracy")
    if _has_small_validation_set(group):
        low, high = compute_accuracy_interval(group.compute_mean("val_accuracy") or 0, group.val_examples)
        row["95% interval"] = f"{100 * low:.1f} to {100 * high:.1f}"
    if has_baseline:
        row |= _format_difference(entry.difference)
    row["test %"] = _format_percentage(group, "test_accuracy")
    row["seconds"] = f"{group.compute_mean('train_seconds'):.2f}"
    return row


def _format_percentage(group: RunGroup, metric: MetricName) -> str:
    mean, std = group.compute_mean(metric), group.compute_std(metric)
    if mean is None:
        return "-"
    return f"{100 * mean:.2f}" if std is None else f"{100 * mean:.2f} ± {100 * std:.2f}"


def _format_difference(result: BaselineDifference | None) -> dict[str, str]:
    difference, p_value = f"{100 * result.difference:+z.2f}" if result else "baseline", "-"
    if result and result.ci_low is not None and result.ci_high is not None:
        difference += f" [{100 * result.ci_low:+z.2f}, {100 * result.ci_high:+z.2f}]"
        p_value = f"{result.p_value:.2g}"
    return {"difference [95% CI]": difference, "p": p_value}


def _describe_baseline_tests(ranking: list[RankedGroup]) -> list[str]:
    results = [entry.difference for entry in ranking if entry.difference]
    tested_results = [result for result in results if result.p_value is not None]
    unit = "folds" if ranking[0].group.fold_count > 1 else "seeds"
    sentences = []
    if tested_results:
        pair_counts = dict.fromkeys(result.pair_count for result in tested_results)
        tests = [f"paired t-test over {count} {unit}" if count else "Welch's t-test" for count in pair_counts]
        correction = f"; p is Holm-adjusted for {len(tested_results)} comparisons" if len(tested_results) > 1 else ""
        sentences.append(f"Differences are in points of validation accuracy ({', or '.join(tests)}{correction}).")
    if len(tested_results) < len(results):
        sentences.append(
            f"A difference without p cannot be tested: a group has only one run, or the {unit} all gave the same "
            "difference. Add seeds, as with 'seed=range(5)'."
        )
    return sentences


def _describe_validation_data(group: RunGroup) -> str:
    data = f"data {group.runs[0].validation_key.data_checksum[:CHECKSUM_DISPLAY_LENGTH]}"
    if group.compute_mean("val_accuracy") is None:
        return f"{data}, with no validation, so not ranked"
    images = f"{group.val_examples:,} validation images" if group.val_examples else "validation images"
    folds = f" in {group.fold_count} fold(s)" if group.is_cross_validated else ""
    return f"{data}, {images}{folds}"


def _count_distinct_results(runs: Sequence[RunRecord]) -> int:
    results = set()
    for run in runs:
        accuracies = (run.metrics["val_accuracy"], run.metrics["test_accuracy"])
        results.add((run.name, *run.settings.values(), run.seed, run.fold, *accuracies))
    return len(results)
