"""Segmenting a text line into characters, by over-segmentation and a best-path search.

Components may be merged, cut or skipped. The cost of a path is the model's uncertainty about each character, plus
penalties for each merge, cut, skip and unusual size.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from mnist_torch.imaging.components import Component, measure_gap, merge_components
from mnist_torch.imaging.scoring import CharacterCandidate, ScoringTask, score_components
from mnist_torch.imaging.slicing import SLICE_WIDTH, slice_component
from mnist_torch.imaging.stroke_statistics import measure_stroke_width
from mnist_torch.imaging.text_lines import TextLine, get_character_size

# Relative to the line's height.
MIN_HEIGHT, TYPICAL_HEIGHT, TYPICAL_WIDTH, MAX_WIDTH = 0.35, 0.7, 1.0, 1.7
MAX_INNER_GAP, MAX_CUT_CHARACTER_WIDTH = 0.35, 1.3
MIN_PAIR_WIDTH, MAX_SLICED_WIDTH = 1.2, 14
SOLID_FRACTION = 0.7  # of a cut's path that may be foreground at no cost: every slice of a blob resembles a 1
# Costs, in units of uncertainty: for skipping a slice, and for merging two components of full height.
SLICE_SKIP_COST, PAIR_COST = 0.28, 0.6
# For each line height: of size error, of gap, by which a cut component is too narrow, and of foreground that is cut.
SIZE_COST, GAP_COST, NARROW_COST, CROSSING_COST = 1.5, 2.5, 0.7, 3.0
SKIP_COST = 7.0  # for skipping the weight of one character
# The model is confident about many pairs of digits and about most fragments, so the slices of a component are judged
# by a softer loss and by their size. These values are a maximum-likelihood fit to touching MNIST training digits.
SLICE_EXPONENT, CUT_BONUS = 0.2, 0.45
SLICE_WIDTH_LIMIT, WHOLE_WIDTH_COST, CUT_WIDTH_COST = 0.7, 1.0, 1.75
SLICE_HEIGHT_LIMIT, SLICE_HEIGHT_COST = 0.92, 1.25
STROKE_LENGTH_LIMIT, STROKE_LENGTH_COST = 1.5, 0.65  # any short, upright piece resembles a 1
ACCEPTED_COST = 0.3  # below this, a component is neither cut nor merged across a gap
# A long line with few accepted components is text, on which slicing would be slow and useless.
MAX_SHORT_LINE_COMPONENTS, MIN_ACCEPTED_FRACTION = 10, 0.4
MAX_SEGMENTS_PER_CHARACTER = 30


class Segmentation(NamedTuple):
    characters: tuple[CharacterCandidate, ...] = ()
    cost: float = 0
    skipped: tuple[Component, ...] = ()


class Segment(NamedTuple):
    component: Component  # a slice, or all of `source`
    source: Component


class SegmentSpan(NamedTuple):
    """Consecutive segments that could be one character."""

    start: int
    stop: int
    component: Component
    cost: float
    cut_from: Component | None
    has_slices: bool  # true also for the whole of a sliced component


def segment_line(line: TextLine, min_sliced_width: float, character_weight: float) -> ScoringTask[Segmentation]:
    """Return the cheapest segmentation of a line.

    Args:
        line: The line.
        min_sliced_width: The least width of a component that may be cut, relative to the line's height.
        character_weight: The weight of a typical character, from `estimate_character_weight`.
    """
    bodies = [component for component in line.components if _can_be_character(component, line)]
    candidates = dict(zip(bodies, (yield from score_components(bodies, line.slope)), strict=True))
    accepted = {
        body for body in bodies if candidates[body].uncertainty + _compute_size_cost(body, line) < ACCEPTED_COST
    }
    if len(line.components) > MAX_SHORT_LINE_COMPONENTS and len(accepted) < MIN_ACCEPTED_FRACTION * len(
        line.components
    ):
        min_sliced_width = math.inf
    segments = []
    for component in line.components:
        is_sliced = component not in accepted and _can_be_sliced(component, line, min_sliced_width)
        slices = slice_component(component, line.height) if is_sliced else [component]
        segments += [Segment(item, component) for item in slices]
    spans = list(_iter_spans(segments, accepted, line))
    unscored = [span.component for span in spans if span.component not in candidates]
    candidates |= zip(unscored, (yield from score_components(unscored, line.slope)), strict=True)

    return _find_best_path(segments, spans, candidates, character_weight, line)


def estimate_character_weight(line: TextLine) -> float:
    """Return the line's weight divided by the number of characters that its components have room for."""
    bodies = [component for component in line.components if _can_be_character(component, line)]
    character_count = sum(max(1, component.width / line.height) for component in bodies or line.components)
    return sum(component.weight for component in line.components) / character_count


def _find_best_path(
    segments: list[Segment],
    spans: list[SegmentSpan],
    candidates: dict[Component, CharacterCandidate],
    character_weight: float,
    line: TextLine,
) -> Segmentation:
    """Dynamic programming: `paths[n]` holds the ways to extend the best path over fewer segments to the first n."""
    paths: list[list[Segmentation]] = [[Segmentation()], *([] for _ in segments)]
    spans_by_start: list[list[SegmentSpan]] = [[] for _ in segments]
    for span in spans:
        spans_by_start[span.start].append(span)
    for start, (component, source) in enumerate(segments):
        characters, cost, skipped = min(paths[start], key=lambda path: path.cost)
        skip_cost = SKIP_COST * component.weight / character_weight + SLICE_SKIP_COST * (component is not source)
        paths[start + 1].append(Segmentation(characters, cost + skip_cost, (*skipped, component)))
        for span in spans_by_start[start]:
            character = replace(candidates[span.component], cut_from=span.cut_from)
            character_cost = (
                _compute_sliced_cost(character, line)
                if span.has_slices
                else character.uncertainty + _compute_size_cost(span.component, line)
            )
            paths[span.stop].append(Segmentation((*characters, character), cost + span.cost + character_cost, skipped))
    return min(paths[-1], key=lambda path: path.cost)


def _iter_spans(segments: list[Segment], accepted: set[Component], line: TextLine) -> Iterator[SegmentSpan]:
    # For each boundary between segments: the component that it cuts, and the cost of that cut.
    cuts = [None, *(left.source if left.source is right.source else None for left, right in pairwise(segments)), None]
    cut_costs = [0, *(_compute_cut_cost(left, right, line.height) for left, right in pairwise(segments)), 0]
    for start, (merged, first_source) in enumerate(segments):
        cost, previous_source, has_slices = cut_costs[start], first_source, False
        for stop, (component, source) in enumerate(segments[start : start + MAX_SEGMENTS_PER_CHARACTER], start + 1):
            if source is not previous_source:
                gap = measure_gap(merged, source) / line.height
                if gap > MAX_INNER_GAP or (gap > 0 and {previous_source, source} <= accepted):
                    break
                are_both_tall = min(merged.height, source.height) > TYPICAL_HEIGHT * line.height
                cost += GAP_COST * max(gap, 0) + PAIR_COST * are_both_tall
            if merged is not component:
                merged = merge_components([merged, component])
            previous_source, has_slices = source, has_slices or component is not source
            if merged.width > MAX_WIDTH * line.height:
                break
            cut_from = cuts[start] or cuts[stop]
            if not cut_from and _can_be_character(merged, line):
                whole = source if source is first_source else merged  # a source has been scored already
                yield SegmentSpan(start, stop, whole, cost, None, has_slices)
            elif cut_from and _can_be_cut_character(merged, line):
                yield SegmentSpan(start, stop, merged, cost + cut_costs[stop], cut_from, has_slices)


def _compute_cut_cost(left: Segment, right: Segment, line_height: float) -> float:
    if left.source is not right.source:
        return 0
    crossed_fraction = min(left.component.pixels.sum(), right.component.pixels.sum()) / (SLICE_WIDTH * line_height**2)
    missing_width = MIN_PAIR_WIDTH - left.source.width / line_height
    return NARROW_COST * max(0, missing_width) + CROSSING_COST * max(0, crossed_fraction - SOLID_FRACTION)


def _compute_sliced_cost(character: CharacterCandidate, line: TextLine) -> float:
    component = character.component
    excess_width = max(0, component.width / line.height - SLICE_WIDTH_LIMIT)
    missing_height = max(0, SLICE_HEIGHT_LIMIT - component.height / line.height)
    cost = character.compute_softened_loss(SLICE_EXPONENT) + SLICE_HEIGHT_COST * missing_height
    if not character.cut_from:
        return cost + WHOLE_WIDTH_COST * excess_width
    stroke_length = component.pixels.sum() / measure_stroke_width(component.pixels) / line.height
    missing_length = max(0, STROKE_LENGTH_LIMIT - stroke_length)
    return cost + CUT_WIDTH_COST * excess_width + STROKE_LENGTH_COST * missing_length - CUT_BONUS


def _compute_size_cost(component: Component, line: TextLine) -> float:
    excess_width = component.width / max(line.height, component.height) - TYPICAL_WIDTH
    missing_height = TYPICAL_HEIGHT - get_character_size(component, line.has_symbols) / line.height
    return SIZE_COST * (max(0, excess_width) + max(0, missing_height))


def _can_be_character(component: Component, line: TextLine) -> bool:
    is_large_enough = get_character_size(component, line.has_symbols) > MIN_HEIGHT * line.height
    return is_large_enough and component.width <= MAX_WIDTH * line.height


def _can_be_cut_character(component: Component, line: TextLine) -> bool:
    return component.height > TYPICAL_HEIGHT * line.height and component.width < MAX_CUT_CHARACTER_WIDTH * line.height


def _can_be_sliced(component: Component, line: TextLine, min_width: float) -> bool:
    return (
        component.height > TYPICAL_HEIGHT * line.height and min_width < component.width / line.height < MAX_SLICED_WIDTH
    )
