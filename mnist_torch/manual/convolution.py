"""Convolution and pooling on feature maps, (n, height, width, channels). An image is a map with one channel."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mnist_torch.manual.layers import Layer, flatten_to_rows
from mnist_torch.manual.network import Weights


def extract_patches(x: np.ndarray, size: int, stride: int) -> np.ndarray:
    """Return the patch at each window position (im2col): (n, out height, out width, size * size, channels)."""
    windows = sliding_window_view(x, (size, size), axis=(1, 2))[:, ::stride, ::stride]
    return np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], size * size, -1)


def extract_patches_backward(x: np.ndarray, size: int, stride: int, delta: np.ndarray) -> np.ndarray:
    """Return dL/dx (col2im). A pixel that was copied into several patches gets the sum of their deltas."""
    dL_dx = np.zeros_like(x)
    for i, j in np.ndindex(delta.shape[1:3]):
        top, left = i * stride, j * stride
        dL_dx[:, top : top + size, left : left + size] += delta[:, i, j].reshape(len(x), size, size, -1)
    return dL_dx


@dataclass
class Convolution(Layer):
    """One linear layer, applied to every patch."""

    W: np.ndarray  # (size, size, in, out)
    b: np.ndarray  # (out,)
    stride: int
    padding: int

    def pad_input(self, x: np.ndarray) -> np.ndarray:
        margins = (self.padding, self.padding)
        return np.pad(x, [(0, 0), margins, margins, (0, 0)])

    def extract_flat_patches(self, x: np.ndarray) -> np.ndarray:
        """Return P: (n, out height, out width, size * size * in)."""
        P = extract_patches(self.pad_input(x), len(self.W), self.stride)
        return P.reshape(*P.shape[:3], -1)

    def forward(self, x: np.ndarray) -> np.ndarray:
        P = self.extract_flat_patches(x)
        return np.tensordot(P, flatten_to_rows(self.W), axes=1) + self.b

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        dL_dP = delta @ flatten_to_rows(self.W).T
        dL_dpadded = extract_patches_backward(self.pad_input(x), len(self.W), self.stride, dL_dP)
        _, height, width, _ = x.shape
        return dL_dpadded[:, self.padding : self.padding + height, self.padding : self.padding + width]

    def compute_gradients(self, x: np.ndarray, delta: np.ndarray) -> Weights:
        P = self.extract_flat_patches(x)
        dL_dW = flatten_to_rows(P).T @ flatten_to_rows(delta)
        return {"W": dL_dW.reshape(self.W.shape), "b": flatten_to_rows(delta).sum(axis=0)}


@dataclass
class MaxPool(Layer):
    """The maximum of each window. The windows do not overlap, and the last one may extend past the edge."""

    size: int
    frozen_mask: np.ndarray | None = None  # if set, `forward` uses it instead of the input's argmax mask

    def pad_input(self, x: np.ndarray) -> np.ndarray:
        _, height, width, _ = x.shape
        return np.pad(x, [(0, 0), (0, -height % self.size), (0, -width % self.size), (0, 0)], constant_values=-np.inf)

    def extract_windows(self, x: np.ndarray) -> np.ndarray:
        return extract_patches(self.pad_input(x), self.size, stride=self.size)

    def compute_argmax_mask(self, x: np.ndarray) -> np.ndarray:
        """Return a mask that is true at the maximum of each window. In a tie, only the first entry is true."""
        indices = np.arange(self.size**2)[:, None]
        return indices == self.extract_windows(x).argmax(axis=3, keepdims=True)

    def forward(self, x: np.ndarray) -> np.ndarray:
        mask = self.compute_argmax_mask(x) if self.frozen_mask is None else self.frozen_mask
        return np.where(mask, self.extract_windows(x), 0).sum(axis=3)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        dL_dwindows = self.compute_argmax_mask(x) * delta[:, :, :, None]
        dL_dpadded = extract_patches_backward(self.pad_input(x), self.size, self.size, dL_dwindows)
        _, height, width, _ = x.shape
        return dL_dpadded[:, :height, :width]

    def freeze_activation_pattern(self, x: np.ndarray) -> Layer:
        return replace(self, frozen_mask=self.compute_argmax_mask(x))


class AveragePool(Layer):
    """Global average pooling: (n, height, width, channels) -> (n, channels)."""

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x.mean(axis=(1, 2))

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        _, height, width, _ = x.shape
        return np.broadcast_to(delta[:, None, None] / (height * width), x.shape)


class Flatten(Layer):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), -1)

    def backward(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        return delta.reshape(x.shape)
