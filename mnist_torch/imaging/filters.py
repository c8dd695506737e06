"""Fast versions of the few generic filters and statistics that the imaging stages share."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

CONNECTIVITY_8 = np.ones((3, 3))
CORNER_INDICES = [0, 0, -1, -1], [0, -1, 0, -1]
QUANTILE_SAMPLE_SIZE = 2000


def apply_gray_closing(image: np.ndarray, radius: int) -> np.ndarray:
    """Equal to `ndimage.grey_closing` of the edge-padded image, and 4x faster: each pass doubles the window."""
    for reduce, axis in ((np.maximum, 0), (np.maximum, 1), (np.minimum, 1), (np.minimum, 0)):
        if reduce is np.maximum:
            image = image.take(np.arange(-2 * radius, image.shape[axis] + 2 * radius), axis, mode="clip")
        lines, window = image.swapaxes(0, axis), 1
        while step := min(window, 2 * radius + 1 - window):
            lines, window = reduce(lines[:-step], lines[step:]), window + step
        image = lines.swapaxes(0, axis)
    return image


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Equal to `ndimage.maximum_filter` with a square window, and many times faster."""
    padded = np.zeros((mask.shape[0] + 2 * radius, mask.shape[1] + 2 * radius), bool)
    padded[radius : radius + mask.shape[0], radius : radius + mask.shape[1]] = mask
    for _ in range(2):
        window = 1
        while step := min(window, 2 * radius + 1 - window):
            padded, window = padded[:-step] | padded[step:], window + step
        padded = padded.T
    return padded


def estimate_quantile(values: np.ndarray, fraction: float) -> float:
    """Return a quantile of an evenly spaced sample, in a tenth of the time of `np.quantile`."""
    sample = sample_sorted_values(values)
    return float(sample[int(fraction * len(sample))])


def sample_sorted_values(values: np.ndarray) -> np.ndarray:
    """Return an evenly spaced sample in ascending order."""
    return np.sort(values.ravel()[:: values.size // QUANTILE_SAMPLE_SIZE | 1])


def compute_weighted_quantile(
    values: Sequence[float] | np.ndarray, weights: Sequence[float] | np.ndarray, fraction: float = 0.5
) -> float:
    """Return a weighted quantile, by default the median, in a tenth of the time of `np.quantile`."""
    order = np.argsort(values)
    cumulative = np.take(weights, order).cumsum()
    return float(values[order[cumulative.searchsorted(fraction * cumulative[-1])]])


def find_bounding_boxes(mask: np.ndarray) -> list[tuple[slice, slice]]:
    """Return the rows and columns of each 8-connected component."""
    return ndimage.find_objects(ndimage.label(mask, CONNECTIVITY_8)[0])


def measure_tallest_component(mask: np.ndarray) -> int:
    """Return the greatest height of an 8-connected component, or 0."""
    return max((rows.stop - rows.start for rows, _ in find_bounding_boxes(mask)), default=0)
