"""`check_gradients` on correct and incorrect backward passes."""

import math

import numpy as np
import pytest
import torch

from mnist_torch import UserError, check_gradients
from mnist_torch.manual import network


def modify_gradient(name, modify):
    """Return a backward pass that is correct except that `modify` is applied to the gradient `name`."""

    def compute_gradients(weights, x, t):
        gradients = network.compute_gradients(weights, x, t)
        return gradients | {name: modify(gradients[name])}

    return compute_gradients


def compute_output_delta(weights, x, t):
    return (network.softmax(network.forward(weights, x)) - t) / len(x)


def list_incorrect_parameters(report):
    return [name for name, check in report.checks.items() if check.diagnosis]


@pytest.mark.parametrize("hidden", [(), [50, 100], np.array([32]), [1], [8] * 12], ids=str)
def test_check_gradients_correct_function_is_ok(hidden):
    report = check_gradients(network.compute_gradients, hidden=hidden)
    assert report.ok
    assert report
    assert list(report.errors) == [f"{kind}{k}" for k in range(1, len(hidden) + 2) for kind in "Wb"]
    assert max(report.errors.values()) < 1e-10


def test_check_gradients_passes_float64_images_and_nonzero_biases():
    def compute_gradients(weights, x, t):
        assert {array.dtype.name for array in (x, t, *weights.values())} == {"float64"}
        assert (x.shape, t.shape, weights["W1"].shape) == ((32, 784), (32, 10), (784, 10))
        assert (x.min(), x.max(), t.argmax(1)[:3].tolist()) == (0, 1, [7, 2, 1])
        return network.compute_gradients(weights | {"b1": np.zeros(10)}, x, t)  # the forward pass omits the bias

    assert list_incorrect_parameters(check_gradients(compute_gradients)) == ["W1", "b1"]


@pytest.mark.parametrize(
    ("name", "modify", "expected_causes"),
    [
        ("W1", lambda gradient: gradient * 32, ["a sum over the batch"]),
        ("b2", lambda gradient: gradient / 32, ["twice"]),
        ("W3", lambda gradient: -gradient, ["sign"]),
        ("W3", lambda gradient: gradient / 10, ["constant factor of 0.1."]),
        ("W1", np.transpose, ["transposed"]),
        ("W2", np.transpose, ["transposed"]),  # square, so only the values show it
        ("W1", lambda gradient: -32 * gradient.T, ["transposed", "sign", "a sum over the batch"]),
        ("b1", lambda gradient: np.full(20, gradient.sum()), ["matrix of ones"]),
        ("b1", lambda gradient: np.tile(gradient / 32, (32, 1)), ["for each image"]),
        ("b3", lambda gradient: np.zeros(32), ["expected shape (10,), got (32,)"]),
        ("W2", np.zeros_like, ["is zero"]),
        ("W2", lambda gradient: gradient * np.nan, ["NaN"]),
        ("W2", lambda gradient: None, ["missing"]),
        ("W2", lambda gradient: "gradient", ["got a str"]),
        ("W2", lambda gradient: gradient.astype(np.float16), ["close"]),
        ("W2", np.flipud, ["no known error"]),
    ],
)
def test_check_gradients_incorrect_parameter_reports_only_its_causes(name, modify, expected_causes):
    report = check_gradients(modify_gradient(name, modify), hidden=[20, 20])
    assert not report.ok
    assert not report
    assert list_incorrect_parameters(report) == [name]
    diagnosis = report.checks[name].diagnosis
    possible_causes = {"transposed", "sign", "a sum over the batch", "constant factor of 0.1.", *expected_causes}
    assert {cause for cause in possible_causes if cause in diagnosis} == set(expected_causes)
    assert f"{name}: {diagnosis}" in str(report)


def test_check_gradients_matrix_of_ones_reports_zero_bias_gradient():
    def compute_gradients(weights, x, t):
        delta = compute_output_delta(weights, x, t)
        return {"W1": x.T @ delta, "b1": (delta @ np.ones((10, 10))).sum(axis=0)}

    report = check_gradients(compute_gradients)
    assert report.errors == pytest.approx({"W1": 0, "b1": 1})
    assert "b1: the gradient is zero" in str(report)
    assert "matrix of ones" in report._repr_html_()


def test_check_gradients_missing_sigmoid_derivative_is_reported_for_hidden_layer():
    def compute_gradients(weights, x, t):
        delta = compute_output_delta(weights, x, t) @ weights["W2"].T
        return network.compute_gradients(weights, x, t) | {"W1": x.T @ delta, "b1": delta.sum(axis=0)}

    assert "W1, b1: the sigmoid's derivative" in str(check_gradients(compute_gradients, hidden=[20]))


def test_check_gradients_wrong_shape_has_infinite_error():
    assert check_gradients(modify_gradient("W1", np.transpose)).errors["W1"] == math.inf


def test_check_gradients_row_vector_bias_and_modified_arguments_are_ok():
    def compute_gradients(weights, x, t):
        gradients = modify_gradient("b1", np.atleast_2d)(weights, x, t)
        for array in (x, t, *weights.values()):
            array *= 0
        weights.clear()
        return gradients | {"loss": 0.5}

    assert check_gradients(compute_gradients).ok


def test_check_gradients_in_inference_mode_is_ok():
    with torch.inference_mode():
        assert check_gradients(network.compute_gradients).ok


@pytest.mark.parametrize(
    ("function", "hidden", "expected_message"),
    [
        ({"W1": 0}, (), "function: expected a function"),
        (network.compute_gradients, 50, "hidden: expected a list"),
        (network.compute_gradients, [0], "hidden: expected a list"),
        (lambda weights, x, t: (x, t), (), "W1, b1, got one that returns a tuple"),
        (lambda weights, x, t: {"dW": x}, (), r"W1, b1, got the keys \['dW'\]"),
    ],
)
def test_check_gradients_invalid_argument_raises(function, hidden, expected_message):
    with pytest.raises(UserError, match=expected_message):
        check_gradients(function, hidden)
