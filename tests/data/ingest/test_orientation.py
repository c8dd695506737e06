import numpy as np
import pytest

from tests.helpers.data_formats import assert_samples_equal, resize_digits, write_npz
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset


@pytest.mark.parametrize(
    "convert_images",
    [lambda images: images, lambda images: 255 - images, lambda images: resize_digits(images, 16)],
    ids=["MNIST", "inverted", "16x16"],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_orientation_of_digits_is_upright_in_either_storage_order(convert_images, is_transposed):
    images, labels, test_images, test_labels = load_mnist_subset(100, 5)
    images, test_images = convert_images(images), convert_images(test_images)
    axes = (0, 2, 1) if is_transposed else (0, 1, 2)
    np.savez(
        "a", x_train=images.transpose(axes), y_train=labels, x_test=test_images.transpose(axes), y_test=test_labels
    )
    datasets = load_custom_datasets("a.npz")
    assert_samples_equal(datasets.train, images, labels)
    assert_samples_equal(datasets.test, test_images, test_labels)
    assert datasets.train.report.is_transposed is is_transposed


def test_orientation_of_other_characters_with_digit_labels_is_unchanged():
    images, labels, *_ = load_mnist_subset(100)
    images, labels = images.swapaxes(1, 2), (labels + 3) % 10
    dataset = load_custom_datasets(write_npz(images, labels)).train
    assert_samples_equal(dataset, images, labels)
    assert dataset.report.is_transposed is None


@pytest.mark.parametrize("shape", [(784, -1), (28, 28, -1), (28, 28, 1, -1)])
def test_sample_axis_when_last_is_found_by_label_count(shape):
    images, labels, *_ = load_mnist_subset(100)
    root = write_npz(np.moveaxis(images, 0, -1).reshape(shape), labels[None])
    assert_samples_equal(load_custom_datasets(root).train, images, labels)
