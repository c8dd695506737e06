"""Synthetic samples of what segmenting touching digits produces: a pair, a fragment, or a digit with a stub."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

OUTLIER_LABEL = 10
IMAGE_SIDE, GLYPH_SIDE = 28, 20  # MNIST's frame, and the box that its digits were scaled to
BLOCK_SIZE = 256  # images that are processed together, to fit the CPU's cache
ATTEMPTS_PER_SAMPLE = 2
UNCUT_PROBABILITY = 0.12
CUT_OFFSET_MEAN, CUT_OFFSET_STD, CUT_SLOPE_STD = -1, 4.5, 0.45
# Fractions of a digit's total intensity. Samples between the ranges for a digit and for an outlier are discarded.
MIN_DIGIT_RETAINED, MIN_STUB, MAX_STUB = 0.93, 0.02, 0.16
MIN_FRAGMENT, MAX_FRAGMENT, MIN_INTRUSION = 0.3, 0.68, 0.4
MIN_PROFILE_INTENSITY = 0.3  # of a row or column that counts toward the bounding box
THICKENING_SCALE = 1.3  # strokes are thickened if the glyph shrinks by more than this


def generate_segmentation_errors(
    count: int, digits: Tensor, labels: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Join random pairs of uint8 `digits` (N, 28, 28), and cut each pair along a random line.

    Returns:
        Up to `count` images (M, 1, 28, 28), and for each its digit or OUTLIER_LABEL.
    """
    attempt_count = ATTEMPTS_PER_SAMPLE * count
    indices, is_mirrored = rng.integers(len(digits), size=(2, attempt_count)), rng.random(attempt_count) < 0.5
    pairs, main_labels = digits.numpy()[indices], labels.numpy()[indices[0]]
    pairs[:, is_mirrored] = pairs[:, is_mirrored, :, ::-1]  # undone below; the neighbor is then always on the right
    shifts = _compute_touching_shifts(*pairs) - rng.integers(2, size=attempt_count)

    # Keep everything to the left of a slanted line.
    positions = (shifts + IMAGE_SIDE) / 2 + rng.normal(CUT_OFFSET_MEAN, CUT_OFFSET_STD, attempt_count)
    positions += IMAGE_SIDE * (rng.random(attempt_count) < UNCUT_PROBABILITY)
    slopes = rng.normal(0, CUT_SLOPE_STD, (attempt_count, 1))
    cuts = (positions[:, None] + slopes * (np.arange(IMAGE_SIDE) - IMAGE_SIDE / 2)).astype(int)
    cut_columns = np.array([cuts, cuts - shifts[:, None]], np.int8)  # in each digit's coordinates
    cut_pairs = pairs * (np.arange(IMAGE_SIDE, dtype=np.int8) < cut_columns[..., None])
    total, remaining = (images.reshape(2, attempt_count, -1).sum(2, np.int32) for images in (pairs, cut_pairs))
    retained, intrusion = remaining[0] / total[0].clip(1), remaining[1] / total.min(0).clip(1)
    is_digit = (retained > MIN_DIGIT_RETAINED) & (intrusion < MAX_STUB) & (intrusion > MIN_STUB)
    is_fragment = (retained < MAX_FRAGMENT) & (retained > MIN_FRAGMENT) & (main_labels != 1)  # part of a 1 is a 1
    selected = np.flatnonzero(is_digit | is_fragment | (intrusion > MIN_INTRUSION))[:count]

    canvases = np.zeros((len(selected), IMAGE_SIDE, 2 * IMAGE_SIDE), np.uint8)
    for shift in np.unique(shifts[selected]):
        has_shift = shifts[selected] == shift
        canvases[has_shift, :, shift : shift + IMAGE_SIDE] = cut_pairs[1, selected[has_shift]]
    np.maximum(canvases[..., :IMAGE_SIDE], cut_pairs[0, selected], out=canvases[..., :IMAGE_SIDE])
    canvases[is_mirrored[selected]] = canvases[is_mirrored[selected], :, ::-1]
    images = torch.cat([_normalize_glyphs(block / 255) for block in torch.from_numpy(canvases).split(BLOCK_SIZE)])
    return images, torch.from_numpy(np.where(is_digit, main_labels, OUTLIER_LABEL)[selected])


def _compute_touching_shifts(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the horizontal offset, at least 1, at which each `right` image touches its `left` image."""
    masks = (left[..., ::-1] > 127, right > 127)
    margins = (np.where(mask.any(2), mask.argmax(2), IMAGE_SIDE) for mask in masks)
    return (IMAGE_SIDE - np.add(*margins).min(1)).clip(1)


def _normalize_glyphs(glyphs: Tensor) -> Tensor:
    """Scale glyphs (N, H, W) to MNIST's box and center them by mass, giving (N, 1, 28, 28)."""
    sides, centers = [], []
    for profile in (glyphs.sum(1), glyphs.sum(2)):
        sides.append((profile > MIN_PROFILE_INTENSITY).sum(1))
        centers.append(profile @ (torch.arange(profile.shape[1]) + 0.5) / profile.sum(1) * 2 / profile.shape[1] - 1)
    side = torch.maximum(*sides)
    # Shrinking thins the strokes, which `predict` compensates for.
    is_wide = side > THICKENING_SCALE * GLYPH_SIDE
    thickened = torch.maximum(glyphs[is_wide], glyphs[is_wide].roll(1, 1))
    glyphs[is_wide] = torch.maximum(thickened, thickened.roll(1, 2))
    offsets = (torch.arange(IMAGE_SIDE) + 0.5 - IMAGE_SIDE / 2) * 2 * side[:, None] / GLYPH_SIDE
    x, y = (center[:, None] + offsets / length for center, length in zip(centers, glyphs.shape[:0:-1], strict=True))
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), 1).permute(0, 2, 3, 1)
    return F.grid_sample(glyphs[:, None], grid, align_corners=False)
