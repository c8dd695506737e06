"""The digits of a text line as a frame of reference for its punctuation.

Lengths are relative to the digits' height. A level is a vertical position: 0 at the top of the neighboring digits, and
1 at their baseline.
"""

from collections.abc import Container, Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from mnist_torch.imaging.components import Component, measure_gap, merge_components
from mnist_torch.imaging.stroke_statistics import FOREGROUND_THRESHOLD, measure_stroke_width

HEIGHT_QUANTILE = 0.65  # of the digits: some are squat
# A mark stands free if little of its width is between the strokes that lie in the rows around it.
ROW_MARGIN, MAX_ENCLOSED_FRACTION = 0.12, 0.4
MAX_CLEARANCE = 0.25
OVERHANG_DISCOUNT = 0.3  # of the distance to a digit whose bounding box has the mark's center


class LineGeometry:
    """The digits of a text line, as the frame of reference for its marks."""

    def __init__(self, digits: list[Component], strokes: Container[Component], slope: float) -> None:
        """`strokes` are those of `digits` that may be slashes or parentheses, and so give no reference height."""
        self.digits, self.slope = digits, slope
        shortest = min(digits, key=lambda digit: digit.height)
        self.reference_digits = [digit for digit in digits if digit not in strokes] or [shortest]
        heights = sorted(digit.height for digit in self.reference_digits)
        self.height = heights[int(HEIGHT_QUANTILE * len(heights))]
        self.centers = np.array([digit.center for digit in digits])

    @cached_property
    def stroke_width(self) -> float:
        """In pixels."""
        return float(np.median([measure_stroke_width(digit.pixels) for digit in self.digits]))

    def get_level(self, component: Component) -> float:
        """Return the level of the center of `component`."""
        y, x = component.center
        nearest = self.centers[np.argsort(np.abs(self.centers[:, 1] - x))[:2]]
        return 0.5 + float(np.mean(y - nearest[:, 0] - self.slope * (x - nearest[:, 1]))) / self.height

    def is_between_digits(self, component: Component) -> bool:
        others = [digit.center[1] for digit in self.digits if digit is not component]
        return bool(others) and min(others) < component.center[1] < max(others)

    def measure_clearance(self, mark: Component, neighbors: Sequence[Component]) -> float | None:
        """Return the distance from `mark` to `neighbors`, up to MAX_CLEARANCE, or None if it lies within one of them.

        This tells a mark from a fragment of a digit, such as the bar of a 7 or the end of a broken stroke.
        """
        margin, clearance = round(ROW_MARGIN * self.height), MAX_CLEARANCE
        for neighbor in neighbors:
            if neighbor is mark or measure_gap(neighbor, mark) > MAX_CLEARANCE * self.height:
                continue
            start, stop = (max(row - neighbor.top, 0) for row in (mark.top - margin, mark.bottom + margin))
            columns = neighbor.left + np.flatnonzero((neighbor.pixels[start:stop] > FOREGROUND_THRESHOLD).any(0))
            overlap = min(mark.right, int(columns[-1])) - max(mark.left, int(columns[0])) if len(columns) else 0
            if overlap > MAX_ENCLOSED_FRACTION * mark.width:
                return None
            distance = _measure_distance(mark, neighbor) / self.height
            is_overhung = neighbor.left < mark.center[1] < neighbor.right and measure_gap(neighbor, mark) < 0
            clearance = min(clearance, distance * (OVERHANG_DISCOUNT if is_overhung else 1))
        return clearance


def _measure_distance(first: Component, second: Component) -> float:
    """Return the least distance between the strokes of two components."""
    is_first, is_second = np.zeros((2, *(union := merge_components([first, second])).pixels.shape), bool)
    for mask, item in ((is_first, first), (is_second, second)):
        mask[item.top - union.top :, item.left - union.left :][: item.height, : item.width] = item.pixels > 0.5
    return float(ndimage.distance_transform_edt(~is_first)[is_second].min(initial=np.inf)) - 1
