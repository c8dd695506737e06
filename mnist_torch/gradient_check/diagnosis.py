"""Identify why a user's gradient differs from autograd's. A cause is named only if it reproduces the values."""

import math
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-6  # relative. Admits finite differences and most float32 arithmetic
NEAR_MATCH_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ReferenceGradient:
    """Autograd's gradients of one parameter."""

    expected: np.ndarray
    without_sigmoid_derivative: np.ndarray  # equals `expected` in the last layer
    batch_size: int


@dataclass(frozen=True)
class ParameterCheck:
    shape: tuple[int, ...]
    error: float  # relative; infinite if the values cannot be compared
    diagnosis: str | None  # None if the gradient is correct


def check_parameter(gradient: object, reference: ReferenceGradient) -> ParameterCheck:
    """Compare the value that the user's function returned for one parameter, or None, with `reference`."""
    shape = reference.expected.shape
    if gradient is None:
        return ParameterCheck(shape, math.inf, "missing from the returned dict.")
    try:
        actual = np.asarray(gradient, np.float64)
    except (TypeError, ValueError, RuntimeError):
        return ParameterCheck(shape, math.inf, f"expected an array of numbers, got a {type(gradient).__name__}.")
    if not np.isfinite(actual).all():
        return ParameterCheck(shape, math.inf, "contains NaN or infinity.")
    if actual.shape == (1, *shape) and len(shape) == 1:  # a bias gradient as a row vector
        actual = actual[0]
    error = _compute_relative_error(actual, reference.expected)
    return ParameterCheck(shape, error, None if error < TOLERANCE else _diagnose_mismatch(actual, reference))


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest difference relative to the largest entry, or infinity if the shapes differ."""
    if actual.shape != expected.shape:
        return math.inf
    largest_entry = max(np.abs([actual, expected]).max(), np.finfo(np.float64).tiny)
    return float(np.abs(actual - expected).max() / largest_entry)


def _diagnose_mismatch(actual: np.ndarray, reference: ReferenceGradient) -> str:
    expected = reference.expected
    if actual.shape == expected.shape and np.abs(actual).max() < TOLERANCE * np.abs(expected).max():
        if expected.ndim == 2:
            return "the gradient is zero, so these weights would never be updated."
        return (
            "the gradient is zero, so this bias would never be updated. The usual cause is a matrix of ones for dh/db, "
            "which is the identity: each row of y - t sums to zero."
        )
    for candidate, candidate_causes in _list_candidates(reference):
        for corrected, layout_causes in _list_layouts(actual, reference):
            factor = _fit_factor(corrected, candidate)
            if factor is not None:
                return " ".join([*layout_causes, *candidate_causes, *_describe_factor(factor, reference.batch_size)])
    if actual.shape != expected.shape:
        return f"expected shape {expected.shape}, got {actual.shape}."
    if _compute_relative_error(actual, expected) < NEAR_MATCH_TOLERANCE:
        return "close, but outside the tolerance. Check for an added epsilon, or arithmetic in less than float64."
    return "differs from autograd, and matches no known error."


def _list_candidates(reference: ReferenceGradient) -> list[tuple[np.ndarray, list[str]]]:
    """Return the correct gradient, and those of incorrect derivations, each with its causes."""
    expected = reference.expected
    candidates = [
        (expected, []),
        (reference.without_sigmoid_derivative, ["the sigmoid's derivative, a * (1 - a), is missing."]),
    ]
    if expected.ndim == 1 and abs(expected.sum()) > TOLERANCE * np.abs(expected).max():
        cause = "every entry is the sum of the correct entries: dh/db is the identity, not a matrix of ones."
        candidates.append((np.full_like(expected, expected.sum()), [cause]))
    return candidates


def _list_layouts(actual: np.ndarray, reference: ReferenceGradient) -> list[tuple[np.ndarray, list[str]]]:
    """Return `actual`, and its corrections for each error of shape, each with its causes."""
    shape = reference.expected.shape
    layouts: list[tuple[np.ndarray, list[str]]] = [(actual, [])]
    if len(shape) == 2:
        layouts.append((actual.T, [f"transposed: a weight matrix is (in, out), here {shape}."]))
    if actual.shape == (reference.batch_size, *shape):
        layouts.append((actual.sum(axis=0), ["one gradient for each image: sum them over axis 0."]))
    return layouts


def _fit_factor(actual: np.ndarray, candidate: np.ndarray) -> float | None:
    """Return the c for which `actual` equals c * `candidate`, or None if there is none."""
    if actual.shape != candidate.shape or not candidate.any():
        return None
    index = np.abs(candidate).argmax()
    factor = float(actual.flat[index] / candidate.flat[index])
    return factor if _compute_relative_error(actual, factor * candidate) < TOLERANCE else None


def _describe_factor(factor: float, batch_size: int) -> list[str]:
    causes = ["the sign is reversed: the gradient at the logits is y - t, not t - y."] if factor < 0 else []
    magnitude = abs(factor)
    if math.isclose(magnitude, batch_size, rel_tol=TOLERANCE):
        causes.append(f"a sum over the batch in place of a mean: divide by the number of images, {batch_size}.")
    elif math.isclose(magnitude, 1 / batch_size, rel_tol=TOLERANCE):
        causes.append(f"divided by the number of images, {batch_size}, twice.")
    elif not math.isclose(magnitude, 1, rel_tol=TOLERANCE):
        causes.append(f"off by a constant factor of {magnitude:.7g}.")
    return causes
