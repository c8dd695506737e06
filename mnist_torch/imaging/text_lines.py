"""Grouping components into one character, or into text lines in reading order."""

from dataclasses import dataclass, replace

import numpy as np

from mnist_torch.imaging.components import Component, NoCharacterFoundError, measure_gap, merge_components
from mnist_torch.imaging.filters import compute_weighted_quantile
from mnist_torch.imaging.stroke_statistics import FOREGROUND_THRESHOLD

# For one character: the gap to a further component relative to its size, and that component's relative weight.
MAX_DIGIT_GAP, MAX_SYMBOL_GAP, MIN_FRAGMENT_WEIGHT = 0.25, 0.75, 0.05
MIN_DIGIT_ASPECT = 0.35  # height over width
# Relative to the page's typical character height.
MIN_HEIGHT, MIN_SQUAT_HEIGHT, MIN_SMALL_LINE_HEIGHT, MAX_HEIGHT = 0.38, 0.3, 0.15, 3
SQUAT_WIDTH_WEIGHT = 0.8
MAX_BASELINE_OFFSET = 0.65
MAX_FRAGMENT_SIZE, MAX_FRAGMENT_GAP = 1.5, 0.6
PAGE_HEIGHT_QUANTILE, LINE_HEIGHT_QUANTILE = 0.6, 0.55
BASELINE_WINDOW = 3  # a line may curve, so only its last components predict the next
MIN_STACK_OVERLAP = 0.6
# Slope estimation; distances are relative to the character height.
MAX_ANGLE, SLOPE_COUNT, MAX_SLOPE_COMPONENTS = np.radians(30), 61, 200
NEIGHBOR_DISTANCE_RANGE, ALIGNMENT_SCALE, SLOPE_PENALTY = (0.3, 12), 0.25, 1.5
# Components of a line in smaller writing, relative to one another.
MAX_PEER_OFFSET, PEER_HEIGHT_RANGE, MAX_PEER_GAP, MIN_PEER_COUNT = 0.5, (0.7, 1.4), 3, 3
BORDER = 0.015  # of the image's longer side
MAX_DASH_ASPECT, MAX_DASH_CROSSINGS = 0.3, 2.3
# A speck is shorter than a fraction of the image, clipped to a range of pixels; a dot is round and nearly as small.
SPECK_SIZE, SPECK_PIXEL_RANGE, DOT_SIZE, MIN_DOT_FILL = 0.04, (6, 12), 0.03, 0.6


@dataclass(frozen=True)
class TextLine:
    components: list[Component]  # from left to right
    height: float  # of its characters
    slope: float
    has_symbols: bool  # see ImageStyle

    def get_position(self, component: Component) -> float:
        """Return the coordinate of a component's center along the line."""
        return component.center[1] + self.slope * component.center[0]

    def add_components(self, components: list[Component]) -> "TextLine":
        """Return a copy that also has `components`."""
        return replace(self, components=sorted(self.components + components, key=self.get_position))


def find_main_character(
    components: list[Component], image_shape: tuple[int, ...], has_symbols: bool
) -> list[Component]:
    """Return the heaviest component and its sizable neighbors, such as the flag of a 5 or a broken stroke.

    Raises:
        NoCharacterFoundError: If they amount to a speck, or to a fragment of a line.
    """
    heaviest = max(components, key=lambda component: component.weight)
    candidates = [component for component in components if component.weight > MIN_FRAGMENT_WEIGHT * heaviest.weight]
    selected = [heaviest]
    while True:
        character = merge_components(selected)
        max_gap = (MAX_SYMBOL_GAP if has_symbols else MAX_DIGIT_GAP) * max(character.pixels.shape)
        nearby = [component for component in candidates if measure_gap(component, character) < max_gap]
        if len(nearby) == len(selected):
            break
        selected = nearby
    if _is_speck(character, image_shape) or (character.height < MIN_DIGIT_ASPECT * character.width and not has_symbols):
        raise NoCharacterFoundError
    return selected


def group_text_lines(components: list[Component], image_shape: tuple[int, ...], has_symbols: bool) -> list[TextLine]:
    """Return the text lines from the top down. Components that belong to none are left out."""
    bodies = [item for item in components if not _is_speck(item, image_shape) and (has_symbols or not _is_dash(item))]
    if not bodies:
        return []
    sizes = {item: get_character_size(item, has_symbols) for item in bodies}
    height = compute_weighted_quantile(list(sizes.values()), [item.weight for item in bodies], PAGE_HEIGHT_QUANTILE)
    small = [item for item in bodies if MIN_SMALL_LINE_HEIGHT * height < sizes[item] < height]
    bodies = [
        item
        for item in bodies
        if _has_character_size(sizes[item], item.width, height) or (item in small and _has_peers(item, small))
    ]
    bodies.sort(key=lambda item: item.left)
    slope = _estimate_slope(np.array([item.center for item in bodies]), height)

    rows = _drop_border_fragments(_assign_rows(bodies, sizes, height, slope), image_shape)
    rows.sort(key=lambda row: np.median([_get_deskewed_y(item, slope) for item in row]))
    assigned = {item for row in rows for item in row}
    heights = [
        compute_weighted_quantile(
            [sizes[item] for item in row], [item.weight / item.height for item in row], LINE_HEIGHT_QUANTILE
        )
        for row in rows
    ]
    if has_symbols:
        rows = list(map(_merge_stacked_components, rows))
    _attach_fragments(rows, [item for item in components if item not in assigned], height)
    return [
        TextLine([], row_height, slope, has_symbols).add_components(row)
        for row, row_height in zip(rows, heights, strict=True)
    ]


def get_character_size(component: Component, has_symbols: bool) -> int:
    """Return the height, or the longer side if characters may be flat."""
    return max(component.pixels.shape) if has_symbols else component.height


def _get_deskewed_y(component: Component, slope: float) -> float:
    return component.center[0] - slope * component.center[1]


def _assign_rows(
    bodies: list[Component], sizes: dict[Component, int], height: float, slope: float
) -> list[list[Component]]:
    """Append each component, from left to right, to the nearest row or to a new one."""
    rows: list[list[Component]] = []
    for body in bodies:
        offsets = []
        for row in rows:
            recent = [_get_deskewed_y(item, slope) for item in row[-BASELINE_WINDOW:]]
            offsets.append(abs(_get_deskewed_y(body, slope) - sum(recent) / len(recent)))
        if rows and min(offsets) < MAX_BASELINE_OFFSET * max(height, sizes[body]):
            rows[offsets.index(min(offsets))].append(body)
        else:
            rows.append([body])
    return rows


def _drop_border_fragments(rows: list[list[Component]], image_shape: tuple[int, ...]) -> list[list[Component]]:
    """A lone component that the border cuts off is part of something else, unless the image has nothing more."""
    kept = [row for row in rows if len(row) > 1 or not touches_border(row[0], image_shape)]
    return kept if any(not touches_border(item, image_shape) for row in kept for item in row) else rows


def _attach_fragments(rows: list[list[Component]], fragments: list[Component], height: float) -> None:
    """Append each fragment to the row of the nearest body. The smaller it is, the nearer it must be."""
    body_rows = [row for row in rows for _ in row]
    boxes = np.array([[item.top, item.left, -item.bottom, -item.right] for row in rows for item in row])
    for fragment in fragments:
        size = max(fragment.pixels.shape)
        if size < MAX_FRAGMENT_SIZE * height:
            gaps = (boxes + np.array([-fragment.bottom, -fragment.right, fragment.top, fragment.left])).max(1)
            if gaps.min() < min(MAX_FRAGMENT_GAP * height, size):
                body_rows[gaps.argmin()].append(fragment)


def _merge_stacked_components(row: list[Component]) -> list[Component]:
    """A component above another, as in =, belongs to the same character."""
    merged = row[:1]
    for component in row[1:]:
        previous = merged[-1]
        overlap = min(previous.right, component.right) - component.left
        if overlap > MIN_STACK_OVERLAP * min(previous.width, component.width):
            merged[-1] = merge_components([previous, component])
        else:
            merged.append(component)
    return merged


def _estimate_slope(centers: np.ndarray, height: float) -> float:
    """Return the slope that aligns the most components with their neighbors."""
    centers = centers[:MAX_SLOPE_COMPONENTS]
    dy, dx = (centers[:, None] - centers).reshape(-1, 2).T
    is_neighbor = (
        (dx > NEIGHBOR_DISTANCE_RANGE[0] * height) & (dx < NEIGHBOR_DISTANCE_RANGE[1] * height) & (np.abs(dy) < dx)
    )
    dy, dx = dy[is_neighbor], dx[is_neighbor]
    slopes = np.tan(np.linspace(-MAX_ANGLE, MAX_ANGLE, SLOPE_COUNT))
    residuals = (dy - slopes[:, None] * dx) / (ALIGNMENT_SCALE * height)
    alignment = (np.exp(-(residuals**2)) / np.sqrt(dx / height)).sum(1)
    return float(slopes[(alignment - SLOPE_PENALTY * np.abs(slopes)).argmax()])


def _has_character_size(size: float, width: float, height: float) -> bool:
    """A 0 may be written small, and a 5 squat."""
    return (
        MIN_SQUAT_HEIGHT * height < size < MAX_HEIGHT * height
        and max(size, SQUAT_WIDTH_WEIGHT * width) > MIN_HEIGHT * height
    )


def _has_peers(component: Component, others: list[Component]) -> bool:
    """Return whether similar components, which include itself, lie beside it as a line of smaller writing."""
    peer_count = sum(
        abs(other.center[0] - component.center[0]) < MAX_PEER_OFFSET * component.height
        and PEER_HEIGHT_RANGE[0] < other.height / component.height < PEER_HEIGHT_RANGE[1]
        and measure_gap(component, other) < MAX_PEER_GAP * component.height
        for other in others
    )
    return peer_count >= MIN_PEER_COUNT


def touches_border(component: Component, image_shape: tuple[int, ...]) -> bool:
    """Return whether the component is at the edge of the image, which may have cut it off."""
    distances = (component.top, component.left, image_shape[0] - component.bottom, image_shape[1] - component.right)
    return min(distances) <= BORDER * max(image_shape)


def _is_dash(component: Component) -> bool:
    """A row of touching characters is flat too, but its columns cross more edges."""
    if component.height >= MAX_DASH_ASPECT * component.width:
        return False
    edges = np.diff(component.pixels > FOREGROUND_THRESHOLD, axis=0, prepend=False, append=False)
    return bool(edges.sum(0).mean() < MAX_DASH_CROSSINGS)


def _is_speck(component: Component, image_shape: tuple[int, ...]) -> bool:
    length = max(component.pixels.shape) - 2  # without the dilation
    is_round = (component.pixels > FOREGROUND_THRESHOLD).sum() > MIN_DOT_FILL * length**2
    is_dot = is_round and length < DOT_SIZE * max(image_shape)
    return length < np.clip(SPECK_SIZE * max(image_shape), *SPECK_PIXEL_RANGE) or is_dot
