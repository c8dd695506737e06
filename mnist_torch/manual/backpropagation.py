"""The forward and backward pass through any list of layers.

`t` has a row of target probabilities for each image, such as one-hot or smoothed labels.
"""

import numpy as np

from mnist_torch.manual.layers import Layer
from mnist_torch.manual.network import Weights, log_softmax, softmax


def smooth_labels(t: np.ndarray, smoothing: float) -> np.ndarray:
    """Spread the fraction `smoothing` of each row uniformly over all classes."""
    return (1 - smoothing) * t + smoothing / t.shape[1]


def cross_entropy(logits: np.ndarray, t: np.ndarray) -> float:
    return float(-(t * log_softmax(logits)).sum() / len(t))


def cross_entropy_backward(logits: np.ndarray, t: np.ndarray) -> np.ndarray:
    return (softmax(logits) - t) / len(t)


def compute_activations(layers: list[Layer], x: np.ndarray) -> list[np.ndarray]:
    """Return the input of every layer, followed by the logits."""
    a = [x]
    for layer in layers:
        a.append(layer.forward(a[-1]))
    return a


def compute_loss(layers: list[Layer], x: np.ndarray, t: np.ndarray) -> float:
    """Return the mean cross-entropy."""
    logits = compute_activations(layers, x)[-1]
    return cross_entropy(logits, t)


def compute_gradients(layers: list[Layer], x: np.ndarray, t: np.ndarray) -> list[Weights]:
    """Return the parameter gradients of each layer. This is what `loss.backward()` computes."""
    *inputs, logits = compute_activations(layers, x)
    delta = cross_entropy_backward(logits, t)
    gradients = []
    for layer, layer_input in zip(reversed(layers), reversed(inputs), strict=True):
        gradients.append(layer.compute_gradients(layer_input, delta))
        delta = layer.backward(layer_input, delta)
    return gradients[::-1]
