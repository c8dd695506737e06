"""Collecting the foreground that the stages before line grouping leave out, each component with its reason."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy import ndimage

from mnist_torch.imaging.background import Foreground
from mnist_torch.imaging.components import (
    STROKE_EDGE_INTENSITY,
    Component,
    LabeledForeground,
    Rejection,
    RejectionReason,
    crop_component,
)
from mnist_torch.imaging.filters import CONNECTIVITY_8, apply_gray_closing, compute_weighted_quantile, dilate_mask

MIN_SIZE = 0.2  # relative to the character height; anything smaller is a speck
MAX_COUNT_PER_STAGE = 100  # the largest are kept: a textured surround has thousands
MIN_FAINT_CONTRAST = 0.08  # relative to the median stroke's intensity
MIN_FAINT_SIGNAL_TO_NOISE = 1.8
HALO_WIDTH = 0.8  # of the blurred edge around a stroke, relative to the stroke's width
MAX_RELATIVE_INTENSITY = 2  # of a pixel that belongs to a faint stroke, rather than to its neighbor
FAINT_SAMPLES_PER_STROKE = 2.5
# The search for strokes that background subtraction removed. Sizes are in pixels of the reduced image.
REDUCED_CHARACTER_HEIGHT, MAX_STROKE_RADIUS, LOCAL_MEAN_WINDOW = 16, 3, 33
MIN_BACKGROUND_CONTRAST, MIN_BACKGROUND_SIZE = 0.4, 0.5


def collect_rejections(
    image: np.ndarray, foreground: Foreground, labeled: LabeledForeground, character_height: float
) -> list[Rejection]:
    """Return what is in a grayscale `image` but not among the kept components of `labeled`, except for specks."""
    min_size = MIN_SIZE * character_height
    return [
        *_iter_rejected_labels(foreground, labeled, min_size),
        *_iter_form_lines(labeled, min_size),
        *_iter_faint_strokes(foreground, labeled, min_size),
        *_iter_background_strokes(image, labeled, character_height),
    ]


def _iter_rejected_labels(foreground: Foreground, labeled: LabeledForeground, min_size: float) -> Iterator[Rejection]:
    is_rejected = labeled.components.is_rejected
    is_selected = np.any(list(is_rejected.values()), 0)
    if not is_selected[1:].any():
        return
    for label, box in _select_boxes(labeled.components.labels, min_size, is_selected):
        reason = next(reason for reason, flags in is_rejected.items() if flags[label])
        yield Rejection(crop_component(foreground, labeled, label, box), reason)


def _iter_form_lines(labeled: LabeledForeground, min_size: float) -> Iterator[Rejection]:
    if not labeled.form_lines.any():
        return
    labels, _ = ndimage.label(labeled.form_lines, CONNECTIVITY_8)
    for label, box in _select_boxes(labels, min_size):
        yield Rejection(_build_component(box, np.float32(labels[box] == label), 1), RejectionReason.FORM_LINE)


def _iter_faint_strokes(foreground: Foreground, labeled: LabeledForeground, min_size: float) -> Iterator[Rejection]:
    """Yield the foreground below the components' threshold, apart from the halos of stronger strokes."""
    stroke_width = compute_weighted_quantile(labeled.components.widths, labeled.components.kept_weights)
    stride = max(1, int(stroke_width / FAINT_SAMPLES_PER_STROKE))
    halo_radius = int(HALO_WIDTH * stroke_width / stride) + 2
    threshold = max(foreground.noise_floor, MIN_FAINT_CONTRAST * labeled.stroke_intensity)
    intensity = foreground.intensity[::stride, ::stride]
    is_strong = (intensity > STROKE_EDGE_INTENSITY * labeled.stroke_intensity) | labeled.form_lines[::stride, ::stride]
    # The strongest spots of a faint stroke pass the threshold, and have no halo.
    has_halo = intensity > 1.5 * STROKE_EDGE_INTENSITY * labeled.stroke_intensity
    is_faint = (intensity > threshold) & ~dilate_mask(has_halo, halo_radius) & ~dilate_mask(is_strong, 1)
    if np.count_nonzero(is_faint) < min_size / stride:
        return
    is_faint = (intensity > threshold) & ~dilate_mask(has_halo | labeled.form_lines[::stride, ::stride], halo_radius)
    labels, _ = ndimage.label(is_faint, CONNECTIVITY_8)
    for label, core_box in _select_boxes(labels, min_size / stride):
        coarse_box = tuple(slice(max(span.start - halo_radius, 0), span.stop + halo_radius) for span in core_box)
        is_core = labels[coarse_box] == label
        is_texture = foreground.is_dim[::stride, ::stride][coarse_box][is_core].mean() > 0.5
        if is_texture or is_strong[coarse_box][is_core].mean() > 0.5:  # or a component of its own
            continue
        values = intensity[coarse_box][is_core]
        full_intensity = float((values**4).sum() / (values**3).sum())
        if full_intensity < MIN_FAINT_SIGNAL_TO_NOISE * foreground.noise_floor:
            continue
        box = tuple(slice(span.start * stride, span.stop * stride) for span in coarse_box)
        pixels = np.minimum(foreground.intensity[box] / np.float32(full_intensity), 1)
        # Extend it through the halo, to the stroke that it continues.
        mask = dilate_mask(is_core, halo_radius).repeat(stride, 0).repeat(stride, 1)[: len(pixels), : pixels.shape[1]]
        mask &= foreground.intensity[box] > max(threshold, STROKE_EDGE_INTENSITY * full_intensity)
        mask &= foreground.intensity[box] < MAX_RELATIVE_INTENSITY * full_intensity
        component = _build_component(box, pixels * mask, full_intensity / labeled.stroke_intensity)
        yield Rejection(component, RejectionReason.FAINT)


def _iter_background_strokes(
    image: np.ndarray, labeled: LabeledForeground, character_height: float
) -> Iterator[Rejection]:
    """Yield the strokes of either polarity that are in the image but not in its foreground."""
    factor = max(1, int(character_height / REDUCED_CHARACTER_HEIGHT))
    height, width = (side // factor * factor for side in image.shape)
    if not height or not width:
        return
    reduced = np.asarray(Image.fromarray(image).reduce(factor, (0, 0, width, height)))
    is_foreground = ((labeled.components.labels > 0) | labeled.form_lines)[:height, :width]
    is_known = np.asarray(Image.fromarray(is_foreground).convert("L").reduce(factor)) > 0
    local_mean = ndimage.uniform_filter(reduced, LOCAL_MEAN_WINDOW)
    # The gaps between strokes are thin too, but do not differ from the local mean.
    dark = np.minimum(apply_gray_closing(reduced, MAX_STROKE_RADIUS), local_mean) - reduced
    light = reduced - np.maximum(-apply_gray_closing(-reduced, MAX_STROKE_RADIUS), local_mean)
    if not is_known.any() or (stroke_contrast := float(np.maximum(dark, light)[is_known].max())) <= 0:
        return
    min_size, is_near_known = MIN_BACKGROUND_SIZE * character_height / factor, dilate_mask(is_known, 1)
    for contrast in (dark, light):
        is_stroke = contrast > MIN_BACKGROUND_CONTRAST * stroke_contrast
        if np.count_nonzero(is_stroke & ~is_near_known) < min_size:
            continue
        labels, count = ndimage.label(is_stroke, CONNECTIVITY_8)
        is_unknown = np.bincount(labels[is_near_known], minlength=count + 1) == 0
        for label, box in _select_boxes(labels, min_size, is_unknown):
            pixels = (contrast[box] * (labels[box] == label)).repeat(factor, 0).repeat(factor, 1)
            full_box = tuple(slice(span.start * factor, span.stop * factor) for span in box)
            component = _build_component(full_box, pixels / pixels.max(), float(pixels.max() / stroke_contrast))
            yield Rejection(component, RejectionReason.BACKGROUND)


def _select_boxes(
    labels: np.ndarray, min_size: float, is_selected: np.ndarray | None = None
) -> list[tuple[int, tuple[slice, ...]]]:
    """Return the label and the bounding box of the largest components whose longer side reaches `min_size`."""
    boxes = dict(enumerate(ndimage.find_objects(labels), 1))
    sizes = {label: max(span.stop - span.start for span in box) for label, box in boxes.items()}
    large = [label for label in boxes if sizes[label] >= min_size and (is_selected is None or is_selected[label])]
    large.sort(key=sizes.__getitem__, reverse=True)
    return [(label, boxes[label]) for label in large[:MAX_COUNT_PER_STAGE]]


def _build_component(box: tuple[slice, ...], pixels: np.ndarray, contrast: float) -> Component:
    """Return the nonzero `pixels` of the region `box`, weighted by their perimeter as a labeled component is."""
    [(rows, columns)] = ndimage.find_objects((pixels > 0).view(np.uint8))
    pixels = pixels[rows, columns].astype(np.float32)
    mask = np.pad(pixels > 0, (0, 1))
    perimeter = np.count_nonzero(mask[:-1, :-1] & ~(mask[1:, :-1] & mask[:-1, 1:]))
    return Component(box[0].start + rows.start, box[1].start + columns.start, pixels, perimeter * contrast, contrast)
