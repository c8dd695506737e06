"""Detecting a page that lies on a darker surface, its surround."""

import numpy as np
from PIL import Image
from scipy import ndimage

from mnist_torch.imaging.filters import CORNER_INDICES

THUMBNAIL_SIDE = 96
# Relative to the page's intensity.
MIN_EDGE_CONTRAST, BRIGHT_CORNER_RATIO, DARK_PAGE_RATIO = 0.15, 0.9, 0.7
MIN_PAGE_AREA, MIN_SOLIDITY, MAX_DARK_FRACTION = 0.04, 0.5, 0.2
MIN_WRITING_CONTRAST = 0.03
MAX_PAPER_TEXTURE, MIN_SMOOTH_FRACTION, MIN_RELATIVE_PATCH_AREA = 0.015, 0.7, 0.1


def detect_page(image: np.ndarray) -> np.ndarray | None:
    """Return a mask of the page without its edge: one bright, solid region with a sharp edge and writing on it."""
    if min(image.shape) < THUMBNAIL_SIDE:
        return None
    thumbnail = np.asarray(Image.fromarray(image).reduce(max(image.shape) // THUMBNAIL_SIDE))
    closed = ndimage.grey_closing(thumbnail, 3)
    if (closed[CORNER_INDICES] > BRIGHT_CORNER_RATIO * np.quantile(closed, 0.97)).sum() > 1:
        return None  # there is no surround, or the region is the inside of a 0
    bright = _find_page_patches(closed, closed - thumbnail)
    if bright[CORNER_INDICES].any():  # the rest may be the same page, in shadow
        return None
    page = _fill_between(bright, 0) & _fill_between(bright, 1)
    interior, core = ndimage.minimum_filter(page, 3), ndimage.minimum_filter(page, 7)
    # A bold white digit on black is also a bright region, but is hollow or narrow.
    if interior.mean() < MIN_PAGE_AREA or min(bright.sum(), core.sum()) < MIN_SOLIDITY * page.sum():
        return None
    page_intensity = np.median(closed[interior])
    edge_contrasts = ndimage.morphological_gradient(closed, 5)[page & ~interior]
    has_edge = len(edge_contrasts) and np.median(edge_contrasts) >= MIN_EDGE_CONTRAST * page_intensity
    has_writing = (closed - thumbnail)[interior].max() > MIN_WRITING_CONTRAST or not bright[interior].all()
    is_uneven = (closed[interior] < DARK_PAGE_RATIO * page_intensity).mean() > MAX_DARK_FRACTION
    if not has_edge or not has_writing or is_uneven:
        return None
    return np.asarray(Image.fromarray(interior).resize(image.shape[::-1]))


def fill_surround(image: np.ndarray, page_mask: np.ndarray) -> np.ndarray:
    """Replace each pixel outside the page with the nearest blank page intensity."""
    stride = max(image.shape) // THUMBNAIL_SIDE + 1
    blank = ndimage.grey_closing(image[::stride, ::stride], 3)
    nearest = ndimage.distance_transform_edt(
        ~page_mask[::stride, ::stride], return_distances=False, return_indices=True
    )
    return np.where(page_mask, image, np.asarray(Image.fromarray(blank[tuple(nearest)]).resize(image.shape[::-1])))


def _find_page_patches(closed: np.ndarray, texture: np.ndarray) -> np.ndarray:
    """Return the largest bright, uniform patch, and smooth ones beyond a shadow's edge. Glare is not smooth."""
    is_bright = closed > _compute_otsu_threshold(closed)
    patches, count = ndimage.label(is_bright & (ndimage.morphological_gradient(closed, 3) < MIN_EDGE_CONTRAST * closed))
    if not count:
        return patches > 0
    areas = np.bincount(patches.ravel()) * (np.arange(count + 1) > 0)
    regions, largest = ndimage.label(is_bright)[0], patches == areas.argmax()
    is_smooth = np.bincount(patches.ravel(), texture.ravel() < MAX_PAPER_TEXTURE) > MIN_SMOOTH_FRACTION * areas
    is_candidate = is_smooth & (areas > MIN_RELATIVE_PATCH_AREA * areas.max())
    return largest | is_candidate[patches] & (regions == regions[largest][0])


def _fill_between(mask: np.ndarray, axis: int) -> np.ndarray:
    """Set every pixel that lies between two set pixels along `axis`."""
    return np.maximum.accumulate(mask, axis) & np.flip(np.maximum.accumulate(np.flip(mask, axis), axis), axis)


def _compute_otsu_threshold(values: np.ndarray) -> float:
    ordered = np.sort(values, axis=None)
    counts_below = np.arange(1, len(ordered))
    between_variance = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (counts_below * counts_below[::-1])
    return float(ordered[between_variance.argmax()])
