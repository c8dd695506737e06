"""The inputs that `probabilities` and the model's `forward` accept."""

import numpy as np
import pytest
import torch

from mnist_torch import UserError, classify, fit
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset


@pytest.fixture(scope="module")
def images():
    return load_mnist_subset(test_count=50)[2]


@pytest.mark.slow
def test_probabilities_test_set_matches_accuracy_and_is_calibrated(cnn_run):
    *_, test_images, labels = load_mnist_arrays()
    probabilities = cnn_run.probabilities(test_images)
    assert probabilities.shape == (10000, 10)
    assert (probabilities.argmax(1) == labels).mean() == cnn_run.test_accuracy
    assert probabilities.max(1).mean() == pytest.approx(cnn_run.test_accuracy, abs=0.005)


def test_model_uint8_input_matches_probabilities(cnn_run, images):
    logits = cnn_run.model(torch.from_numpy(images)[:, None])
    assert logits.argmax(1).tolist() == cnn_run.probabilities(images).argmax(1).tolist()


def test_probabilities_any_shape_or_range_gives_same_result(cnn_run, trained_cnn, images):
    expected = cnn_run.probabilities(images)
    batches = {
        "floats in [0, 1]": images / 255,
        "floats in [0, 255]": images * 1.0,
        "flattened": images.reshape(len(images), -1),
        "channels-first tensor": torch.tensor(images / 255)[:, None],
        "channels-last": images[..., None],
    }
    for description, batch in batches.items():
        np.testing.assert_allclose(trained_cnn.probabilities(batch), expected, atol=1e-5, err_msg=description)


def test_probabilities_column_major_run_transposes_arrays_but_not_photos():
    images, labels, test_images, test_labels = load_mnist_subset(test_count=50)
    result = fit(["trainer.epochs=20"], data=(images.swapaxes(1, 2), labels), quiet=True)
    expected = result.probabilities(test_images)  # a batch of this size is detected as upright
    np.testing.assert_allclose(result.probabilities(test_images.swapaxes(1, 2)), expected, atol=1e-5)
    np.testing.assert_allclose(result.probabilities(test_images[:1].swapaxes(1, 2)), expected[:1], atol=1e-5)
    assert result.evaluate((test_images.swapaxes(1, 2), test_labels))["accuracy"] > 0.7
    assert classify(result, test_images[0]).label == "7"


def test_probabilities_empty_batch_returns_empty_array(trained_cnn, images):
    assert trained_cnn.probabilities(images[:0]).shape == (0, 10)


def test_probabilities_invalid_batch_raises(trained_cnn, images):
    for batch, expected_cause in [
        (images[0], "expected shape"),
        (images / 128 - 1, "got values from -1"),
        (images * np.nan, "got values from nan"),
    ]:
        with pytest.raises(UserError, match=expected_cause):
            trained_cnn.probabilities(batch)
