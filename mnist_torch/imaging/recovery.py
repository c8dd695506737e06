"""Returning rejected components to a page's text lines, where the model confirms that they are writing."""

from dataclasses import replace
from functools import partial

from mnist_torch.imaging.accounting import is_covered, is_in_line
from mnist_torch.imaging.components import Component, RejectionReason, measure_overlap, merge_components
from mnist_torch.imaging.page_layout import PageLayout
from mnist_torch.imaging.scoring import ScoringTask, gather_tasks, score_components
from mnist_torch.imaging.segmentation import ACCEPTED_COST
from mnist_torch.imaging.text_lines import TextLine, touches_border

UNRECOVERABLE_REASONS = (RejectionReason.FORM_LINE, RejectionReason.BACKGROUND)
MIN_CHARACTER_HEIGHT, MAX_STROKE_SIZE, MAX_COMPLETED_WIDTH = 0.75, 1.2, 0.8  # relative to the line's height
MIN_STROKE_CONTRAST, MIN_STROKE_OVERLAP = 0.12, 0.5


def recover_components(page: PageLayout) -> ScoringTask[PageLayout]:
    """Return the page with the faint strokes that complete a character, and the characters that continue a line."""
    if not page.rejections:
        return page
    merges = yield from gather_tasks(_find_faint_strokes(line, page) for line in page.lines)
    hosts = {host: strokes for line_merges in merges for host, strokes in line_merges.items()}
    completed = {host: merge_components([host, *strokes]) for host, strokes in hosts.items()}
    lines = [replace(line, components=[completed.get(item, item) for item in line.components]) for line in page.lines]
    additions = yield from gather_tasks(_find_missing_characters(line, page) for line in lines)
    characters = [component for components in additions for component in components]
    recovered = {*characters, *(stroke for strokes in hosts.values() for stroke in strokes)}
    return replace(
        page,
        components=[completed.get(item, item) for item in page.components] + characters,
        lines=[line.add_components(components) for line, components in zip(lines, additions, strict=True)],
        rejections=[rejection for rejection in page.rejections if rejection.component not in recovered],
    )


def _find_faint_strokes(line: TextLine, page: PageLayout) -> ScoringTask[dict[Component, list[Component]]]:
    """Return the faint strokes of each component that they turn into a clear character, as a 3 into an 8."""
    strokes: dict[Component, list[Component]] = {}
    for stroke, reason in page.rejections:
        is_small = max(stroke.pixels.shape) < MAX_STROKE_SIZE * line.height
        if reason is not RejectionReason.FAINT or stroke.contrast < MIN_STROKE_CONTRAST or not is_small:
            continue
        host = max(line.components, key=partial(measure_overlap, stroke))
        overlap = measure_overlap(stroke, host) / min(stroke.pixels.size, host.pixels.size)
        merged_width = max(stroke.right, host.right) - min(stroke.left, host.left)
        if overlap > MIN_STROKE_OVERLAP or (overlap > 0 and merged_width < MAX_COMPLETED_WIDTH * line.height):
            strokes.setdefault(host, []).append(stroke)
    merged = [merge_components([host, *host_strokes]) for host, host_strokes in strokes.items()]
    candidates = yield from score_components(merged, line.slope)
    return {
        host: strokes[host] for host, item in zip(strokes, candidates, strict=True) if item.uncertainty < ACCEPTED_COST
    }


def _find_missing_characters(line: TextLine, page: PageLayout) -> ScoringTask[list[Component]]:
    """Return the rejected components that are in line with the line's own and are clear characters."""
    aligned = [
        component
        for component, reason in page.rejections
        if reason not in UNRECOVERABLE_REASONS
        and component.height > MIN_CHARACTER_HEIGHT * line.height
        and not touches_border(component, page.shape)
        and is_in_line(component, line.components, line.height, line.slope)
    ]
    candidates = yield from score_components(aligned, line.slope)
    characters: list[Component] = []
    for candidate in sorted(candidates, key=lambda item: item.uncertainty):
        # Two stages may reject the same digit: its darkest part as blurred, and all of it as faint.
        if candidate.uncertainty < ACCEPTED_COST and not is_covered(candidate.component, characters):
            characters.append(candidate.component)
    return characters
