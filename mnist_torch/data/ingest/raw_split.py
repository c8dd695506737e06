"""`RawSplit`: images and labels as a reader found them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mnist_torch.errors import UserError


@dataclass(frozen=True)
class EncodedImages:
    """Image files that have not been decoded, because at full size they may not fit in memory."""

    files: Sequence[str | bytes]  # each one's path or content
    names: Sequence[str] = ()  # the paths of contents that were read from an archive

    def __len__(self) -> int:
        return len(self.files)

    def select_files(self, indices: np.ndarray) -> "EncodedImages":
        names = [self.names[index] for index in indices] if self.names else ()
        return EncodedImages([self.files[index] for index in indices], names)


@dataclass(frozen=True)
class RawSplit:
    """Images, labels or both, in their stored shape and type."""

    origin: str  # the file or argument, for messages
    images: np.ndarray | EncodedImages | None = None
    labels: np.ndarray | None = None
    classes: tuple[str, ...] = ()  # stored class names, which the labels index
    description: str = ""  # how the split was read, for the dataset summary
    line_numbers: np.ndarray | None = None  # of each sample, in a text file
    label_origin: str | None = None  # if it differs from `origin`
    label_line_numbers: np.ndarray | None = None  # in `label_origin`
    stored_indices: np.ndarray | None = None  # of each sample in `origin`, if some were excluded
    is_canonical: bool = False  # upright uint8 images that nothing else refers to, and so need no copy
    has_index_labels: bool = False  # integer labels that are defined as indices of the model's outputs
    id_columns: dict[str, np.ndarray] = field(default_factory=dict)  # by name, best first; "" is an unnamed index
    label_name: str | None = None  # of the label column, if it has one
    ignored_columns: tuple[str, ...] = ()
    label_error: UserError | None = None  # why there are no labels, raised only if they are required
    has_renamed_header: bool = False  # a header that pandas made from a row of pixels
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        values = self.labels if self.images is None else self.images
        return 0 if values is None else len(values)

    def select_samples(self, indices: np.ndarray) -> Self:
        """Return the samples at `indices`, which keep their ids and their locations."""

        def select_rows(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[indices]

        images = self.images
        return replace(
            self,
            images=images.select_files(indices) if isinstance(images, EncodedImages) else select_rows(images),
            labels=select_rows(self.labels),
            line_numbers=select_rows(self.line_numbers),
            label_line_numbers=select_rows(self.label_line_numbers),
            stored_indices=indices if self.stored_indices is None else self.stored_indices[indices],
            id_columns={name: ids[indices] for name, ids in self.id_columns.items()},
        )

    def append_description(self, text: str) -> Self:
        """Return a copy whose description ends with `text`."""
        return replace(self, description=", ".join(filter(None, [self.description, text])))

    def locate_sample(self, index: int, origin: str | None = None) -> str:
        """Describe where a sample is stored: its own file, or its line or index in `origin`."""
        images = self.images
        if isinstance(images, EncodedImages) and isinstance(path := (images.names or images.files)[index], str):
            return path
        origin = origin or self.origin
        has_label_lines = origin == self.label_origin and self.label_line_numbers is not None
        line_numbers = self.label_line_numbers if has_label_lines else self.line_numbers
        if line_numbers is not None:
            return f"{origin} line {line_numbers[index]}"
        return f"{origin} index {index if self.stored_indices is None else self.stored_indices[index]}"

    @property
    def has_table_labels(self) -> bool:
        """Whether the labels are the cells of a text file."""
        return self.line_numbers is not None or self.label_line_numbers is not None


def get_class_sort_key(name: str) -> tuple[int, str]:
    """Sort text alphabetically, followed by numbers by value."""
    return len(name) if name.isdigit() else 0, name
