from dataclasses import replace

import numpy as np
import pytest

from mnist_torch.manual.activations import Relu
from mnist_torch.manual.backpropagation import compute_gradients, compute_loss
from mnist_torch.manual.convolution import AveragePool, Convolution, MaxPool
from mnist_torch.manual.finite_differences import FiniteDifferences
from mnist_torch.manual.layers import Linear


@pytest.mark.parametrize("layer", [Relu(), MaxPool(2)], ids=["relu", "max pool"])
def test_finite_differences_at_non_differentiable_point_match_gradient(layer):
    """Every entry of the feature map is exactly 0, and a step in either direction makes them differ."""
    x = np.arange(1.0, 5).reshape(1, 2, 2, 1)
    t = np.array([[1.0, 0]])
    epsilon = 1e-5
    convolution = Convolution(np.zeros((1, 1, 1, 1)), np.zeros(1), stride=1, padding=0)
    layers = [convolution, layer, AveragePool(), Linear(np.array([[1.0, -1]]), np.zeros(2))]
    gradient = compute_gradients(layers, x, t)[0]["W"].item()

    estimate = FiniteDifferences(layers, x, t).estimate_derivative(0, "W", np.ones(1), epsilon)
    assert estimate == pytest.approx(gradient, abs=1e-8)

    loss_plus = compute_loss([replace(convolution, W=convolution.W + epsilon), *layers[1:]], x, t)
    loss_minus = compute_loss([replace(convolution, W=convolution.W - epsilon), *layers[1:]], x, t)
    unfrozen_estimate = (loss_plus - loss_minus) / (2 * epsilon)
    assert abs(unfrozen_estimate - gradient) > 1
