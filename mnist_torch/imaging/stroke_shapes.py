"""Geometric measurements of one component, which tell simple strokes apart without a model."""

from typing import NamedTuple

import numpy as np

from mnist_torch.imaging.components import Component
from mnist_torch.imaging.stroke_statistics import FOREGROUND_THRESHOLD

MAX_STRAIGHT_AXIS_RATIO = 0.17
# The rows of a single stroke, relative to its height: their median width, and their deviations.
MAX_ROW_WIDTH, MAX_EXCESS_WIDTH, MAX_CURVE_ERROR = 0.25, 0.13, 0.03
# The bars of a cross, relative to its size.
BAR_CENTER_RANGE, BAR_TOLERANCE, MIN_BAR_COVERAGE, MAX_BAR_SLOPE = (0.3, 0.7), 0.03, 0.96, 0.35
MAX_BAR_THICKNESS = 0.27


class PrincipalAxes(NamedTuple):
    """Those of the rectangle that has a component's second moments."""

    length: float
    thickness: float
    angle: float  # of the longer axis, in degrees from the horizontal: 0 to 90


class UprightStroke(NamedTuple):
    """A parabola x(y). Both values are relative to its height."""

    slant: float  # positive if the top is further right
    bow: float  # how far the middle is to the right of the ends


def measure_axes(component: Component) -> PrincipalAxes:
    points = np.argwhere(component.pixels > FOREGROUND_THRESHOLD * component.pixels.max())
    centered = points - points.mean(0)
    variances, directions = np.linalg.eigh(centered.T @ centered / len(points))
    thickness, length = np.sqrt(12 * variances.clip(0) + 1)
    return PrincipalAxes(float(length), float(thickness), float(np.degrees(np.arctan2(*np.abs(directions[:, 1])))))


def is_straight_line(component: Component) -> bool:
    axes = measure_axes(component)
    return axes.thickness < MAX_STRAIGHT_AXIS_RATIO * axes.length


def measure_slant(component: Component) -> float:
    """Return the shear that would make the component upright, which is positive if its top is further right."""
    rows, columns = np.nonzero(component.pixels)
    rows = rows - rows.mean()
    return -float(rows @ columns / max(rows @ rows, 1))


def fit_upright_stroke(component: Component) -> UprightStroke | None:
    """Return the curve of a component that is one smooth stroke from top to bottom, or else None."""
    mask = component.pixels > FOREGROUND_THRESHOLD
    mask = mask[mask.any(1)]
    height = len(mask)
    if height < 8:
        return None
    starts, stops = mask.argmax(1), mask.shape[1] - mask[:, ::-1].argmax(1)
    widths = (stops - starts) / height
    median_width = np.sort(widths)[height // 2]
    if median_width > MAX_ROW_WIDTH or widths.max() > median_width + MAX_EXCESS_WIDTH:
        return None
    y, x = np.linspace(-1, 1, height), (starts + stops) / 2 / height
    coefficients = np.polyfit(y, x, 2)
    if np.std(x - np.polyval(coefficients, y)) > MAX_CURVE_ERROR:
        return None
    return UprightStroke(slant=-2 * float(coefficients[1]), bow=-float(coefficients[0]))


def is_cross(component: Component) -> bool:
    """Return whether the component is a horizontal and a vertical bar that cross near their middles."""
    mask = component.pixels > FOREGROUND_THRESHOLD
    vertical, horizontal = _find_bar(mask), _find_bar(mask.T)
    if vertical is None or horizontal is None:
        return False
    return bool((vertical | horizontal.T)[mask].mean() > MIN_BAR_COVERAGE)


def _find_bar(mask: np.ndarray) -> np.ndarray | None:
    """Return the region of the straight bar that joins the top of `mask` to its bottom, if both are central."""
    occupied = np.flatnonzero(mask.any(1))
    if len(occupied) < 8:
        return None
    end_length = len(occupied) // 5
    ends = [mask[rows] for rows in (occupied[:end_length], occupied[-end_length:])]
    top_x, bottom_x = (float(np.nonzero(end)[1].mean()) for end in ends)
    top_y, bottom_y = occupied[:end_length].mean(), occupied[-end_length:].mean()
    slope = (bottom_x - top_x) / (bottom_y - top_y)
    is_central = BAR_CENTER_RANGE[0] < (top_x + bottom_x) / 2 / mask.shape[1] < BAR_CENTER_RANGE[1]
    if not is_central or abs(slope) > MAX_BAR_SLOPE:
        return None
    thickness = max(np.median(end.sum(1)) for end in ends)
    rows, columns = np.indices(mask.shape)
    bar = np.abs(columns - top_x - slope * (rows - top_y)) <= thickness / 2 + BAR_TOLERANCE * len(mask) + 0.5
    is_thin = thickness < MAX_BAR_THICKNESS * mask.shape[1]
    return bar if is_thin and (bar & mask)[occupied].any(1).all() else None
