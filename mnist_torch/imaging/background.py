"""Background subtraction: removes the paper with its color and shadows, and the surface that it lies on."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from mnist_torch.imaging.filters import CONNECTIVITY_8, apply_gray_closing, estimate_quantile, sample_sorted_values
from mnist_torch.imaging.page_detection import detect_page, fill_surround
from mnist_torch.imaging.ruled_lines import remove_ruled_lines

MIN_CONTRAST = 0.03  # against a background of intensity 1
NOISE_SIGMAS = 4
# The z-scores of the 10th and 30th percentiles are -1.28 and -0.52.
Z_10_TO_30, Z_30_TO_MEAN = 0.76, 0.52
# Closing windows, as fractions of the longer side. Anything narrower is foreground.
WIDE_WINDOW, NARROW_WINDOW = 1 / 3, 1 / 12
THIN_STROKE_RESPONSE_RATIO = 0.6
DIM_BACKGROUND_RATIO, MIN_SHADOW_RATIO, MIN_BACKGROUND_INTENSITY = 0.7, 0.5, 0.1
MIN_SMOOTHED_SIDE, MIN_STRONGLY_SMOOTHED_SIDE = 64, 200
# A digital canvas has one exact intensity over these fractions of its border and of its area.
CANVAS_BORDER_FRACTION, CANVAS_AREA_FRACTION = 0.9, 0.3

# Polarity detection.
BRIGHT_BACKGROUND, MAX_DARK_BACKGROUND = 0.7, 0.6
FINE_SIDE, LOCAL_MEAN_WINDOW, MIN_STROKE_ENERGY = 200, 31, 5e-5
MIN_SKEWNESS, MIN_ROUGHNESS_RATIO = 0.5, 1.15

# `is_mostly_background`; intensities are relative to the strongest foreground.
BLANK_INTENSITY, BOLD_INTENSITY, SHADING_RANGE, BORDER_INTENSITY = 0.08, 0.7, (0.15, 0.5), 0.25
BOLD_QUANTILE, BLANK_QUANTILE, BOLD_BLANK_QUANTILE = 0.85, 0.7, 0.3
MAX_BORDER_FRACTION, MAX_SHADED_FRACTION = 0.04, 0.06

# A character that is cropped with no margin.
MIN_CROPPED_FILL, MAX_CROPPED_ASPECT, MIN_NARROW_ASPECT = 0.15, 1.6, 2.5
MIN_ROW_COVERAGE, MIN_COLUMN_COVERAGE, MAX_SOLID_FRACTION, MAX_HOLE_COUNT = 0.9, 0.8, 0.03, 3


class Foreground(NamedTuple):
    intensity: np.ndarray  # each pixel's contrast with its background
    noise_floor: float  # the least intensity that is distinguishable from noise
    is_dim: np.ndarray  # where the background is much darker than elsewhere: a deep shadow, or the surround


def extract_foreground(image: np.ndarray) -> Foreground:
    """Separate dark or light writing from a grayscale image in [0, 1], and remove ruled lines."""
    foreground = _subtract_background(image)
    return foreground._replace(intensity=remove_ruled_lines(foreground.intensity, foreground.noise_floor))


def is_mostly_background(foreground: Foreground) -> bool:
    """Return whether the image resembles a page, rather than a photo of a scene or a hand."""
    maximum = max(foreground.intensity.max(), 1e-6)
    sample = sample_sorted_values(foreground.intensity) / maximum
    if sample[int(BOLD_QUANTILE * len(sample))] > BOLD_INTENSITY:  # bold writing, closely cropped
        return bool(sample[int(BOLD_BLANK_QUANTILE * len(sample))] < BLANK_INTENSITY)
    crosses_border = (_get_border(foreground.intensity) > BORDER_INTENSITY * maximum).mean() > MAX_BORDER_FRACTION
    is_shaded = ((sample > SHADING_RANGE[0]) & (sample < SHADING_RANGE[1])).mean() > MAX_SHADED_FRACTION
    return bool(sample[int(BLANK_QUANTILE * len(sample))] < BLANK_INTENSITY and not (crosses_border and is_shaded))


def _subtract_background(image: np.ndarray) -> Foreground:
    page_mask = detect_page(image)
    if page_mask is not None:
        return _subtract_light_background(_denoise_image(fill_surround(image, page_mask)), page_mask)
    border = _get_border(image)
    border_intensity = estimate_quantile(border, 0.5)
    is_canvas = (
        border_intensity in (image.min(), image.max())
        and (border == border_intensity).mean() > CANVAS_BORDER_FRACTION
        and (image == border_intensity).mean() > CANVAS_AREA_FRACTION
    )
    thumbnail = _reduce_image(image, 6 * max(image.shape) ** 0.4)  # 28 to 100 pixels
    if is_canvas or _is_tightly_cropped(np.abs(thumbnail - border_intensity)):
        return Foreground(np.abs(image - border_intensity), MIN_CONTRAST, np.zeros(image.shape, bool))
    return _subtract_light_background(_denoise_image(1 - image if _has_light_foreground(image, thumbnail) else image))


def _has_light_foreground(image: np.ndarray, thumbnail: np.ndarray) -> bool:
    """Compare the energy of thin strokes of each polarity, and fall back on the thumbnail if that is inconclusive."""
    reduced = _reduce_image(image, FINE_SIDE)
    dark = _measure_dark_strokes(reduced)
    light = _measure_dark_strokes(1 - reduced) if estimate_quantile(reduced, 0.5) < BRIGHT_BACKGROUND else 0
    if light > 4 * dark + MIN_STROKE_ENERGY:
        return True
    return dark < 2 * light + MIN_STROKE_ENERGY and _has_light_details(thumbnail)


def _measure_dark_strokes(image: np.ndarray) -> float:
    """Return the mean squared contrast of thin dark lines, away from the margin."""
    closed = apply_gray_closing(image, 3)
    # The gaps between strokes of the other polarity are thin too, but match the local or the global background.
    backgrounds = (estimate_quantile(image, 0.5), ndimage.uniform_filter(image, LOCAL_MEAN_WINDOW))
    is_distinct = [background - image > np.abs(closed - background) for background in backgrounds]
    return float(_crop_margin((closed - image) ** 2 * np.logical_and(*is_distinct)).mean())


def _has_light_details(thumbnail: np.ndarray) -> bool:
    median = estimate_quantile(thumbnail, 0.5)
    if median > max(BRIGHT_BACKGROUND, thumbnail.max() - MIN_CONTRAST):  # or a page's corner would pass for a stroke
        return False
    # The high-pass response is skewed at a thin stroke, and symmetric at an edge.
    high_pass = thumbnail - ndimage.uniform_filter(thumbnail, max(min(thumbnail.shape) // 4, 3))
    cubed = _crop_margin(high_pass**3 * (np.abs(thumbnail - median) > MIN_CONTRAST))
    if abs(cubed.sum()) > MIN_SKEWNESS * np.abs(cubed).sum():
        return bool(cubed.sum() > 0)
    if median >= MAX_DARK_BACKGROUND:
        return False
    # Closing with the right polarity leaves a smooth image. With the wrong one it leaves a blob.
    as_dark, as_light = (_measure_total_variation(_estimate_background(image)) for image in (thumbnail, 1 - thumbnail))
    return as_dark > MIN_ROUGHNESS_RATIO * as_light


def _subtract_light_background(image: np.ndarray, page_mask: np.ndarray | None = None) -> Foreground:
    background = _estimate_background(image, NARROW_WINDOW if _has_thin_strokes(image) else WIDE_WINDOW)
    # Ink absorbs a fraction of the light, so its contrast is relative to the local background.
    median = max(estimate_quantile(background, 0.5), MIN_BACKGROUND_INTENSITY)
    intensity = (background - image) / np.maximum(background, MIN_SHADOW_RATIO * median)

    # The lowest intensities are blank paper. Fit a normal distribution to them, and subtract its mean.
    on_page = intensity if page_mask is None else intensity[page_mask]
    percentile_10, percentile_30 = estimate_quantile(on_page, 0.1), estimate_quantile(on_page, 0.3)
    sigma = (percentile_30 - percentile_10) / Z_10_TO_30
    intensity = np.maximum(intensity - (percentile_30 + Z_30_TO_MEAN * sigma), 0)
    if page_mask is not None:
        intensity = intensity * page_mask
    return Foreground(intensity, max(MIN_CONTRAST, NOISE_SIGMAS * sigma), background < DIM_BACKGROUND_RATIO * median)


def _has_thin_strokes(image: np.ndarray) -> bool:
    """Return whether a narrow window finds the sharp dark regions. It is preferred, as it follows soft shadows."""
    reduced = _reduce_image(image, FINE_SIDE * 0.6)
    wide, narrow = (_estimate_background(reduced, window) - reduced for window in (WIDE_WINDOW, NARROW_WINDOW / 2))
    sharpness = np.square(np.gradient(reduced)).sum(0) ** 1.5 if min(reduced.shape) > 1 else wide
    return bool(
        _crop_margin(sharpness * narrow).sum() > THIN_STROKE_RESPONSE_RATIO * _crop_margin(sharpness * wide).sum()
    )


def _estimate_background(image: np.ndarray, window: float = WIDE_WINDOW) -> np.ndarray:
    """A closing fills dark regions narrower than its window, and preserves sharp edges.

    Its edge padding extends shadows and the surround past the frame, so that a narrow strip of one is not foreground.
    """
    return apply_gray_closing(image, int(window / 2 * max(image.shape)) + 1)


def _is_tightly_cropped(contrast: np.ndarray) -> bool:
    """Return whether this is bold writing with no margin, whose strokes at the border would pass for a surround."""
    mask = contrast > max(contrast.max() / 2, 0.1)
    height, width = mask.shape
    if mask.mean() < MIN_CROPPED_FILL or width > MAX_CROPPED_ASPECT * height:
        return False
    labels, _ = ndimage.label(mask, CONNECTIVITY_8)
    largest = labels == np.bincount(labels[mask]).argmax()
    spans_width = largest.any(0).mean() > MIN_COLUMN_COVERAGE or height > MIN_NARROW_ASPECT * width
    spans_frame = largest.any(1).mean() > MIN_ROW_COVERAGE and spans_width
    reaches_center = largest[height // 4 : -height // 4, width // 4 : -width // 4].any()
    is_solid = ndimage.minimum_filter(largest, max(height, width) // 3 + 1, mode="nearest")  # as a shadow is
    hole_count = ndimage.label(ndimage.binary_fill_holes(largest) & ~largest)[1]  # a page has one for each character
    return bool(
        spans_frame and reaches_center and is_solid.mean() < MAX_SOLID_FRACTION and hole_count <= MAX_HOLE_COUNT
    )


def _denoise_image(image: np.ndarray) -> np.ndarray:
    if min(image.shape) <= MIN_SMOOTHED_SIDE:
        return image
    return ndimage.uniform_filter(image, 3 if min(image.shape) > MIN_STRONGLY_SMOOTHED_SIDE else 2)


def _reduce_image(image: np.ndarray, approximate_side: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).reduce(round(max(image.shape) / approximate_side) or 1))


def _crop_margin(image: np.ndarray) -> np.ndarray:
    return image[tuple(slice(side // 10, side - side // 10) for side in image.shape)]


def _measure_total_variation(image: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(image, axis=axis)).sum() for axis in (0, 1)))


def _get_border(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
