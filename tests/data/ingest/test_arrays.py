import numpy as np
import pytest

from mnist_torch import UserError, fit, load_model
from tests.helpers.data_formats import assert_samples_equal, write_npz
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_table
from tests.helpers.runs import has_same_weights


def convert_to_sklearn_digits(images):
    """Return 8x8 images with values from 0 to 16."""
    return (images[:, 2:26, 2:26].reshape(-1, 8, 3, 8, 3).mean((2, 4)) / 15.9).round()


def test_pixel_range_when_nonstandard_requires_option():
    images, labels, *_ = load_mnist_subset(70)
    root = write_npz(images / 100 - 0.4, labels)
    with pytest.raises(UserError, match=r"data.pixel_range=\[-0.4,2.15\]"):
        load_custom_datasets(root)
    assert_samples_equal(load_custom_datasets(root, pixel_range=[-0.4, 2.15]).train, images, labels)


@pytest.mark.slow
def test_pixel_range_of_0_to_16_applies_in_training_and_inference():
    images, labels, test_images, test_labels = load_mnist_subset(600)
    images, test_images = convert_to_sklearn_digits(images), convert_to_sklearn_digits(test_images)
    assert load_custom_datasets(write_table("a.csv", images, labels)).train.data.max() == 255

    result = fit(["data=custom", "data.root=a.csv"])
    rescaled_result = fit(data=((images * 255 / 16).round(), labels))
    assert has_same_weights(result.folder / "last.pt", rescaled_result.folder / "last.pt")

    model = load_model(result.folder)
    for inputs in (test_images, test_images.astype(np.uint8), test_images / 16):
        assert (model.probabilities(inputs).argmax(1) == test_labels).mean() > 0.75
