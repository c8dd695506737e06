"""Labeled images in memory, from any source."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from isal import isal_zlib
from torch import Tensor

from mnist_torch.data.registry import DATASET_SPECS, DatasetSpec
from mnist_torch.imaging.style import ImageStyle

FINGERPRINT_BLOCK_BYTES = 2**18
KMNIST_SPLIT_SIZES = (60_000, 10_000)


class DetectionSource(Enum):
    """What decided whether a dataset is handwriting."""

    IMAGES = "images"
    CONFIG = "config"
    MODEL = "model"
    REGISTRY = "registry"


class HandwritingDetection(NamedTuple):
    is_handwriting: bool
    reason: str
    source: DetectionSource = DetectionSource.IMAGES


@dataclass(frozen=True)
class LoadReport:
    """How a dataset's files were interpreted, for the dataset summary."""

    file_descriptions: tuple[str, ...] = ()
    unused_descriptions: tuple[str, ...] = ()  # those of `file_descriptions` that concern files not read
    image_description: str = ""
    handwriting: HandwritingDetection | None = None
    warnings: tuple[str, ...] = ()
    pixel_range: tuple[float, float] | None = None  # unless it is 0 to 1 or 0 to 255
    is_transposed: bool | None = None  # whether the files store digits column-major; None if that is unknown
    image_origin: str = "the images"
    label_origin: str = "the labels"
    locate_sample: Callable[[int], str] = "index {}".format  # describes where a sample is in the user's files


class ImageDataset:
    """Images and labels as two tensors, on the CPU or on a device.

    Args:
        images: uint8, of shape (N, H, W). Not copied.
        labels: int64 class indices, of shape (N,).
        spec: The dataset that they were read as.
        classes: The class names. By default those of `spec`, or else the label values.
        style: How the images look. By default that of `spec`.
        report: How they were read.
        predefined_val_count: The number of trailing samples that the files supplied as a validation split.
    """

    def __init__(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        spec: DatasetSpec,
        classes: Sequence[str] = (),
        style: ImageStyle | None = None,
        report: LoadReport | None = None,
        predefined_val_count: int = 0,
    ) -> None:
        self.data = torch.from_numpy(images)
        self.targets = torch.from_numpy(labels)
        self.spec = spec
        self.classes = list(classes or spec.classes or map(str, range(labels.max() + 1)))
        self.style = style or spec.style
        self.report = report or LoadReport()
        self.predefined_val_count = predefined_val_count
        self._copies: dict[torch.device, Self] = {}

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def image_size(self) -> tuple[int, int]:
        return self.data.shape[1], self.data.shape[2]

    def get_batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return float images (B, 1, H, W) in [0, 1] and labels (B,), by one indexed read on the data's device."""
        images = self.data.index_select(0, indices).unsqueeze(1).float().div_(255)
        return images, self.targets.index_select(0, indices)

    def to(self, device: torch.device) -> Self:
        """Return a shallow copy whose tensors are on `device`. The jobs of a sweep share it."""
        if device not in self._copies:
            moved = copy.copy(self)
            moved.data, moved.targets, moved._copies = self.data.to(device), self.targets.to(device), {}
            self._copies[device] = moved
        return self._copies[device]

    @cached_property
    def checksum(self) -> int:
        """The CRC-32 of the shape, images and labels, independent of the file format. Stored in checkpoints."""
        checksum = 0
        for values in (np.array(self.data.shape, np.int64), self.data.numpy(), self.targets.numpy()):
            checksum = isal_zlib.crc32(values.data, checksum)
        return checksum

    @cached_property
    def content_specs(self) -> tuple[DatasetSpec | None, DatasetSpec | None]:
        """The known dataset, if any, that the images belong to, and that the labels belong to."""
        return find_spec_by_content(self.data.numpy()), find_spec_by_content(self.targets.numpy())

    @property
    def title(self) -> str:
        """The dataset's name by its content. EMNIST and QMNIST are recognized by file name, and KMNIST by its size."""
        image_spec, label_spec = self.content_specs
        if image_spec and image_spec is label_spec:
            return image_spec.title
        is_kmnist = self.spec.name == "kmnist" and len(self) in KMNIST_SPLIT_SIZES
        return self.spec.title if self.spec.file_prefix or is_kmnist else "custom"

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """An int64 hash of each image's pixels. Stored in checkpoints."""
        pixels = self.data.numpy().reshape(len(self), -1)
        words = pixels.view("<u4") if pixels.shape[1] % 4 == 0 else pixels
        # A random weighted sum modulo 2**64. RandomState's stream is frozen across NumPy versions.
        weights = np.random.RandomState(0).randint(0, 2**64, words.shape[1], np.uint64)
        blocks = np.array_split(words, 1 + pixels.size // FINGERPRINT_BLOCK_BYTES)
        return np.concatenate([block @ weights for block in blocks]).view(np.int64)


class DatasetPair(NamedTuple):
    train: ImageDataset  # includes the validation samples
    test: ImageDataset | None


def find_spec_by_content(values: np.ndarray) -> DatasetSpec | None:
    """Return the known dataset that has exactly these images or labels as one of its splits."""
    checksum = isal_zlib.crc32(values.data)
    return next((spec for spec in DATASET_SPECS.values() if checksum in spec.content_crcs), None)
