"""Confidence intervals of a measured accuracy."""

import math

# The 97.5th percentile of the standard normal distribution, for a two-sided 95% interval.
Z_95 = 1.959963984540054
# An accuracy that was measured on fewer samples is printed with its count and its interval.
SMALL_SAMPLE_COUNT = 1000


def compute_accuracy_interval(accuracy: float, count: int) -> tuple[float, float]:
    """Compute the 95% Wilson score interval of an accuracy.

    Args:
        accuracy: The fraction of samples classified correctly, in [0, 1].
        count: The number of samples on which `accuracy` was measured.

    Returns:
        The lower and upper bounds, as fractions in [0, 1].

    Raises:
        ValueError: If `accuracy` is outside [0, 1] or `count` is less than 1.
    """
    if not 0 <= accuracy <= 1:
        raise ValueError(f"accuracy: expected a fraction in [0, 1], got {accuracy}.")
    if count < 1:
        raise ValueError(f"count: expected at least 1, got {count}.")
    correction = Z_95**2 / count
    center = (accuracy + correction / 2) / (1 + correction)
    variance = (accuracy * (1 - accuracy) + correction / 4) / count
    half_width = Z_95 * math.sqrt(variance) / (1 + correction)
    # At an accuracy of 0 or 1 the bound equals the accuracy, up to a rounding error in either direction.
    lower = min(accuracy, max(0.0, center - half_width))
    upper = max(accuracy, min(1.0, center + half_width))
    return lower, upper
