"""The `callback` argument of `fit`: user code that runs after each validation, and may log metrics or stop the run."""

from collections.abc import Mapping
from typing import Any, cast

from mnist_torch.errors import StopTraining, UserError
from mnist_torch.models.classifier import use_eval_mode
from mnist_torch.runs.records import HistoryRow
from mnist_torch.training.components import Callback
from mnist_torch.training.trainer import Trainer


def run_callback(callback: Callback, trainer: Trainer, row: HistoryRow) -> None:
    """Call `callback`, and add any dict of numbers that it returns to `row`.

    Raises:
        UserError: If the dict has a value that is not a number, or changes a built-in column.
    """
    try:
        with use_eval_mode(trainer.model):
            result = callback(dict(row), trainer.model)
    except StopTraining:
        trainer.stop()
        return
    if not isinstance(result, Mapping):
        return
    columns = cast(dict[str, Any], row)
    for key, value in result.items():
        if key not in columns:
            columns[str(key)] = _convert_metric(key, value)
        elif value != columns[key]:
            raise UserError(f"callback=: it returns {key!r}, which is a built-in column of the history. Rename it")


def _convert_metric(key: object, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"callback=: expected a number for {key!r}, got {value!r:.60}") from None
