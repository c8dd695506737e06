"""A small validation set does not select the model whose score it reports."""

import re

import numpy as np
import pytest
import torch

from mnist_torch import fit
from tests.helpers.runs import has_same_weights, interrupt_at_step

NOISE_RUN = ["trainer.device=cpu", "trainer.epochs=12", "trainer.batch_size=32", "optimizer.lr=0.1", "data.val_size=12"]


def fit_noise(*overrides):
    """Train on two classes that are indistinguishable."""
    images = np.random.default_rng(2).integers(0, 256, (120, 8, 8), np.uint8)
    return fit([*NOISE_RUN, *overrides], data=(images, np.arange(120) % 2))


def assert_last_model_is_reported(result):
    accuracies = [row["val_accuracy"] for row in result.history]
    assert result.val_accuracy == accuracies[-1] < max(accuracies)
    assert has_same_weights(result.folder / "best.pt", result.folder / "last.pt")


def test_small_validation_set_reports_the_last_model_with_count_and_interval(capsys):
    result = fit_noise()
    assert_last_model_is_reported(result)
    output = capsys.readouterr().out
    low, high = re.search(r"validation [\d.]+% on 12 images, 95% interval ([\d.]+)% to ([\d.]+)%\)", output).groups()
    assert float(low) < 50 < float(high)
    assert "12 validation images are too few to select a model by" in output


def test_keep_last_false_selects_and_reports_an_overestimate(capsys):
    result = fit_noise("trainer.keep_last=false")
    assert result.val_accuracy == max(row["val_accuracy"] for row in result.history)
    assert "an overestimate" in capsys.readouterr().out


@pytest.mark.parametrize("overrides", [[], ["trainer.keep_last=false"]], ids=["last", "most_accurate"])
def test_resume_keeps_the_selection_rule(monkeypatch, overrides):
    expected = fit_noise(*overrides)
    interrupt_at_step(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        fit_noise(*overrides, "hydra.run.dir=run")
    resumed = fit(["resume=run"])
    assert resumed.val_accuracy == expected.val_accuracy
    assert has_same_weights(resumed.folder / "best.pt", expected.folder / "best.pt")


@pytest.mark.parametrize("is_harmful", [True, False])
def test_fine_tuning_keeps_the_initial_model_only_if_it_is_clearly_better(run_fit, softmax_run, is_harmful):
    def compute_loss(logits, labels):
        return logits.log_softmax(1).gather(1, (labels[:, None] + is_harmful) % 10).mean().neg()

    lr = 0.1 if is_harmful else 1e-4
    result = run_fit(f"init={softmax_run.folder}", "trainer.epochs=2", f"optimizer.lr={lr}", loss=compute_loss)
    assert has_same_weights(result.folder / "best.pt", softmax_run.folder / "best.pt") == is_harmful
    assert has_same_weights(result.folder / "best.pt", result.folder / "last.pt") != is_harmful


@pytest.mark.parametrize("is_separable", [False, True])
def test_constant_prediction_is_reported_despite_high_training_accuracy(capsys, is_separable):
    labels = (np.arange(400) % 10 == 0).astype(int)
    images = np.random.default_rng(0).integers(100, 104, (400, 8, 8), np.uint8)
    images[labels == 1, :4] += np.uint8(150 * is_separable)
    result = fit(
        ["trainer.device=cpu", "trainer.epochs=10", "optimizer.lr=0.01", "data.pixel_range=[0,255]"],
        data=(images, labels),
    )
    assert result.history[-1]["train_accuracy"] > 0.85
    assert ("always answers '0'" in capsys.readouterr().err) != is_separable


@pytest.mark.parametrize("overrides", [[], ["trainer.keep_last=false"]])
def test_run_repeated_from_its_config_keeps_its_selection_rule(run_fit, overrides):
    original = run_fit("trainer.epochs=1", *overrides)
    repeated = fit(["--config-dir", f"{original.folder}/.hydra", "--config-name", "config"])
    rules = [torch.load(run.folder / "last.pt")["training"]["selection_rule"] for run in (original, repeated)]
    assert rules == ["most_accurate" if overrides else "last_unless_worse"] * 2
