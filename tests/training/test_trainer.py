"""The training loop, through `fit`: determinism, model selection, early stopping and divergence."""

import csv

import pytest
import torch
from hydra import compose, initialize_config_dir

from mnist_torch import UserError, fit
from tests.helpers.datasets import load_mnist_subset, write_idx_dataset
from tests.helpers.events import read_scalars
from tests.helpers.processes import get_error_line, run_cli
from tests.helpers.runs import TINY_CNN, has_same_weights, load_weights

# Validation accuracy never changes. An epoch has 9 steps.
NO_PROGRESS = ["optimizer.lr=0", "trainer.patience=2", "trainer.batch_size=100"]


def read_history_column(result, name):
    rows = csv.DictReader((result.folder / "history.csv").read_text().splitlines())
    return [row[name] for row in rows]


def read_val_accuracies(result):
    return [float(cell) for cell in read_history_column(result, "val_accuracy")]


@pytest.mark.slow
def test_fit_same_seed_gives_the_same_weights_and_preserves_the_global_rng(run_fit):
    rng_state = torch.get_rng_state()
    results = [run_fit(*TINY_CNN, "trainer.epochs=1", f"seed={seed}") for seed in (0, 0, 1)]
    first, same_seed, other_seed = (result.folder / "last.pt" for result in results)
    assert has_same_weights(first, same_seed)
    assert not has_same_weights(first, other_seed)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_fit_inside_an_active_hydra_context_preserves_it(small_dataset_overrides, tmp_path):
    (tmp_path / "caller.yaml").write_text("answer: 42")
    overrides = [*small_dataset_overrides, "trainer.epochs=1"]
    with initialize_config_dir(str(tmp_path)):
        assert fit(overrides).folder != fit(overrides).folder
        assert compose("caller").answer == 42


@pytest.mark.slow
def test_best_model_corrupted_test_split_is_unchanged(run_fit, tmp_path):
    train_images, train_labels, test_images, test_labels = load_mnist_subset()
    root = write_idx_dataset(tmp_path / "corrupted", [train_images, train_labels, 255 - test_images, 9 - test_labels])
    overrides = ["model=mlp", "trainer.epochs=5", "trainer.batch_size=100"]
    original, corrupted = run_fit(*overrides), run_fit(*overrides, f"data.root={root}")
    assert has_same_weights(original.folder / "best.pt", corrupted.folder / "best.pt")
    assert corrupted.test_accuracy < 0.5 < original.test_accuracy


@pytest.mark.slow
def test_best_model_after_an_accuracy_drop_is_the_last_with_the_top_validation_accuracy(run_fit):
    unstable = ["trainer.schedule=constant", "optimizer.lr=0.3", "trainer.batch_size=50", "trainer.keep_last=false"]
    # The epochs at which accuracy drops depend on the processor's rounding, so a first run finds the largest drop.
    accuracies = read_val_accuracies(run_fit("trainer.epochs=20", *unstable))
    epoch_count = max(range(1, 21), key=lambda count: max(accuracies[:count]) - accuracies[count - 1])

    result = run_fit(f"trainer.epochs={epoch_count}", *unstable)
    steps = map(int, read_history_column(result, "step"))
    assert (result.val_accuracy, result.best_step) == max(zip(read_val_accuracies(result), steps, strict=True))
    assert result.best_step < result.steps
    best_weights = load_weights(result.folder / "best.pt")
    assert torch.equal(result.model.net.layers[0].weight, best_weights["net.layers.0.weight"])
    assert not has_same_weights(result.folder / "best.pt", result.folder / "last.pt")


@pytest.mark.slow
def test_best_model_without_validation_is_the_last(run_fit):
    result = run_fit("data.val_size=0", "trainer.epochs=3")
    assert result.val_accuracy is None
    assert has_same_weights(result.folder / "best.pt", result.folder / "last.pt")


def test_early_stopping_tied_accuracy_keeps_the_later_model_and_counts_as_no_gain(run_fit):
    result = run_fit(*NO_PROGRESS, "trainer.epochs=7")
    assert (result.steps, result.best_step, result.stopped_early) == (27, 27, True)


@pytest.mark.slow
@pytest.mark.parametrize(("override", "expected_steps"), [("trainer.warmup=0.5", 63), ("trainer.min_steps=30", 45)])
def test_early_stopping_during_warmup_or_min_steps_is_inactive(run_fit, override, expected_steps):
    assert run_fit(*NO_PROGRESS, "trainer.epochs=10", override).steps == expected_steps


def test_validation_fractional_epochs_follows_each_epoch_and_the_last_step(run_fit):
    result = run_fit("trainer.epochs=2.5", "trainer.batch_size=200")
    assert read_history_column(result, "step") == ["5", "9", "12"]


@pytest.mark.slow
def test_divergence_nan_loss_names_the_step_and_saves_only_finite_weights(small_dataset_overrides, tmp_path):
    overrides = [
        "model=mlp",
        "model.activation=relu",
        "optimizer=sgd",
        "optimizer.lr=1e20",
        "trainer.schedule=constant",
    ]
    result = run_cli("train", *small_dataset_overrides, *overrides, "hydra.run.dir=run")
    assert "loss=NaN at step 2" in get_error_line(result)
    assert not (tmp_path / "run/metrics.json").exists()
    assert all(tensor.isfinite().all() for tensor in load_weights(tmp_path / "run/last.pt").values())


def test_divergence_overflow_in_the_last_update_saves_no_best_model(run_fit, tmp_path):
    with pytest.raises(UserError, match="after step 1"):
        run_fit("optimizer=sgd", "optimizer.lr=1e39", "trainer.epochs=0.001")
    assert not (tmp_path / "run0/best.pt").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["cnn", "cnn_small", "cnn_large"])
def test_batch_norm_run_of_few_steps_has_test_accuracy_near_training_accuracy(run_fit, model):
    result = run_fit(f"model={model}", "trainer.epochs=1", "trainer.batch_size=100")
    assert result.steps == 9
    _, last_train_accuracy = read_scalars(result.folder, "train/accuracy")[-1]
    assert result.test_accuracy > last_train_accuracy - 0.15
