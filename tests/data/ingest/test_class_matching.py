from string import ascii_uppercase

import numpy as np
import pytest

from mnist_torch import UserError
from mnist_torch.data.ingest.class_matching import DIGIT_WORDS, match_labels
from mnist_torch.data.ingest.labels import parse_labels
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.registry import CLOTHES, DIGITS

SORTED_WORDS = sorted(word.title() for word in DIGIT_WORDS)


def match_names(labels, classes, has_declared_order=False, **fields):
    split = RawSplit("a.npz", labels=np.array(labels), **fields)
    return [classes[index] for index in match_labels(split, parse_labels(split), classes, has_declared_order).indices]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([0, 8], SORTED_WORDS, ["Zero", "Eight"]),
        (["Zero", "eight"], DIGITS, ["0", "8"]),
        (["Digit 0", "digit_7", "03"], DIGITS, ["0", "7", "3"]),
        ([f"cifra{digit}" for digit in DIGITS], DIGITS, list(DIGITS)),
        ([2, 10], ["class_1", "class_10", "class_2"], ["class_2", "class_10"]),
        ([0, 9], CLOTHES, ["T-shirt/top", "Ankle boot"]),
        ([0, 25], ascii_uppercase, ["A", "Z"]),
    ],
)
def test_match_labels_with_other_spelling_finds_same_class(labels, classes, expected):
    assert match_names(labels, classes) == expected


@pytest.mark.parametrize(
    ("labels", "classes"), [([0, 1], ["cat", "dog"]), (["writer_1", "writer_2"], DIGITS), ([1, 2], ascii_uppercase)]
)
def test_match_labels_without_evidence_raises(labels, classes):
    with pytest.raises(UserError, match="outside the classes"):
        match_names(labels, classes)


def test_match_labels_with_declared_order_uses_indices():
    assert match_names([1, 0], ["cat", "dog"], has_declared_order=True) == ["dog", "cat"]


def test_match_labels_with_indices_that_contradict_number_words_raises():
    with pytest.raises(UserError, match="may be indices"):
        match_names([0, 1], SORTED_WORDS, has_index_labels=True)
