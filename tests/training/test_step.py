"""The training step: its arithmetic, and that it never synchronizes with the host."""

import copy
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mnist_torch import IdxDataset
from mnist_torch.training.step_metrics import MetricsCollector
from tests.helpers.processes import REPOSITORY
from tests.helpers.runs import TINY_CNN
from tests.helpers.steps import build_train_step

STEP_COUNT = 10
REFERENCE_LOOP_OVERRIDES = [
    "trainer.epochs=0.1",  # STEP_COUNT batches of the 10,000 images
    "trainer.batch_size=100",
    "trainer.label_smoothing=0.1",
    "data.augment=false",
    "trainer.warmup=0",
    "trainer.hold=0",
    "trainer.favour_hard=null",
]


class RejectHostTensors(TorchDispatchMode):
    """Fails on any host tensor. Use it on the meta device, where reading a value fails too."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), f"{function} received a host tensor"
        if "_fused_" in str(function):  # the fused optimizers have no meta kernel
            return None
        return function(*args, **kwargs or {})


@pytest.fixture(scope="module")
def dataset():
    return IdxDataset(train=False)


@pytest.mark.slow
@pytest.mark.parametrize("model_overrides", [["model=mlp"], TINY_CNN], ids=["mlp", "cnn"])
@pytest.mark.parametrize(
    ("optimizer_overrides", "build_reference_optimizer"),
    [
        (
            ["optimizer=sgd", "optimizer.weight_decay=0.1"],
            lambda parameters: torch.optim.SGD(parameters, momentum=0.9, weight_decay=0.1),
        ),
        (["optimizer=adamw"], torch.optim.AdamW),
        (["optimizer=torch", "optimizer.name=Adagrad"], torch.optim.Adagrad),
    ],
    ids=["sgd", "adamw", "adagrad"],
)
def test_step_matches_a_reference_loop(dataset, model_overrides, optimizer_overrides, build_reference_optimizer):
    step = build_train_step(dataset, *model_overrides, *optimizer_overrides, *REFERENCE_LOOP_OVERRIDES)
    reference_model = copy.deepcopy(step.model)
    for step_index in range(STEP_COUNT):
        step.batches.prepare_batch(step_index)
        step()
    metrics = MetricsCollector(step).enqueue_metrics(0, STEP_COUNT).wait()

    optimizer = build_reference_optimizer(reference_model.parameters())
    batch_indices, _ = step.batches.schedule.get_indices(0, STEP_COUNT)
    for step_index, indices in enumerate(batch_indices):
        images, labels = dataset.get_batch(indices)
        optimizer.param_groups[0]["lr"] = step.optimizer.lr * (1 - step_index / STEP_COUNT)
        optimizer.zero_grad()
        logits = reference_model(images)
        F.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        optimizer.step()
        expected_accuracy = (logits.argmax(1) == labels).float().mean().item()
        assert metrics.loss[step_index] == pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-3)
        assert metrics.accuracy[step_index] == pytest.approx(expected_accuracy, abs=0.011)
    torch.testing.assert_close(step.model.state_dict(), reference_model.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["experiment=tutorial", "model=mlp", "model=cnn", "experiment=cnn_best"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_step_on_a_device_never_accesses_the_host(dataset, preset, optimizer):
    step = build_train_step(dataset, preset, f"optimizer={optimizer}", device="meta")
    collector = MetricsCollector(step)
    with RejectHostTensors():
        step()
        collector.sample_gradient_norms(1)


@pytest.mark.parametrize(
    "access_host",
    [
        lambda logits: logits * logits.max().item(),
        lambda logits: logits[logits > 0],
        lambda logits: logits + torch.ones(()),
    ],
    ids=["item", "dynamic_shape", "host_tensor"],
)
def test_host_access_check_fails_on_a_step_that_accesses_the_host(dataset, access_host):
    step = build_train_step(dataset, device="meta")
    step.model.register_forward_hook(lambda _module, _inputs, logits: access_host(logits))
    with pytest.raises((AssertionError, RuntimeError)), RejectHostTensors():
        step()


@pytest.mark.slow
def test_step_of_the_cnn_takes_at_most_120_operations():
    count_operations = runpy.run_path(str(REPOSITORY / "scripts/bench/operation_counts.py"))["count_operations"]
    assert 50 < sum(count_operations("model=cnn")) <= 120
