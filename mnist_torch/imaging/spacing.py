"""Finding the gaps of a text line that are wide enough to be spaces."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from mnist_torch.imaging.components import Component

# Relative to the line's height.
MIN_SPACE_WIDTH = 0.6
MAX_LETTER_SPACING = 1.1  # if the typical gap is wider, the characters are separate numbers
DEFAULT_GAP = 0.4  # in a line of two characters
MIN_CHARACTER_WIDTH = 0.3  # a 1 or a dot is written with room on both sides
SPACE_TO_GAP_RATIO = 2


def find_spaces(characters: Sequence[Component], line_height: float) -> list[bool]:
    """Return whether a space precedes each character: a gap that is wide, and wider than the line's other gaps."""
    gaps = []
    for left, right in pairwise(characters):
        padding = sum(max(0, MIN_CHARACTER_WIDTH - item.width / line_height) / 2 for item in (left, right))
        gaps.append((right.left - left.right) / line_height - padding)
    typical_gap = median_low(gaps) if len(gaps) > 1 else DEFAULT_GAP
    letter_spacing = typical_gap if typical_gap < MAX_LETTER_SPACING else 0
    threshold = max(SPACE_TO_GAP_RATIO * letter_spacing, MIN_SPACE_WIDTH)
    return [False, *(gap > threshold for gap in gaps)]
