from pathlib import Path

import numpy as np
import pytest

from mnist_torch import UserError
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, assert_samples_equal
from tests.helpers.datasets import encode_idx, load_custom_datasets, load_mnist_subset, write_table

ORDER = np.random.default_rng(0).permutation(30)
IDS = np.arange(30)


def write_tables_with_ids(image_ids, label_ids, label_rows, names=("id", "id")):
    images, labels, *_ = load_mnist_subset(30)
    write_table("train_images.csv", image_ids, images, header=[names[0], *PIXEL_COLUMN_NAMES])
    write_table("train_labels.csv", label_ids, labels[label_rows], header=[names[1], "label"])
    return images, labels


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (IDS, ("id", "id")),
        (IDS * 7, ("ImageId", "image_id")),
        (IDS, ("", "")),
        (IDS + 100, ("scan_number", "scan_number")),
        (np.array([f"scan {index}.png" for index in IDS]), ("filename", "filename")),
    ],
)
def test_pairing_with_ids_in_both_tables_joins_on_them(ids, names):
    images, labels = write_tables_with_ids(ids, ids[ORDER], ORDER, names)
    assert_samples_equal(load_custom_datasets(".").train, images, labels)


def test_pairing_with_ids_in_both_npz_files_joins_on_them():
    images, labels, *_ = load_mnist_subset(30)
    np.savez("train_images", ids=IDS, x=images)
    np.savez("train_labels", ids=ORDER, y=labels[ORDER])
    assert_samples_equal(load_custom_datasets(".").train, images, labels)


def test_pairing_with_unmatched_ids_excludes_and_names_them():
    images, labels = write_tables_with_ids(IDS, [*range(2, 30), 99], [*range(2, 30), 0])
    dataset = load_custom_datasets(".").train
    assert_samples_equal(dataset, images[2:], labels[2:])
    assert dataset.report.warnings == (
        "2 image(s) have no label and are excluded, such as train_images.csv line 2",
        "1 label(s) have no image, such as train_labels.csv line 30",
    )


@pytest.mark.parametrize(
    ("label_ids", "expected_message"),
    [(IDS + 1, "other or shifted"), (IDS * 2 + 100, "other or shifted"), (IDS // 2, "line 3: expected a unique id")],
)
def test_pairing_with_inconsistent_ids_raises(label_ids, expected_message):
    write_tables_with_ids(IDS, label_ids, IDS)
    with pytest.raises(UserError, match=expected_message):
        load_custom_datasets(".")


def test_pairing_with_shuffled_ids_only_in_labels_raises():
    images, _ = write_tables_with_ids(IDS, ORDER, ORDER)
    write_table("train_images.csv", images)
    with pytest.raises(UserError, match="not sorted by its column 'id'"):
        load_custom_datasets(".")


@pytest.mark.parametrize("has_index", [False, True])
def test_pairing_with_pandas_default_headers_skips_them(has_index):
    images, labels, *_ = load_mnist_subset(30)
    index, index_name = [IDS] * has_index, [""] * has_index
    write_table("train_images.csv", *index, images, header=[*index_name, *map(str, range(784))])
    write_table("train_labels.csv", *index, labels, header=[*index_name, "0"])
    assert_samples_equal(load_custom_datasets(".").train, images, labels)


@pytest.mark.parametrize("names", [["upper a", "lower a", "upper b"], ["Ankle boot", "Bag", "a long coat"]])
def test_pairing_with_spaces_in_one_column_keeps_whole_names(names):
    images, labels = load_mnist_subset(30)[0], np.array(names)[IDS % 3]
    write_table("train_images.csv", images)
    write_table("train_labels.csv", labels)
    assert_samples_equal(load_custom_datasets(".").train, images, labels)


def test_pairing_with_only_test_idx_files_trains_on_them():
    images, labels, *_ = load_mnist_subset(30, offset=50)
    Path("t10k-images-idx3-ubyte").write_bytes(encode_idx(images))
    Path("t10k-labels-idx1-ubyte").write_bytes(encode_idx(labels))
    datasets = load_custom_datasets(".")
    assert_samples_equal(datasets.train, images, labels)
    assert datasets.test is None
