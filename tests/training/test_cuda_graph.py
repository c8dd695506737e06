"""The check for side effects that a graph replay would skip. It needs no GPU; test_cuda.py has the tests that do."""

import pytest

from mnist_torch import IdxDataset, UserError
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model
from mnist_torch.training.cuda_graph import warm_up_step
from tests.helpers import networks
from tests.helpers.steps import build_train_step


@pytest.fixture(scope="module")
def dataset():
    return IdxDataset(train=False)


def build_custom_step(dataset, network_class):
    model = build_model(ModelSpec({"_target_": "custom"}, (28, 28), dataset.classes), network_class)
    step = build_train_step(dataset, model=model)
    step.batches.prepare_batch(0)
    return step


def test_warm_up_step_accepts_a_model_without_side_effects(dataset):
    warm_up_step(build_custom_step(dataset, networks.LeNet))


@pytest.mark.parametrize(
    ("network_class", "changed_state"),
    [(networks.Rebinding, "net.seen"), (networks.Counting, "net.calls"), (networks.Jittering, "random state")],
)
def test_warm_up_step_rejects_a_model_that_changes_python_state(dataset, network_class, changed_state):
    step = build_custom_step(dataset, network_class)
    with pytest.raises(UserError, match=changed_state):
        warm_up_step(step)
