"""Composition: the precedence of config files and overrides, and the recorded adjustments."""

import functools

import pytest

from mnist_torch.config.adjustments import ConfigAdjustment
from mnist_torch.config.catalog import CONFIG_DIRECTORY
from mnist_torch.config.compose import compose_request
from mnist_torch.config.schema import OptimizerConfig


@functools.cache
def get_request(*overrides):
    return compose_request(overrides)


def get_config(*overrides):
    return get_request(*overrides).config


def list_changes(request):
    return [(adjustment.key, adjustment.old_value, adjustment.new_value) for adjustment in request.adjustments]


def test_compose_experiment_overrides_model_preset():
    assert get_config("model=mlp").trainer.batch_size != 100
    tutorial = get_config("model=mlp", "experiment=tutorial")
    assert (tutorial.model["hidden"], tutorial.trainer.batch_size, tutorial.optimizer.name) == ([50, 100], 100, "sgd")
    assert not tutorial.data.augment


def test_compose_command_line_overrides_experiment():
    assert get_config("trainer.batch_size=7", "experiment=tutorial").trainer.batch_size == 7
    assert get_config("experiment=cnn_fast", "model=mlp").model == get_config("model=mlp").model


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "torch"])
def test_compose_optimizer_choice_inherits_nothing_from_preset(optimizer):
    expected = get_config(f"optimizer={optimizer}").optimizer
    for group in ("model", "experiment"):
        for path in (CONFIG_DIRECTORY / group).glob("*.yaml"):
            assert get_config(f"{group}={path.stem}", f"optimizer={optimizer}").optimizer == expected, path


def test_compose_other_optimizer_name_resets_preset_options():
    request = get_request("model=mlp", "optimizer.name=sgd", "optimizer.momentum=0.5")
    assert request.config.optimizer == OptimizerConfig("sgd", None, 0.5, None, None, None, {})
    assert [key for key, _, _ in list_changes(request)] == ["optimizer.lr", "optimizer.weight_decay", "optimizer.betas"]


@pytest.mark.parametrize(
    ("preset", "name"), [("model=mlp", "adamw"), ("model=cnn", "muon"), ("experiment=tutorial", "sgd")]
)
def test_compose_same_optimizer_name_changes_nothing(preset, name):
    request = get_request(preset, f"optimizer.name={name}")
    assert request.config == get_config(preset)
    assert request.adjustments == ()


def test_compose_explicit_epochs_resets_min_steps():
    request = get_request("trainer.epochs=2")
    assert request.adjustments == (ConfigAdjustment("trainer.min_steps", 300, 0, "trainer.epochs is set"),)
    assert request.explicit_keys == {"trainer.epochs"}


def test_compose_folds_resets_preset_val_size():
    assert list_changes(get_request("experiment=tutorial", "data.folds=3")) == [("data.val_size", 0, None)]


def test_compose_single_quotes_from_cmd_exe_are_ignored():
    assert get_config("model=mlp", "'model.hidden=[8]'").model["hidden"] == [8]


def test_compose_augment_accepts_boolean_or_strengths():
    assert get_config("data.augment=true").data.augment
    assert not get_config("model=cnn", "data.augment=false").data.augment
    assert get_config("data.augment.rotate=5").data.augment.rotate == 5


def test_adjust_records_only_values_that_differ():
    original = get_request("model=mlp")
    adjusted = original.adjust({"seed": 0, "model.hidden": [8, 4]}, "a reason")
    assert list(map(str, adjusted.adjustments)) == ["model.hidden: [50,100] -> [8,4] (a reason)"]
    assert adjusted.explicit_keys == original.explicit_keys
    assert original.config.model["hidden"] == [50, 100]


def test_replace_values_records_no_adjustment():
    request = get_request("model=mlp").replace_values({"seed": 3})
    assert (request.config.seed, request.adjustments) == (3, ())
