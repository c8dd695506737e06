from pathlib import Path

import numpy as np
import pytest

from mnist_torch import UserError
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, assert_samples_equal, load_sorted_subset
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_image_folder, write_table


def test_split_detection_with_unrelated_files_lists_them_as_unread():
    images, labels, *_ = load_sorted_subset()
    write_image_folder("set", images, labels)
    np.save("set/weights.npy", np.array([{}]))  # reading this would raise
    dataset = load_custom_datasets("set").train
    assert_samples_equal(dataset, images, labels)
    assert dataset.report.file_descriptions[-1] == f"not read: {Path('set/weights.npy')}"
    assert dataset.report.locate_sample(39) == str(Path("set/9/39.png"))

    write_table("set/train.csv", labels[:20], images[:20], header=["label", *PIXEL_COLUMN_NAMES])
    write_table("set/val.csv", labels[:9], images[1:10])
    report = load_custom_datasets("set").train.report
    assert "the images in 10 directories" in report.file_descriptions[-1]
    assert report.locate_sample(0) == f"{Path('set/train.csv')} line 2"
    assert report.locate_sample(22) == f"{Path('set/val.csv')} line 3"


def test_split_detection_with_several_datasets_raises():
    images, labels, *_ = load_mnist_subset(30)
    for file_name in ("a.csv", "b.csv"):
        write_table(file_name, labels, images)
    with pytest.raises(UserError, match="several datasets"):
        load_custom_datasets(".")


def test_split_detection_with_several_label_arrays_requires_label_option():
    images, labels, *_ = load_mnist_subset(70)
    np.savez("a.npz", images=images, digit=labels, writer=labels % 2)
    with pytest.raises(UserError, match=r"data\.label=digit"):
        load_custom_datasets("a.npz")
    assert_samples_equal(load_custom_datasets("a.npz", label="digit").train, images, labels)


@pytest.mark.parametrize(
    ("names", "expected_val_count"),
    [(["train_val", "test"], 0), (["trainval", "test"], 0), (["train", "validate"], 9), (["train", "train_val"], 9)],
)
def test_split_detection_with_variant_names_finds_splits(names, expected_val_count):
    images, labels, *_ = load_mnist_subset(40)
    write_table(f"a_{names[0]}.csv", labels, images)
    write_table(f"a_{names[1]}.csv", labels[:9], images[:9])
    dataset = load_custom_datasets(".").train
    assert (len(dataset), dataset.predefined_val_count) == (40 + expected_val_count, expected_val_count)


def test_split_detection_with_directory_in_no_split_names_it():
    images, labels, *_ = load_mnist_subset(20)
    for name in ("set/train", "set/my_own"):
        write_image_folder(name, images, labels)
    assert load_custom_datasets(".").train.report.file_descriptions[-1] == f"not read: {Path('set/my_own')}"


@pytest.mark.parametrize("label", [None, "digit"])
def test_split_detection_with_test_table_that_lacks_label_column_leaves_it_out(label):
    images, labels, *_ = load_mnist_subset(20)
    fonts = ["A", "B"] * 10
    write_table("train.csv", labels, fonts, images, header=["digit", "font", *PIXEL_COLUMN_NAMES])
    write_table("test.csv", fonts, images, header=["font", *PIXEL_COLUMN_NAMES])
    assert load_custom_datasets(".", label=label).test is None
    with pytest.raises(UserError, match=r"train\.csv has no such column"):
        load_custom_datasets(".", label="answer")
