"""Deciding which rejected components could be writing. A prediction is sure only if none could."""

from collections.abc import Sequence

from mnist_torch.imaging.components import Component, Rejection, RejectionReason, measure_gap, measure_overlap
from mnist_torch.imaging.filters import compute_weighted_quantile
from mnist_torch.imaging.page_layout import MAX_EDGE_CONTRAST
from mnist_torch.imaging.scoring import ScoringTask, score_components
from mnist_torch.imaging.stroke_shapes import is_straight_line
from mnist_torch.imaging.text_lines import touches_border

MAX_UNEXPLAINED_WEIGHT = 0.35  # of one component, relative to the median character's
MIN_PEN_CONTRAST = 0.45
MAX_COVERED_FRACTION = 0.5  # of a bounding box, by those of the characters
# Relative to the character height.
NEIGHBOR_HEIGHT_RANGE, MAX_NEIGHBOR_WIDTH, MAX_NEIGHBOR_OFFSET, MAX_NEIGHBOR_GAP = (0.5, 1.4), 1.6, 0.3, 2
MAX_BAND_GAP, MIN_BAND_WIDTH = 0.6, 0.4
CHARACTER_HEIGHT_RANGE, MAX_STRAIGHT_LENGTH = (0.2, 5), 1.5
MIN_CHARACTER_PIXELS, MAX_CHARACTER_ASPECT = 12, 1.6
MAX_CHARACTER_UNCERTAINTY = 0.5
PEN_REASONS = (RejectionReason.SKIPPED, RejectionReason.OFF_LINE, RejectionReason.THICK)


def find_unexplained(
    rejections: Sequence[Rejection], characters: Sequence[Component], image_shape: tuple[int, ...]
) -> ScoringTask[set[Component]]:
    """Return the rejected components that could be writing.

    Those are the ones with as much ink as a part of a character, those in line with `characters` and of their size,
    and those in which the model sees a character.
    """
    weights = [character.weight for character in characters]
    max_weight = MAX_UNEXPLAINED_WEIGHT * compute_weighted_quantile(weights, weights)
    height = compute_weighted_quantile([character.height for character in characters], weights)
    unexplained, undecided = set(), []
    for component, reason in rejections:
        is_heavy = component.weight >= max_weight and component.contrast >= MIN_PEN_CONTRAST
        if reason is RejectionReason.SKIPPED and is_heavy:
            unexplained.add(component)
        elif is_covered(component, characters) or _is_surrounding(component, reason, characters, image_shape):
            continue
        elif is_in_line(component, characters, height) or _can_hide_character(component, characters, height):
            unexplained.add(component)
        elif is_straight_line(component) and not _is_plausible_one(component, height, image_shape):
            continue
        elif reason in PEN_REASONS and is_heavy and not touches_border(component, image_shape):
            unexplained.add(component)
        elif reason is not RejectionReason.FORM_LINE and _has_character_size(component, height):
            undecided.append(component)
    candidates = yield from score_components(undecided, 0)
    return unexplained | {item.component for item in candidates if item.uncertainty < MAX_CHARACTER_UNCERTAINTY}


def is_in_line(component: Component, characters: Sequence[Component], height: float, slope: float = 0) -> bool:
    """Return whether `component` has the size of a character of `height`, and lies beside one of `characters`."""
    has_height = NEIGHBOR_HEIGHT_RANGE[0] < component.height / height < NEIGHBOR_HEIGHT_RANGE[1]
    if not has_height or component.width > MAX_NEIGHBOR_WIDTH * height or is_covered(component, characters):
        return False
    y, x = component.center
    return any(
        abs(y - item.center[0] - slope * (x - item.center[1])) < MAX_NEIGHBOR_OFFSET * height
        and measure_gap(component, item) < MAX_NEIGHBOR_GAP * height
        for item in characters
    )


def is_covered(component: Component, characters: Sequence[Component]) -> bool:
    """Return whether most of the component's bounding box is within those of `characters`."""
    covered_area = sum(measure_overlap(component, character) for character in characters)
    return covered_area > MAX_COVERED_FRACTION * component.pixels.size


def _can_hide_character(component: Component, characters: Sequence[Component], height: float) -> bool:
    """Return whether it is a dark band that crosses the line next to a character, as a narrow shadow does."""
    if component.contrast < MIN_PEN_CONTRAST or component.height < height:
        return False
    is_adjacent = any(
        component.top < item.center[0] < component.bottom and measure_gap(component, item) < MAX_BAND_GAP * height
        for item in characters
    )
    return is_adjacent and component.pixels.sum() / component.height > MIN_BAND_WIDTH * height


def _is_surrounding(
    component: Component, reason: RejectionReason, characters: Sequence[Component], image_shape: tuple[int, ...]
) -> bool:
    """Return whether it is the box around a character, or shading or ruling at the edge of the image."""
    if reason is RejectionReason.FORM_LINE:
        return any(measure_overlap(component, character) for character in characters)
    if not touches_border(component, image_shape):
        return False
    return component.contrast < (MAX_EDGE_CONTRAST if is_straight_line(component) else MIN_PEN_CONTRAST)


def _is_plausible_one(line: Component, height: float, image_shape: tuple[int, ...]) -> bool:
    """Tell a 1 from a crease, an underline or the page's edge, all of which the model may take for one."""
    is_long = line.height > MAX_STRAIGHT_LENGTH * height
    is_upright = line.height > line.width and line.height > NEIGHBOR_HEIGHT_RANGE[0] * height
    return is_upright and line.contrast >= MIN_PEN_CONTRAST and not (is_long and touches_border(line, image_shape))


def _has_character_size(component: Component, height: float) -> bool:
    has_height = CHARACTER_HEIGHT_RANGE[0] < component.height / height < CHARACTER_HEIGHT_RANGE[1]
    is_legible = component.height >= MIN_CHARACTER_PIXELS
    if component.contrast < MIN_PEN_CONTRAST:  # a stain can resemble any character
        has_height = NEIGHBOR_HEIGHT_RANGE[0] < component.height / height < NEIGHBOR_HEIGHT_RANGE[1]
    return has_height and is_legible and component.width < MAX_CHARACTER_ASPECT * component.height
