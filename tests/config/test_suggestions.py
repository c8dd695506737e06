"""Suggestions for misspelled overrides."""

import shlex

import pytest

from mnist_torch import UserError, fit, sweep
from mnist_torch.config.catalog import list_config_groups
from mnist_torch.config.compose import compose_request
from mnist_torch.config.overrides import flatten_config, format_override
from mnist_torch.config.suggestions import validate_override_syntax
from tests.helpers.processes import get_error_line, run_cli


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("epochs=5 lr=0.1 device=cpu", "trainer.epochs=5 optimizer.lr=0.1 trainer.device=cpu"),
        ("--epochs 5 --batch-size=64 --no-cuda", "trainer.epochs=5 trainer.batch_size=64 trainer.device=cpu"),
        ("'--epochs 5'", "trainer.epochs=5"),
        ("cnn epochs = 5", "model=cnn trainer.epochs=5"),
        ("--seed 3 +epochs=5 trainer.lr=1", "seed=3 trainer.epochs=5 optimizer.lr=1"),
        ("trainer.epoch=5 optimiser.learning-rate=1", "trainer.epochs=5 optimizer.lr=1"),
        ("model.hidden=128", "'model.hidden=[128]'"),
        ("model.hidden=128,64", "'model.hidden=[128,64]'"),
        ("model.hidden=[128, 64]", "'model.hidden=[128, 64]'"),
        ("--hidden 128 64 --betas 0.8 0.9", "'model.hidden=[128,64]' 'optimizer.betas=[0.8,0.9]'"),
        ("widths=16", "model=cnn 'model.widths=[16]'"),
        ("model._target_=nets.LeNet", "model=custom model._target_=nets.LeNet"),
        ("model=cnn_fast", "experiment=cnn_fast"),
        ("+experiment=cnn_fast", "experiment=cnn_fast"),
        ("--model CNN --optimizer Adam", "model=cnn optimizer=adam"),
        ("optimizer=nadam", "optimizer=torch optimizer.name=NAdam"),
        ("dataset=FashionMNIST device=gpu", "data=fashion trainer.device=cuda"),
        ("--compile --no-augment", "trainer.compile=true data.augment=false"),
        ("'my digits.csv'", "data=custom 'data.root=my digits.csv'"),
        ("'data=my digits.csv'", "data=custom 'data.root=my digits.csv'"),
        ("--learning-rate 0.1", "optimizer.lr=0.1"),
        ("optimizer=rmsprop", "optimizer=torch optimizer.name=RMSprop"),
    ],
)
def test_fit_misspelled_override_suggests_valid_override(tmp_path, arguments, expected):
    (tmp_path / "my digits.csv").touch()
    with pytest.raises(UserError) as error:
        fit(shlex.split(arguments))
    assert str(error.value).endswith(f", write {expected}")
    compose_request(shlex.split(expected))


@pytest.mark.parametrize(
    "arguments",
    ["banana", "--banana 3", "model=cnn 5", "trainer.epochs", "''", "=", pytest.param("x" * 300, id="long name")],
)
def test_fit_unrecognized_argument_explains_syntax(arguments):
    with pytest.raises(UserError, match="expected KEY=VALUE"):
        fit(shlex.split(arguments))


def test_train_and_sweep_misspelled_override_suggest_valid_override(tmp_path):
    assert get_error_line(run_cli("train", "--epochs", "5")) == "error: instead of --epochs 5, write trainer.epochs=5"
    assert get_error_line(run_cli("train", "-m", "model.hidden=64,128")).endswith("write 'model.hidden=[64],[128]'")
    with pytest.raises(UserError, match=r"write optimizer\.lr="):
        sweep(["lr=0.1,0.2"])
    with pytest.raises(UserError, match="call sweep"):
        fit(["-m", "seed=0,1"])
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize("model", list_config_groups()["model"])
def test_validate_override_syntax_accepts_every_preset_value(model):
    values = flatten_config(compose_request([f"model={model}"]).config.to_dict())
    validate_override_syntax([f"model={model}", *(format_override(key, value) for key, value in values.items())])


def test_validate_override_syntax_accepts_hydra_syntax():
    prefixed_overrides = ["+model.hidden=128", "+model.lr=1", "+optimizer.eps=1", "++seed=1", "~data.split"]
    other_overrides = ["hydra/launcher=joblib", "experiment=null", "data.root=a b=c", "model.widths.0=8"]
    validate_override_syntax([*prefixed_overrides, *other_overrides, "--info", "defaults", "--multi", "--"])


def test_compose_custom_model_keys_are_not_corrected(tmp_path):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/cnn2.yaml").write_text("_target_: nets.Net\nhidden: 1\nwidth: 2")
    config = compose_request(["--config-dir", "conf", "model=cnn2", "model.hidden=128", "model.width=3"]).config
    assert (config.model["hidden"], config.model["width"]) == (128, 3)
