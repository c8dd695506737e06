"""`RunResult`: what `fit` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mnist_torch.data.batch_transform import BatchTransform
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.models.classifier import Classifier
from mnist_torch.runs.intervals import compute_accuracy_interval
from mnist_torch.runs.records import HistoryRow, RunMetrics
from mnist_torch.training.loggers.console import format_relative_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CELL_WIDTH = 100  # characters


@dataclass(frozen=True)
class RunResult:
    """A finished run. Besides the attributes below, it has every key of metrics.json. It prints as a table.

    Attributes:
        folder: The run directory.
        trained_model: The best model, as `load_model` would return it.
        history: The rows of history.csv.
    """

    folder: Path
    trained_model: TrainedModel = field(repr=False)
    history: list[HistoryRow] = field(repr=False)
    test_accuracy: float | None
    test_loss: float | None
    test_examples: int
    val_accuracy: float | None
    steps: int
    best_step: int
    stopped_early: bool
    train_seconds: float
    device: str
    data_checksums: list[int | None] = field(repr=False)
    train_examples: int | None
    val_examples: int | None
    val_checksum: str | None = field(repr=False)
    init_checksum: str | None = field(repr=False)
    code: dict[str, str] = field(repr=False)
    lr: float | None = field(repr=False)

    @classmethod
    def from_metrics(
        cls, path: Path, trained_model: TrainedModel, history: list[HistoryRow], metrics: RunMetrics
    ) -> Self:
        return cls(
            folder=path,
            trained_model=trained_model,
            history=history,
            test_accuracy=metrics["test_accuracy"],
            test_loss=metrics["test_loss"],
            test_examples=metrics["test_examples"],
            val_accuracy=metrics["val_accuracy"],
            steps=metrics["steps"],
            best_step=metrics["best_step"],
            stopped_early=metrics["stopped_early"],
            train_seconds=metrics["train_seconds"],
            device=metrics["device"],
            data_checksums=metrics["data_checksums"],
            train_examples=metrics["train_examples"],
            val_examples=metrics["val_examples"],
            val_checksum=metrics["val_checksum"],
            init_checksum=metrics["init_checksum"],
            code=metrics["code"],
            lr=metrics["lr"],
        )

    @property
    def model(self) -> Classifier:
        """The best model, on the CPU and in evaluation mode."""
        return self.trained_model.model

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the logits."""
        return self.trained_model.classes

    def probabilities(self, images: Any) -> np.ndarray:
        """Return calibrated probabilities (N, classes). See `TrainedModel.probabilities`."""
        return self.trained_model.probabilities(images)

    def evaluate(
        self, data: Any = None, *, split: str = "test", transform: BatchTransform | None = None
    ) -> dict[str, Any]:
        """Return the best model's metrics. See `TrainedModel.evaluate`."""
        return self.trained_model.evaluate(data, split=split, transform=transform)

    def plot_curves(self) -> "Figure":
        """Return a figure of the loss and the accuracy by epoch."""
        from mnist_torch.visualization.model_figures import plot_curves

        return plot_curves(self.history)

    def plot_confusion_matrix(
        self, data: Any = None, *, split: str = "test", transform: BatchTransform | None = None
    ) -> "Figure":
        """Return a figure of the confusion matrix. The arguments are those of `evaluate`."""
        return self.trained_model.plot_confusion_matrix(data, split=split, transform=transform)

    def plot_errors(
        self, data: Any = None, *, split: str = "test", transform: BatchTransform | None = None
    ) -> "Figure":
        """Return a figure of the most confident misclassifications. The arguments are those of `evaluate`."""
        return self.trained_model.plot_errors(data, split=split, transform=transform)

    def plot_weights(self) -> "Figure":
        """Return a figure of the first layer's weights. See `TrainedModel.plot_weights`."""
        return self.trained_model.plot_weights()

    def __str__(self) -> str:
        return self._render_summary("text")

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self._render_summary("html")

    def _render_summary(self, format: str) -> str:
        from mnist_torch.runs.markup import Table, render_blocks

        values = {
            "test accuracy": _format_accuracy(self.test_accuracy, self.test_examples),
            "test loss": None if self.test_loss is None else f"{self.test_loss:.4f}",
            "validation accuracy": _format_accuracy(self.val_accuracy, self.val_examples),
            "training images": self.train_examples and f"{self.train_examples:,}",
            "steps": f"{self.steps:,}" + (", stopped early" if self.stopped_early else ""),
            "best step": f"{self.best_step:,}",
            "training time": f"{self.train_seconds:.1f} s on {self.device}",
        }
        rows = [[name, value] for name, value in values.items() if value]
        table = Table(format_relative_path(self.folder), ["metric", "value"], rows, MAX_CELL_WIDTH)
        return render_blocks([table], format)


def _format_accuracy(accuracy: float | None, count: int | None) -> str | None:
    if accuracy is None:
        return None
    if not count:  # a stored run may not record it
        return f"{accuracy:.2%}"
    low, high = compute_accuracy_interval(accuracy, count)
    return f"{accuracy:.2%} of {count:,} images (95% interval {low:.2%} to {high:.2%})"
