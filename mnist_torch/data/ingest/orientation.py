"""Detecting digits that are stored column-major, and so appear transposed, by comparing them with MNIST's."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F

from mnist_torch.data.idx import read_idx
from mnist_torch.data.ingest.class_matching import parse_class_number
from mnist_torch.data.ingest.idx_discovery import find_idx_files
from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.registry import DATASET_SPECS
from mnist_torch.imaging.style import ImageStyle

SAMPLE_SIZE, REFERENCE_SIZE = 500, 1000
MIN_SAMPLE_COUNT, MIN_DIGIT_COUNT = 10, 3
DESCRIPTOR_SIDE = 10
FRAME_DEVIATIONS = 2.2  # the half-width of the compared region, in standard deviations of the foreground's position
# The mean correlation of an image with its digit's mean image, and its lead over the other orientation.
MIN_LABELED_SIMILARITY, MIN_LABELED_MARGIN = 0.5, 0.2
# The same with the most similar digit.
MIN_UNLABELED_SIMILARITY, MIN_UNLABELED_MARGIN = 0.6, 0.1
TRANSPOSED_DESCRIPTION = "transposed upright (the digits resemble MNIST's only when read column-major)"
INHERITED_DESCRIPTION = "transposed upright (as the training images were)"


def detect_transposition(
    images: np.ndarray, labels: np.ndarray | None, classes: Sequence[str], style: ImageStyle
) -> bool | None:
    """Return whether uint8 images (N, H, W) are transposed digits, or None if neither orientation matches.

    Args:
        images: The images as they are stored.
        labels: Their indices into `classes`. Without them, each image is compared with the most similar digit.
        classes: The class names. Only those that denote a digit are used.
        style: Supplies the polarity, and whether the images are handwriting.
    """
    numbers = [parse_class_number(name) for name in classes]
    digits = np.array([number if number in range(10) else -1 for number in numbers])
    if not style.is_handwriting or images.shape[1] != images.shape[2]:
        return None
    if labels is None and digits.min() < 0:  # a transposed minus sign is a 1
        return None
    indices = np.arange(len(images)) if labels is None else np.flatnonzero(digits[labels] >= 0)
    if len(indices) < MIN_SAMPLE_COUNT or (labels is not None and len(np.unique(labels[indices])) < MIN_DIGIT_COUNT):
        return None
    indices = indices[:: 1 + len(indices) // SAMPLE_SIZE]
    sample = 255 - images[indices] if style.has_dark_foreground else images[indices]
    stored, transposed = compute_similarities(sample, None if labels is None else digits[labels[indices]])
    min_similarity = MIN_UNLABELED_SIMILARITY if labels is None else MIN_LABELED_SIMILARITY
    min_margin = MIN_UNLABELED_MARGIN if labels is None else MIN_LABELED_MARGIN
    if max(stored, transposed) < min_similarity or abs(stored - transposed) < min_margin:
        return None
    return transposed > stored


def orient_unlabeled_images(images: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Transpose images (N, H, W), in any range, for a model whose training images were, unless they are upright."""
    if images.ndim == 3 and images.size and images.max() > images.min():
        scaled = np.interp(images[:SAMPLE_SIZE], (images.min(), images.max()), (0, 255)).astype(np.uint8)
        if detect_transposition(scaled, None, spec.classes, spec.style) is False:
            return images
    return transpose_images(images)


def transpose_images(images: np.ndarray) -> np.ndarray:
    """Return a contiguous copy with the height and the width exchanged."""
    return np.ascontiguousarray(images.swapaxes(1, 2))


def compute_similarities(images: np.ndarray, digits: np.ndarray | None) -> tuple[float, float]:
    """Return the mean correlation of light-on-dark `images` with MNIST's mean digits: as stored, and transposed."""
    descriptors, similarities = _compute_descriptors(images), []
    for oriented in (descriptors, descriptors.swapaxes(1, 2)):
        correlations = _standardize_rows(oriented) @ _compute_mean_digits().T
        if digits is None:
            similarities.append(float(correlations.max(1).mean()))
        else:
            similarities.append(float(correlations[np.arange(len(digits)), digits].mean()))
    return similarities[0], similarities[1]


@cache
def _compute_mean_digits() -> np.ndarray:
    files = find_idx_files(DATASET_SPECS["mnist"], None, train=False)
    descriptors = _compute_descriptors(read_idx(files.images)[:REFERENCE_SIZE])
    labels = read_idx(files.labels)[:REFERENCE_SIZE]
    return _standardize_rows(np.stack([descriptors[labels == digit].mean(0) for digit in range(10)]))


def _compute_descriptors(images: np.ndarray) -> np.ndarray:
    """Crop all images to one square around their foreground, which removes differences of margin and resolution."""
    pixels = images.astype(np.float32)
    mean_image = pixels.mean(0)
    mass = mean_image - mean_image.min() + np.finfo(np.float32).eps
    positions, windows, variances = np.arange(len(mass)), [], []
    centers = [np.average(positions, weights=mass.sum(axis)) for axis in (1, 0)]
    for center, axis in zip(centers, (1, 0), strict=True):
        variances.append(np.average((positions - center) ** 2, weights=mass.sum(axis)))
    radius = max(1, round(FRAME_DEVIATIONS * float(np.sqrt(np.mean(variances)))))
    for center in centers:
        start = round(center + 0.5)
        windows.append(slice(start, start + 2 * radius))
    cropped = np.pad(pixels, ((0, 0), (radius, radius), (radius, radius)))[:, windows[0], windows[1]]
    return F.adaptive_avg_pool2d(torch.from_numpy(cropped), DESCRIPTOR_SIDE).numpy()


def _standardize_rows(descriptors: np.ndarray) -> np.ndarray:
    rows = descriptors.reshape(len(descriptors), -1)
    rows = rows - rows.mean(1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
