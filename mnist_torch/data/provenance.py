"""What a model records about its training data, so that it is never validated on samples that it has trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.registry import DatasetSpec, get_dataset_spec
from mnist_torch.imaging.style import MNIST_STYLE, ImageStyle

# Version 1 paired labels by position, took -1 for a class and any integer pixels over 16 for 0 to 255.
READER_VERSION = 2


class SampleRole(IntEnum):
    """What a sample of the training dataset was used for. The values are stored in checkpoints."""

    UNUSED = 0
    TRAIN = 1
    VALIDATION = 2


@dataclass(frozen=True)
class DataProvenance:
    """The `data` entry of a checkpoint. The defaults describe a weights file with no metadata."""

    name: str = "mnist"
    split: str | None = None
    root: str | None = None
    val_size: int | None = 0
    checksums: list[Any] | None = None  # of the training dataset, and of the test dataset or None
    style: ImageStyle = MNIST_STYLE
    pixel_range: tuple[float, float] | None = None  # of the files, unless it is 0 to 1 or 0 to 255
    roles: Tensor | None = None  # a SampleRole for each sample
    # Image fingerprints, including those of the model's ancestors. None if they are unknown.
    trained_on: Tensor | None = None
    validated_on: Tensor | None = None
    uses_idx_reader: bool = False  # whether custom IDX files are read as stored, with no inference
    reader_version: int = READER_VERSION  # of the rules by which the files were interpreted
    is_transposed: bool | None = False  # whether the files store digits column-major; None if that is unknown

    @property
    def spec(self) -> DatasetSpec:
        return get_dataset_spec(self.name, self.split)

    def build_input_spec(self, size: tuple[int, int], classes: Sequence[str]) -> InputSpec:
        """Return the input requirements of a model with this provenance, image `size` and `classes`."""
        is_legacy = self.reader_version < READER_VERSION
        is_unverified = is_legacy and (self.spec.is_custom or self.root is not None)
        return InputSpec(
            size,
            tuple(classes),
            self.style,
            self.pixel_range,
            self.uses_idx_reader,
            is_transposed=None if is_unverified else self.is_transposed,
            has_verified_range=not is_unverified,
            legacy_checksums=tuple(self.checksums or ()) if is_legacy else (),
        )

    def get_indices(self, role: SampleRole) -> np.ndarray:
        """Return the indices of the samples that had `role`."""
        assert self.roles is not None
        return np.flatnonzero(self.roles.numpy() == role)

    def to_portable_dict(self) -> dict[str, Any]:
        """Return the keys for an exported file: no local path, and nothing about individual samples."""
        return {
            "name": self.name,
            "split": self.split,
            "val_size": self.val_size,
            "checksums": self.checksums,
            "background": self.style.background,
            "framing": {
                "handwriting": self.style.is_handwriting,
                "extent": self.style.extent,
                "centred_by_mass": self.style.is_centered_by_mass,
                "pen": self.style.stroke_width,
                "symbols": self.style.has_symbols,
            },
            "pixel_range": list(self.pixel_range) if self.pixel_range else None,
            "uses_idx_reader": self.uses_idx_reader,
            "reader_version": self.reader_version,
            "is_transposed": self.is_transposed,
        }

    def to_dict(self) -> dict[str, Any]:
        samples = {"roles": self.roles, "trained_on": self.trained_on, "validated_on": self.validated_on}
        return self.to_portable_dict() | {"root": self.root} | samples

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Read the result of `migrate_provenance`. Without `framing`, the style is that of the named dataset."""
        framing, default = stored["framing"] or {}, get_dataset_spec(stored["name"], stored["split"]).style
        style = ImageStyle(
            is_handwriting=framing.get("handwriting", default.is_handwriting),
            extent=framing.get("extent", default.extent),
            is_centered_by_mass=framing.get("centred_by_mass", default.is_centered_by_mass),
            stroke_width=framing.get("pen", default.stroke_width),
            has_symbols=framing.get("symbols", default.has_symbols),
            background=stored["background"],
        )
        pixel_range = stored["pixel_range"]
        return cls(
            name=stored["name"],
            split=stored["split"],
            root=stored["root"],
            val_size=stored["val_size"],
            checksums=stored["checksums"],
            style=style,
            pixel_range=(pixel_range[0], pixel_range[1]) if pixel_range else None,
            roles=stored["roles"],
            trained_on=stored["trained_on"],
            validated_on=stored["validated_on"],
            uses_idx_reader=stored["uses_idx_reader"],
            reader_version=stored["reader_version"],
            is_transposed=stored["is_transposed"],
        )


_NO_FINGERPRINTS = torch.zeros(0, dtype=torch.int64)
UNTRAINED = DataProvenance(trained_on=_NO_FINGERPRINTS, validated_on=_NO_FINGERPRINTS)
UNKNOWN_PROVENANCE = DataProvenance()
