"""End-of-run warnings: accuracy at chance level, and test accuracy far below the validation accuracy."""

import math
from typing import Any

import numpy as np

from mnist_torch.metrics import ClassificationResult
from mnist_torch.runs.records import HistoryRow, RunMetrics
from mnist_torch.utils.console import print_warning

MIN_GAIN_OVER_CHANCE = 0.05  # as a fraction of the distance from chance accuracy to 100%
NOISE_STANDARD_ERRORS = 3
MIN_TEST_ACCURACY_RATIO = 0.6  # relative to validation accuracy; ordinary overfitting stays above it
MIN_MAJORITY_RATIO = 1.3  # of a class's frequency to that of equal classes
# Outside these ranges, a setting is reported as a likely cause of accuracy at chance level.
MIN_STEP_COUNT = 20
MIN_LR, MAX_LR = 1e-4, 1
MIN_INIT_STD, MAX_INIT_STD = 0.03, 1


def warn_if_test_accuracy_is_low(metrics: RunMetrics, last_row: HistoryRow) -> None:
    """Warn if test accuracy is far below validation accuracy, or below training accuracy without a validation split."""
    if metrics["val_accuracy"] is None:
        split, reference_accuracy = "training", last_row["train_accuracy"]
    else:
        split, reference_accuracy = "validation", metrics["val_accuracy"]
    if metrics["test_accuracy"] is None or metrics["test_accuracy"] >= MIN_TEST_ACCURACY_RATIO * reference_accuracy:
        return
    cause = "the test images or their labels are from a different distribution"
    if metrics["val_accuracy"] is None:
        cause = f"the model has memorized those images or their order, or {cause}"
    print_warning(f"the test accuracy is far below the {reference_accuracy:.0%} on {split} images: {cause}")


def warn_if_prediction_is_constant(result: ClassificationResult | None, classes: list[str]) -> None:
    """Warn if the model gives one answer to held-out samples of several classes, which imbalance can make accurate."""
    if result is None or len(result.labels.unique()) < 2 or len(result.predictions.unique()) > 1:
        return
    if result.accuracy < MIN_MAJORITY_RATIO / len(classes):  # balanced classes, which `warn_if_at_chance` explains
        return
    print_warning(
        f"the model always answers {classes[result.predictions[0]]!r}, for all {len(result.labels):,} held-out images: "
        f"its {result.accuracy:.0%} is only that class's frequency. Try trainer.class_weights=balanced"
    )


def warn_if_at_chance(
    train_labels: np.ndarray, last_row: HistoryRow, metrics: RunMetrics, settings: dict[str, Any]
) -> None:
    """Warn, with the likely causes, if the run is no better than always predicting the most frequent class.

    Args:
        train_labels: The class index of each training sample.
        last_row: The last row of the history.
        metrics: The run's final metrics.
        settings: The nested config, with the learning rate that the optimizer used.
    """
    chance_accuracy = detect_chance_accuracy(train_labels, last_row, metrics)
    if chance_accuracy is not None:
        print_warning(
            f"the run is at chance: always predicting the most frequent class scores {chance_accuracy:.0%}. "
            f"Likely causes: {format_likely_causes(settings, metrics['steps'])}"
        )


def detect_chance_accuracy(train_labels: np.ndarray, last_row: HistoryRow, metrics: RunMetrics) -> float | None:
    """Return the most frequent class's fraction of `train_labels`, or None if the run clearly beats it on any split."""
    chance_accuracy = float(np.bincount(train_labels).max() / len(train_labels))
    results = [
        (last_row["train_accuracy"], len(train_labels)),
        (metrics["val_accuracy"], metrics["val_examples"]),
        (metrics["test_accuracy"], metrics["test_examples"]),
    ]
    for accuracy, sample_count in results:
        if accuracy is not None and accuracy >= _compute_accuracy_threshold(chance_accuracy, sample_count):
            return None
    return chance_accuracy


def format_likely_causes(settings: dict[str, Any], step_count: int) -> str:
    """Return the settings that may have prevented learning, or generic causes if none is unusual."""
    lr = settings["optimizer"]["lr"]
    causes = []
    if not MIN_LR <= lr <= MAX_LR:
        causes.append(f"optimizer.lr={lr:g} is too {'low' if lr < MIN_LR else 'high'}")
    if step_count < MIN_STEP_COUNT:
        causes.append(f"{step_count} step(s) are too few, so increase trainer.epochs")
    causes += _list_model_causes(settings["model"])
    return "; ".join(causes) or f"optimizer.lr={lr:g} is too high or too low; the labels do not match the images"


def _compute_accuracy_threshold(chance_accuracy: float, sample_count: int | None) -> float:
    """Return the lowest accuracy that counts as above chance. It is at most halfway from chance to 100%."""
    standard_error = math.sqrt(chance_accuracy * (1 - chance_accuracy) / sample_count) if sample_count else 0
    margin = max(MIN_GAIN_OVER_CHANCE * (1 - chance_accuracy), NOISE_STANDARD_ERRORS * standard_error)
    return min(chance_accuracy + margin, (1 + chance_accuracy) / 2)


def _list_model_causes(model: dict[str, Any]) -> list[str]:
    """Check the initialization and activation of a built-in model that has hidden layers."""
    if "architecture" not in model or not (model["hidden"] or model.get("widths")):
        return []
    causes = []
    init = model.get("init", "default")
    if init in ("zeros", 0):
        causes.append("with zero initial weights all units of a layer stay identical, so try model.init=xavier")
    elif not isinstance(init, str) and not MIN_INIT_STD < init < MAX_INIT_STD:
        magnitude = "small" if init < MAX_INIT_STD else "large"
        causes.append(f"initial weights with standard deviation {init:g} are too {magnitude}, so try model.init=he")
    layer_count = len(model["hidden"])
    if model["activation"] == "sigmoid" and model["architecture"] == "dense" and layer_count > 1:
        causes.append(f"the gradient vanishes through {layer_count} sigmoid layers, so try model.activation=relu")
    return causes
