"""Central finite differences of the loss with respect to one parameter. They use only the forward pass."""

from copy import copy

import numpy as np

from mnist_torch.manual.backpropagation import compute_activations, compute_loss, cross_entropy
from mnist_torch.manual.layers import Layer


class FiniteDifferences:
    """Estimates derivatives of the loss of `layers` on the batch `x`, with targets `t`."""

    def __init__(self, layers: list[Layer], x: np.ndarray, t: np.ndarray) -> None:
        *self.inputs, logits = compute_activations(layers, x)
        self.t = t
        self.loss = cross_entropy(logits, t)
        # A step across a non-differentiable point of ReLU or max pooling would measure a mixture of two slopes.
        self.layers = [
            layer.freeze_activation_pattern(layer_input) for layer, layer_input in zip(layers, self.inputs, strict=True)
        ]

    def estimate_derivative(self, k: int, name: str, direction: np.ndarray, epsilon: float) -> float:
        """Estimate sum(gradient * direction) for the parameter `name` of layer k, with the step size `epsilon`."""
        loss_plus = self._compute_perturbed_loss(k, name, epsilon * direction)
        loss_minus = self._compute_perturbed_loss(k, name, -epsilon * direction)
        return (loss_plus - loss_minus) / (2 * epsilon)

    def _compute_perturbed_loss(self, k: int, name: str, perturbation: np.ndarray) -> float:
        layer = copy(self.layers[k])
        setattr(layer, name, getattr(layer, name) + perturbation)
        return compute_loss([layer, *self.layers[k + 1 :]], self.inputs[k], self.t)  # earlier layers are unaffected
