import numpy as np
import pytest

from mnist_torch import UserError
from tests.helpers.data_formats import assert_samples_equal, load_sorted_subset, write_npz, write_parquet
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_image_folder, write_table


@pytest.mark.parametrize(
    ("label_values", "expected_classes"),
    [([10, 2, 33], ["2", "10", "33"]), ([-1, 1], ["-1", "1"]), (["=1+1", "b c", "字"], ["=1+1", "b c", "字"])],
    ids=["gaps", "negative", "text"],
)
def test_classes_in_any_format_are_sorted_label_values(label_values, expected_classes):
    images, digits, *_ = load_mnist_subset(60)
    labels = np.array(label_values)[digits % len(label_values)]
    roots = [write_npz(images, labels), write_table("a.csv", labels, images), write_image_folder("set", images, labels)]
    for root in roots:
        assert load_custom_datasets(root).train.classes == expected_classes


def test_classes_of_parquet_file_come_from_metadata():
    images, digits, *_ = load_mnist_subset(60)
    root = write_parquet("a.parquet", images, digits % 2, ["even", "odd"])
    assert_samples_equal(load_custom_datasets(root).train, images, np.array(["even", "odd"])[digits % 2])


def test_labels_with_classes_missing_from_test_split_keep_their_indices():
    images, labels, test_images, test_labels = load_sorted_subset()
    test_images, test_labels = test_images[test_labels > 3], test_labels[test_labels > 3]
    write_image_folder("train", images, labels)
    write_image_folder("test", test_images, test_labels)
    assert_samples_equal(load_custom_datasets(".").test, test_images, test_labels)

    write_image_folder("test", images[:1], ["ten"])
    with pytest.raises(UserError, match=r"0\.png has label ten, outside the classes"):
        load_custom_datasets(".")
