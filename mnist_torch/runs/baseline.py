"""Each group's difference in validation accuracy from a baseline group, with a confidence interval and a p-value."""

import statistics
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mnist_torch.errors import UserError
from mnist_torch.runs.comparison import RunGroup
from mnist_torch.runs.group_names import list_selectors

CONFIDENCE_LEVEL = 0.95
MIN_SPREAD = 1e-12  # accuracies are ratios of counts, so a smaller spread is a rounding error
MAX_LISTED_GROUP_COUNT = 10

Accuracies = dict[int, float]  # by fold if there are several, and otherwise by seed


@dataclass(frozen=True)
class BaselineDifference:
    """A group's validation accuracy minus the baseline's, as a fraction.

    Attributes:
        ci_low: The lower bound of the 95% interval. It, `ci_high` and `p_value` are None if the variance is unknown.
        p_value: Two-sided. `compare_with_baseline` adjusts it for the number of groups; the interval is not adjusted.
        pair_count: The number of seeds or folds of a paired t-test, or None for Welch's t-test.
    """

    difference: float
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    pair_count: int | None = None


def find_baselines(rankings: list[list[RunGroup]], labels: list[list[str]], selector: str) -> list[int | None]:
    """Return the index of the baseline in each ranking, or None for a ranking that has none.

    Args:
        rankings: The result of `rank_groups`.
        labels: The displayed name of each group in `rankings`.
        selector: A displayed name, a `name` setting, or overrides that are separated by spaces.

    Raises:
        UserError: If `selector` matches no group, several in one ranking, or one without a validation split.
    """
    matches = [_find_matches(*pair, selector) for pair in zip(rankings, labels, strict=True)]
    if not any(matches):
        choices = _format_labels([label for ranking_labels in labels for label in ranking_labels])
        raise UserError(
            f"baseline: expected the name or a setting of a group, got {selector!r}. Pass one of {choices}."
        )
    baselines: list[int | None] = []
    for ranking, ranking_labels, indices in zip(rankings, labels, matches, strict=True):
        if len(indices) > 1:
            choices = _format_labels([ranking_labels[index] for index in indices])
            raise UserError(
                f"baseline: expected one group, got {len(indices)} that match {selector!r}. Pass one of {choices}."
            )
        is_validated = ranking[0].compute_mean("val_accuracy") is not None
        baselines.append(indices[0] if indices and is_validated else None)
    if all(index is None for index in baselines):
        raise UserError(
            f"baseline: expected a group with a validation accuracy, got {selector!r}, which has none. "
            "Train it with data.val_size above 0."
        )
    return baselines


def compare_with_baseline(ranking: Sequence[RunGroup], baseline_index: int) -> list[BaselineDifference | None]:
    """Test each group of a ranking against the baseline, and adjust the p-values by Holm's method.

    Returns:
        The result for each group, with None for the baseline itself.
    """
    samples = [_collect_accuracies(group) for group in ranking]
    results = {}
    for index, sample in enumerate(samples):
        if index != baseline_index:
            results[index] = _test_difference(sample, samples[baseline_index])
    p_values = {index: result.p_value for index, result in results.items() if result.p_value is not None}
    for index, p_value in _adjust_p_values(p_values).items():
        results[index] = replace(results[index], p_value=p_value)
    return [results.get(index) for index in range(len(ranking))]


def _find_matches(ranking: list[RunGroup], labels: list[str], selector: str) -> list[int]:
    if selector in labels:
        return [index for index, label in enumerate(labels) if label == selector]
    tokens = set(selector.split())
    indices = []
    for index, group in enumerate(ranking):
        if selector == group.name or (tokens and tokens <= list_selectors(group)):
            indices.append(index)
    return indices


def _format_labels(labels: list[str]) -> str:
    listed = ", ".join(map(repr, labels[:MAX_LISTED_GROUP_COUNT]))
    return listed + (", ..." if len(labels) > MAX_LISTED_GROUP_COUNT else "")


def _collect_accuracies(group: RunGroup) -> Accuracies:
    """The seeds of one fold share its images, so they are averaged: as separate observations they would inflate n."""
    values = defaultdict(list)
    is_by_fold = group.fold_count > 1
    for run in group.runs:
        values[run.fold if is_by_fold else run.seed].append(run.metrics["val_accuracy"] or 0.0)
    return {key: statistics.fmean(accuracies) for key, accuracies in values.items()}


def _test_difference(sample: Accuracies, baseline: Accuracies) -> BaselineDifference:
    """Apply the paired t-test if most of the smaller sample's seeds or folds are shared, and otherwise Welch's."""
    from scipy.stats import ttest_ind, ttest_rel

    shared_keys = sorted(sample.keys() & baseline.keys())
    is_paired = len(shared_keys) >= 2 and 2 * len(shared_keys) > min(len(sample), len(baseline))
    if is_paired:
        values, baseline_values = [sample[key] for key in shared_keys], [baseline[key] for key in shared_keys]
        has_variance = _has_spread([sample[key] - baseline[key] for key in shared_keys])
    else:
        values, baseline_values = list(sample.values()), list(baseline.values())
        has_variance = min(len(sample), len(baseline)) > 1 and (_has_spread(values) or _has_spread(baseline_values))
    difference = statistics.fmean(values) - statistics.fmean(baseline_values)
    if not has_variance:
        return BaselineDifference(difference)

    with warnings.catch_warnings(action="ignore"):  # SciPy warns if one of the samples is constant
        result = (
            ttest_rel(values, baseline_values) if is_paired else ttest_ind(values, baseline_values, equal_var=False)
        )
    low, high = result.confidence_interval(CONFIDENCE_LEVEL)
    pair_count = len(shared_keys) if is_paired else None
    return BaselineDifference(difference, float(low), float(high), float(result.pvalue), pair_count)


def _has_spread(values: list[float]) -> bool:
    return max(values) - min(values) > MIN_SPREAD


def _adjust_p_values(p_values: dict[int, float]) -> dict[int, float]:
    """Apply Holm's step-down method, which bounds the probability of any false positive among the tests."""
    adjusted, running_maximum = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        running_maximum = max(running_maximum, (len(p_values) - rank) * p_values[key])
        adjusted[key] = min(running_maximum, 1.0)
    return adjusted
