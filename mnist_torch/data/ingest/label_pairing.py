"""Pairing images with labels that are stored apart from them: by id if both have one, and otherwise by position."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mnist_torch.data.ingest.file_names import is_label_name
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.ingest.sample_axis import align_with_labels
from mnist_torch.errors import DataOption, DataOptionError, UserError, join_options
from mnist_torch.imaging.io import IMAGE_SUFFIXES

ROW_INDEX_NAMES = ("", "index", "#")  # such a column may count the rows of its own file only
INTEGER_ID_PATTERN = re.compile(r"0*(\d+)(\.0*)?")


class SplitCandidate(NamedTuple):
    split: str | None  # according to its name
    key: str  # in a .npz, or else the file's name
    content: RawSplit


class _IdPair(NamedTuple):
    name: str
    image_ids: list[str]
    label_ids: list[str]


def pair_images_with_labels(
    candidates: list[SplitCandidate], label: str | None, use_ids: bool = True
) -> dict[str | None, RawSplit]:
    """Return the images of each split, with their labels if there are any.

    Args:
        candidates: Images, labels or both.
        label: The value of `data.label`.
        use_ids: Whether to join on id columns.

    Raises:
        UserError: If a split has several candidates for its images or labels, or the two do not correspond.
    """
    with_images = [candidate for candidate in candidates if candidate.content.images is not None]
    names = [candidate.split for candidate in with_images]
    # np.savez(file, x_train, y_train, x_test, y_test) stores no names. The larger array is then the training split.
    if names == [None, None] and all(candidate.key.startswith("arr_") for candidate in with_images):
        first_length, second_length = (len(candidate.content) for candidate in with_images)
        if first_length != second_length:
            names = ["train", "test"] if first_length > second_length else ["test", "train"]
    if len(set(names)) < len(names):
        origins = [item.content.origin for item, name in zip(with_images, names, strict=True) if names.count(name) > 1]
        raise DataOptionError(
            f"there are several datasets ({', '.join(origins[:8])}). Set ",
            DataOption("root"),
            " to only one, or put train and test in their names",
        )
    pairs = zip(names, with_images, strict=True)
    return {name: _attach_labels(images, candidates, label, use_ids) for name, images in pairs}


def normalize_id(text: str) -> str:
    """Return the same key for `7`, `007`, `7.0` and `7.png`."""
    if text.lower().endswith(IMAGE_SUFFIXES):
        text = text.rpartition(".")[0]
    match = INTEGER_ID_PATTERN.fullmatch(text)
    return match[1] if match else text


def _attach_labels(
    images: SplitCandidate, candidates: list[SplitCandidate], label: str | None, use_ids: bool
) -> RawSplit:
    split = images.content
    label_arrays = [
        candidate
        for candidate in candidates
        if candidate.split == images.split and candidate.content.images is None and len(candidate.content)
    ]
    if (
        split.labels is not None
        and split.label_name
        and any(split.label_name in item.content.id_columns for item in label_arrays)
    ):
        # Its only other column was taken for the labels, but the label file has it as an id.
        id_columns = {split.label_name: split.labels} | split.id_columns
        split = replace(split, labels=None, description="", id_columns=id_columns)
    if split.labels is not None or not label_arrays:
        return split
    pairings = {}
    for candidate in label_arrays:
        ids = _find_id_pair(split, candidate.content) if use_ids else None
        paired = _join_on_ids(split, candidate.content, ids) if ids else _pair_by_position(split, candidate.content)
        if paired is not None:
            pairings[candidate.key, candidate.content.origin] = paired
    if not pairings:
        labels = label_arrays[0].content
        raise UserError(f"{split.origin} holds {len(split):,} images but {labels.origin} holds {len(labels):,} labels")
    matches = (
        [(key, origin) for key, origin in pairings if label and label in key]
        or [(key, origin) for key, origin in pairings if is_label_name(key)]
        or list(pairings)
    )
    if len(matches) > 1:
        options = join_options(DataOption("label", key) for key, _ in matches)
        raise DataOptionError(f"several arrays could be the labels of {split.origin}: choose ", *options)
    return pairings[matches[0]]


def _set_labels(split: RawSplit, labels: RawSplit, method: str = "") -> RawSplit:
    return replace(
        split.append_description(f"labels from {labels.origin}{method}"),
        labels=labels.labels,
        classes=labels.classes,
        label_origin=labels.origin,
        label_line_numbers=labels.line_numbers,
    )


def _pair_by_position(split: RawSplit, labels: RawSplit) -> RawSplit | None:
    if len(labels) == len(split) + 1 and _starts_with_header(split, labels):
        labels = labels.select_samples(np.arange(1, len(labels)))
    split = align_with_labels(split, len(labels))
    return _set_labels(split, labels) if len(labels) == len(split) else None


def _starts_with_header(split: RawSplit, labels: RawSplit) -> bool:
    """The surplus first line is pandas's column name 0 if the images have a header too, or a name if it is unique."""
    if labels.line_numbers is None or labels.labels is None or labels.labels.ndim != 1:
        return False
    first = str(labels.labels[0])
    if first == "0":
        return split.line_numbers is not None and split.line_numbers[0] > 1
    return not first.isdecimal() and first not in labels.labels[1:]


def _find_id_pair(split: RawSplit, labels: RawSplit) -> _IdPair | None:
    """Return the columns to join on, or None if the position is the only identity, or agrees with the ids."""
    pairs = []
    for label_name, label_column in labels.id_columns.items():
        label_ids = list(map(normalize_id, label_column.tolist()))
        if not split.id_columns and label_name.lower() not in ROW_INDEX_NAMES:
            _reject_shuffled_row_numbers(split, labels, label_name, label_ids)
        for image_name, image_column in split.id_columns.items():
            image_ids = list(map(normalize_id, image_column.tolist()))
            is_row_index = image_name.lower() in ROW_INDEX_NAMES or label_name.lower() in ROW_INDEX_NAMES
            has_same_name, has_same_ids = image_name.lower() == label_name.lower(), set(image_ids) == set(label_ids)
            if has_same_ids or not is_row_index:
                priority = (not is_row_index and (has_same_name or has_same_ids), has_same_ids, has_same_name)
                pairs.append((priority, _IdPair(label_name or image_name or "index", image_ids, label_ids)))
    if not pairs:
        return None
    best = max(pairs, key=lambda pair: pair[0])[1]
    return None if best.image_ids == best.label_ids else best


def _reject_shuffled_row_numbers(split: RawSplit, labels: RawSplit, name: str, ids: list[str]) -> None:
    numbers = _parse_consecutive_ids(ids)
    if numbers and min(numbers) <= 1 and numbers != sorted(numbers):
        raise UserError(
            f"{labels.origin} is not sorted by its column {name!r}, and {split.origin} has no such column. "
            "Add it there, or remove it to pair the rows by position."
        )


def _join_on_ids(split: RawSplit, labels: RawSplit, ids: _IdPair) -> RawSplit:
    _reject_duplicate_ids(split, ids.name, ids.image_ids)
    _reject_duplicate_ids(labels, ids.name, ids.label_ids)
    label_rows = {identifier: row for row, identifier in enumerate(ids.label_ids)}
    rows = np.array([label_rows.get(identifier, -1) for identifier in ids.image_ids])
    is_matched = rows >= 0
    are_ranges = _parse_consecutive_ids(ids.image_ids) and _parse_consecutive_ids(ids.label_ids)
    if not is_matched.any() or (are_ranges and len(split) == len(labels) and not is_matched.all()):
        index = int(is_matched.argmin())
        raise UserError(
            f"{labels.origin}: expected the {ids.name} values of {split.origin}, such as {ids.image_ids[index]}, got "
            "other or shifted ones. Correct them, or remove that column to pair the rows by position."
        )
    warnings = []
    if not is_matched.all():
        location = split.locate_sample(int(is_matched.argmin()))
        warnings.append(f"{(~is_matched).sum():,} image(s) have no label and are excluded, such as {location}")
    if len(unused := np.setdiff1d(np.arange(len(labels)), rows)):
        warnings.append(f"{len(unused):,} label(s) have no image, such as {labels.locate_sample(int(unused[0]))}")
    matched = split if is_matched.all() else split.select_samples(np.flatnonzero(is_matched))
    joined = _set_labels(matched, labels.select_samples(rows[is_matched]), f" joined on {ids.name!r}")
    return replace(joined, warnings=(*joined.warnings, *warnings))


def _reject_duplicate_ids(split: RawSplit, name: str, ids: list[str]) -> None:
    seen = set()
    for index, identifier in enumerate(ids):
        if identifier in seen:
            raise UserError(f"{split.locate_sample(index)}: expected a unique {name}, got {identifier} again")
        seen.add(identifier)


def _parse_consecutive_ids(ids: list[str]) -> list[int] | None:
    """Return the ids as integers if they are a permutation of a range."""
    if not all(map(str.isdecimal, ids)):
        return None
    numbers = list(map(int, ids))
    return numbers if len(set(numbers)) == len(numbers) == max(numbers) - min(numbers) + 1 else None
