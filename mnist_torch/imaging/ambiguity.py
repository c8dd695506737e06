"""Finding the characters that the model may be confident about, but that segmentation cannot vouch for."""

from collections import Counter

import numpy as np

from mnist_torch.imaging.components import Component, measure_overlap
from mnist_torch.imaging.page_layout import PageLayout
from mnist_torch.imaging.scoring import CharacterCandidate
from mnist_torch.imaging.segmentation import MIN_PAIR_WIDTH
from mnist_torch.imaging.stroke_statistics import measure_stroke_width

MAX_RELIABLE_SEGMENT_COUNT = 2
# A part of a merged character that may be a smaller digit: its height relative to the character's, and its aspect.
SMALL_DIGIT_HEIGHT_RANGE, MAX_SMALL_DIGIT_ASPECT = (0.2, 0.6), 1.4
# A blot's stroke width relative to the other characters', and the product of that and its width relative to its size.
MIN_RELATIVE_BLOT_WIDTH, MIN_BLOT_SCORE = 1.5, 0.46
MIN_RELATIVE_HEIGHT = 0.55  # of a digit, to its line's: any short, upright fragment resembles a 1


def find_ambiguous_characters(characters: list[CharacterCandidate], page: PageLayout) -> set[Component]:
    """Return the components of those `characters` that were cut or merged unreliably, or are blots or tiny."""
    ambiguous = _find_unreliable_cuts(characters) | _find_blots(characters)
    if not page.has_symbols:
        merged = {item.component for item in characters if not item.cut_from}.difference(page.components)
        ambiguous |= {component for component in merged if _has_small_digit(component, page.components)}
        for line in page.lines:
            ambiguous |= {item for item in line.components if item.height < MIN_RELATIVE_HEIGHT * line.height}
    # A row of loops without the stroke that joins them, which passes for an underline.
    underlined_classes = [item.probabilities.argmax() for item in characters if item.component in page.form_remnants]
    if len(underlined_classes) > MAX_RELIABLE_SEGMENT_COUNT and len(set(underlined_classes)) == 1:
        ambiguous |= page.form_remnants
    return ambiguous


def _find_unreliable_cuts(characters: list[CharacterCandidate]) -> set[Component]:
    """Most letters can be cut into two narrow digits, as B into 13, and a zigzag into any number."""
    segment_counts = Counter(character.cut_from for character in characters)
    return {
        character.component
        for character in characters
        if (source := character.cut_from)
        and (source.width < MIN_PAIR_WIDTH * source.height or segment_counts[source] > MAX_RELIABLE_SEGMENT_COUNT)
    }


def _find_blots(characters: list[CharacterCandidate]) -> set[Component]:
    """A digit that is written over, or whose ink has run, loses the holes that tell a 9 from a 7."""
    if len(characters) < 2:
        return set()
    components = [character.component for character in characters]
    widths = np.array([measure_stroke_width(item.pixels) for item in components])
    sizes = np.array([max(item.pixels.shape) for item in components])
    relative_widths = widths / np.sort(widths)[(len(widths) - 1) // 2]
    is_blot = (relative_widths > MIN_RELATIVE_BLOT_WIDTH) & (relative_widths * widths / sizes > MIN_BLOT_SCORE)
    return {components[index] for index in np.flatnonzero(is_blot)}


def _has_small_digit(character: Component, components: list[Component]) -> bool:
    """The model overlooks a small digit that is merged with a large one beside it."""
    parts = [item for item in components if measure_overlap(item, character) == item.pixels.size]
    if not parts:
        return False
    main = max(parts, key=lambda part: part.weight)
    return any(
        SMALL_DIGIT_HEIGHT_RANGE[0] < part.height / character.height < SMALL_DIGIT_HEIGHT_RANGE[1]
        and part.width < MAX_SMALL_DIGIT_ASPECT * part.height
        and (part.right < main.left or part.left > main.right)
        for part in parts
    )
