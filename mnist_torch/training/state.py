"""The resumable state of the training loop: position, history, best model and early stopping."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor, nn

from mnist_torch.metrics import ClassificationResult
from mnist_torch.runs.records import HistoryRow
from mnist_torch.training.step_metrics import StepMetrics
from mnist_torch.utils.device import copy_to_cpu


@dataclass(frozen=True)
class TrainEvent:
    """What `Trainer.train` yields after a chunk of steps."""

    metrics: StepMetrics
    history_row: HistoryRow | None = None  # if the chunk ended with a validation


@dataclass(frozen=True)
class BestModel:
    """A snapshot of the model with the highest validation accuracy."""

    step: int
    weights: dict[str, Tensor]  # on the CPU
    temperature: float | None
    val_accuracy: float | None
    probe_logits: Tensor | None  # of a custom model

    def to_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "model": self.weights,
            "temperature": self.temperature,
            "val_accuracy": self.val_accuracy,
            "trial": self.probe_logits,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["step"], stored["model"], stored["temperature"], stored["val_accuracy"], stored["trial"])


@dataclass
class TrainState:
    """Everything that the loop accumulates, apart from the model, the optimizer and the random state."""

    step: int = 0
    train_seconds: float = 0.0
    history: list[HistoryRow] = field(default_factory=list)
    best: BestModel | None = None
    validations_without_improvement: int = 0
    is_stopped: bool = False  # by a callback
    temperature: float | None = None  # of the current weights, so known only directly after a validation
    # Of the steps since the last validation.
    losses: list[float] = field(default_factory=list)
    accuracies: list[float] = field(default_factory=list)
    lr: float = 0.0

    def record_steps(self, metrics: StepMetrics) -> None:
        """Advance to the last step of `metrics`."""
        self.step, self.temperature = int(metrics.steps[-1]), None
        self.losses += metrics.loss.tolist()
        self.accuracies += metrics.accuracy.tolist()
        self.lr = float(metrics.lr[-1])

    def record_validation(self, epoch: float, result: ClassificationResult | None) -> HistoryRow:
        """Append a row to the history and return it. `result` is None if there is no validation split."""
        row: HistoryRow = {
            "step": self.step,
            "epoch": epoch,
            "train_loss": sum(self.losses) / len(self.losses),
            "train_accuracy": sum(self.accuracies) / len(self.accuracies),
            "val_loss": result.loss if result else None,
            "val_accuracy": result.accuracy if result else None,
            "lr": self.lr,
            "train_seconds": self.train_seconds,
        }
        self.history.append(row)
        self.temperature = result.fit_temperature() if result else None
        self.losses, self.accuracies = [], []
        return row

    def compare_with_best(self, val_accuracy: float | None) -> float:
        """Return the margin of `val_accuracy` over the best, which is infinite if either is unknown."""
        if val_accuracy is None or self.best is None or self.best.val_accuracy is None:
            return float("inf")
        return val_accuracy - self.best.val_accuracy

    def to_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "train_seconds": self.train_seconds,
            "history": self.history,
            "best": self.best.to_dict() if self.best else None,
            "validations_without_gain": self.validations_without_improvement,
            "is_stopped": self.is_stopped,
            "temperature": self.temperature,
            "losses": self.losses,
            "accuracies": self.accuracies,
            "lr": self.lr,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            step=stored["step"],
            train_seconds=stored["train_seconds"],
            history=stored["history"],
            best=BestModel.from_dict(stored["best"]) if stored["best"] else None,
            validations_without_improvement=stored["validations_without_gain"],
            is_stopped=stored["is_stopped"],
            temperature=stored["temperature"],
            losses=stored["losses"],
            accuracies=stored["accuracies"],
            lr=stored["lr"],
        )


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the model's state dict on the CPU."""
    return copy_to_cpu(model.state_dict(), deepcopy)
