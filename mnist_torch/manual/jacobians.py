"""The gradient of softmax regression as a product of explicit Jacobians, one sample at a time.

    h = x W + b        y = softmax(h)        L = -sum(t log y)

`dL_dy` divides by y, so unlike network.py this requires that no probability underflows to zero.
"""

import numpy as np

from mnist_torch.manual.network import Weights, softmax


def dL_dy(y: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(10,): entry i is -t_i / y_i."""
    return -t / y


def dy_dh(y: np.ndarray) -> np.ndarray:
    """(10, 10): entry [i, j] is y_i (1 - y_i) on the diagonal and -y_i y_j off it."""
    return np.diag(y) - np.outer(y, y)


def dh_dW(x: np.ndarray, class_count: int) -> np.ndarray:
    """(10, 784, 10): entry [j, p, k] is x_p if j = k, and 0 otherwise. Column k of W affects only h_k."""
    return np.einsum("jk,p->jpk", np.eye(class_count), x)


def dh_db(class_count: int) -> np.ndarray:
    """(10, 10): the identity, not a matrix of ones. b_k affects only h_k."""
    return np.eye(class_count)


def compute_gradients(weights: Weights, x: np.ndarray, t: np.ndarray) -> Weights:
    """Return dL/dW1 and dL/db1, averaged over the samples."""
    W, b = weights["W1"], weights["b1"]
    dL_dW, dL_db = np.zeros_like(W), np.zeros_like(b)
    for sample, label in zip(x, t, strict=True):
        y = softmax(sample @ W + b)
        dL_dh = dL_dy(y, label) @ dy_dh(y)
        dL_dW += np.tensordot(dL_dh, dh_dW(sample, len(b)), axes=1)
        dL_db += dL_dh @ dh_db(len(b))
    return {"W1": dL_dW / len(x), "b1": dL_db / len(x)}
