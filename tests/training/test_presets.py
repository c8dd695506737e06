"""Known results of the presets on all of MNIST."""

import numpy as np
import pytest

from mnist_torch import fit
from mnist_torch.manual import network
from tests.helpers.datasets import encode_one_hot, load_mnist_arrays
from tests.helpers.events import read_scalars

pytestmark = pytest.mark.slow


def train_numpy_softmax(has_bias):
    """Return the loss of each step of one epoch of SGD, with batch size 100 and lr 0.1."""
    images, labels, *_ = load_mnist_arrays()
    weights, losses = {"W1": np.zeros((784, 10)), "b1": np.zeros(10)}, []
    trained_names = ("W1", "b1") if has_bias else ("W1",)
    for pixels, t in zip(images.reshape(600, 100, 784), encode_one_hot(labels).reshape(600, 100, 10), strict=True):
        x = pixels / 255
        losses.append(network.compute_loss(weights, x, t))
        gradients = network.compute_gradients(weights, x, t)
        for name in trained_names:
            weights[name] -= 0.1 * gradients[name]
    return losses


@pytest.mark.parametrize(
    ("has_bias", "expected_accuracy", "known_losses"),
    [
        (True, 0.9024, [2.3025851, 2.1933968, 0.4680649, 0.4114704]),
        (False, 0.9004, [2.3025851, 2.1931803, 0.4693667, 0.4154655]),
    ],
)
def test_tutorial_matches_numpy_at_every_step(has_bias, expected_accuracy, known_losses):
    expected_losses = train_numpy_softmax(has_bias)
    assert [expected_losses[step - 1] for step in (1, 2, 100, 600)] == pytest.approx(known_losses, abs=1e-7)

    result = fit(["experiment=tutorial", f"model.bias={has_bias}", "trainer.device=cpu"])
    assert (result.test_accuracy, result.test_examples, result.val_accuracy) == (expected_accuracy, 10000, None)
    steps, actual_losses = zip(*read_scalars(result.folder, "train/loss"), strict=True)
    assert steps == tuple(range(1, 601))
    np.testing.assert_allclose(actual_losses, expected_losses, rtol=1e-5)


# Each minimum is a few standard deviations below the preset's mean, to allow for any machine's rounding.
@pytest.mark.parametrize(
    ("preset", "min_accuracy"),
    [("model=softmax", 0.924), ("model=mlp", 0.977), ("experiment=mlp_fast", 0.968), ("experiment=cnn_fast", 0.988)],
)
def test_preset_exceeds_its_minimum_accuracy(preset, min_accuracy):
    assert fit([preset]).test_accuracy > min_accuracy
