"""The extension points of `fit`: against a plain torch loop, after an interruption, and in comparisons."""

import copy
from collections import defaultdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

from mnist_torch import StopTraining, UserError, fit, sweep
from mnist_torch.runs.comparison import find_runs, group_runs
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.training.code_hash import hash_code
from tests.helpers import extensions, networks
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import read_scalars
from tests.helpers.extensions import EXTENSIONS
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step, load_weights

SHORT_RUN = ["data.train_size=128", "data.val_size=50", "trainer.batch_size=32", "trainer.epochs=4"]  # 16 steps
STEP_COUNT, LR, MOMENTUM = 8, 0.05, 0.9
CLASS_WEIGHTS = [3, 1, 1, 1, 1, 1, 1, 1, 0, 0.5]


def build_linear_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def train_with_fit(*overrides, optimizer_name="sgd", **components):
    """Take full-batch steps, and return the run's directory and its final parameters."""
    images, labels, *_ = load_mnist_subset(60)
    overrides = [*overrides, "trainer.device=cpu", "model.normalize=none", "data.val_size=0", "data.augment=false"]
    overrides += ["trainer.batch_size=60", f"trainer.epochs={STEP_COUNT}", "trainer.auto_adjust=false"]
    if "optimizer" not in components:
        overrides += [f"optimizer={optimizer_name}", f"optimizer.lr={LR}", "optimizer.weight_decay=0"]
        overrides += [f"optimizer.momentum={MOMENTUM}" if optimizer_name == "sgd" else "optimizer.betas=[0.9,0.999]"]
    if "scheduler" not in components:
        overrides += ["trainer.schedule=constant"]
    result = fit(overrides, model=build_linear_network(), data=(images, labels), quiet=True, **components)
    return result.folder, list(result.model.net.parameters())


def build_sgd(parameters):
    return torch.optim.SGD(parameters, LR, MOMENTUM)


def train_with_torch(optimizer=build_sgd, loss=None, transform=None, scheduler=None, max_norm=None):
    """Return the learning rate of each step, and the parameters after it."""
    images, labels, *_ = load_mnist_subset(60)
    images, labels, network = torch.tensor(images)[:, None] / 255, torch.tensor(labels).long(), build_linear_network()
    optimizer = optimizer(network.parameters())
    scheduler, lrs, trajectory = scheduler and scheduler(optimizer, STEP_COUNT), [], []
    for _ in range(STEP_COUNT):
        inputs, targets = transform(images, labels) if transform else (images, labels)
        optimizer.zero_grad()
        (loss(network(inputs), targets, network) if loss else F.cross_entropy(network(inputs), targets)).backward()
        if max_norm:
            nn.utils.clip_grad_norm_(network.parameters(), max_norm)
        lrs.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if scheduler:
            scheduler.step()
        trajectory.append(copy.deepcopy(list(network.parameters())))
    return lrs, trajectory


def assert_parameters_close(actual, expected, atol=1e-5):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


def assert_resume_is_exact(run_fit, monkeypatch, overrides, components):
    expected = run_fit(*SHORT_RUN, *overrides, **components)
    interrupt_at_step(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*SHORT_RUN, *overrides, **components)
    actual = fit(["resume=run1"], **components)
    for name in ("last.pt", "best.pt"):
        assert has_same_weights(actual.folder / name, expected.folder / name)
    assert actual.code == expected.code
    assert [row.keys() for row in actual.history] == [row.keys() for row in expected.history]


def test_transform_with_soft_targets_matches_torch():
    def mix_with_blank_image(images, labels):
        return images * 0.7, F.one_hot(labels, 10) * 0.7 + 0.03

    _, trajectory = train_with_torch(transform=mix_with_blank_image)
    assert_parameters_close(train_with_fit(transform=mix_with_blank_image)[1], trajectory[-1])


def test_loss_with_model_argument_matches_torch():
    _, trajectory = train_with_torch(loss=extensions.compute_penalized_loss)
    assert_parameters_close(train_with_fit(loss=extensions.compute_penalized_loss)[1], trajectory[-1])


@pytest.mark.parametrize("scheduler", [extensions.build_step_scheduler, extensions.build_one_cycle_scheduler])
@pytest.mark.parametrize("optimizer_name", ["sgd", "adam", "custom"])
def test_scheduler_lr_and_momentum_match_torch(scheduler, optimizer_name):
    optimizer = (lambda parameters: torch.optim.Adam(parameters, LR)) if optimizer_name == "adam" else build_sgd
    expected_lrs, trajectory = train_with_torch(optimizer, scheduler=scheduler)
    components = {"optimizer": optimizer} if optimizer_name == "custom" else {}
    directory, parameters = train_with_fit(optimizer_name=optimizer_name, scheduler=scheduler, **components)
    steps, lrs = zip(*read_scalars(directory, "train/lr"), strict=True)
    np.testing.assert_allclose(lrs, [expected_lrs[step - 1] for step in steps], rtol=1e-6)
    assert_parameters_close(parameters, trajectory[-1], atol=1e-3 if optimizer_name == "adam" else 1e-5)


def test_plateau_scheduler_steps_on_each_validation_loss(run_fit):
    result = run_fit(*SHORT_RUN, scheduler=extensions.build_plateau_scheduler)
    scheduler = extensions.build_plateau_scheduler(torch.optim.SGD([torch.zeros(1)], result.lr), result.steps)
    lrs = dict(read_scalars(result.folder, "train/lr"))
    for row in result.history:
        assert lrs[row["step"]] == pytest.approx(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.step(row["val_loss"])
    assert lrs[result.steps] < result.lr


def test_grad_clip_norm_matches_torch():
    assert_parameters_close(train_with_fit("trainer.grad_clip_norm=0.1")[1], train_with_torch(max_norm=0.1)[1][-1])


def test_ema_decay_returns_the_weighted_mean_of_the_iterates():
    weights, (_, trajectory) = 0.8 ** torch.arange(STEP_COUNT).flip(0), train_with_torch()
    expected = [torch.stack(values, -1) @ weights / weights.sum() for values in zip(*trajectory, strict=True)]
    assert_parameters_close(train_with_fit("trainer.ema_decay=0.8")[1], expected)


@pytest.mark.parametrize("setting", ["balanced", CLASS_WEIGHTS])
def test_class_weights_match_torch(setting):
    weights = torch.tensor(1 / np.bincount(load_mnist_subset(60)[1]) if setting == "balanced" else setting).float()
    _, trajectory = train_with_torch(loss=lambda logits, labels, model: F.cross_entropy(logits, labels, weights))
    assert_parameters_close(train_with_fit(f"trainer.class_weights={setting}")[1], trajectory[-1])


@pytest.mark.parametrize("name", EXTENSIONS)
def test_extension_with_custom_model_resumes_exactly(run_fit, monkeypatch, name):
    overrides, components = EXTENSIONS[name]
    assert_resume_is_exact(run_fit, monkeypatch, overrides, components | {"model": networks.Small})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all_components", "all_settings"])
def test_extensions_with_cnn_preset_resume_exactly(run_fit, monkeypatch, name):
    overrides, components = EXTENSIONS[name]
    assert_resume_is_exact(run_fit, monkeypatch, [*TINY_CNN, *overrides], components)


@pytest.mark.slow
def test_torchvision_transform_resumes_exactly(run_fit, monkeypatch):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    transform = v2.Compose([v2.RandomRotation(20), v2.MixUp(num_classes=10)])
    assert_resume_is_exact(run_fit, monkeypatch, [], {"transform": transform})


def build_sequential_scheduler(optimizer, total_steps):
    warmup = lr_scheduler.LambdaLR(optimizer, lambda step: np.sqrt((step + 1) / 12))  # returns a NumPy scalar
    return lr_scheduler.SequentialLR(optimizer, [warmup, lr_scheduler.MultiStepLR(optimizer, [2])], [12])


@pytest.mark.parametrize("optimizer", [None, build_sgd])
def test_nested_scheduler_resumes_exactly(run_fit, monkeypatch, optimizer):
    assert_resume_is_exact(run_fit, monkeypatch, [], {"scheduler": build_sequential_scheduler, "optimizer": optimizer})


class AttributeMomentum(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})
        self.velocities, self.phase = defaultdict(float), "first"

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            self.velocities[parameter] = 0.9 * self.velocities[parameter] + parameter.grad
            parameter.sub_(self.velocities[parameter], alpha=0.001 if self.phase == "first" else 0.01)
        self.phase = "later"


def test_optimizer_with_dict_and_string_attributes_resumes_exactly(run_fit, monkeypatch):
    assert_resume_is_exact(run_fit, monkeypatch, [], {"optimizer": AttributeMomentum})


@pytest.mark.slow
def test_each_extension_in_a_sweep_forms_one_group_of_two_seeds(small_dataset_overrides):
    results = []
    for overrides, components in [([], {}), *EXTENSIONS.values()]:
        results += sweep([*small_dataset_overrides, *SHORT_RUN, "seed=0,1", *overrides], quiet=True, **components)
    groups = group_runs(find_runs([result.folder for result in results])[0])
    assert [len(group.runs) for group in groups] == [2] * (len(EXTENSIONS) + 1)
    assert len({result.test_loss for result in results}) == len(results) - 2  # the callback changes no weight


def test_callback_metrics_reach_the_history_and_tensorboard(run_fit):
    result = run_fit(*SHORT_RUN, callback=extensions.log_weight_norm)
    expected = [(row["step"], row["weight_norm"]) for row in result.history]
    assert len({value for _, value in expected}) == 4
    np.testing.assert_allclose(read_scalars(result.folder, "metrics/weight_norm"), expected, rtol=1e-6)
    stored = [(row["step"], row["weight_norm"]) for row in RunDirectory(result.folder).read_history()]
    np.testing.assert_allclose(stored, expected, rtol=1e-5)


def test_stop_training_finishes_the_run(run_fit):
    def stop_at_step_8(row, model):
        if row["step"] == 8:
            raise StopTraining

    result = run_fit(*SHORT_RUN, callback=stop_at_step_8)
    assert (result.steps, result.stopped_early) == (8, True)
    assert fit(["resume=run0"]).test_loss == result.test_loss


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ({"transform": lambda images: images}, "transform=: expected a function from"),
        ({"transform": lambda images, labels: images}, "returns a Tensor"),
        ({"transform": lambda images, labels: (images[..., 1:], labels)}, "expected float images of shape"),
        ({"transform": lambda images, labels: (images, labels.float())}, "expected integer labels"),
        ({"transform": lambda images, labels: (images, labels + 10)}, "expected labels from 0 to 9"),
        ({"scheduler": lambda optimizer: None}, "scheduler=: expected a function from"),
        ({"scheduler": lambda optimizer, total_steps: 0.1}, "got a float"),
        ({"callback": lambda row, model: {"note": "text"}}, "expected a number for 'note'"),
        ({"callback": lambda row, model: {"val_loss": -1}}, "built-in column"),
        ({"optimizer": lambda values: lr_scheduler.StepLR(build_sgd(values), 1).optimizer}, "has a scheduler"),
    ],
)
def test_invalid_component_raises_user_error(run_fit, components, message):
    with pytest.raises(UserError, match=message):
        run_fit(*SHORT_RUN, **components)


def test_loss_that_penalizes_the_original_module_raises_user_error(run_fit):
    network = build_linear_network()
    with pytest.raises(UserError, match=r"loss\(logits, labels, model\)"):
        run_fit(model=network, loss=lambda logits, labels: extensions.compute_penalized_loss(logits, labels, network))


def test_callback_that_sets_the_lr_raises_user_error(run_fit):
    optimizers = []

    def build_optimizer(parameters):
        optimizers.append(build_sgd(parameters))
        return optimizers[-1]

    with pytest.raises(UserError, match="other code changed the learning rate"):
        run_fit(optimizer=build_optimizer, callback=lambda row, model: optimizers[-1].param_groups[0].update(lr=1))


def hash_capturing_function(value):
    return hash_code(lambda *arguments: (value, arguments))


@pytest.mark.parametrize("build_value", [lambda size: [1, size], range, lambda size: torch.distributions.Beta(size, 1)])
def test_hash_code_depends_on_a_captured_value(build_value):
    first, repeated, other = (hash_capturing_function(build_value(size)) for size in (2, 2, 3))
    assert first == repeated != other


@pytest.mark.slow
def test_hash_code_depends_on_torchvision_arguments():
    transforms = pytest.importorskip("torchvision.transforms")
    modes = transforms.InterpolationMode
    pipelines = [
        transforms.Compose([transforms.RandomRotation(degrees, mode)])
        for degrees, mode in [(5, modes.NEAREST), (9, modes.NEAREST), (9, modes.BILINEAR)]
    ]
    assert len(set(map(hash_capturing_function, pipelines))) == 3


def test_custom_model_with_preset_uses_its_settings(run_fit):
    preset, custom = run_fit("model=mlp", *SHORT_RUN), run_fit("model=mlp", *SHORT_RUN, model=networks.Small)
    expected, actual = (RunDirectory(result.folder).read_config() for result in (preset, custom))
    assert isinstance(custom.model.net, networks.Small)
    assert actual["model"]["normalize"] == expected["model"]["normalize"]
    assert actual | {"model": None} == expected | {"model": None}


@pytest.mark.slow
def test_compare_shows_the_settings_that_a_custom_loss_disables(small_dataset_overrides):
    overrides = [*small_dataset_overrides, *SHORT_RUN, *TINY_CNN]
    table = (sweep(overrides) + sweep(overrides, loss=F.cross_entropy)).compare(format="text")
    assert "trainer.label_smoothing" in table
    assert "data.augment.drawn" in table


@pytest.mark.slow
def test_cnn_baseline_trains(run_fit):
    assert run_fit("model=cnn_baseline", "trainer.epochs=3", "trainer.batch_size=32").test_accuracy > 0.85


def test_dict_overrides_match_list_overrides(small_dataset_overrides, run_fit):
    common = dict(override.split("=") for override in small_dataset_overrides)
    overrides = common | {"trainer": {"epochs": 1}, "model.hidden": [8, 4], "name": "two layers, v1"}
    expected = load_weights(run_fit("trainer.epochs=1", "model.hidden=[8,4]", "seed=1").folder / "last.pt")
    results = sweep(overrides | {"seed": range(2)})
    assert len(results) == 2
    for result in (results[1], fit(overrides | {"seed": np.int64(1)})):
        torch.testing.assert_close(load_weights(result.folder / "last.pt"), expected, atol=0, rtol=0)
    assert "two layers, v1" in results.compare(format="csv")
