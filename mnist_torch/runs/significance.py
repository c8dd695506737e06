"""Testing whether the best group of a ranking is significantly better than the second."""

import warnings
from collections.abc import Sequence

from mnist_torch.runs.comparison import RunGroup

SIGNIFICANCE_LEVEL = 0.05
MIN_GAP_IMAGE_COUNT = 6  # a sign test on fewer images is not significant even if they all favor one group


def format_significance_test(ranking: Sequence[RunGroup]) -> str | None:
    """Apply Welch's t-test to the validation accuracies of the best two groups.

    Args:
        ranking: Groups with the same validation images, best first.

    Returns:
        The result as a sentence, or None if there are not two groups with a validation accuracy.
    """
    if len(ranking) < 2:
        return None
    best, second = ranking[:2]
    samples = [best.get_values("val_accuracy"), second.get_values("val_accuracy")]
    if not all(samples):
        return None

    gap = (best.compute_mean("val_accuracy") or 0) - (second.compute_mean("val_accuracy") or 0)
    subject = f"The gap between the best two, {100 * gap:.2f} points,"
    if min(map(len, samples)) < 2:
        return f"{subject} cannot be tested with one run: add 'seed=range(5)' to the sweep."
    if all(len(set(sample)) == 1 for sample in samples):
        return f"{subject} cannot be tested: the seeds all gave the same result, so the variance is unknown."

    p_value = _compute_p_value(samples[0], samples[1])
    test_summary = f"Welch's t-test, p = {p_value:.2g}"
    if p_value >= SIGNIFICANCE_LEVEL:
        noise = "the noise between folds" if best.is_cross_validated else "seed noise"
        return f"{subject} is within {noise} ({test_summary})."
    image_count = round(gap * best.val_examples, 1)
    if 0 < image_count < MIN_GAP_IMAGE_COUNT:
        return f"{subject} is only {image_count:g} validation image(s): too few to distinguish from sampling noise."
    return f"{subject} is real ({test_summary})."


def _compute_p_value(first: list[float], second: list[float]) -> float:
    from scipy.stats import ttest_ind

    with warnings.catch_warnings(action="ignore"):  # SciPy warns about a sample with zero variance
        return ttest_ind(first, second, equal_var=False).pvalue
