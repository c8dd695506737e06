"""Removing boxes, tables and underlines: thin, straight lines that span the component that they belong to."""

import numpy as np
from scipy import ndimage

from mnist_torch.imaging.filters import CONNECTIVITY_8, find_bounding_boxes, measure_tallest_component
from mnist_torch.imaging.ruled_lines import MAX_STROKE_LENGTH, PIXELS_PER_TOLERANCE, sample_along_lines

MIN_LINE_LENGTH, MAX_SPECK_HEIGHT = 36, 6  # pixels
MIN_HORIZONTAL_COVERAGE, MIN_VERTICAL_COVERAGE = 0.7, 0.88  # of the component's width, and of its height
MIN_RUN_COVERAGE = 0.6  # of the required coverage, by distinct vertical runs
MIN_BOX_FILL = 0.7  # of the bounding box; an 8 with straight sides fills less
MAX_THICKNESS = 0.11  # of the component's shorter side
THICKNESS_TOLERANCE = 1.3
MIN_CHARACTER_HEIGHT, MAX_REFERENCE_HEIGHT = 0.3, 100  # relative to a box's height, which is capped, in pixels
MIN_UNDERLINE_OVERHANG, MIN_UNDERLINE_ASPECT = 0.15, 2.2
VERTICAL_CONNECTIVITY = [[0, 1, 0]] * 3


def remove_form_lines(mask: np.ndarray) -> np.ndarray:
    """Return the foreground `mask` without boxes, tables and underlines."""
    labels, _ = ndimage.label(mask, CONNECTIVITY_8)
    cleaned, boxes = mask.copy(), []
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        if bounds[1].stop - bounds[1].start < MIN_LINE_LENGTH:
            continue
        component = labels[bounds] == label
        max_thickness = MAX_THICKNESS * min(component.shape) + 1
        without_horizontal, horizontal = _erase_lines(component, component, MIN_HORIZONTAL_COVERAGE, max_thickness)
        if not horizontal:
            continue
        without_both, vertical = without_horizontal.T, list[float]()
        if len(horizontal) > 1:  # a box's side is longer than a 1 that touches it, and as thick as the other sides
            coverage = MIN_VERTICAL_COVERAGE * _measure_median_span(component)
            max_thickness = THICKNESS_TOLERANCE * max(horizontal) + 1
            without_both, vertical = _erase_lines(without_horizontal.T, component.T, coverage, max_thickness)
        has_sides = len(vertical) > 1 or (vertical and len(horizontal) > 2)
        if has_sides and (_is_wide(component) or ndimage.binary_fill_holes(component).mean() > MIN_BOX_FILL):
            boxes.append((bounds, component & ~without_both.T))
            continue
        is_table_or_underline = len(horizontal) > 3 or _is_underlined(component, without_horizontal)
        if is_table_or_underline and measure_tallest_component(without_horizontal) > MAX_SPECK_HEIGHT:
            cleaned[bounds] &= without_horizontal | ~component
    # Boxes that are all square and empty may be the digits 0 and 8.
    if any(_contains_character(mask[bounds], lines) or _is_wide(lines) for bounds, lines in boxes):
        for bounds, lines in boxes:
            cleaned[bounds] &= ~lines
    return cleaned


def _erase_lines(
    mask: np.ndarray, component: np.ndarray, min_coverage: float, max_thickness: float
) -> tuple[np.ndarray, list[float]]:
    """Erase from `mask` the roughly horizontal lines of `component`, leaving crossing strokes connected.

    Returns:
        The result, and the thickness of each erased line.
    """
    height, width = mask.shape
    tolerance = 1 + width // PIXELS_PER_TOLERANCE
    samples, offsets = sample_along_lines(component, tolerance)
    coverage = samples.mean(2)  # (slopes, H)
    bands = ndimage.find_objects(ndimage.label(coverage.max(0) > min_coverage)[0])
    if not bands:
        return mask, []
    runs, _ = ndimage.label(mask, VERTICAL_CONNECTIVITY)
    run_lengths, thicknesses = np.bincount(runs.ravel()), []
    is_erased = np.zeros(len(run_lengths), bool)
    for [band] in bands:
        slope, row = np.argwhere(coverage[:, band] == coverage[:, band].max()).mean(0).round().astype(int)
        rows = band.start + row + offsets[slope] + np.arange(-tolerance - 1, tolerance + 2)[:, None]
        crossed = np.unique(runs[rows.clip(0, height - 1), np.arange(width)])
        crossed = crossed[crossed > 0]
        if len(crossed) <= MIN_RUN_COVERAGE * min_coverage * width:
            continue
        thickness = np.median(run_lengths[crossed])
        if thickness < max_thickness:
            is_erased[crossed[run_lengths[crossed] <= THICKNESS_TOLERANCE * thickness + 1]] = True
            thicknesses.append(float(thickness))
    return mask & ~is_erased[runs], thicknesses


def _contains_character(mask: np.ndarray, lines: np.ndarray) -> bool:
    return measure_tallest_component(mask & ~lines) > MIN_CHARACTER_HEIGHT * min(len(lines), MAX_REFERENCE_HEIGHT)


def _measure_median_span(component: np.ndarray) -> float:
    """Relative to the bounding box, which for a long, skewed row of boxes is much taller than their sides."""
    return float(1 - np.median(component.argmax(0) + component[::-1].argmax(0)) / len(component))


def _is_underlined(component: np.ndarray, writing: np.ndarray) -> bool:
    """The foot of a 2 and the bar of a 7 are shorter than an underline, and overhang on at most one side."""
    height, width = component.shape
    spans = [
        columns
        for rows, columns in find_bounding_boxes(writing)
        if rows.stop - rows.start > MIN_CHARACTER_HEIGHT * height
    ]
    overhangs = spans and all(min(span.start, width - span.stop) > MIN_UNDERLINE_OVERHANG * width for span in spans)
    return width > MIN_UNDERLINE_ASPECT * height or bool(overhangs and _is_wide(component))


def _is_wide(mask: np.ndarray) -> bool:
    return mask.shape[1] > MAX_STROKE_LENGTH * len(mask)
