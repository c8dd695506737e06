"""Recognizing `. , - / : ( ) +` by their shape and their position among the digits, so that any digit model reads them.

Lengths and levels are those of `LineGeometry`.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mnist_torch.imaging.components import Component, measure_gap, merge_components
from mnist_torch.imaging.line_geometry import LineGeometry
from mnist_torch.imaging.stroke_shapes import (
    PrincipalAxes,
    UprightStroke,
    fit_upright_stroke,
    is_cross,
    measure_axes,
    measure_slant,
)
from mnist_torch.imaging.text_lines import TextLine

MIN_DIGIT_HEIGHT, MAX_SMALL_HEIGHT = 0.6, 0.62
MAX_DISTANCE = 1.0  # from the nearest digit
MIN_CONTRAST = 0.6
MIN_NEIGHBOR_HEIGHT = 0.35  # of a component that a mark may be a fragment of
MIN_DOT_SIZE, MAX_DOT_SIZE, MAX_DOT_ELONGATION = 0.05, 0.33, 1.6
MAX_REFERENCE_WIDTH = 0.1  # a marker's dot is narrower than its blurred strokes
PERIOD_LEVELS, UPPER_DOT_LEVELS, LOWER_DOT_LEVELS = (0.68, 1.2), (0.05, 0.6), (0.5, 1.1)
COLON_SPACING_RANGE, MAX_COLON_SLANT = (0.2, 0.85), 0.6
COMMA_LEVELS, MIN_COMMA_LENGTH, MIN_COMMA_ANGLE = (0.85, 1.35), 0.2, 35
CENTRAL_LEVELS = (0.4, 0.7)  # where a dash may be close to a digit, unlike the flag of a 5 or the tail of a 2
DASH_LEVELS, DASH_LENGTH_RANGE, MAX_DASH_ANGLE, MAX_DASH_THICKNESS = (0.25, 1.02), (0.2, 1.4), 25, 0.2
MAX_DASH_STROKE_WIDTHS = 1.6  # allows a thicker dash among bold digits
PLUS_LEVELS, MIN_PLUS_SIZE, MAX_PLUS_ASPECT = (0.25, 0.8), 0.3, 1.6
# Log-odds are sums of terms (threshold, scale, minimum, maximum): (value - threshold) / scale, clipped to the range.
# Those of a small mark against a speck or a fragment. The diameter is relative to the stroke width.
SMALL_MARK_LOG_ODDS, FORM_LINE_PENALTY, OUTER_DOT_PENALTY = 7, 9, 2.5
CONTRAST, CLEARANCE = (0.92, 0.02, -20, 0), (0.09, 0.007, -20, 0)
DIAMETER, DOT_ELONGATION = (0.95, 0.025, -20, 0), (1.3, -0.04, -6, 0)
HIGH_DASH, LOW_DASH = (0.38, 0.012, -12, 0), (0.75, -0.03, -5, 0)
COMMA_SLANT = (-0.2, 0.03, -20, 0)
# Those of a tall stroke against a 1.
SLASH_HEIGHT, SLASH_SLANT = (1.17, 0.017, -14, 8), (0.25, 0.025, -14, 1.5)
SLASH_RELATIVE_SLANT, SLASH_EXCESS_HEIGHT = (0.2, 0.1, -3, 2), (1.55, -0.02, -10, 0)
PARENTHESIS_HEIGHT, PARENTHESIS_BOW = (1.12, 0.02, -10, 3), (0.11, 0.008, -14, 4)
DATE_BONUS, PAIR_BONUS = 5, 6  # for two strokes that divide a date, and for a pair of parentheses
OTHER_MARKS_PENALTY = 2  # amounts, times and phone numbers have no slash
MIN_PAIRED_LOG_ODDS, MAX_PAIR_SLANT_DIFFERENCE = -4, 0.45
LONG_FIELD_PENALTY, MAX_NUMERATOR_LENGTH = 2, 2
DATE_FIELD_LENGTHS = {(first, second, year) for first in (1, 2) for second in (1, 2) for year in (2, 4)} | {(4, 2, 2)}
MIN_PROBABILITY = 0.02  # of a mark that is reported, to lower the confidence of a result without it


class Mark(NamedTuple):
    label: str
    probability: float
    components: tuple[Component, ...]

    @property
    def component(self) -> Component:
        return merge_components(self.components)


def find_punctuation(line: TextLine, components: Sequence[Component], remnants: Container[Component]) -> list[Mark]:
    """Return the possible marks of a line. Those with a probability under 0.5 are more likely to be something else.

    Args:
        line: The line.
        components: Those that may be its marks, which include the ones that belong to no line.
        remnants: Those that touch an erased form line, and so may be what is left of it.
    """
    bodies = [item for item in line.components if item.height > MIN_DIGIT_HEIGHT * line.height]
    if not bodies:
        return []
    strokes = {body: stroke for body in bodies if (stroke := fit_upright_stroke(body))}
    crosses = [body for body in bodies if body not in strokes and _has_plus_shape(body)] if len(bodies) > 1 else []
    bodies = [body for body in bodies if body not in crosses]
    if not bodies:
        return []
    geometry = LineGeometry(bodies, strokes, line.slope)
    small = [
        item
        for item in components
        if item.height < MAX_SMALL_HEIGHT * geometry.height
        and item not in bodies + crosses
        and item.contrast > MIN_CONTRAST
        and any(measure_gap(item, body) < MAX_DISTANCE * geometry.height for body in bodies)
    ]
    marks = [Mark("+", 1, (cross,)) for cross in crosses]
    if small:
        neighbors = [item for item in components if item.height > MIN_NEIGHBOR_HEIGHT * geometry.height]
        marks += _find_small_marks(small, geometry, neighbors, remnants)
    if strokes and len(bodies) > 1:
        marks += _find_tall_marks(strokes, geometry, [mark.component for mark in marks if mark.probability > 0.5])
    return [mark for mark in marks if mark.probability > MIN_PROBABILITY]


def _find_tall_marks(
    strokes: dict[Component, UprightStroke], line: LineGeometry, other_marks: list[Component]
) -> Iterator[Mark]:
    slashes, parentheses = _score_slashes(strokes, line, other_marks), _score_parentheses(strokes, line.height)
    for body, stroke in strokes.items():
        if slashes[body] > parentheses[body]:
            yield Mark("/", float(expit(slashes[body])), (body,))
        else:
            yield Mark(")" if stroke.bow > 0 else "(", float(expit(parentheses[body])), (body,))


def _score_slashes(
    strokes: dict[Component, UprightStroke], line: LineGeometry, other_marks: list[Component]
) -> dict[Component, float]:
    """A slash is taller than a 1, slants more than the writing does, and has a digit next to it on each side."""
    writing_slant = float(np.median([measure_slant(digit) for digit in line.reference_digits]))
    sequence = sorted(line.digits + other_marks, key=lambda item: item.center[1])
    scores = {}
    for index, body in enumerate(sequence[1:-1], 1):
        if body in strokes and sequence[index - 1] not in other_marks and sequence[index + 1] not in other_marks:
            scores[index] = (
                _compute_log_odds(body.height / line.height, SLASH_HEIGHT)
                + _compute_log_odds(body.height / line.height, SLASH_EXCESS_HEIGHT)
                + _compute_log_odds(strokes[body].slant - line.slope, SLASH_SLANT)
                + _compute_log_odds(strokes[body].slant - writing_slant, SLASH_RELATIVE_SLANT)
                - OTHER_MARKS_PENALTY * bool(other_marks)
            )
    dates = {
        (first, second): (scores[first] + scores[second]) / 2 + DATE_BONUS
        for first, second in combinations(scores, 2)
        if (first, second - first - 1, len(sequence) - second - 1) in DATE_FIELD_LENGTHS
    }
    scores = {index: score - LONG_FIELD_PENALTY * (index > MAX_NUMERATOR_LENGTH) for index, score in scores.items()}
    if dates and (date_score := max(dates.values())) > 0:
        scores = dict.fromkeys(max(dates, key=dates.__getitem__), date_score)
    return dict.fromkeys(strokes, -np.inf) | {
        sequence[index]: score
        for index, score in scores.items()
        if max(scores.get(index - 1, -np.inf), scores.get(index + 1, -np.inf)) < max(score, 0)
    }


def _score_parentheses(strokes: dict[Component, UprightStroke], digit_height: float) -> dict[Component, float]:
    scores = {
        body: _compute_log_odds(body.height / digit_height, PARENTHESIS_HEIGHT)
        + _compute_log_odds(abs(stroke.bow), PARENTHESIS_BOW)
        for body, stroke in strokes.items()
    }
    plausible = [body for body in strokes if scores[body] > MIN_PAIRED_LOG_ODDS]
    paired = {
        body
        for pair in pairwise(plausible)
        for body in pair
        if strokes[pair[0]].bow < 0 < strokes[pair[1]].bow
        and measure_gap(*pair) > digit_height / 3
        and abs(strokes[pair[0]].slant - strokes[pair[1]].slant) < MAX_PAIR_SLANT_DIFFERENCE
    }
    return {body: score + (PAIR_BONUS if body in paired else -PAIR_BONUS / 2) for body, score in scores.items()}


def _find_small_marks(
    components: list[Component], line: LineGeometry, neighbors: list[Component], remnants: Container[Component]
) -> Iterator[Mark]:
    stroke_width = min(line.stroke_width, MAX_REFERENCE_WIDTH * line.height)
    dots = {}
    for component in components:
        level, axes = line.get_level(component), measure_axes(component)
        label = _classify_small_shape(component, axes, level, line)
        if not label or (clearance := line.measure_clearance(component, neighbors)) is None:
            continue
        log_odds = SMALL_MARK_LOG_ODDS + _compute_log_odds(component.contrast, CONTRAST) * (label in ".,")
        log_odds += _compute_log_odds(np.sqrt(component.pixels.sum() * 4 / np.pi) / stroke_width, DIAMETER)
        if component in remnants:
            log_odds -= FORM_LINE_PENALTY
        if label in ".," and not line.is_between_digits(component):
            log_odds -= OUTER_DOT_PENALTY
        is_apart = not any(item.left < component.center[1] < item.right for item in neighbors if item is not component)
        if label == "." or not (_is_in(level, CENTRAL_LEVELS) and is_apart):
            log_odds += _compute_log_odds(clearance, CLEARANCE)
        if label == "-":
            log_odds += _compute_log_odds(level, HIGH_DASH) + _compute_log_odds(level, LOW_DASH)
        if label == ",":
            log_odds += _compute_log_odds(measure_slant(component), COMMA_SLANT)
        if label != ".":
            yield Mark(label, float(expit(log_odds)), (component,))
            continue
        probability = float(expit(log_odds + _compute_log_odds(axes.length / axes.thickness, DOT_ELONGATION)))
        if probability > MIN_PROBABILITY:
            dots[component] = probability
    yield from _group_dots(dots, line)


def _classify_small_shape(component: Component, axes: PrincipalAxes, level: float, line: LineGeometry) -> str | None:
    """Return the mark that has this shape at this level, with "." for any dot."""
    length, is_elongated = axes.length / line.height, axes.length > MAX_DOT_ELONGATION * axes.thickness
    is_flat = abs(axes.angle - abs(np.degrees(np.arctan(line.slope)))) < MAX_DASH_ANGLE
    x = component.center[1]
    if is_elongated and is_flat and _is_in(length, DASH_LENGTH_RANGE):
        is_thin = axes.thickness < max(MAX_DASH_THICKNESS * line.height, MAX_DASH_STROKE_WIDTHS * line.stroke_width)
        is_trailing_tail = x > line.centers[:, 1].max() and not _is_in(level, CENTRAL_LEVELS)
        is_digit_stroke = is_trailing_tail or any(digit.left < x < digit.right for digit in line.digits)
        return "-" if is_thin and _is_in(level, DASH_LEVELS) and not is_digit_stroke else None
    if length > MIN_PLUS_SIZE and _is_in(level, PLUS_LEVELS) and _has_plus_shape(component):
        return "+"
    if is_elongated and length > MIN_COMMA_LENGTH and axes.angle > MIN_COMMA_ANGLE:
        return "," if _is_in(level, COMMA_LEVELS) and x > line.centers[:, 1].min() else None
    return "." if MIN_DOT_SIZE < length < MAX_DOT_SIZE else None


def _group_dots(dots: dict[Component, float], line: LineGeometry) -> Iterator[Mark]:
    """Yield the colons and the periods among `dots`, which maps each to the probability that it is no speck."""
    for lower, probability in dots.items():
        level = line.get_level(lower)
        upper = next((dot for dot in dots if _is_colon(dot, lower, line)), None)
        if upper and line.is_between_digits(lower):
            yield Mark(":", (probability + dots[upper]) / 2, (upper, lower))
        elif _is_in(level, PERIOD_LEVELS) and (len(line.digits) > 1 or lower.center[1] < line.centers[0, 1]):
            yield Mark(".", probability, (lower,))


def _is_colon(upper: Component, lower: Component, line: LineGeometry) -> bool:
    dy, dx = np.subtract(lower.center, upper.center)
    is_stacked = _is_in(dy / line.height, COLON_SPACING_RANGE) and abs(dx) < MAX_COLON_SLANT * dy
    return (
        is_stacked
        and _is_in(line.get_level(upper), UPPER_DOT_LEVELS)
        and _is_in(line.get_level(lower), LOWER_DOT_LEVELS)
    )


def _has_plus_shape(component: Component) -> bool:
    return max(component.pixels.shape) < MAX_PLUS_ASPECT * min(component.pixels.shape) and is_cross(component)


def _compute_log_odds(value: float, term: tuple[float, float, float, float]) -> float:
    threshold, scale, minimum, maximum = term
    return min(max((value - threshold) / scale, minimum), maximum)


def _is_in(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] < value < bounds[1]
