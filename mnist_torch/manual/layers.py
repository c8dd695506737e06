"""The layer interface, and the linear, dropout and batch-norm layers. The last axis of `x` is units or channels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mnist_torch.manual.network import Weights


class Layer(ABC):
    """In every method, `x` is the layer's input and `delta` is dL/d(its output)."""

    @abstractmethod
    def forward(self, x: np.ndarray) -> np.ndarray:
        """Return the output."""

    @abstractmethod
    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Return dL/dx, which is the `delta` of the previous layer."""

    def compute_gradients(self, x: np.ndarray, delta: np.ndarray) -> Weights:
        """Return dL/d(parameter) for each parameter, by field name."""
        return {}

    def freeze_activation_pattern(self, x: np.ndarray) -> "Layer":
        """Return a layer that has the same output at `x` and is differentiable everywhere, for finite differences."""
        return self


@dataclass
class Linear(Layer):
    W: np.ndarray  # (in, out)
    b: np.ndarray  # (out,)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x @ self.W + self.b

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta @ self.W.T

    def compute_gradients(self, x: np.ndarray, delta: np.ndarray) -> Weights:
        return {"W": x.T @ delta, "b": delta.sum(axis=0)}


@dataclass
class Dropout(Layer):
    mask: np.ndarray  # true for each entry of x that is kept
    p: float  # the probability that an entry is dropped

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x * self.mask / (1 - self.p)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta * self.mask / (1 - self.p)


@dataclass
class BatchNorm(Layer):
    """Training mode: uses the batch's mean and variance. Each position of a feature map counts as a row."""

    gamma: np.ndarray  # (channels,)
    beta: np.ndarray  # (channels,)
    epsilon: float

    def standardize_input(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return z = (x - mean) / s, and the standard deviation s."""
        centered = x - average_rows(x)
        s = np.sqrt(average_rows(centered**2) + self.epsilon)
        return centered / s, s

    def forward(self, x: np.ndarray) -> np.ndarray:
        z, _ = self.standardize_input(x)
        return self.gamma * z + self.beta

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        z, s = self.standardize_input(x)
        mean_term = average_rows(delta)
        variance_term = z * average_rows(delta * z)
        return self.gamma / s * (delta - mean_term - variance_term)

    def compute_gradients(self, x: np.ndarray, delta: np.ndarray) -> Weights:
        z, _ = self.standardize_input(x)
        return {"gamma": flatten_to_rows(delta * z).sum(axis=0), "beta": flatten_to_rows(delta).sum(axis=0)}


def flatten_to_rows(x: np.ndarray) -> np.ndarray:
    """(n, height, width, channels) -> (n * height * width, channels). A matrix is unchanged."""
    return x.reshape(-1, x.shape[-1])


def average_rows(x: np.ndarray) -> np.ndarray:
    return flatten_to_rows(x).mean(axis=0)
