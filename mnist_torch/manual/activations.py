"""Activation functions. Each is elementwise, so its backward pass multiplies `delta` by its derivative."""

import numpy as np
from scipy.special import ndtr as normal_cdf  # NumPy has no erf

from mnist_torch.manual.layers import Dropout, Layer
from mnist_torch.manual.network import sigmoid


class Sigmoid(Layer):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return sigmoid(x)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta * sigmoid(x) * (1 - sigmoid(x))


class Tanh(Layer):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta * (1 - np.tanh(x) ** 2)


class Relu(Layer):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta * (x > 0)  # the derivative at 0 is undefined; like autograd, use 0

    def freeze_activation_pattern(self, x: np.ndarray) -> Layer:
        return Dropout(mask=x > 0, p=0)  # a fixed mask: the units that are active at x stay active


class Gelu(Layer):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return x * normal_cdf(x)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        normal_density = np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
        return delta * (normal_cdf(x) + x * normal_density)


class Silu(Layer):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return x * sigmoid(x)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta * (sigmoid(x) + x * sigmoid(x) * (1 - sigmoid(x)))
