from pathlib import Path

import pytest

from mnist_torch import UserError
from mnist_torch.data.ingest.split_directories import find_split_roots


def list_split_names(names):
    roots = find_split_roots(Path(), [Path(name) for name in names.split()])
    return sorted({root.as_posix() for root in roots.values()})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("beaker flask test_tube", ["."]),
        ("set/bus set/car set/train", ["."]),
        ("valid invalid", ["."]),
        ("control test", ["."]),
        ("test_tube train_station", ["."]),
        ("train/bus train/train test/bus test/train", ["test", "train"]),
        ("train/cat train/dog test", ["test", "train"]),
        ("digits_train digits_test", ["digits_test", "digits_train"]),
        ("0 1 test", [".", "test"]),
        ("images/cat images/dog test", [".", "test"]),
    ],
)
def test_find_split_roots_with_split_words_distinguishes_classes(names, expected):
    assert list_split_names(names) == expected


def test_find_split_roots_with_test_beside_classes_raises():
    with pytest.raises(UserError, match="may be a class beside cat and dog"):
        list_split_names("cat dog test")
