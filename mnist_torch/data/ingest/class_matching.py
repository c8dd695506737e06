"""Matching the labels of a split with a given list of classes: by name, by number, or as indices."""

import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from mnist_torch.data.ingest.labels import EncodedLabels, locate_label
from mnist_torch.data.ingest.raw_split import RawSplit, get_class_sort_key
from mnist_torch.errors import UserError

MAX_LISTED_CLASSES = 12
DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
NEUTRAL_WORDS = ("digit", "digits", "number", "num", "numeral", "class", "label")  # as in "Digit 0"
TOKEN_PATTERN = re.compile(r"^-\d{1,9}|\d{1,9}|[^\W\d_]+")


class MatchedLabels(NamedTuple):
    indices: np.ndarray  # of each sample's class
    description: str = ""  # unless the labels are the class names


def parse_class_number(name: str, ignored_words: Sequence[str] = NEUTRAL_WORDS) -> int | None:
    """Return the number that a name such as `07`, `Seven`, `digit_7` or `7 - seven` denotes, or None."""
    numbers = set()
    for token in TOKEN_PATTERN.findall(name.lower()):
        if token in DIGIT_WORDS:
            numbers.add(DIGIT_WORDS.index(token))
        elif token[-1].isdecimal():
            numbers.add(int(token))
        elif token not in ignored_words:
            return None
    return numbers.pop() if len(numbers) == 1 else None


def parse_class_numbers(names: Sequence[str]) -> list[int] | None:
    """Return the distinct number of each name, or None. Any common word is ignored if the numbers are 0 to 9."""
    numbers = [parse_class_number(name) for name in names]
    if None in numbers:
        first_words = TOKEN_PATTERN.findall(names[0].lower())
        numbers = [parse_class_number(name, first_words) for name in names]
        if set(numbers) != set(range(len(DIGIT_WORDS))):
            return None
    return [number for number in numbers if number is not None] if len(set(numbers)) == len(names) else None


def match_labels(
    split: RawSplit, labels: EncodedLabels, classes: Sequence[str], has_declared_order: bool, is_legacy: bool = False
) -> MatchedLabels:
    """Return each sample's index into `classes`.

    Args:
        split: The samples.
        labels: Their parsed labels.
        classes: The names to match.
        has_declared_order: Whether the data defines the order of `classes`, so that integers can index them.
        is_legacy: Whether integers that name no class are always indices.

    Raises:
        UserError: If a label matches no class, or its meaning is ambiguous.
    """
    class_indices = {name: index for index, name in enumerate(classes)}
    indices = [class_indices.get(name) for name in labels.names]
    method, advice = "", ""
    if None in indices:
        by_number = None if is_legacy else _match_by_number(labels.names, classes)
        by_index = _match_by_index(split, labels, classes)
        if by_number and by_index and by_number != by_index and split.has_index_labels:
            raise UserError(
                f"the labels of {split.origin} may be indices of {_format_classes(classes)} or the numbers that "
                "those names denote. Pass the class names as labels."
            )
        if by_number:
            indices, method = by_number, "by number"
        elif by_index and (has_declared_order or split.has_index_labels or is_legacy or _is_ordered(classes, labels)):
            indices, method = by_index, "by index"
        elif by_index:
            advice = ". Their order is only alphabetical, so a number identifies none: use these names as the labels"
    if None in indices:
        code = indices.index(None)
        raise UserError(
            f"{locate_label(split, labels.codes, code)} has label {labels.names[code]}, outside the classes that are "
            f"trained on: {_format_classes(classes)}{advice}"
        )
    matched = np.array(indices, np.int64)
    is_described = method and not split.has_index_labels
    description = f"labels matched {method} ({labels.names[0]} is {classes[matched[0]]})" if is_described else ""
    return MatchedLabels(matched[labels.codes], description)


def _match_by_number(names: Sequence[str], classes: Sequence[str]) -> list[int | None] | None:
    label_numbers, class_numbers = parse_class_numbers(names), parse_class_numbers(classes)
    if not label_numbers or not class_numbers:
        return None
    class_indices = {number: index for index, number in enumerate(class_numbers)}
    return [class_indices.get(number) for number in label_numbers]


def _match_by_index(split: RawSplit, labels: EncodedLabels, classes: Sequence[str]) -> list[int | None] | None:
    """An integer can be an index only if that contradicts no name."""
    if all(map(str.isdigit, labels.names)):
        is_consistent = all(name == str(index) or not name.isdigit() for index, name in enumerate(classes))
    else:
        is_consistent = all(classes.index(name) == index for index, name in enumerate(split.classes) if name in classes)
    if not labels.integers or not is_consistent:
        return None
    return [value if 0 <= value < len(classes) else None for value in labels.integers]


def _is_ordered(classes: Sequence[str], labels: EncodedLabels) -> bool:
    """Inferred classes are sorted, so any other order was declared. The alphabet has an order of its own."""
    is_alphabet = [name.lower() for name in classes] == list(ascii_lowercase[: len(classes)])
    return list(classes) != sorted(classes, key=get_class_sort_key) or (is_alphabet and 0 in (labels.integers or ()))


def _format_classes(classes: Sequence[str]) -> str:
    listed = classes if len(classes) <= MAX_LISTED_CLASSES else [*classes[: MAX_LISTED_CLASSES - 2], "...", classes[-1]]
    return ", ".join(listed)
