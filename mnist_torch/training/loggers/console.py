"""Console output of a run: a header, a line for each validation, the result, and a progress bar on a terminal."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mnist_torch.config.adjustments import ConfigAdjustment
from mnist_torch.runs.intervals import SMALL_SAMPLE_COUNT, compute_accuracy_interval
from mnist_torch.runs.records import HistoryRow, RunMetrics
from mnist_torch.training.loggers.diagnostics import warn_if_test_accuracy_is_low
from mnist_torch.training.loggers.header import format_header
from mnist_torch.training.state import TrainEvent
from mnist_torch.utils.console import format_shell_command, print_message

EPOCH_TOLERANCE = 1e-9


class ConsoleLogger:
    """Prints the progress of a run to stdout.

    Args:
        quiet: Print nothing but warnings, which go to stderr.
    """

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self._progress_bar: tqdm[Any] | None = None

    def print_line(self, line: str) -> None:
        """Print `line` unless the logger is quiet."""
        if not self.quiet:
            print_message(line)

    def log_start(
        self,
        settings: dict[str, Any],
        adjustments: Sequence[ConfigAdjustment],
        dataset_title: str,
        parameter_count: int,
        step: int,
        total_steps: int,
    ) -> None:
        """Print the header, and open the progress bar on a terminal. The arguments are those of `format_header`."""
        for line in format_header(settings, adjustments, dataset_title, parameter_count, step, total_steps):
            self.print_line(line)
        with suppress(AttributeError, ValueError):  # stdout is None, or closed
            if not self.quiet and sys.stdout.isatty():
                self._progress_bar = tqdm(total=total_steps, initial=step, unit="step", leave=False, file=sys.stdout)

    def log_event(self, event: TrainEvent) -> None:
        """Advance the progress bar, and print a line if the event includes a validation."""
        if self._progress_bar is not None:
            self._progress_bar.set_postfix_str(f"loss {event.metrics.loss.mean():.4f}", refresh=False)
            self._progress_bar.update(len(event.metrics.steps))
        if event.history_row is None:
            return
        if self._progress_bar is not None:
            self._progress_bar.clear()
        self.print_line(_format_history_row(event.history_row))

    def close(self) -> None:
        """Remove the progress bar."""
        if self._progress_bar is not None:
            self._progress_bar.close()

    def log_result(
        self,
        metrics: RunMetrics,
        last_row: HistoryRow,
        run_directory: Path,
        is_selected: bool = False,
        is_stopped: bool = False,
    ) -> None:
        """Print the final accuracies, the training time and the location of the run.

        Args:
            metrics: The run's metrics.
            last_row: The last row of its history.
            run_directory: Its directory.
            is_selected: Whether its validation accuracy is the best of several.
            is_stopped: Whether a callback stopped it.
        """
        if metrics["stopped_early"]:
            cause = "the callback raised StopTraining" if is_stopped else "validation had stopped improving"
            self.print_line(f"stopped early after step {metrics['steps']:,}: {cause}")
        if metrics["best_step"] == 0:
            self.print_line("training did not improve on the initial model, so best.pt contains that model")
        self.print_line(_format_accuracies(metrics, is_selected))
        warn_if_test_accuracy_is_low(metrics, last_row)
        self.print_line(f"trained in {metrics['train_seconds']:.2f} s on {metrics['device']}")
        relative_path = format_relative_path(run_directory)
        self.print_line(f"run directory: {relative_path}")
        self.print_line(f"curves: {format_shell_command(['tensorboard', '--logdir', relative_path])}")


def format_relative_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside it, and otherwise unchanged."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _format_history_row(row: HistoryRow) -> str:
    line = f"epoch {_format_epoch(row):>6}  loss {row['train_loss']:.4f}  accuracy {row['train_accuracy']:.2%}"
    if row["val_accuracy"] is not None:
        line += f"  val loss {row['val_loss']:.4f}  val accuracy {row['val_accuracy']:.2%}"
    return line


def _format_epoch(row: HistoryRow) -> str:
    """Return an integer for the step that completes an epoch, whose batch may extend into the next epoch."""
    completed_epochs, fraction = divmod(row["epoch"], 1)
    epochs_per_step = row["epoch"] / row["step"]
    if completed_epochs and fraction < epochs_per_step - EPOCH_TOLERANCE:
        return f"{completed_epochs:.0f}"
    return f"{row['epoch']:.2f}"


def _format_accuracies(metrics: RunMetrics, is_selected: bool) -> str:
    test_accuracy, val_accuracy, val_count = metrics["test_accuracy"], metrics["val_accuracy"], metrics["val_examples"]
    line = "no test images"
    if test_accuracy is not None:
        line = f"test accuracy {test_accuracy:.2%} on {metrics['test_examples']:,} images"
        line += _format_interval(test_accuracy, metrics["test_examples"])
    if val_accuracy is None:
        return line
    details = ""
    if val_count and val_count < SMALL_SAMPLE_COUNT:
        details = f" on {val_count:,} images{_format_interval(val_accuracy, val_count)}"
        details += "; an overestimate, as the model was selected on them" if is_selected else ""
    return f"{line} (validation {val_accuracy:.2%}{details})"


def _format_interval(accuracy: float, count: int) -> str:
    if count >= SMALL_SAMPLE_COUNT:
        return ""
    low, high = compute_accuracy_interval(accuracy, count)
    return f", 95% interval {low:.1%} to {high:.1%}"
