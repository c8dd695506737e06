"""`model.dropout` and `model.init`."""

import numpy as np
import pytest
import torch
from torch import nn

from mnist_torch import UserError, fit, load_model
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import run_cli_ok
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step
from tests.helpers.steps import build_seeded_model

MODEL_OVERRIDES = [
    pytest.param(["model=softmax"], id="softmax"),
    pytest.param(["model=mlp"], id="mlp"),
    pytest.param(TINY_CNN, id="cnn"),
]
VARIANCE_BY_INIT = {
    "zeros": lambda fan_in, fan_out: 0,
    "0.01": lambda fan_in, fan_out: 1e-4,
    "1": lambda fan_in, fan_out: 1,
    "xavier": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
}


@pytest.mark.parametrize("preset", ["softmax", "mlp", "cnn"])
@pytest.mark.parametrize("init", VARIANCE_BY_INIT)
def test_init_gives_the_expected_weight_variance_and_zero_biases(preset, init):
    model = build_seeded_model(f"model={preset}", f"model.init={init}")
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    assert layers
    for layer in layers:
        expected = VARIANCE_BY_INIT[init](layer.weight[0].numel(), layer.weight[:, 0].numel())
        assert layer.weight.square().mean().item() == pytest.approx(expected, rel=0.25)
        assert layer.bias is None or not layer.bias.any()


@pytest.mark.parametrize("overrides", MODEL_OVERRIDES)
def test_dropout_applies_only_in_training_mode(overrides):
    without_dropout = build_seeded_model(*overrides, "model.init=he", "model.dropout=0")
    with_dropout = build_seeded_model(*overrides, "model.init=he", "model.dropout=0.5")
    images = torch.rand(8, 1, 28, 28)
    assert not torch.allclose(without_dropout(images), with_dropout(images))
    assert torch.equal(without_dropout.eval()(images), with_dropout.eval()(images))


@pytest.mark.slow
@pytest.mark.parametrize("model_overrides", MODEL_OVERRIDES)
def test_run_with_dropout_resumes_exactly(run_fit, monkeypatch, model_overrides):
    overrides = [*model_overrides, "model.dropout=0.3", "model.init=xavier", "trainer.epochs=2"]
    overrides.append("trainer.batch_size=100")
    uninterrupted = run_fit(*overrides)
    interrupt_at_step(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides)
    assert has_same_weights(fit(["resume=run1"]).folder / "last.pt", uninterrupted.folder / "last.pt")


@pytest.mark.slow
def test_fine_tuning_inherits_dropout_unless_overridden(run_fit):
    parent = run_fit("model=mlp", "model.dropout=0.5", "model.init=he", "trainer.epochs=2")
    run_cli_ok("export", parent.folder, "weights.npz")
    images = load_mnist_subset()[2]
    exported_predictions = load_model("weights.npz").probabilities(images).argmax(1)
    np.testing.assert_array_equal(exported_predictions, parent.probabilities(images).argmax(1))
    for source, overrides, expected_dropout in [
        (parent.folder, [], 0.5),
        (parent.folder, ["model.dropout=0.2"], 0.2),
        ("weights.npz", [], 0),
        ("weights.npz", ["model.dropout=0.2"], 0.2),
    ]:
        child = run_fit(f"init={source}", "trainer.epochs=1", *overrides)
        assert load_model(child.folder).model.net.dropout.p == expected_dropout
    with pytest.raises(UserError, match=r"model\.init=zeros contradicts init="):
        run_fit(f"init={parent.folder}", "model.init=zeros")


@pytest.mark.parametrize(
    "setting", ["dropout=1", "dropout=-0.1", "dropout=true", "dropout=null", "init=glorot", "init=-1", "init=[1]"]
)
def test_invalid_dropout_or_init_raises_with_its_key(setting):
    with pytest.raises(UserError, match=rf"^model\.{setting.partition('=')[0]}"):
        build_seeded_model(f"model.{setting}")
