"""The derivations agree with autograd, and `compare_gradients` detects an error injected into either."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch.config.compose import compose_request
from mnist_torch.gradient_check.comparison import Reference, build_random_model, compare_gradients
from mnist_torch.manual import backpropagation, network
from mnist_torch.manual.convolution import AveragePool, Convolution, Flatten, MaxPool
from mnist_torch.manual.layers import BatchNorm, Dropout, Layer, Linear
from mnist_torch.models.classifier import NORMALIZATIONS, ModelSpec
from mnist_torch.models.layer_factories import ACTIVATIONS
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import REPOSITORY

# The first max pool sees blank background, where all entries tie. The second extends past the edge of its input.
SMALL_CNN = (
    "model=cnn model.fixed_first=false model.widths=[4,5] model.kernels=[4,2] model.pools=[2,2] model.hidden=[6]"
)


def list_presets():
    presets = []
    for group in ("model", "experiment"):
        paths = sorted((REPOSITORY / "configs" / group).glob("*.yaml"))
        presets += [f"{group}={path.stem}" for path in paths if path.stem != "custom"]
    return presets


@cache
def compose_config(overrides):
    return compose_request(overrides.split()).config


def load_batch():
    images, labels, *_ = load_mnist_subset(train_count=16)
    return torch.from_numpy(images[:, None] / 255), torch.from_numpy(labels).long()


def build_seeded_model(settings, image_size=(28, 28), class_count=10, seed=0):
    torch.manual_seed(seed)
    classes = list(map(str, range(class_count)))
    return build_random_model(ModelSpec(settings, image_size, classes, 0.13, 0.31))


def build_configured_model(overrides):
    return build_seeded_model(compose_config(overrides).model)


def compare_configured_model(overrides):
    smoothing = compose_config(overrides).trainer.label_smoothing
    return compare_gradients(build_configured_model(overrides), *load_batch(), smoothing)


def list_mismatches(comparisons):
    return [comparison.parameter_name for comparison in comparisons if not comparison.is_within_tolerance]


def assert_all_references_agree(comparisons):
    for comparison in comparisons:
        assert None not in comparison.errors.values(), comparison
        assert comparison.errors[Reference.LAYER_BY_LAYER] < 1e-9
        assert comparison.errors[Reference.FINITE_DIFFERENCES] < 1e-6
        assert comparison.status == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("preset", list_presets())
def test_compare_gradients_any_preset_agrees(preset):
    comparisons = compare_configured_model(preset)
    assert len(comparisons) == sum(parameter.requires_grad for parameter in build_configured_model(preset).parameters())
    assert_all_references_agree(comparisons)


@pytest.mark.parametrize(
    ("overrides", "parameter_names", "reference_count"),
    [
        ("model=softmax", "W1 b1", 4),
        ("experiment=tutorial model.bias=false", "W1", 4),
        ("model=softmax model.dropout=0.3 model.normalize=standardize", "W1 b1", 2),
        ("model=mlp model.init=zeros", "W1 b1 W2 b2 W3 b3", 3),
        ("model=mlp model.dropout=0.3", "W1 b1 W2 b2 W3 b3", 2),
        ("model=mlp model.activation=relu model.bias=false", "W1 W2 W3", 2),
        # Whole rows are dropped, so the next dropout's input has exact zeros, where its output does not show its mask.
        ("model=mlp model.hidden=[2,2] model.activation=tanh model.bias=false model.dropout=0.5", "W1 W2 W3", 2),
        ("experiment=cnn_fast model.dropout=0.3", "W2 gamma2 beta2 W3 gamma3 beta3 W4 b4", 2),
        (f"{SMALL_CNN} model.activation=relu", "W1 gamma1 beta1 W2 gamma2 beta2 W3 gamma3 beta3 W4 b4", 2),
    ],
)
def test_compare_gradients_trainable_parameters_use_applicable_references(overrides, parameter_names, reference_count):
    comparisons = compare_configured_model(overrides)
    assert [comparison.parameter_name for comparison in comparisons] == parameter_names.split()
    assert {len(comparison.errors) for comparison in comparisons} == {reference_count}
    assert_all_references_agree(comparisons)


def make_sizes_strategy(max_value, max_length):
    return st.lists(st.integers(1, max_value), max_size=max_length)


SHARED_SETTINGS = {
    "activation": st.sampled_from(sorted(ACTIVATIONS)),
    "normalize": st.sampled_from(NORMALIZATIONS),
    "dropout": st.sampled_from([0, 0.3]),
}
DENSE_SETTINGS = {"architecture": st.just("dense"), "hidden": make_sizes_strategy(9, 4), "bias": st.booleans()}
CNN_SETTINGS = {
    "architecture": st.just("cnn"),
    # A first layer of two filters supports fixed_first with every kernel size.
    "widths": st.builds(lambda later_widths: [2, *later_widths], make_sizes_strategy(4, 2)),
    "kernels": make_sizes_strategy(5, 3),
    "strides": make_sizes_strategy(3, 3),
    "pools": make_sizes_strategy(3, 3),
    "hidden": make_sizes_strategy(5, 2),
    "average": st.booleans(),
    "crop": st.integers(0, 1),
    "fixed_first": st.booleans(),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "min_side", "min_batch_size"), [(DENSE_SETTINGS, 1, 1), (CNN_SETTINGS, 3, 2)], ids=["dense", "cnn"]
)
@given(data=st.data(), class_count=st.integers(2, 6), smoothing=st.sampled_from([0, 0.2]), seed=st.integers(0, 1000))
def test_compare_gradients_any_shape_agrees(architecture, min_side, min_batch_size, data, class_count, smoothing, seed):
    image_size = data.draw(st.tuples(st.integers(min_side, 12), st.integers(min_side, 12)))
    batch_size = data.draw(st.integers(min_batch_size, 8))
    settings = data.draw(st.fixed_dictionaries(architecture | SHARED_SETTINGS))
    model = build_seeded_model(settings, image_size, class_count, seed)
    pixels = torch.rand(batch_size, 1, *image_size, dtype=torch.float64)
    labels = torch.randint(class_count, (batch_size,))
    assert list_mismatches(compare_gradients(model, pixels, labels, smoothing)) == []


@pytest.mark.parametrize("overrides", ["model=softmax", SMALL_CNN], ids=["softmax", "cnn"])
def test_compare_gradients_soft_targets_agree(overrides):
    model = build_configured_model(overrides)
    pixels, _ = load_batch()
    targets = torch.randn(len(pixels), 10, dtype=torch.float64).softmax(1)
    targets[::3] = 0.1
    assert_all_references_agree(compare_gradients(model, pixels, targets, smoothing=0.1))


def test_compare_gradients_vanishing_gradient_is_neither_ok_nor_mismatch():
    model = build_configured_model("model=mlp model.hidden=[8,8,8,8,8,8,8,8,8,8,8,8]")
    with torch.no_grad():
        for layer in model.net.layers:
            layer.weight /= 10
    comparisons = compare_gradients(model, *load_batch())
    assert list_mismatches(comparisons) == []
    assert comparisons[0].status == "no gradient"
    assert comparisons[-1].status == "ok"
    passed = [comparison for comparison in comparisons if comparison.status == "ok"]
    assert any(comparison.errors[Reference.FINITE_DIFFERENCES] is None for comparison in passed)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("overrides", ["model=softmax", "model=mlp"])
def test_compare_gradients_extreme_logits_agree(overrides):
    model = build_configured_model(overrides)
    with torch.no_grad():
        model.net.layers[-1].bias += torch.tensor([1000, -1000] * 5)
    pixels, labels = load_batch()
    assert model(pixels).abs().min() > 900
    for comparison in compare_gradients(model, pixels, labels):
        assert comparison.errors[Reference.MATRIX_FORM] < 1e-10


def patch_result(monkeypatch, owner, name, transform):
    """Apply `transform` to the result of each call of `owner.name`."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: transform(original(*arguments)))


@pytest.mark.parametrize("method_name", ["forward", "backward"])
@pytest.mark.parametrize("layer_class", Layer.__subclasses__(), ids=lambda layer_class: layer_class.__name__)
def test_compare_gradients_small_error_in_any_layer_is_detected(layer_class, method_name, monkeypatch):
    layer_name = layer_class.__name__.lower()
    activation = layer_name if layer_name in ACTIVATIONS else "tanh"
    has_average_pool = layer_class is AveragePool
    overrides = f"{SMALL_CNN} model.dropout=0.3 model.activation={activation} model.average={has_average_pool}"
    # The error is not a constant factor, which a batch norm would cancel.
    patch_result(monkeypatch, layer_class, method_name, lambda result: result + 1e-6 * np.roll(result, 1, axis=0))
    assert compare_configured_model(overrides)[0].errors[Reference.LAYER_BY_LAYER] > 1e-9


@pytest.mark.parametrize(
    ("layer_class", "field_name", "expected_mismatches"),
    [
        (Linear, "W", "W3 W4"),
        (Linear, "b", "b4"),
        (Convolution, "W", "W1 W2"),
        (BatchNorm, "gamma", "gamma1 gamma2 gamma3"),
        (BatchNorm, "beta", "beta1 beta2 beta3"),
    ],
)
def test_compare_gradients_one_wrong_entry_fails_only_its_parameter(
    layer_class, field_name, expected_mismatches, monkeypatch
):
    def corrupt_last_entry(gradients):
        gradient = gradients[field_name].copy()
        gradient.flat[-1] += 1e-6 * np.abs(gradient).max()
        return gradients | {field_name: gradient}

    patch_result(monkeypatch, layer_class, "compute_gradients", corrupt_last_entry)
    assert list_mismatches(compare_configured_model(SMALL_CNN)) == expected_mismatches.split()


def select_all_maxima(layer, x):
    windows = layer.extract_windows(x)
    return windows == windows.max(3, keepdims=True)


@pytest.mark.parametrize(
    ("owner", "name", "incorrect_function"),
    [
        (MaxPool, "compute_argmax_mask", select_all_maxima),
        (BatchNorm, "backward", lambda self, x, delta: self.gamma / self.standardize_input(x)[1] * delta),
        (Dropout, "backward", lambda self, x, delta: delta * self.mask),
        (Flatten, "forward", lambda self, x: np.moveaxis(x, -1, 1).reshape(len(x), -1)),
        (backpropagation, "smooth_labels", lambda t, smoothing: (1 - smoothing) * t + smoothing * (1 - t) / 9),
        (backpropagation, "cross_entropy_backward", lambda logits, t: network.softmax(logits) - t),
    ],
    ids=["all tied maxima", "constant statistics", "no rescaling", "channels first", "nine classes", "sum for mean"],
)
def test_compare_gradients_common_derivation_error_is_detected(owner, name, incorrect_function, monkeypatch):
    monkeypatch.setattr(owner, name, incorrect_function)
    assert compare_configured_model(f"{SMALL_CNN} model.dropout=0.3")[0].status == "DISAGREES"


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_compare_gradients_one_wrong_autograd_entry_fails_finite_differences(activation, monkeypatch):
    def corrupt_smallest_entry(gradient):
        magnitudes = gradient.abs()
        return gradient + 0.01 * magnitudes.max() * (magnitudes == magnitudes.min())

    patch_result(monkeypatch, torch.autograd, "grad", lambda gradients: map(corrupt_smallest_entry, gradients))
    comparisons = compare_configured_model(f"{SMALL_CNN} model.activation={activation}")
    assert min(comparison.errors[Reference.FINITE_DIFFERENCES] for comparison in comparisons) > 1e-6
