"""The stages of the page-level pipeline that need the model: from text lines to characters and what is left over."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mnist_torch.imaging.accounting import find_unexplained
from mnist_torch.imaging.ambiguity import find_ambiguous_characters
from mnist_torch.imaging.components import (
    Component,
    NoCharacterFoundError,
    Rejection,
    RejectionReason,
    measure_gap,
    merge_components,
)
from mnist_torch.imaging.page_layout import PageLayout
from mnist_torch.imaging.punctuation import Mark, find_punctuation
from mnist_torch.imaging.recovery import recover_components
from mnist_torch.imaging.scoring import CharacterCandidate, ScoringTask, gather_tasks, score_components
from mnist_torch.imaging.segmentation import (
    Segmentation,
    estimate_character_weight,
    segment_line,
)
from mnist_torch.imaging.text_lines import TextLine, find_main_character

# The least width of a component that may be cut, relative to the line's height. A model that has not been trained to
# reject fragments takes them for digits, so it gets the larger value.
MIN_SLICED_WIDTH, MIN_SLICED_WIDTH_WITHOUT_REJECTION = 0.75, 1.3
# One character in several components gives no reference height, and so passes for several small characters.
MAX_SINGLE_CHARACTER_COMPONENTS = 4
SINGLE_DIGIT_BONUS, SINGLE_SYMBOL_BONUS = 0.3, 0.9
MAX_DIGIT_ASPECT, MAX_SYMBOL_ASPECT = 1.6, 1.5  # width over height
SINGLE_DIGIT_HEIGHT_RANGE = (1.15, 4)  # relative to the tallest line


class LineResult(NamedTuple):
    items: list[CharacterCandidate | Mark]  # from left to right
    height: float
    cost: float = 0
    skipped: tuple[Component, ...] = ()

    @property
    def characters(self) -> list[CharacterCandidate]:
        return [item for item in self.items if isinstance(item, CharacterCandidate)]


@dataclass(frozen=True)
class PageResult:
    lines: list[LineResult]  # from the top down
    ambiguous: set[Component]  # the characters that cannot be sure, whatever their confidence
    improbable_marks: list[Mark]  # which were read as digits, or dropped as specks
    rejections: list[Rejection]  # all the foreground that is not in `lines`
    unexplained: set[Component]  # the rejected components that could be writing


def recognize_page(page: PageLayout, rejects_fragments: bool, reads_punctuation: bool) -> ScoringTask[PageResult]:
    """Segment and classify every line, and account for the rest of the foreground.

    Args:
        page: The layout.
        rejects_fragments: Whether the model was trained to be uncertain about fragments of digits.
        reads_punctuation: Whether the model's classes are digits, among which punctuation is recognized.

    Raises:
        NoCharacterFoundError: If no line has a character.
    """
    min_sliced_width = MIN_SLICED_WIDTH if rejects_fragments else MIN_SLICED_WIDTH_WITHOUT_REJECTION
    if not page.is_page:
        min_sliced_width = math.inf
    page = yield from recover_components(page)
    line_marks = _assign_punctuation(page.lines, page) if reads_punctuation else [[] for _ in page.lines]
    improbable_marks = [mark for marks in line_marks for mark in marks if mark.probability <= 0.5]
    line_marks = [[mark for mark in marks if mark.probability > 0.5] for marks in line_marks]
    punctuation = {component for marks in line_marks for mark in marks for component in mark.components}
    lines = [_remove_components(line, punctuation) for line in page.lines]
    tasks = (_read_line(line, marks, min_sliced_width) for line, marks in zip(lines, line_marks, strict=True))
    line_results = yield from gather_tasks(tasks)
    skipped = [component for result in line_results for component in result.skipped]
    used = punctuation | {component for line in lines for component in line.components}
    line_results = [result for result in line_results if result.characters]

    if single := (yield from _try_single_character(page, line_results)):
        character, components = single
        line_results = [LineResult([character], character.component.height)]
        skipped, used, improbable_marks = [], set(components), []
    if not line_results:
        raise NoCharacterFoundError

    rejections = list(page.rejections)
    rejections += [Rejection(item, RejectionReason.OFF_LINE) for item in page.components if item not in used]
    rejections += [Rejection(component, RejectionReason.SKIPPED) for component in skipped]
    characters = [character for result in line_results for character in result.characters]
    unexplained = yield from find_unexplained(rejections, [item.component for item in characters], page.shape)
    ambiguous = find_ambiguous_characters(characters, page)
    return PageResult(line_results, ambiguous, improbable_marks, rejections, unexplained)


def _assign_punctuation(lines: list[TextLine], page: PageLayout) -> list[list[Mark]]:
    """Return each line's marks. Taller lines choose first, because commas alone can pass for a line."""
    line_marks: list[list[Mark]] = [[] for _ in lines]
    taken: set[Component] = set()
    for index in sorted(range(len(lines)), key=lambda index: -lines[index].height):
        available = [item for item in page.components if item not in taken]
        line_marks[index] = find_punctuation(_remove_components(lines[index], taken), available, page.form_remnants)
        taken.update(item for mark in line_marks[index] if mark.probability > 0.5 for item in mark.components)
    return line_marks


def _remove_components(line: TextLine, removed: set[Component]) -> TextLine:
    return replace(line, components=[component for component in line.components if component not in removed])


def _read_line(line: TextLine, marks: list[Mark], min_sliced_width: float) -> ScoringTask[LineResult]:
    """Segment each field between `marks` by itself, so that no character is merged across a mark."""
    if not line.components:
        return LineResult([], line.height)
    marks = sorted(marks, key=lambda mark: line.get_position(mark.component))
    positions = [line.get_position(mark.component) for mark in marks]
    fields: list[list[Component]] = [[] for _ in range(len(marks) + 1)]
    for component in line.components:
        fields[bisect(positions, line.get_position(component))].append(component)
    character_weight = estimate_character_weight(line)
    segmentations: list[Segmentation] = yield from gather_tasks(
        segment_line(replace(line, components=field), min_sliced_width, character_weight) for field in fields
    )
    items: list[CharacterCandidate | Mark] = list(segmentations[0].characters)
    for mark, segmentation in zip(marks, segmentations[1:], strict=True):
        items += [mark, *segmentation.characters]
    skipped = tuple(component for segmentation in segmentations for component in segmentation.skipped)
    return LineResult(items, line.height, sum(segmentation.cost for segmentation in segmentations), skipped)


def _try_single_character(
    page: PageLayout, line_results: list[LineResult]
) -> ScoringTask[tuple[CharacterCandidate, list[Component]] | None]:
    """Return the main character, as training would extract it, and its components, unless `line_results` cost less."""
    characters = [character for result in line_results for character in result.characters]
    if len({item.cut_from or item.component for item in characters}) > MAX_SINGLE_CHARACTER_COMPONENTS:
        return None
    try:
        components = find_main_character(page.components, page.shape, page.has_symbols)
    except NoCharacterFoundError:
        return None
    merged = merge_components(components)
    if any(measure_gap(item.component, merged) > 0 for item in characters):
        return None
    if len(characters) == 1 and np.array_equal(characters[0].component.pixels, merged.pixels):  # the same result
        return None
    if page.has_symbols:
        is_plausible = merged.width < MAX_SYMBOL_ASPECT * merged.height or len(line_results) > 1
    else:
        min_height, max_height = (
            ratio * max((line.height for line in page.lines), default=0) for ratio in SINGLE_DIGIT_HEIGHT_RANGE
        )
        has_digit_size = min_height < merged.height < max_height and merged.width < MAX_DIGIT_ASPECT * merged.height
        is_plausible = len(components) > 1 and has_digit_size
    if sum(len(result.items) for result in line_results) > 1 and not is_plausible:
        return None
    [character] = yield from score_components([merged], 0)
    bonus = SINGLE_SYMBOL_BONUS if page.has_symbols else SINGLE_DIGIT_BONUS
    if line_results and character.uncertainty >= sum(result.cost for result in line_results) + bonus:
        return None
    return character, components
