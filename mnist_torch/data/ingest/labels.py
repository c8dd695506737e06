"""Parsing stored labels, and inferring the classes from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnist_torch.data.ingest.limits import MAX_CLASS_COUNT
from mnist_torch.data.ingest.raw_split import RawSplit, get_class_sort_key
from mnist_torch.data.readers.column_roles import is_number
from mnist_torch.errors import UserError

NUMERIC_COLUMN_FRACTION = 0.9  # a column is numeric if more of its cells than this are numbers
MAX_INTEGER_DIGITS = 9


class EncodedLabels(NamedTuple):
    names: list[str]  # the distinct labels
    codes: np.ndarray  # each sample's index into `names`
    integers: list[int] | None  # the value of each name, if all are integers


def is_one_hot(labels: np.ndarray) -> bool:
    """Return whether `labels` is a matrix whose rows are all one-hot."""
    is_binary = labels.ndim == 2 and labels.dtype.kind in "biuf" and ((labels == 0) | (labels == 1)).all()
    return bool(is_binary and (labels.sum(1) == 1).all())


def flatten_labels(labels: np.ndarray, origin: str) -> np.ndarray:
    """Convert a column vector or one-hot rows to a vector."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if is_one_hot(labels):
        return labels.argmax(1)
    if labels.ndim != 1:
        raise UserError(f"{origin}: expected one label for each image, or one-hot rows, got shape {labels.shape}")
    return labels


def find_distinct_labels(split: RawSplit) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels, and each sample's index into them. None becomes an empty string."""
    assert split.labels is not None
    origin = split.label_origin or split.origin
    labels = flatten_labels(split.labels, origin)
    if labels.dtype.kind not in "biufOSU":
        raise UserError(f"{origin}: expected labels that are integers or names, got {labels.dtype}")
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, errors="replace")
    if labels.dtype.kind == "O":
        labels = np.array(["" if label is None else str(label) for label in labels])
    return np.unique(labels, return_inverse=True)


def parse_labels(split: RawSplit) -> EncodedLabels:
    """Find the distinct labels of a split and validate them.

    Raises:
        UserError: If a label is fractional or outside the stored classes, or there are too many classes.
    """
    origin = split.label_origin or split.origin
    distinct, codes = find_distinct_labels(split)
    if len(distinct) > MAX_CLASS_COUNT:
        raise UserError(
            f"{origin} has {len(distinct):,} different labels, over the limit of {MAX_CLASS_COUNT:,} classes"
        )

    values = distinct.tolist()
    if split.has_table_labels and isinstance(values[0], str) and all(map(is_number, values)):
        values = [float(cell.replace(",", ".")) for cell in values]  # so that 7.0 is the label 7
    if isinstance(values[0], str):
        are_integers = all(text.isdecimal() and len(text) <= MAX_INTEGER_DIGITS for text in values)
        return EncodedLabels(values, codes, list(map(int, values)) if are_integers else None)
    for code, value in enumerate(values):
        if value % 1 != 0:
            raise UserError(f"{locate_label(split, codes, code)} has the label {value}: expected an integer or a name")
        if split.classes and not 0 <= value < len(split.classes):
            location = locate_label(split, codes, code)
            raise UserError(f"{location} has label {value:.0f}, outside the classes 0 to {len(split.classes) - 1}")
    integers = list(map(int, values))
    return EncodedLabels([split.classes[n] if split.classes else str(n) for n in integers], codes, integers)


def infer_classes(splits: Sequence[tuple[RawSplit, EncodedLabels]]) -> list[str]:
    """Return the class names that were stored with the labels, or else the sorted labels that occur."""
    first_split, first_labels = splits[0]
    if first_split.has_table_labels:
        _reject_stray_text(first_split, first_labels)
    names = {name for _, labels in splits for name in labels.names}
    return list(first_split.classes) or sorted(names, key=get_class_sort_key)


def _reject_stray_text(table: RawSplit, labels: EncodedLabels) -> None:
    """A typo or a spreadsheet's error value in a numeric column would otherwise become a class."""
    are_numbers = np.array([is_number(name) for name in labels.names])
    is_stray = (~are_numbers & (np.bincount(labels.codes) == 1))[labels.codes]
    if is_stray.any() and are_numbers[labels.codes].mean() > NUMERIC_COLUMN_FRACTION:
        code = labels.codes[is_stray.argmax()]
        raise UserError(
            f"{locate_label(table, labels.codes, code)} has the label {labels.names[code]!r}, which is not a number "
            "as the others are, and is in no other row"
        )


def locate_label(split: RawSplit, codes: np.ndarray, code: int) -> str:
    """Describe where the first sample with the label `code` is stored."""
    return split.locate_sample(int((codes == code).argmax()), split.label_origin)
