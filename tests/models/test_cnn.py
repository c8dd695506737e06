"""The CNN's input sizes, and its stem: the crop and the frozen whitening layer."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import UserError, fit, load_model
from mnist_torch.config.compose import compose_request
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.runs import load_weights


@functools.cache
def compose_model_settings(preset):
    return compose_request([f"model={preset}"]).config.model


def load_training_arrays():
    images, labels, *_ = load_mnist_subset(200)
    return images, labels


@given(height=st.integers(1, 40), width=st.integers(1, 40), preset=st.sampled_from(["cnn", "cnn_small", "cnn_large"]))
@pytest.mark.slow
def test_cnn_accepts_any_image_size(height, width, preset):
    model = build_model(ModelSpec(compose_model_settings(preset) | {"crop": 0}, (height, width), ["a", "b", "c"]))
    assert model(torch.rand(2, 1, height, width)).shape == (2, 3)


@pytest.mark.slow
def test_whitening_filters_depend_only_on_the_data_and_stay_frozen(run_fit):
    def train_stem_filters(seed):
        result = run_fit("model=cnn", "trainer.epochs=1", f"seed={seed}")
        return load_weights(result.folder / "last.pt")["net.convolutions.0.weight"].flatten(1)

    filters = train_stem_filters(0)
    assert filters.equal(train_stem_filters(1))
    assert filters[::2].equal(-filters[1::2])
    gram_matrix = filters[::2] @ filters[::2].T
    torch.testing.assert_close(gram_matrix, gram_matrix.diag().diag(), atol=1e-4, rtol=0)
    assert filters[0].sign().sum().abs() == 16  # the first principal component is a patch's total intensity


@pytest.mark.parametrize(
    ("transform", "overrides", "expected"),
    [
        pytest.param(np.copy, [], (3, True), id="mnist"),
        pytest.param(np.invert, [], (3, True), id="inverted"),
        pytest.param(lambda images: np.roll(images, 9, 2), ["data.handwriting=true"], (0, True), id="no_margin"),
        pytest.param(lambda images: images[:, 4:24, 4:24], [], (0, False), id="cropped"),
        pytest.param(np.copy, ["data.handwriting=false"], (0, False), id="not_handwriting"),
        pytest.param(
            np.copy, ["data.handwriting=false", "model.crop=2", "model.fixed_first=true"], (2, True), id="explicit"
        ),
        pytest.param(np.copy, ["model.widths=[64,8]"], (3, False), id="wide_stem"),
    ],
)
@pytest.mark.slow
def test_crop_and_fixed_first_apply_only_to_handwriting_with_an_empty_margin(transform, overrides, expected):
    images, labels = load_training_arrays()
    network = fit(["model=cnn_small", "trainer.epochs=1", *overrides], data=(transform(images), labels)).model.net
    assert (network.crop, network.has_frozen_stem) == expected


def test_cnn_on_other_data_disables_mining_and_the_strided_stem():
    result = fit(["model=cnn", "trainer.epochs=1", "data.handwriting=false"], data=load_training_arrays())
    config = load_model(result.folder).config
    assert config["trainer"]["favour_hard"] is None
    assert (config["model"]["strides"], config["model"]["pools"]) == ([1], [2, 2])


@pytest.mark.parametrize(
    ("overrides", "key"),
    [(["model.crop=14"], "model.crop"), (["model.fixed_first=true", "model.widths=[64]"], "model.fixed_first")],
)
def test_cnn_invalid_stem_setting_raises_with_its_key(overrides, key):
    with pytest.raises(UserError, match=key):
        fit(["model=cnn", *overrides], data=load_training_arrays())


@pytest.mark.parametrize("key", ["kernels", "strides", "pools"])
def test_fit_more_sizes_than_widths_raises_with_key(run_fit, key):
    with pytest.raises(UserError, match=rf"model\.{key}: expected at most one entry for each of model\.widths"):
        run_fit("model=cnn", "model.widths=[16,16]", f"model.{key}=[3,1,1]")


def test_fit_fewer_widths_than_preset_pools_shortens_pools(run_fit):
    result = run_fit("model=cnn", "model.widths=[16]", "trainer.epochs=0.1", "data.augment=false")
    assert result.model.spec.settings["pools"] == [1]


def test_build_model_stored_surplus_sizes_are_ignored():
    settings = compose_model_settings("cnn") | {"widths": [16], "kernels": [4, 3], "pools": [1, 2]}
    assert len(build_model(ModelSpec(settings, (28, 28), ["a", "b"])).net.convolutions) == 2
