import pytest

from mnist_torch.config.adjustments import ConfigAdjustment
from mnist_torch.config.compose import compose_request
from mnist_torch.config.overrides import apply_overrides
from mnist_torch.training.loggers.header import SECTIONS, format_header

TOTAL_STEPS = 770


@pytest.fixture(scope="module")
def softmax_settings():
    return compose_request(["model=softmax", "data.val_size=100", "trainer.device=cpu"]).config.to_dict()


def list_printed_keys(settings):
    keys = []
    for line in format_header(settings, [], "MNIST", 7850, 0, TOTAL_STEPS)[: len(SECTIONS)]:
        section, *overrides = line.split()
        keys += [f"{section}.{override.partition('=')[0]}" for override in overrides]
    return keys


def test_format_header_softmax_prints_effective_settings_and_adjustments(softmax_settings):
    adjustment = ConfigAdjustment("optimizer.lr", 0.4, 0.04, "the dataset is small")
    assert format_header(softmax_settings, [adjustment], "MNIST", 7850, 12, TOTAL_STEPS) == [
        "data       name=MNIST val_size=100 shuffle=true augment=false",
        "model      architecture=dense normalize=center hidden=[] bias=true",
        "optimizer  name=adamw lr=0.04 weight_decay=0.01",
        "trainer    epochs=7 batch_size=500 schedule=linear warmup=0.05 device=cpu",
        "adjusted   optimizer.lr: 0.4 -> 0.04 (the dataset is small)",
        "run        seed=0, 7,850 parameters, 770 steps, resuming after step 12",
    ]


@pytest.mark.parametrize(
    ("key", "active_changes", "disabling_changes"),
    [
        ("data.fold", {"data.folds": 5}, {"data.folds": None}),
        ("model.activation", {"model.hidden": [10]}, {"model.hidden": []}),
        ("model.dropout", {"model.dropout": 0.5}, {"model.dropout": 0.0}),
        ("model.dropout", {"model": {"_target_": "nets.Net", "dropout": 0}}, {"model.dropout": None}),
        ("model.init", {"model.init": 0}, {"model.init": "default"}),
        ("trainer.min_steps", {"trainer.min_steps": TOTAL_STEPS}, {"trainer.min_steps": TOTAL_STEPS - 1}),
        ("trainer.min_steps", {"trainer.patience": 2}, {"trainer.patience": None}),
        ("trainer.warmup", {}, {"trainer.schedule": "constant"}),
        ("trainer.hold", {"trainer.hold": 0.3}, {"trainer.warmup": 0.3}),
        ("trainer.undistorted", {"trainer.undistorted": 0.1, "data.augment.rotate": 5}, {"data.augment.rotate": 0}),
        ("trainer.keep_last", {"trainer.keep_last": True}, {"data.val_size": 0}),
        ("trainer.favour_hard", {"trainer.favour_hard": 0.0}, {"trainer.favour_hard": None}),
        ("trainer.cuda_graph", {"trainer.cuda_graph": False, "trainer.device": "cuda:0"}, {"trainer.device": "cpu"}),
    ],
)
def test_format_header_setting_without_effect_is_omitted(softmax_settings, key, active_changes, disabling_changes):
    active_settings = apply_overrides(softmax_settings, active_changes)
    assert key in list_printed_keys(active_settings)
    assert key not in list_printed_keys(apply_overrides(active_settings, disabling_changes))
