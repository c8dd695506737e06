"""Detecting files of the wrong dataset. MNIST, Fashion-MNIST and KMNIST have identical file names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.idx_discovery import find_spec_by_directory_name
from mnist_torch.data.registry import DATASET_SPECS, DatasetSpec
from mnist_torch.errors import UserError


class WrongDatasetError(UserError):
    """A file belongs to another dataset than the one that it is read as."""

    def __init__(self, origin: str, actual_name: str, expected_name: str) -> None:
        super().__init__(origin, actual_name, expected_name)
        self.cause = f"{origin} belongs to {actual_name}, not {expected_name}"
        self.advice = f"use data={actual_name}"

    def __str__(self) -> str:
        return f"{self.cause}: {self.advice}"


def check_label_file_identity(path: Path, labels: np.ndarray, expected: DatasetSpec) -> None:
    """Identify a label file by its first labels, which also works for a subset, or KMNIST by its directory's name."""
    for spec in DATASET_SPECS.values():
        if spec.leading_labels and tuple(labels[: len(spec.leading_labels)]) == spec.leading_labels:
            return _check_origins({spec: str(path)}, expected)
    if find_spec_by_directory_name(path) is DATASET_SPECS["kmnist"]:
        _check_origins({DATASET_SPECS["kmnist"]: str(path)}, expected)


def check_dataset_identity(datasets: Sequence[ImageDataset], expected: DatasetSpec | None = None) -> None:
    """Identify images and labels by their checksums, and require them to agree with each other and with `expected`."""
    origins = {}
    for dataset in datasets:
        report = dataset.report
        for spec, origin in zip(dataset.content_specs, (report.image_origin, report.label_origin), strict=True):
            if spec:
                origins[spec] = origin
    _check_origins(origins, expected)


def _check_origins(origins: dict[DatasetSpec, str], expected: DatasetSpec | None) -> None:
    if len(origins) > 1:
        listed = ", ".join(f"{origin} is {spec.name}'s" for spec, origin in origins.items())
        raise UserError(f"these files are not one dataset: {listed}")
    if expected is None or expected.is_custom or expected.file_prefix:  # a prefix already identifies the dataset
        return
    for spec, origin in origins.items():
        if spec != expected:
            raise WrongDatasetError(origin, spec.name, expected.name)
