"""`trainer.precision` and loss scaling."""

import math
from itertools import pairwise

import pytest
import torch

from mnist_torch import fit
from mnist_torch.optim import loss_scaler
from mnist_torch.optim.loss_scaler import INITIAL_SCALE, MAX_SCALE, LossScaler
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step, load_weights

SHORT_RUN = ["model=mlp", "model.hidden=[32]", "trainer.epochs=2", "trainer.batch_size=64", "optimizer.lr=0.01"]
CUDA_GRAPH = ["trainer.device=cuda", "trainer.cuda_graph=true"]
both_precisions = pytest.mark.parametrize("precision", ["bfloat16", "float16"])
both_devices = pytest.mark.parametrize(
    "device_overrides", [pytest.param([], id="cpu"), pytest.param(CUDA_GRAPH, id="cuda_graph", marks=pytest.mark.cuda)]
)


def load_scale(result):
    return torch.load(result.folder / "last.pt")["training"]["loss_scaler"]["scale"].item()


@both_precisions
@both_devices
def test_half_precision_trains_float32_weights_to_the_same_accuracy(run_fit, precision, device_overrides):
    full = run_fit(*SHORT_RUN, *device_overrides)
    half = run_fit(*SHORT_RUN, *device_overrides, f"trainer.precision={precision}")
    assert half.test_accuracy == pytest.approx(full.test_accuracy, abs=0.03)
    assert half.test_accuracy > 0.5
    assert not has_same_weights(half.folder / "last.pt", full.folder / "last.pt")
    assert not {weight.dtype for weight in load_weights(half.folder / "last.pt").values()} & {getattr(torch, precision)}


@both_precisions
@both_devices
def test_half_precision_resumes_exactly(run_fit, monkeypatch, precision, device_overrides):
    monkeypatch.setattr(loss_scaler, "GROWTH_INTERVAL", 2)  # the scale then both grows and overflows
    overrides = [*SHORT_RUN, *device_overrides, f"trainer.precision={precision}", "trainer.ema_decay=0.9"]
    expected = run_fit(*overrides)
    interrupt_at_step(monkeypatch, 19)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides)
    resumed = fit(["resume=run1"])
    assert has_same_weights(resumed.folder / "last.pt", expected.folder / "last.pt")
    if precision == "float16":
        assert load_scale(resumed) == load_scale(expected) > INITIAL_SCALE


@both_devices
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_float16_overflow_skips_the_update_and_halves_the_scale(run_fit, monkeypatch, optimizer, device_overrides):
    monkeypatch.setattr(loss_scaler, "INITIAL_SCALE", 2.0**60)
    overrides = ["model=mlp", "model.hidden=[8,8]", f"optimizer={optimizer}", "optimizer.weight_decay=0.1"]
    overrides += ["trainer.precision=float16", "trainer.batch_size=90", "data.val_size=100", *device_overrides]
    one_step, three_steps = run_fit(*overrides, "trainer.epochs=0.1"), run_fit(*overrides, "trainer.epochs=0.3")
    assert (load_scale(one_step), load_scale(three_steps)) == (2.0**59, 2.0**57)
    torch.testing.assert_close(*(list(run.model.parameters()) for run in (one_step, three_steps)), rtol=0, atol=0)


def test_float16_overflow_with_a_scheduled_torch_optimizer_keeps_the_weights(run_fit):
    weights = []

    def compute_loss(logits, labels, model):
        weights.append(next(model.parameters()).detach().clone())
        return torch.nn.functional.cross_entropy(logits, labels) * (1e20 if len(weights) == 2 else 1)

    run_fit(
        "trainer.precision=float16",
        "trainer.epochs=0.5",
        "trainer.batch_size=128",
        loss=compute_loss,
        optimizer=lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9),
        scheduler=lambda optimizer, _total_steps: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
    )
    assert [torch.equal(*pair) for pair in pairwise(weights)] == [False, True, False]


@pytest.mark.cuda
@both_precisions
def test_half_precision_graph_replay_matches_the_eager_step(run_fit, precision):
    overrides = [*TINY_CNN, *CUDA_GRAPH, "trainer.epochs=2", "trainer.favour_hard=null", "trainer.grad_clip_norm=1"]
    overrides += ["trainer.ema_decay=0.9", f"trainer.precision={precision}"]
    graph, eager = run_fit(*overrides), run_fit(*overrides, "trainer.cuda_graph=false")
    torch.testing.assert_close(*(load_weights(run.folder / "last.pt") for run in (graph, eager)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_loss_scaler_one_non_finite_element_zeroes_all_gradients_and_the_lr(value):
    scaler = LossScaler(torch.device("cpu"))
    gradients, lr = scaler.unscale([torch.ones(2), None, torch.tensor([1, value])], torch.tensor(0.1))
    assert [None if gradient is None else gradient.tolist() for gradient in gradients] == [[0, 0], None, [0, 0]]
    assert (lr, scaler.scale) == (0, INITIAL_SCALE / 2)


def test_loss_scaler_with_zero_gradients_keeps_a_finite_scale(monkeypatch):
    monkeypatch.setattr(loss_scaler, "GROWTH_INTERVAL", 1)
    scaler = LossScaler(torch.device("cpu"))
    for _ in range(130):
        scaler.unscale([torch.zeros(1)], torch.tensor(0.1))
    assert scaler.scale == MAX_SCALE
