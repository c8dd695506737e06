"""Reading and validating the image file and the label file of a registered dataset's split."""

import numpy as np

from mnist_torch.config.schema import MAX_IMAGE_SIDE
from mnist_torch.data.idx import read_idx
from mnist_torch.data.ingest.dataset_identity import check_label_file_identity
from mnist_torch.data.ingest.emnist_layout import orient_images
from mnist_torch.data.ingest.idx_discovery import IdxFilePair
from mnist_torch.data.ingest.limits import MAX_CLASS_COUNT
from mnist_torch.data.registry import DatasetSpec
from mnist_torch.errors import UserError


def read_idx_pair(spec: DatasetSpec, files: IdxFilePair) -> tuple[np.ndarray, np.ndarray]:
    """Return upright uint8 images (N, H, W) and int64 class indices (N,).

    Raises:
        UserError: If a file is malformed, the two disagree, or they belong to another dataset.
    """
    labels, images = read_idx(files.labels), read_idx(files.images)
    if spec.name == "qmnist" and labels.ndim == 2 and labels.size:
        labels = labels[:, 0]  # the other columns describe the writer
    _validate_shapes(files, images, labels)
    check_label_file_identity(files.labels, labels, spec)

    first = spec.first_label
    last = first + (len(spec.classes) if spec.classes else MAX_CLASS_COUNT) - 1
    invalid = np.flatnonzero((labels < first) | (labels > last))
    if len(invalid):
        index = invalid[0]
        raise UserError(
            f"{files.labels} has label {labels[index]} at index {index}, outside the classes {first} to {last}"
        )
    return orient_images(images, spec), labels.astype(np.int64) - first


def _validate_shapes(files: IdxFilePair, images: np.ndarray, labels: np.ndarray) -> None:
    if images.ndim != 3:
        hint = ". The image and label files may be swapped" if images.ndim == 1 else ""
        raise UserError(f"{files.images}: expected shape (count, height, width), got {images.shape}{hint}")
    if images.dtype != np.uint8:
        raise UserError(f"{files.images}: expected uint8 pixels, got {images.dtype}")
    if images.size == 0:
        raise UserError(f"{files.images} holds no images")
    if max(images.shape[1:]) > MAX_IMAGE_SIDE:
        raise UserError(
            f"{files.images} holds images of {images.shape[1:]} pixels, over the limit of {MAX_IMAGE_SIDE} a side"
        )
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise UserError(
            f"{files.labels}: expected one integer label for each image, got {labels.dtype} of shape {labels.shape}"
        )
    if len(labels) != len(images):
        raise UserError(f"{files.images} holds {len(images):,} images but {files.labels} holds {len(labels):,} labels")
