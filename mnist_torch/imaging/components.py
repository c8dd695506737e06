"""The connected components of the writing, without form lines, page edges, shadows and specks."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mnist_torch.errors import UserError
from mnist_torch.imaging.background import Foreground
from mnist_torch.imaging.filters import CONNECTIVITY_8, compute_weighted_quantile, dilate_mask
from mnist_torch.imaging.form_lines import remove_form_lines

MAX_COMPONENT_COUNT = 3000
MIN_RELATIVE_FLOOR, MIN_SIGNAL_TO_NOISE = 0.1, 1.4
MIN_SUBSAMPLED_SIDE = 200
# Relative to the median stroke's intensity.
STROKE_EDGE_INTENSITY, FAINT_INTENSITY = 0.3, 0.6
MAX_TEXTURE_INTENSITY = 0.35  # absolute
MIN_RELATIVE_WEIGHT = 0.01
# Relative to the image's shorter side.
MARGIN, BORDER = 0.2, 0.01
MIN_EDGE_LENGTH = 0.5  # of a page's edge, relative to the image
CROPPED_WEIGHT_FRACTION = 0.4  # the image is closely cropped if this much of the writing reaches its border
# Relative to the median stroke's width.
MAX_WIDTH, MAX_BORDER_WIDTH, MIN_BORDER_WIDTH = 4, 2.2, 0.5
MIN_SHARPNESS, MIN_SHARPNESS_PER_INTENSITY = 0.4, 0.7  # relative to the median stroke's


class NoCharacterFoundError(UserError):
    def __init__(self, message: str = "no digit found") -> None:
        super().__init__(message)


@dataclass(frozen=True, eq=False)
class Component:
    top: int
    left: int
    pixels: np.ndarray  # cropped; 0 is background and 1 is the stroke's full intensity
    weight: float  # its salience, which is greater for a long, strong stroke away from the border
    contrast: float = 1  # its intensity in the image, relative to the median stroke's

    @property
    def height(self) -> int:
        return self.pixels.shape[0]

    @property
    def width(self) -> int:
        return self.pixels.shape[1]

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def center(self) -> tuple[float, float]:
        """(y, x) of the bounding box."""
        return self.top + self.height / 2, self.left + self.width / 2


class RejectionReason(StrEnum):
    BACKGROUND = "background"  # outside the page, of the opposite polarity, or part of the ruling
    FORM_LINE = "form line"
    FAINT = "faint"
    MARGIN = "page edge"
    THICK = "too thick"
    BLURRED = "blurred"
    OFF_LINE = "in no text line"
    SKIPPED = "no character"


class Rejection(NamedTuple):
    """Foreground that a stage left out of the writing."""

    component: Component
    reason: RejectionReason


class ComponentLabels(NamedTuple):
    """The connected components of a mask. The arrays other than `labels` are indexed by label."""

    labels: np.ndarray  # (H, W); 0 is background
    weights: np.ndarray
    intensities: np.ndarray
    widths: np.ndarray  # area over half the perimeter
    is_rejected: dict[RejectionReason, np.ndarray]

    @property
    def kept_weights(self) -> np.ndarray:
        """The weights, with 0 for each rejected component."""
        return np.where(np.any(list(self.is_rejected.values()), 0), 0, self.weights)


class LabeledForeground(NamedTuple):
    components: ComponentLabels
    stroke_intensity: float  # of the median stroke
    form_lines: np.ndarray  # the mask of boxes, tables and underlines


def merge_components(components: Sequence[Component]) -> Component:
    """Return the union of `components`."""
    if len(components) == 1:
        return components[0]
    top, left = min(item.top for item in components), min(item.left for item in components)
    bottom, right = max(item.bottom for item in components), max(item.right for item in components)
    pixels = np.zeros((bottom - top, right - left), np.float32)
    for item in components:
        region = pixels[item.top - top : item.bottom - top, item.left - left : item.right - left]
        np.maximum(region, item.pixels, out=region)
    return Component(
        top, left, pixels, sum(item.weight for item in components), max(item.contrast for item in components)
    )


def measure_gap(first: Component, second: Component) -> int:
    """Return the distance between two bounding boxes, which is negative if they overlap."""
    return max(
        first.top - second.bottom, second.top - first.bottom, first.left - second.right, second.left - first.right
    )


def measure_overlap(first: Component, second: Component) -> int:
    """Return the area that two bounding boxes share."""
    height = min(first.bottom, second.bottom) - max(first.top, second.top)
    width = min(first.right, second.right) - max(first.left, second.left)
    return max(height, 0) * max(width, 0)


def find_components(foreground: Foreground) -> list[Component]:
    """Return the components that are likely to be writing.

    Raises:
        NoCharacterFoundError: If there are none.
        UserError: If there are more than a page of writing has.
    """
    return crop_kept_components(foreground, label_foreground(foreground))


def label_foreground(foreground: Foreground) -> LabeledForeground:
    """Threshold the foreground, and label and score its components.

    Raises:
        NoCharacterFoundError: If all are rejected.
    """
    intensity = foreground.intensity
    floor = max(foreground.noise_floor, MIN_RELATIVE_FLOOR * float(intensity.max()))
    # A coarse pass estimates the strokes' intensity, which sets the threshold of the second pass.
    stride = 2 if min(intensity.shape) > MIN_SUBSAMPLED_SIDE else 1
    coarse = Foreground(intensity[::stride, ::stride].copy(), floor, foreground.is_dim[::stride, ::stride])
    coarse_components = _score_components(coarse, coarse.intensity > floor)
    stroke_intensity = compute_weighted_quantile(coarse_components.intensities, coarse_components.kept_weights**2)
    if stroke_intensity < MIN_SIGNAL_TO_NOISE * floor:
        raise NoCharacterFoundError
    threshold = STROKE_EDGE_INTENSITY * stroke_intensity
    # A form may be printed more faintly than it is filled in.
    with_form_lines = intensity > max(floor, threshold / 2)
    without_form_lines = remove_form_lines(with_form_lines)
    components = _score_components(foreground, without_form_lines & (intensity > threshold))
    return LabeledForeground(components, stroke_intensity, with_form_lines & ~without_form_lines)


def crop_kept_components(foreground: Foreground, labeled: LabeledForeground) -> list[Component]:
    """Return the components that are neither rejected nor specks.

    Raises:
        UserError: If there are more than a page of writing has.
    """
    weights = labeled.components.kept_weights
    kept_labels = np.flatnonzero(weights > MIN_RELATIVE_WEIGHT * compute_weighted_quantile(weights, weights))
    if len(kept_labels) > MAX_COMPONENT_COUNT:
        raise UserError(f"shows over {MAX_COMPONENT_COUNT:,} separate marks, which is more than a page of writing")
    boxes = ndimage.find_objects(labeled.components.labels)
    return [crop_component(foreground, labeled, label, boxes[label - 1]) for label in kept_labels.tolist()]


def crop_component(
    foreground: Foreground, labeled: LabeledForeground, label: int, bounds: tuple[slice, ...]
) -> Component:
    """Return the component `label`, whose bounding box is `bounds`."""
    # Dilate by one pixel to include the antialiased edge, which is below the threshold.
    box = tuple(slice(max(span.start - 1, 0), span.stop + 1) for span in bounds)
    dilated = dilate_mask(labeled.components.labels[box] == label, 1)
    intensity, weight = labeled.components.intensities[label], float(labeled.components.weights[label])
    full_intensity = np.float32(max(intensity, FAINT_INTENSITY * labeled.stroke_intensity))
    pixels = np.minimum(foreground.intensity[box] / full_intensity, 1) * dilated
    return Component(box[0].start, box[1].start, pixels, weight, float(intensity / labeled.stroke_intensity))


def _score_components(foreground: Foreground, mask: np.ndarray) -> ComponentLabels:
    """Label the components of `mask` from 1, and decide which are not writing."""
    height, width = mask.shape
    labels, count = ndimage.label(mask, CONNECTIVITY_8)
    indices = np.flatnonzero(mask)
    rows, columns = np.divmod(indices, width)
    pixel_labels, values = labels.take(indices).astype(int), foreground.intensity.take(indices)
    y, x = (rows + 0.5) / height, (columns + 0.5) / width
    border_distance = np.minimum(np.minimum(y, 1 - y) * height, np.minimum(x, 1 - x) * width) / min(height, width)

    def reduce_max(pixel_values: np.ndarray) -> np.ndarray:
        result = np.full(count + 1, -1.0)
        np.maximum.at(result, pixel_labels, pixel_values.astype(float))
        return result

    def reduce_sum(pixel_values: np.ndarray) -> np.ndarray:
        return np.bincount(pixel_labels, pixel_values, count + 1).astype(float)

    def compute_difference(step: int) -> np.ndarray:
        return foreground.intensity.take(indices + step, mode="clip") - foreground.intensity.take(
            indices - step, mode="clip"
        )

    intensities = reduce_sum(values**4) / np.maximum(reduce_sum(values**3), 1e-12)  # a soft maximum
    # Weighting by perimeter discounts blobs and shadows.
    is_on_perimeter = ~(mask.take(indices + 1, mode="clip") & mask.take(indices + width, mode="clip"))
    weights = reduce_sum(is_on_perimeter * np.sqrt(np.minimum(border_distance, MARGIN) / MARGIN)) * intensities
    is_in_margin = reduce_max(border_distance) < MARGIN
    touches_border = -reduce_max(-border_distance) < max(BORDER, 1 / min(height, width))
    is_long = np.maximum(reduce_max(x) + reduce_max(-x), reduce_max(y) + reduce_max(-y)) > MIN_EDGE_LENGTH
    is_on_dim = reduce_sum(foreground.is_dim.take(indices) - 0.5) > 0
    widths = reduce_sum(np.ones(len(indices))) / np.maximum(reduce_sum(is_on_perimeter), 1)

    is_edge, is_thick, is_blurred = np.zeros((3, count + 1), bool)
    # In the margin, any two of these three properties indicate the page's edge or the surround's texture.
    if not weights[touches_border & ~is_in_margin].sum() > CROPPED_WEIGHT_FRACTION * weights.sum():
        is_edge = is_in_margin & (touches_border.astype(int) + is_long + is_on_dim >= 2)
    if (inner_weights := weights * ~is_edge).any():
        median_width = compute_weighted_quantile(widths, inner_weights)
        median_intensity = compute_weighted_quantile(intensities, inner_weights)
        is_thick = widths > np.where(touches_border, MAX_BORDER_WIDTH, MAX_WIDTH) * median_width
        is_faint = intensities < FAINT_INTENSITY * median_intensity
        is_edge |= touches_border & is_in_margin & (is_faint | (widths < MIN_BORDER_WIDTH * median_width))
        # A crease or a shadow has a soft edge. A lighter stroke of the same pen loses sharpness only in proportion.
        gradient = np.hypot(compute_difference(1), compute_difference(width))
        sharpness = reduce_sum(gradient**3) / np.maximum(reduce_sum(gradient**2), 1e-12)
        sharpness_weights = weights * ~(is_edge | is_thick) * sharpness**2 + 1e-12
        sharpness /= max(compute_weighted_quantile(sharpness, sharpness_weights), 1e-12)
        min_sharpness = np.minimum(MIN_SHARPNESS, MIN_SHARPNESS_PER_INTENSITY * intensities / median_intensity)
        is_blurred = is_faint & (sharpness < min_sharpness)
    is_edge |= is_in_margin & is_on_dim & (intensities < MAX_TEXTURE_INTENSITY)
    is_rejected = {
        RejectionReason.MARGIN: is_edge,
        RejectionReason.THICK: is_thick,
        RejectionReason.BLURRED: is_blurred,
    }
    components = ComponentLabels(labels, weights, intensities, widths, is_rejected)
    if not components.kept_weights.any():
        raise NoCharacterFoundError
    return components
