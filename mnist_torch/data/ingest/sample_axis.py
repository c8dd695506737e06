"""Finding the axis of an array that indexes its images. MATLAB and many courses store one image in each column."""

import math
from dataclasses import replace

import numpy as np

from mnist_torch.config.schema import MAX_IMAGE_SIDE
from mnist_torch.data.ingest.arrays import ImageSize
from mnist_torch.data.ingest.raw_split import RawSplit

SAMPLE_SIZE = 200
MIN_SIDE = 8
# Correlations of adjacent values. Those of one image are high, and those of different images are near 0.
MIN_PIXEL_CORRELATION, MIN_ROW_CORRELATION = 0.35, 0.75


def align_with_labels(split: RawSplit, label_count: int) -> RawSplit:
    """Move the last axis of the images to the front if that, rather than the first, has `label_count` entries."""
    images = split.images
    if not isinstance(images, np.ndarray) or images.ndim < 2 or images.shape[-1] != label_count:
        return split
    if len(images) == label_count:
        is_last = images.ndim == 2 and _has_images_in_columns(images)
    else:
        is_last = _is_square_number(len(images)) if images.ndim == 2 else images.shape[0] == images.shape[1]
    return _move_last_axis(split, images, "as that matches the labels") if is_last else split


def align_with_image_size(split: RawSplit, size: ImageSize) -> RawSplit:
    """Reshape an unlabeled array that is one image, or has its images along the last axis. `size` is the expected."""
    images, pixel_count = split.images, math.prod(size)
    if not isinstance(images, np.ndarray) or not images.size or images.dtype.kind not in "biuf":
        return split
    shape = images.shape
    if shape in (size, (pixel_count,), (*size, 3)):
        return _wrap_single_image(split, images, "by its shape")
    if images.ndim != 2:
        is_last = shape[:2] == size and shape[1:3] != size
        return _move_last_axis(split, images, "by its shape") if is_last else split
    if shape[0] == pixel_count != shape[1]:
        # 784 flat images of another size have this shape too.
        has_images_in_rows = _compute_pixel_correlation(images) > _compute_pixel_correlation(images.T)
        return split if has_images_in_rows else _move_last_axis(split, images, "by its shape")
    if (shape[1] != pixel_count or shape[0] == pixel_count) and _has_images_in_columns(images):
        return _move_last_axis(split, images, "as only then are adjacent pixels similar")
    if shape[1] != pixel_count and _is_single_image(images):
        return _wrap_single_image(split, images, "as adjacent rows are similar")
    return split


def _move_last_axis(split: RawSplit, images: np.ndarray, reason: str) -> RawSplit:
    layout = "one image in each column" if images.ndim == 2 else "images along the last axis"
    moved = replace(split, images=np.moveaxis(images, -1, 0), line_numbers=None, id_columns={})
    return moved.append_description(f"{layout} ({reason})")


def _wrap_single_image(split: RawSplit, image: np.ndarray, reason: str) -> RawSplit:
    wrapped = replace(split, images=image[None], line_numbers=None, id_columns={})
    return wrapped.append_description(f"one image ({reason})")


def _has_images_in_columns(matrix: np.ndarray) -> bool:
    return _compute_pixel_correlation(matrix.T) > MIN_PIXEL_CORRELATION > _compute_pixel_correlation(matrix)


def _is_single_image(matrix: np.ndarray) -> bool:
    if not MIN_SIDE <= min(matrix.shape) <= max(matrix.shape) <= MAX_IMAGE_SIDE:
        return False
    residuals = matrix - matrix.mean(0)  # flat images share their mean
    return _compute_correlation(residuals[1:], residuals[:-1]) > MIN_ROW_CORRELATION


def _compute_pixel_correlation(rows: np.ndarray) -> float:
    """Return the lesser of the horizontal and the vertical correlation, if each row is a square image, or else 0."""
    if not _is_square_number(rows.shape[1]) or rows.dtype.kind not in "biuf":
        return 0
    side = math.isqrt(rows.shape[1])
    images = rows[:: math.ceil(len(rows) / SAMPLE_SIZE)].reshape(-1, side, side).astype(np.float32)
    images -= images.mean((1, 2), keepdims=True)
    vertical = _compute_correlation(images[:, 1:], images[:, :-1])
    return min(vertical, _compute_correlation(images[:, :, 1:], images[:, :, :-1]))


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    norm = float(np.linalg.norm(first)) * float(np.linalg.norm(second))
    return float(np.vdot(first, second)) / norm if norm else 0


def _is_square_number(count: int) -> bool:
    return count > 1 and math.isqrt(count) ** 2 == count
