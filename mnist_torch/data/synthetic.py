"""`data.augment.drawn`: synthetic digits in styles that MNIST lacks, and outliers that are not digits.

Outliers have a uniform target (outlier exposure), which lowers the model's confidence on anything that is not a digit.
Both kinds use the same renderer, so that only their shape distinguishes them.
"""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.handwriting_detection import sample_indices
from mnist_torch.data.registry import DIGITS
from mnist_torch.data.segmentation_errors import (
    BLOCK_SIZE,
    GLYPH_SIDE,
    IMAGE_SIDE,
    OUTLIER_LABEL,
    generate_segmentation_errors,
)
from mnist_torch.data.stroke_templates import DIGIT_TEMPLATES, LETTER_TEMPLATES

DIGIT_FRACTION, LETTER_FRACTION, SCRIBBLE_FRACTION, SEGMENTATION_ERROR_FRACTION = 0.35, 0.22, 0.05, 0.38
SEGMENT_COUNT = 48  # in each template
SCRIBBLE_CONTROL_POINTS = 9
DIGIT_ASPECT_RANGE, LETTER_ASPECT_RANGE = (0.45, 1.0), (0.6, 1.25)
MIN_STROKE_RADIUS, MAX_STROKE_RADIUS, MAX_SCRIBBLE_RADIUS = 0.7, 1.6, 3.5  # pixels
WARP_STD, JITTER_RANGE = 0.17, 0.1
# A dataset resembles the synthetic digits if a nearest-mean classifier of them reaches this accuracy on it.
MIN_NEAREST_MEAN_ACCURACY = 0.4
SAMPLES_PER_CLASS_MEAN = 25
EXTENT_TOLERANCE = 0.08


def generate_synthetic_images(
    count: int, real_images: Tensor, real_labels: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Generate about `count` samples, normalized as MNIST's are.

    Args:
        count: The approximate number of samples.
        real_images: uint8 digits (N, 28, 28), from which segmentation errors are made.
        real_labels: Their labels.
        rng: The source of randomness.

    Returns:
        Images (M, 1, 28, 28), and targets (M, 10) that are one-hot for a digit and uniform for an outlier.
    """
    digit_labels = rng.integers(10, size=math.ceil(DIGIT_FRACTION * count))
    letter_count, scribble_count = math.ceil(LETTER_FRACTION * count), math.ceil(SCRIBBLE_FRACTION * count)
    error_count = math.ceil(SEGMENTATION_ERROR_FRACTION * count)
    error_images, error_labels = generate_segmentation_errors(error_count, real_images, real_labels, rng)
    digits = _render_digits(digit_labels, rng)
    letter_segments = _distort_templates(rng.choice(LETTER_TEMPLATES, letter_count), LETTER_ASPECT_RANGE, rng)
    letters = _rasterize_strokes(letter_segments, rng)
    scribbles = _rasterize_strokes(_sample_scribbles(scribble_count, rng), rng, MAX_SCRIBBLE_RADIUS)

    images = torch.cat([digits, error_images, letters, scribbles])
    outlier_labels = torch.full((letter_count + scribble_count,), OUTLIER_LABEL)
    labels = torch.cat([torch.from_numpy(digit_labels), error_labels, outlier_labels])
    target_by_label = torch.cat([torch.eye(10), torch.full((1, 10), 0.1)])
    order = torch.from_numpy(rng.permutation(len(labels)))
    return images[order], target_by_label[labels[order]]


def matches_synthetic_digits(dataset: ImageDataset) -> bool:
    """Return whether `dataset` holds Western digits in MNIST's style. Classes named 0 to 9 do not imply that."""
    style = dataset.style
    has_mnist_extent = abs((style.extent or 1) - GLYPH_SIDE / IMAGE_SIDE) < EXTENT_TOLERANCE
    if not style.is_handwriting or style.has_dark_foreground or not has_mnist_extent:
        return False
    if tuple(dataset.classes) != DIGITS or dataset.image_size != (IMAGE_SIDE, IMAGE_SIDE):
        return False
    indices = sample_indices(len(dataset))
    synthetic = _render_digits(np.arange(10).repeat(SAMPLES_PER_CLASS_MEAN), np.random.default_rng(0))
    class_means = synthetic.view(10, SAMPLES_PER_CLASS_MEAN, -1).mean(1).float()
    images = dataset.data[indices].flatten(1).float()
    similarity = (images - images.mean(0)) @ F.normalize(class_means - class_means.mean(0)).T
    return bool((similarity.argmax(1) == dataset.targets[indices]).float().mean() > MIN_NEAREST_MEAN_ACCURACY)


def _render_digits(labels: np.ndarray, rng: np.random.Generator) -> Tensor:
    templates = []
    for digit, variant in zip(labels, rng.integers(2**30, size=len(labels)), strict=True):
        templates.append(DIGIT_TEMPLATES[digit][variant % len(DIGIT_TEMPLATES[digit])])
    return _rasterize_strokes(_distort_templates(np.array(templates), DIGIT_ASPECT_RANGE, rng), rng)


def _sample_scribbles(count: int, rng: np.random.Generator) -> np.ndarray:
    control_points = rng.random((count, 2, SCRIBBLE_CONTROL_POINTS))
    points = control_points @ _get_spline_weights(SCRIBBLE_CONTROL_POINTS, 2 * SEGMENT_COUNT + 1)
    return np.stack([points[..., :-1], points[..., 1:]], -1).astype(np.float32)


def _distort_templates(
    templates: np.ndarray, aspect_range: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """Return a random variant of each template, about 1 tall, as segments (N, x and y, segment, start and end)."""
    count = len(templates)
    x, y = np.indices((10, 10), np.float32).reshape(2, -1) / 9 - 0.5
    # Warping the grid rather than the strokes preserves their junctions.
    warps = np.stack([x * y, x * x, y * y, y**3 - y / 4, np.sin(6 * x + 4 * y) / 5, np.cos(5 * x - 6 * y) / 5])
    displacement = WARP_STD * rng.standard_normal((2 * count, len(warps)), np.float32) @ warps
    grid = np.stack([x, y]) + displacement.reshape(count, 2, 100)
    grid += JITTER_RANGE * (rng.random(grid.shape, np.float32) - 0.5)
    width, slant, tilt = rng.uniform(*aspect_range, count), rng.normal(-0.1, 0.17, count), rng.normal(0, 0.1, count)
    grid = np.stack([width, slant, tilt * width, np.ones(count)], 1, dtype=np.float32).reshape(count, 2, 2) @ grid
    segments = np.empty((count, 2, SEGMENT_COUNT, 2), np.float32)
    distinct, inverse = np.unique(templates, return_inverse=True)
    for index, template in enumerate(distinct):
        mask = inverse == index
        segments[mask] = (grid[mask].reshape(-1, 100) @ _get_segment_weights(template)).reshape(-1, 2, SEGMENT_COUNT, 2)
    return segments


@cache
def _get_segment_weights(template: str) -> np.ndarray:
    """Return a matrix (100, 2 SEGMENT_COUNT) that maps the grid's points to the ends of the template's segments."""
    strokes = [np.array(stroke.split(), int) for stroke in template.split(",")]
    lengths = np.cumsum([0, *(np.hypot(np.diff(stroke // 10), np.diff(stroke % 10)).sum() for stroke in strokes)])
    segment_counts = np.diff(np.rint(SEGMENT_COUNT * lengths / lengths[-1]).astype(int))
    columns = []
    for stroke, segment_count in zip(strokes, segment_counts, strict=True):
        curve = np.eye(100, dtype=np.float32)[:, stroke] @ _get_spline_weights(len(stroke), segment_count + 1)
        columns.append(np.stack([curve[:, :-1], curve[:, 1:]], -1).reshape(100, -1))
    return np.hstack(columns)


@cache
def _get_spline_weights(control_count: int, point_count: int) -> np.ndarray:
    """Return the matrix (control_count, point_count) of cubic interpolation."""
    identity = torch.eye(control_count)[None, :, None]
    return F.interpolate(identity, (1, point_count), mode="bicubic", align_corners=True)[0, :, 0].numpy()


def _rasterize_strokes(segments: np.ndarray, rng: np.random.Generator, max_radius: float = MAX_STROKE_RADIUS) -> Tensor:
    radii = torch.from_numpy(rng.uniform(MIN_STROKE_RADIUS, max_radius, (len(segments), 1, 1))).float()
    return torch.cat(list(map(_rasterize_block, torch.from_numpy(segments).split(BLOCK_SIZE), radii.split(BLOCK_SIZE))))


def _rasterize_block(segments: Tensor, radius: Tensor) -> Tensor:
    start, end = segments.unbind(-1)
    points, lengths = (start + end) / 2, torch.hypot(*(end - start).unbind(1))[:, None]  # (N, 2, P), (N, 1, P)
    scale = (GLYPH_SIDE - 2 * radius) / (points.amax(2, True) - points.amin(2, True)).amax(1, True)
    points = (points - (points * lengths).sum(2, True) / lengths.sum(2, True)) * scale + (IMAGE_SIDE - 1) / 2
    # A Gaussian at each point is separable, so their sum is one matrix product. The profile across a stroke is again
    # a Gaussian, which is inverted to give the distance to the stroke.
    sigma = 0.75 * radius
    offsets = (points[..., None] - torch.arange(float(IMAGE_SIDE))).div_(sigma[..., None])
    columns, rows = offsets.square_().clamp_(max=60).mul_(-0.5).exp_().unbind(1)  # the clamp avoids denormals
    density = (rows.mT * (lengths * scale / (sigma * (2 * torch.pi) ** 0.5))) @ columns
    distance = density.clamp_(1e-9, 1).log_().mul_(-2).sqrt_().mul_(sigma)
    return (radius + 0.5 - distance).clamp_(0, 1)[:, None]
