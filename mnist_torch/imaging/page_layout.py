"""The stages of the page-level pipeline that do not need the model: foreground, components and text lines."""

from dataclasses import dataclass

import numpy as np

from mnist_torch.imaging.background import extract_foreground, is_mostly_background
from mnist_torch.imaging.components import (
    Component,
    Rejection,
    RejectionReason,
    crop_kept_components,
    label_foreground,
    measure_gap,
)
from mnist_torch.imaging.filters import CORNER_INDICES, compute_weighted_quantile
from mnist_torch.imaging.rejections import collect_rejections
from mnist_torch.imaging.stroke_shapes import is_straight_line
from mnist_torch.imaging.text_lines import TextLine, get_character_size, group_text_lines, touches_border

# A page's edge, relative to the tallest other component. A suspect one is faint or touches the image's border.
MIN_EDGE_HEIGHT, MIN_SUSPECT_EDGE_HEIGHT, MIN_EDGE_GAP = 1.9, 1.5, 0.3
MIN_EDGE_ASPECT, MAX_EDGE_CONTRAST = 4, 0.7
MAX_WRITING_ASPECT, MIN_WRITING_WEIGHT = 3, 0.4  # of that component, which must not be a speck beside a 1
# A photo that is pasted on a digital canvas: a rectangle that differs from the canvas almost everywhere.
MIN_PATCH_SIDE, MIN_PATCH_FILL, MIN_PATCH_CONTRAST = 24, 0.97, 0.1
PATCH_EDGE_WIDTH, CANVAS_TOLERANCE, MAX_CANVAS_FRACTION = 2, 0.03, 0.25


@dataclass(frozen=True)
class PageLayout:
    image_shape: tuple[int, ...]
    origin: tuple[int, int]  # (y, x) of the analyzed region in the image. Components are relative to it.
    shape: tuple[int, ...]  # of that region
    components: list[Component]
    lines: list[TextLine]
    rejections: list[Rejection]  # the foreground that is not in `components`
    form_remnants: set[Component]  # those of `components` that touch an erased form line
    has_symbols: bool  # see ImageStyle
    is_page: bool  # rather than a photo of a scene


def analyze_page(image: np.ndarray, has_symbols: bool) -> PageLayout:
    """Find the writing in a grayscale image in [0, 1].

    Raises:
        UserError: If it is blank, or has more components than a page of writing.
    """
    rows, columns = _find_pasted_patch(image) or (slice(0, None), slice(0, None))
    region = image[rows, columns]
    foreground = extract_foreground(region)
    labeled = label_foreground(foreground)
    components = crop_kept_components(foreground, labeled)
    edges = _find_page_edges(components, region.shape)
    components = [component for component in components if component not in edges]
    sizes = [get_character_size(component, has_symbols) for component in components]
    character_height = compute_weighted_quantile(sizes, [component.weight for component in components])
    return PageLayout(
        image_shape=image.shape,
        origin=(rows.start, columns.start),
        shape=region.shape,
        components=components,
        lines=group_text_lines(components, region.shape, has_symbols),
        rejections=[
            *collect_rejections(region, foreground, labeled, character_height),
            *(Rejection(edge, RejectionReason.MARGIN) for edge in edges),
        ],
        form_remnants=_find_touching(components, labeled.form_lines),
        has_symbols=has_symbols,
        is_page=is_mostly_background(foreground),
    )


def _find_page_edges(components: list[Component], shape: tuple[int, ...]) -> list[Component]:
    """Return the upright, straight lines that are apart from the writing and too tall to be a 1 in it."""
    if len(components) < 2:
        return []
    lines, writing = [], None
    for component in sorted(components, key=lambda item: -item.height):
        if component.height < MIN_EDGE_ASPECT * component.width or not is_straight_line(component):
            writing = component
            break
        lines.append(component)
    if not writing or writing.width > MAX_WRITING_ASPECT * writing.height:
        return []
    edges = []
    for line in lines:
        is_suspect = touches_border(line, shape) or line.contrast < MAX_EDGE_CONTRAST
        is_tall = line.height > (MIN_SUSPECT_EDGE_HEIGHT if is_suspect else MIN_EDGE_HEIGHT) * writing.height
        is_apart = measure_gap(line, writing) > MIN_EDGE_GAP * writing.height
        if is_tall and is_apart and writing.weight > MIN_WRITING_WEIGHT * line.weight:
            edges.append(line)
    return edges


def _find_touching(components: list[Component], mask: np.ndarray) -> set[Component]:
    return {item for item in components if mask[item.top : item.bottom, item.left : item.right][item.pixels > 0].any()}


def _find_pasted_patch(image: np.ndarray) -> tuple[slice, slice] | None:
    """Return the rows and columns of a patch with writing on it, if it is all that a uniform canvas holds."""
    corners = image[CORNER_INDICES]
    if np.ptp(corners) > 0:
        return None
    differs = np.abs(image - corners[0]) > CANVAS_TOLERANCE
    rows, columns = np.flatnonzero(differs.any(1)), np.flatnonzero(differs.any(0))
    if min(len(rows), len(columns)) < MIN_PATCH_SIDE:
        return None
    row_span, column_span = (
        slice(int(indices[0]) + PATCH_EDGE_WIDTH, int(indices[-1]) + 1 - PATCH_EDGE_WIDTH)
        for indices in (rows, columns)
    )
    patch = image[row_span, column_span]
    border = np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])
    is_filled = (np.abs(border - corners[0]) > CANVAS_TOLERANCE).mean() > MIN_PATCH_FILL
    # The outline of a box or of a square 0 is filled too, but only has the canvas inside it.
    center = patch[len(patch) // 8 : -len(patch) // 8, patch.shape[1] // 8 : -patch.shape[1] // 8]
    is_outline = (np.abs(center - corners[0]) <= CANVAS_TOLERANCE).mean() > MAX_CANVAS_FRACTION
    has_writing = np.ptp(center) > MIN_PATCH_CONTRAST
    return (row_span, column_span) if is_filled and has_writing and not is_outline else None
