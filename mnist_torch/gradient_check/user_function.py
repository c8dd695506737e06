"""`check_gradients`: compare a user's NumPy backward pass with autograd."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from mnist_torch.data.dataset import IdxDataset
from mnist_torch.errors import UserError, validate_option
from mnist_torch.gradient_check.diagnosis import TOLERANCE, ParameterCheck, ReferenceGradient, check_parameter
from mnist_torch.manual.network import Weights
from mnist_torch.runs.markup import Table, render_blocks
from mnist_torch.utils.rng import reset_torch_modes

GradientFunction = Callable[[Weights, np.ndarray, np.ndarray], Mapping[str, Any]]
BATCH_SIZE = 32
MAX_CELL_WIDTH = 40  # characters
WEIGHT_GAIN = 2  # keeps the sigmoids out of both their linear and their saturated range
BIAS_STD = 0.2  # a bias of 0 would hide a forward pass that omits it


@dataclass(frozen=True, repr=False)
class GradientReport:
    """What `check_gradients` returns. It prints as a table, and is true if every gradient is correct."""

    checks: dict[str, ParameterCheck]
    title: str

    @property
    def ok(self) -> bool:
        """Whether every gradient agrees with autograd."""
        return all(check.diagnosis is None for check in self.checks.values())

    @property
    def errors(self) -> dict[str, float]:
        """Each parameter's relative error. It is infinite if the gradient is missing, misshapen or not finite."""
        return {name: check.error for name, check in self.checks.items()}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._render_report("text")

    def _repr_html_(self) -> str:
        return self._render_report("html")

    def _render_report(self, format: str) -> str:
        rows, names_by_diagnosis = [], defaultdict(list)
        for name, check in self.checks.items():
            rows.append([name, str(check.shape), f"{check.error:.1e}", "DISAGREES" if check.diagnosis else "ok"])
            if check.diagnosis:
                names_by_diagnosis[check.diagnosis].append(name)
        diagnoses = [f"{', '.join(names)}: {diagnosis}" for diagnosis, names in names_by_diagnosis.items()]
        header = ["parameter", "shape", "relative error", "result"]
        return render_blocks([Table(self.title, header, rows, MAX_CELL_WIDTH), *diagnoses], format)


def check_gradients(function: GradientFunction, hidden: Sequence[int] = ()) -> GradientReport:
    """Compare a NumPy backward pass with autograd, in float64, on MNIST images and random weights.

    Args:
        function: Maps `(weights, x, t)` to the gradients of the mean cross-entropy, as a dict with the keys of
            `weights`: W1, b1, W2, b2, ... Each W is (in, out), `x` is (n, 784) in [0, 1], and `t` is one-hot, (n, 10).
        hidden: The width of each sigmoid hidden layer. With none, the network is softmax regression.

    Returns:
        Each parameter's relative error, with the cause of a mismatch where it can be identified.

    Raises:
        UserError: If an argument is invalid, or `function` does not return a dict with the keys of `weights`.
    """
    validate_option(callable(function), "function", type(function).__name__, "a function of (weights, x, t)")
    has_widths = np.iterable(hidden) and all(isinstance(width, Integral) and width > 0 for width in hidden)
    validate_option(has_widths, "hidden", repr(hidden), "a list of positive layer widths, such as [50, 100]")

    dataset = IdxDataset(train=False)
    x = dataset.data[:BATCH_SIZE].numpy().reshape(BATCH_SIZE, -1) / 255
    t = np.eye(len(dataset.classes))[dataset.targets[:BATCH_SIZE].numpy()]
    widths = [x.shape[1], *map(int, hidden), t.shape[1]]
    weights = _draw_weights(widths)
    expected = _run_autograd(weights, x, t, torch.sigmoid)
    without_derivative = _run_autograd(weights, x, t, _apply_sigmoid_without_derivative)

    actual = function(dict(weights), x, t)  # last, because it may modify its arguments
    _validate_keys(actual, list(weights))
    checks = {}
    for name in weights:
        reference = ReferenceGradient(expected[name], without_derivative[name], BATCH_SIZE)
        checks[name] = check_parameter(actual.get(name), reference)
    network = f"a {'-'.join(map(str, widths))} sigmoid network" if len(widths) > 2 else "softmax regression"
    return GradientReport(checks, f"{network} against autograd, on {BATCH_SIZE} images, with tolerance {TOLERANCE:g}")


def _draw_weights(widths: list[int]) -> Weights:
    generator = np.random.default_rng(0)
    weights: Weights = {}
    for k, (input_count, output_count) in enumerate(pairwise(widths), start=1):
        weights[f"W{k}"] = generator.normal(0, WEIGHT_GAIN / input_count**0.5, (input_count, output_count))
        weights[f"b{k}"] = generator.normal(0, BIAS_STD, output_count)
    return weights


def _run_autograd(
    weights: Weights, x: np.ndarray, t: np.ndarray, activation: Callable[[torch.Tensor], torch.Tensor]
) -> Weights:
    with reset_torch_modes():
        parameters = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
        h = torch.tensor(x) @ parameters["W1"] + parameters["b1"]
        for k in range(2, len(weights) // 2 + 1):
            h = activation(h) @ parameters[f"W{k}"] + parameters[f"b{k}"]
        gradients = torch.autograd.grad(F.cross_entropy(h, torch.tensor(t)), list(parameters.values()))
    return {name: gradient.numpy() for name, gradient in zip(weights, gradients, strict=True)}


def _apply_sigmoid_without_derivative(h: torch.Tensor) -> torch.Tensor:
    """Return sigmoid(h) with a derivative of 1, which reproduces a backward pass that omits a * (1 - a)."""
    return torch.sigmoid(h).detach() + (h - h.detach())


def _validate_keys(gradients: object, names: list[str]) -> None:
    expected = f"a function that returns a dict with the keys {', '.join(names)}"
    if not isinstance(gradients, Mapping):
        raise UserError(f"function: expected {expected}, got one that returns a {type(gradients).__name__}")
    if not any(name in gradients for name in names):
        raise UserError(f"function: expected {expected}, got the keys {list(gradients)}")
