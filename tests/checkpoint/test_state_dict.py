"""Loading bare state dicts that other programs have saved."""

import pytest
import torch
from torch import nn

from mnist_torch import UserError, fit, load_model
from mnist_torch.inference.evaluation import evaluate
from tests.helpers import networks
from tests.helpers.processes import run_cli_ok

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def custom_run(tmp_path_factory):
    return fit(["trainer.epochs=0.5", f"hydra.run.dir={tmp_path_factory.mktemp('custom')}"], model=networks.Small)


def build_tanh_network():
    return nn.Sequential(nn.Linear(784, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 10))


@pytest.mark.parametrize("is_nested", [False, True])
def test_evaluate_state_dict_with_net_and_normalize_matches_run(custom_run, is_nested):
    weights, spec = custom_run.model.net.state_dict(), custom_run.model.spec
    torch.save({"epoch": 1, "model_state_dict": weights} if is_nested else weights, "net.pt")

    options = ["--net", "tests.helpers.networks.Small", "--normalize", f"{spec.mean},{spec.std}"]
    assert f"accuracy {custom_run.test_accuracy:.2%}" in run_cli_ok("evaluate", "net.pt", *options)
    with pytest.raises(UserError, match=r"does not match tests\.helpers\.networks\.LeNet"):
        load_model("net.pt", networks.LeNet)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "model."])
def test_load_state_dict_with_wrapper_prefix_loads_the_weights(custom_run, prefix):
    weights = custom_run.model.net.state_dict()
    torch.save({prefix + key: tensor for key, tensor in weights.items()}, "net.pt")

    loaded = load_model("net.pt", networks.Small, normalize=(0, 1))
    torch.testing.assert_close(loaded.model.net.state_dict(), weights, rtol=0, atol=0)


def test_load_state_dict_infers_unambiguous_normalization():
    overrides = ["model=mlp", "model.hidden=[24,24]", "model.activation=tanh", "model.normalize=none"]
    result = fit([*overrides, "data.augment=false", "trainer.epochs=2", "optimizer.lr=0.02"])
    names, tensors = build_tanh_network().state_dict(), result.model.net.state_dict().values()
    torch.save(dict(zip(names, tensors, strict=True)), "net.pt")

    assert evaluate(load_model("net.pt", build_tanh_network())).result.accuracy == result.test_accuracy


def test_load_state_dict_with_ambiguous_normalization_requires_option():
    # Without a bias, softmax regression predicts the same classes at any input scale.
    layer = fit(["model.bias=false", "model.normalize=none", "trainer.epochs=1"]).model.net.layers[0]
    torch.save(layer.state_dict(), "net.pt")

    with pytest.raises(UserError, match="Add --normalize"):
        load_model("net.pt", layer)
    assert fit(["init=net.pt", "model.normalize=none", "trainer.epochs=0.01"], model=layer).model.gain == 1
