"""The tags that a run writes to TensorBoard.

TensorBoard sorts tags alphabetically, so `curves/` comes first. A chart shows one tag, with a line for each event
directory. To share a chart with training, validation writes the same `curves/` tags in a subdirectory.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mnist_torch.config.schema import Config
from mnist_torch.data.splits import DataSplits
from mnist_torch.metrics import ClassificationResult
from mnist_torch.models.classifier import Classifier
from mnist_torch.runs.directory import HISTORY_COLUMNS, RunDirectory
from mnist_torch.runs.gradient_norms import GRADIENT_NORM_TAG_PREFIX
from mnist_torch.runs.records import HistoryRow, RunMetrics
from mnist_torch.training.loggers.event_file import EventFileWriter
from mnist_torch.training.loggers.hyperparameters import format_settings, resolve_settings, select_hyperparameters
from mnist_torch.training.state import TrainEvent
from mnist_torch.training.step_metrics import StepMetrics
from mnist_torch.utils.device import copy_to_cpu
from mnist_torch.visualization.image_grids import (
    CARD_LAYOUT,
    draw_confusion_matrix,
    draw_errors,
    draw_first_layer,
    draw_samples,
)

# HParams shows each tag's last value, in code point order, where `-` precedes `/`. Time Series sorts `/` first. With
# this prefix, best.pt's results are the first columns of HParams, and the curves remain the first charts.
BEST_MODEL_TAG_PREFIX = "curves-best/"
CALLBACK_TAG_PREFIX = "metrics/"


class TensorBoardLogger:
    """Writes a run's scalars, weight histograms, images and hyperparameters.

    Args:
        directory: The event directory.
        model: The model that is being trained.
        config: The run's final config.
        splits: The run's data.
        step: The step after which training resumes, or 0 for a new run, which logs samples and initial weights.
    """

    def __init__(self, directory: Path, model: Classifier, config: Config, splits: DataSplits, step: int) -> None:
        self._model, self._splits = model, splits
        is_run_directory = RunDirectory(directory).lock_path.exists()
        self._label = "" if is_run_directory else directory.name
        self._writer = EventFileWriter(directory, step)
        self._validation_writer = EventFileWriter(directory / "validation", step) if len(splits.val_indices) else None
        if step == 0:
            self._writer.write_image(0, "data/samples", draw_samples(splits.dataset, splits.train_indices, CARD_LAYOUT))
            self._write_weight_histograms(0)

    def log_event(self, event: TrainEvent) -> None:
        """Write the scalars of each step and, after a validation, its scalars and the weights. Then flush."""
        self._write_step_metrics(event.metrics)
        if event.history_row is not None:
            self._write_history_row(event.history_row)
            self._write_weight_histograms(event.history_row["step"])
        self._writer.flush()

    def log_result(self, step: int, test_result: ClassificationResult | None, temperature: float | None) -> None:
        """Write the first layer's weights and the test results.

        Args:
            step: The last step.
            test_result: The best model's result on the test split, or None if there is no such split.
            temperature: The best model's calibration temperature, if it has one.
        """
        first_layer = draw_first_layer(self._model, CARD_LAYOUT)
        if first_layer is not None:
            self._writer.write_image(step, "weights/first_layer", first_layer)
        if test_result and self._splits.test:
            classes = self._model.spec.classes
            errors = draw_errors(self._splits.test.data, test_result, classes, temperature, layout=CARD_LAYOUT)
            self._writer.write_image(step, "test/confusion", draw_confusion_matrix(test_result, classes, CARD_LAYOUT))
            self._writer.write_image(step, "test/mistakes", errors)
            self._writer.write_scalars(step, {"test/accuracy": test_result.accuracy})

    def log_hyperparameters(self, settings: Mapping[str, Any], metrics: RunMetrics, overrides: Sequence[str]) -> None:
        """Write the run's row of the HParams tab, with the accuracies that `compare` reports, and its settings.

        Args:
            settings: The nested config, with the values that the run resolved.
            metrics: The content of metrics.json.
            overrides: The overrides that started the run.
        """
        step = metrics["steps"]
        resolved_settings = resolve_settings(settings, metrics["code"])
        self._writer.write_hyperparameters(step, select_hyperparameters(resolved_settings, overrides, self._label))
        self._writer.write_text(step, "settings", format_settings(resolved_settings))
        accuracies = {"1_val_accuracy": metrics["val_accuracy"], "2_test_accuracy": metrics["test_accuracy"]}
        scalars = {BEST_MODEL_TAG_PREFIX + name: value for name, value in accuracies.items() if value is not None}
        self._writer.write_scalars(step, scalars)

    def close(self) -> None:
        """Flush and close the event files."""
        self._writer.close()
        if self._validation_writer:
            self._validation_writer.close()

    def _write_step_metrics(self, metrics: StepMetrics) -> None:
        columns = [column.tolist() for column in (metrics.steps, metrics.loss, metrics.accuracy, metrics.lr)]
        for step, loss, accuracy, lr in zip(*columns, strict=True):
            scalars = {"train/loss": loss, "train/accuracy": accuracy, "train/lr": lr}
            for parameter_name, norm in metrics.gradient_norms.get(step, {}).items():
                scalars[GRADIENT_NORM_TAG_PREFIX + parameter_name] = norm
            self._writer.write_scalars(step, scalars)

    def _write_history_row(self, row: HistoryRow) -> None:
        """Both curves have one point for each validation: TensorBoard would crop a much sparser one as outliers."""
        step, loss, accuracy = row["step"], row["val_loss"], row["val_accuracy"]
        scalars = {"curves/loss": row["train_loss"], "curves/accuracy": row["train_accuracy"]}
        for key, value in row.items():
            if key not in HISTORY_COLUMNS and isinstance(value, int | float):
                scalars[CALLBACK_TAG_PREFIX + key] = value
        if self._validation_writer and loss is not None and accuracy is not None:
            scalars |= {"val/loss": loss, "val/accuracy": accuracy}
            self._validation_writer.write_scalars(step, {"curves/loss": loss, "curves/accuracy": accuracy})
            self._validation_writer.flush()
        self._writer.write_scalars(step, scalars)

    def _write_weight_histograms(self, step: int) -> None:
        for name, parameter in copy_to_cpu(dict(self._model.net.named_parameters())).items():
            self._writer.write_histogram(step, f"weights/{name}", parameter)
