"""Removing the lines of ruled and squared paper, which are thin, straight and span the image."""

import numpy as np
from scipy import ndimage

from mnist_torch.imaging.filters import measure_tallest_component

MAX_SLOPE, MAX_SLOPE_COUNT = 0.2, 120
SAMPLES_PER_LINE = 24
MIN_IMAGE_SIDE, MAX_FOREGROUND_FRACTION = 48, 0.25  # a smaller or bolder image is not ruled paper
MIN_LINE_COVERAGE = 0.9
MAX_LINE_THICKNESS = 0.04  # of the image's shorter side
MAX_STROKE_LENGTH = 1.35  # relative to the height of the writing
MIN_STROKE_INTENSITY = 0.6  # relative to the strongest foreground
MIN_CROSSING_CONTRAST = 1.5  # foreground this much stronger than a line is kept
PIXELS_PER_TOLERANCE = 400  # a line may deviate by one more pixel over this length


def remove_ruled_lines(intensity: np.ndarray, noise_floor: float) -> np.ndarray:
    """Return the foreground `intensity` without horizontal and vertical ruling."""
    if min(intensity.shape) < MIN_IMAGE_SIDE or (intensity > intensity.max() / 2).mean() > MAX_FOREGROUND_FRACTION:
        return intensity
    horizontal, vertical = _detect_lines(intensity, noise_floor), _detect_lines(intensity.T, noise_floor).T
    if not (horizontal.any() or vertical.any()):
        return intensity
    cleaned = _erase_lines(intensity, np.maximum(horizontal, vertical))

    # In an image that is cropped to the writing, a straight stroke also spans the image.
    writing, margin = cleaned > intensity.max() / 2, min(intensity.shape) // 25 + 1
    borders = (writing[:margin], writing[-margin:], writing[:, :margin], writing[:, -margin:])
    is_cropped = sum(border.any() for border in borders) >= 2
    max_stroke_length = measure_tallest_component(writing) * (
        2 * MAX_STROKE_LENGTH if is_cropped else MAX_STROKE_LENGTH
    )
    horizontal_is_stroke, vertical_is_stroke = (
        lines.max() > MIN_STROKE_INTENSITY * intensity.max() and length < max_stroke_length
        for lines, length in ((horizontal, intensity.shape[1]), (vertical, intensity.shape[0]))
    )
    if horizontal_is_stroke:
        return intensity if vertical_is_stroke else _erase_lines(intensity, vertical)
    return _erase_lines(intensity, horizontal) if vertical_is_stroke else cleaned


def sample_along_lines(image: np.ndarray, tolerance: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample every roughly horizontal line. A sample is the maximum within `tolerance` rows.

    Returns:
        The samples (slopes, H, SAMPLES_PER_LINE), and each slope's row offset at each column (slopes, W).
    """
    (height, width), sampled_columns = image.shape, _get_sampled_columns(image.shape[1])
    columns = ndimage.maximum_filter1d(image[:, sampled_columns], 2 * tolerance + 1, axis=0)
    slopes = np.linspace(-MAX_SLOPE, MAX_SLOPE, min(width // 6, MAX_SLOPE_COUNT) | 1)
    offsets = np.rint(slopes[:, None] * (np.arange(width) - width / 2)).astype(int)
    max_offset = int(np.abs(offsets).max())
    padded = np.pad(columns.T, [(0, 0), (max_offset, max_offset)], "edge")
    shifted = np.lib.stride_tricks.sliding_window_view(padded, height, 1)
    return shifted[np.arange(SAMPLES_PER_LINE), offsets[:, sampled_columns] + max_offset].transpose(0, 2, 1), offsets


def _erase_lines(intensity: np.ndarray, lines: np.ndarray) -> np.ndarray:
    if not lines.any():
        return intensity
    thickness = 2 * np.count_nonzero(lines) / np.count_nonzero((lines > 0) ^ ndimage.binary_erosion(lines > 0))
    erased = np.where(intensity > MIN_CROSSING_CONTRAST * lines, intensity, 0)
    # The closing reconnects a stroke that crosses a line as dark as itself.
    return np.minimum(intensity, ndimage.grey_closing(erased, size=int(thickness + 2) | 1))


def _detect_lines(intensity: np.ndarray, noise_floor: float) -> np.ndarray:
    """Return the intensity of the roughly horizontal line through each pixel, or 0."""
    height, width = intensity.shape
    lines = np.zeros_like(intensity)
    if (intensity[:, _get_sampled_columns(width)].max(0) > noise_floor).mean() < MIN_LINE_COVERAGE:
        return lines
    samples, offsets = sample_along_lines(intensity, 1 + height // PIXELS_PER_TOLERANCE)
    samples.sort(axis=2)
    is_line = samples[..., SAMPLES_PER_LINE // 10] > noise_floor / 2
    is_line &= ~ndimage.binary_opening(is_line, np.ones((1, int(MAX_LINE_THICKNESS * min(height, width)) + 5)))

    for slope in np.flatnonzero(is_line.any(1)):
        rows = np.flatnonzero(is_line[slope])
        pixels = np.clip(rows[:, None] + offsets[slope], 0, height - 1), np.arange(width)
        lines[pixels] = np.maximum(lines[pixels], samples[slope, rows, SAMPLES_PER_LINE // 2, None])
    return lines


def _get_sampled_columns(width: int) -> np.ndarray:
    return np.linspace(0, width - 1, SAMPLES_PER_LINE).astype(int)
