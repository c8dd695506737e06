import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mnist_torch import fit
from tests.helpers import networks
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import load_events, read_scalars
from tests.helpers.runs import interrupt_at_step

ONE_FULL_BATCH_STEP = [
    "model=mlp",
    "data.shuffle=false",
    "data.augment=false",
    "data.val_size=0",
    "trainer.label_smoothing=0",
    "trainer.batch_size=1000",
    "trainer.epochs=1",
]


class ClippingSgd(torch.optim.SGD):
    def step(self):
        torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1e-6)
        super().step()


@pytest.fixture(scope="module")
def expected_norms(small_dataset_overrides, tmp_path_factory):
    """The gradient norm of each parameter of the initial model, by autograd."""
    run_directory = tmp_path_factory.mktemp("initial_model")
    overrides = [*small_dataset_overrides, *ONE_FULL_BATCH_STEP, "optimizer.lr=0", f"hydra.run.dir={run_directory}"]
    model = fit(overrides).model
    images, labels = map(torch.from_numpy, load_mnist_subset()[:2])
    F.cross_entropy(model(images[:, None]), labels.long()).backward()
    return {name: parameter.grad.norm().item() for name, parameter in model.net.named_parameters()}


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "muon", ClippingSgd])
def test_gradient_norms_any_optimizer_equal_those_of_the_loss_gradient(run_fit, expected_norms, optimizer):
    if optimizer is ClippingSgd:
        result = run_fit(*ONE_FULL_BATCH_STEP, optimizer=ClippingSgd)
    else:
        result = run_fit(*ONE_FULL_BATCH_STEP, f"optimizer={optimizer}", "optimizer.weight_decay=0.5")
    for name, norm in expected_norms.items():
        assert read_scalars(result.folder, f"train/gradient_norm/{name}") == [(1, pytest.approx(norm, rel=1e-4))]


def test_gradient_norms_resumed_run_equal_those_of_an_uninterrupted_run(run_fit, tmp_path, monkeypatch):
    overrides = ["trainer.epochs=6", "trainer.batch_size=100"]
    tag = "train/gradient_norm/layers.0.weight"
    expected = read_scalars(run_fit(*overrides).folder, tag)
    assert [step for step, _ in expected] == [1, 25, 50, 54]
    interrupt_at_step(monkeypatch, 25)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides)
    resumed = fit([f"resume={tmp_path / 'run1'}"])
    np.testing.assert_array_equal(read_scalars(resumed.folder, tag), expected)


def test_gradient_norms_frozen_and_unused_parameters_are_not_logged(run_fit):
    network = networks.Small()
    network.unused = torch.nn.Linear(2, 2)
    frozen_name, *trained_names = dict(network.layers.named_parameters(prefix="layers"))
    network.get_parameter(frozen_name).requires_grad_(False)
    tags = load_events(run_fit("trainer.epochs=1", model=network).folder).PluginTagToContent("scalars")
    assert {tag.rpartition("/")[2] for tag in tags if "gradient_norm" in tag} == set(trained_names)
