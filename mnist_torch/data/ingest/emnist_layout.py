"""The storage conventions of EMNIST and QMNIST.

EMNIST stores its images transposed and numbers its letters from 1. QMNIST's labels have further columns.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mnist_torch.data.ingest.arrays import reshape_images
from mnist_torch.data.ingest.labels import parse_labels
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.registry import DatasetSpec, find_spec_by_file_name

TRANSPOSE_BLOCK_SIZE = 4096  # images


def normalize_emnist_layout(split: RawSplit) -> RawSplit:
    """Convert a split whose file name marks it as EMNIST's or QMNIST's. Return any other unchanged."""
    spec = find_spec_by_file_name(Path(split.origin).name)
    if spec is None or split.is_canonical or not isinstance(split.images, np.ndarray):
        return split
    images, labels = orient_images(reshape_images(split.images, f"the images of {split.origin}"), spec), split.labels
    if labels is not None:
        labels = labels[:, 0] if labels.ndim == 2 else labels
        encoded = parse_labels(replace(split, labels=labels))
        if encoded.integers:
            labels = np.array(encoded.integers)[encoded.codes] - spec.first_label
    description = f"{split.description}, as {spec.title} stores them"
    return replace(split, images=images, labels=labels, classes=spec.classes or (), description=description)


def orient_images(images: np.ndarray, spec: DatasetSpec) -> np.ndarray:
    """Transpose images if `spec` stores them transposed. This reuses their memory, as a copy of EMNIST takes 550 MB."""
    if not spec.is_transposed:
        return images
    images = np.ascontiguousarray(images)
    upright = images.reshape(images.swapaxes(1, 2).shape)
    for start in range(0, len(images), TRANSPOSE_BLOCK_SIZE):
        block = slice(start, start + TRANSPOSE_BLOCK_SIZE)
        upright[block] = images[block].swapaxes(1, 2).copy()
    return upright
