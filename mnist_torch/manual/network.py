"""The forward and backward pass of a sigmoid network of any depth. With one layer it is softmax regression.

Rows are samples: x is (n, 784), and t holds the one-hot labels, (n, 10).
"""

import numpy as np

Weights = dict[str, np.ndarray]  # W1, b1, W2, b2, ... with W shaped (in, out)


def list_layers(weights: Weights) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return [(W1, b1), (W2, b2), ...]."""
    layer_count = len(weights) // 2
    return [(weights[f"W{k}"], weights[f"b{k}"]) for k in range(1, layer_count + 1)]


def sigmoid(h: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -h))  # equals 1 / (1 + exp(-h)), without overflow


def log_softmax(h: np.ndarray) -> np.ndarray:
    shifted = h - h.max(axis=-1, keepdims=True)  # leaves the result unchanged, and prevents overflow in exp
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(h: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(h))


def compute_activations(weights: Weights, x: np.ndarray) -> list[np.ndarray]:
    """Return the input of every layer, followed by the logits."""
    *hidden_layers, (W_out, b_out) = list_layers(weights)
    a = [x]
    for W, b in hidden_layers:
        a.append(sigmoid(a[-1] @ W + b))
    logits = a[-1] @ W_out + b_out
    return [*a, logits]


def forward(weights: Weights, x: np.ndarray) -> np.ndarray:
    """Compute the logits.

    Args:
        weights: W1, b1, W2, b2, ...
        x: Flattened images, (n, 784).

    Returns:
        The logits, (n, 10).
    """
    return compute_activations(weights, x)[-1]


def compute_loss(weights: Weights, x: np.ndarray, t: np.ndarray) -> float:
    """Return the mean cross-entropy."""
    return float(-(t * log_softmax(forward(weights, x))).sum() / len(x))


def compute_gradients(weights: Weights, x: np.ndarray, t: np.ndarray) -> Weights:
    """Return dL/dW1, dL/db1, ... by backpropagation. `delta` is dL/dh of layer k."""
    *a, logits = compute_activations(weights, x)
    delta = (softmax(logits) - t) / len(x)
    gradients = {}
    for k in range(len(a), 0, -1):
        layer_input = a[k - 1]
        gradients[f"W{k}"] = layer_input.T @ delta
        gradients[f"b{k}"] = delta.sum(axis=0)
        if k > 1:
            delta = (delta @ weights[f"W{k}"].T) * layer_input * (1 - layer_input)
    return gradients
