"""Compare autograd's gradients with each reference: the derivations in `manual`, and finite differences."""

from copy import deepcopy
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mnist_torch.checkpoint.numpy_weights import convert_dense_tensors
from mnist_torch.gradient_check.conversion import ConvertedModel, ParameterRef, convert_model, to_reference_layout
from mnist_torch.manual import backpropagation, jacobians, network
from mnist_torch.manual.finite_differences import FiniteDifferences
from mnist_torch.models.classifier import Classifier, ModelSpec
from mnist_torch.models.dense import Dense
from mnist_torch.models.factory import build_model


class Reference(StrEnum):
    """A way to compute a gradient without autograd. The value is its column heading."""

    MATRIX_FORM = "matrix form"
    JACOBIAN_CHAIN = "Jacobian chain"
    LAYER_BY_LAYER = "layer by layer"
    FINITE_DIFFERENCES = "finite differences"


TOLERANCES = {
    Reference.MATRIX_FORM: 1e-10,
    Reference.JACOBIAN_CHAIN: 1e-10,
    Reference.LAYER_BY_LAYER: 1e-9,
    Reference.FINITE_DIFFERENCES: 1e-6,
}
MACHINE_EPSILON = torch.finfo(torch.float64).eps
# Truncation and rounding errors balance near the cube root of MACHINE_EPSILON, so that step is tried first.
FINITE_DIFFERENCE_STEPS = (1e-5, 1e-4, 1e-6, 1e-3, 1e-7)
RANDOM_DIRECTION_COUNT = 2
GRADIENT_ROUNDING_MARGIN = 1000  # a safety factor on the rounding error that one perturbation shows
LOSS_ROUNDING_MARGIN = 10
MIN_SIGNAL_TO_ROUNDING_RATIO = 10  # below this, a gradient that is wrong by 10% would pass
MIN_JACOBIAN_PROBABILITY = 1e-300  # the Jacobian chain divides by each probability
# Weight scales with which the gradient does not vanish over many layers.
SIGMOID_GAIN = 4
DEFAULT_GAIN = 1.4


@dataclass(frozen=True)
class GradientComparison:
    """The result for one parameter.

    Attributes:
        parameter_name: Its name in the derivation, such as W1.
        shape: Its shape in the derivation.
        errors: Each reference's relative error against autograd. None if rounding error dominates the gradient.
    """

    parameter_name: str
    shape: tuple[int, ...]
    errors: dict[Reference, float | None]

    @property
    def is_within_tolerance(self) -> bool:
        return all(error is None or error < TOLERANCES[reference] for reference, error in self.errors.items())

    @property
    def status(self) -> str:
        if all(error is None for error in self.errors.values()):
            return "no gradient"
        return "ok" if self.is_within_tolerance else "DISAGREES"


@torch.no_grad()
def build_random_model(spec: ModelSpec) -> Classifier:
    """Build a float64 model with no parameter at 0 or 1, where a missing term or factor would have no effect."""
    model = build_model(spec).double()
    gain = SIGMOID_GAIN if spec.settings["activation"] == "sigmoid" else DEFAULT_GAIN
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            magnitudes = torch.rand_like(parameter) + 0.5  # near 0, a batch norm gives the loss a high curvature
            signs = torch.randn_like(parameter).sign()
            fan_in = parameter[0].numel()
            parameter.copy_(signs * magnitudes * gain / fan_in**0.5)
        else:
            torch.nn.init.normal_(parameter, mean=1 if name.endswith("weight") else 0, std=0.2)
    return model


def compare_gradients(
    model: Classifier, pixels: Tensor, targets: Tensor, smoothing: float = 0
) -> list[GradientComparison]:
    """Compare autograd's gradient of the cross-entropy with every reference that applies to `model`.

    Args:
        model: A built-in model in float64.
        pixels: Images in [0, 1], (B, 1, H, W), in float64.
        targets: A class index, or a row of probabilities, for each image.
        smoothing: The label smoothing.

    Returns:
        A comparison for each trainable parameter, in layer order.
    """
    with torch.random.fork_rng(devices=[]):  # so that both passes draw the same dropout masks
        _, perturbed_gradients = _run_autograd(_perturb_parameters(model), pixels, targets, smoothing)
    converted, gradients = _run_autograd(model, pixels, targets, smoothing)
    rounding_errors = _estimate_rounding_errors(gradients, perturbed_gradients)

    t = targets.numpy() if targets.ndim == 2 else np.eye(len(model.spec.classes))[targets.numpy()]
    t = backpropagation.smooth_labels(t, smoothing)
    derivations = _compute_derived_gradients(model, converted, t)
    differences = FiniteDifferences(converted.layers, converted.x, t)

    comparisons = []
    for parameter, gradient, rounding_error in zip(converted.parameters, gradients, rounding_errors, strict=True):
        errors = {}
        for reference, derived_gradients in derivations.items():
            derived_gradient = derived_gradients[parameter.name]
            errors[reference] = _compute_relative_error(reference, derived_gradient, gradient, rounding_error)
        errors[Reference.FINITE_DIFFERENCES] = _compute_finite_difference_error(
            differences, parameter, gradient, rounding_error
        )
        comparisons.append(GradientComparison(parameter.name, gradient.shape, errors))
    return comparisons


def _run_autograd(
    model: Classifier, pixels: Tensor, targets: Tensor, smoothing: float
) -> tuple[ConvertedModel, list[np.ndarray]]:
    converted = convert_model(model, pixels)
    loss = F.cross_entropy(converted.logits, targets, label_smoothing=smoothing)
    gradients = torch.autograd.grad(loss, [parameter.tensor for parameter in converted.parameters])
    return converted, [to_reference_layout(gradient) for gradient in gradients]


@torch.no_grad()
def _perturb_parameters(model: Classifier) -> Classifier:
    """Return a copy whose parameters differ in their last bits, so that its gradients differ by rounding error."""
    perturbed = deepcopy(model)
    for parameter in perturbed.parameters():
        parameter.mul_(1 + 4 * MACHINE_EPSILON)
    return perturbed


def _estimate_rounding_errors(gradients: list[np.ndarray], perturbed_gradients: list[np.ndarray]) -> list[float]:
    """Bound each gradient's rounding error, which dominates if the gradient vanishes or a batch norm cancels it."""
    largest_entry = max(np.abs(gradient).max() for gradient in gradients)
    min_error = MACHINE_EPSILON * max(largest_entry, 1)
    rounding_errors = []
    for gradient, perturbed_gradient in zip(gradients, perturbed_gradients, strict=True):
        observed_error = np.abs(perturbed_gradient - gradient).max()
        rounding_errors.append(GRADIENT_ROUNDING_MARGIN * max(observed_error, min_error))
    return rounding_errors


def _compute_derived_gradients(
    model: Classifier, converted: ConvertedModel, t: np.ndarray
) -> dict[Reference, network.Weights]:
    """Return the gradients, by parameter name, of each derivation that applies to `model`."""
    derivations = {}
    if _is_sigmoid_network(model):
        weights = convert_dense_tensors(model.net.state_dict())
        x = converted.x.reshape(len(t), -1)
        derivations[Reference.MATRIX_FORM] = network.compute_gradients(weights, x, t)
        is_softmax_regression = not model.spec.settings["hidden"]
        if is_softmax_regression and converted.logits.softmax(1).min() > MIN_JACOBIAN_PROBABILITY:
            derivations[Reference.JACOBIAN_CHAIN] = jacobians.compute_gradients(weights, x, t)

    layer_gradients = backpropagation.compute_gradients(converted.layers, converted.x, t)
    derivations[Reference.LAYER_BY_LAYER] = {
        parameter.name: layer_gradients[parameter.layer_index][parameter.field_name]
        for parameter in converted.parameters
    }
    return derivations


def _is_sigmoid_network(model: Classifier) -> bool:
    """Return whether manual/network.py implements `model`: dense, no dropout, and only sigmoid hidden layers."""
    settings = model.spec.settings
    if not isinstance(model.net, Dense) or settings.get("dropout"):
        return False
    return settings["activation"] == "sigmoid" or not settings["hidden"]


def _compute_finite_difference_error(
    differences: FiniteDifferences, parameter: ParameterRef, gradient: np.ndarray, rounding_error: float
) -> float | None:
    """Return the relative error of the first step size that passes, or else the smallest error."""
    directions = _choose_directions(gradient)
    expected = np.array([(gradient * direction).sum() for direction in directions])
    loss_rounding_error = LOSS_ROUNDING_MARGIN * MACHINE_EPSILON * max(differences.loss, 1)
    rounding_error += loss_rounding_error / FINITE_DIFFERENCE_STEPS[0]

    # A noisy loss needs a larger step, and a high curvature a smaller one. A wrong gradient fails at every step.
    errors = []
    for epsilon in FINITE_DIFFERENCE_STEPS:
        estimates = [
            differences.estimate_derivative(parameter.layer_index, parameter.field_name, direction, epsilon)
            for direction in directions
        ]
        error = _compute_relative_error(Reference.FINITE_DIFFERENCES, np.array(estimates), expected, rounding_error)
        if error is None or error < TOLERANCES[Reference.FINITE_DIFFERENCES]:
            return error
        errors.append(error)
    return min(errors)


def _choose_directions(gradient: np.ndarray) -> list[np.ndarray]:
    """Return unit vectors: the largest entry's, which sets the error's scale, and random ones that test all entries."""
    largest_entry_direction = np.zeros(gradient.shape)
    largest_entry_direction.flat[np.abs(gradient).argmax()] = 1
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (RANDOM_DIRECTION_COUNT, *gradient.shape))
    random_directions = signs / gradient.size**0.5
    return [largest_entry_direction, *random_directions]


def _compute_relative_error(
    reference: Reference, actual: np.ndarray, expected: np.ndarray, rounding_error: float
) -> float | None:
    """Return the largest difference relative to the largest entry, or None if rounding error dominates."""
    magnitude = np.abs([actual, expected]).max()
    if magnitude / MIN_SIGNAL_TO_ROUNDING_RATIO <= rounding_error:
        return None
    scale = max(magnitude, rounding_error / TOLERANCES[reference])  # so that rounding error alone cannot fail
    return float(np.abs(actual - expected).max() / scale)
