"""Which of a run's validated models is saved as `best.pt`.

The maximum of many accuracies on a small validation set is mostly sampling noise, and overestimates the model.
"""

from dataclasses import replace
from enum import Enum

from mnist_torch.config.compose import RunRequest
from mnist_torch.config.schema import Config
from mnist_torch.runs.intervals import SMALL_SAMPLE_COUNT, compute_accuracy_interval
from mnist_torch.training.state import TrainState


class SelectionRule(Enum):
    """The values are stored in checkpoints."""

    MOST_ACCURATE = "most_accurate"  # a tie goes to the later model
    LAST = "last"
    LAST_UNLESS_WORSE = "last_unless_worse"  # than the initial model of `init=`, by more than sampling noise


def choose_selection_rule(request: RunRequest, val_count: int) -> SelectionRule:
    """Select by validation accuracy if there are enough samples, or if `keep_last=false` or `patience` asks for it."""
    trainer = request.config.trainer
    if trainer.keep_last:
        return SelectionRule.LAST
    if _is_default_for_small_set(request, val_count) and not trainer.patience:
        return SelectionRule.LAST_UNLESS_WORSE
    return SelectionRule.MOST_ACCURATE


def unset_default_keep_last(request: RunRequest, val_count: int) -> Config:
    """Return the config to store. A run that is repeated from it would take `keep_last=false` as a request."""
    config = request.config
    if not _is_default_for_small_set(request, val_count):
        return config
    return replace(config, trainer=replace(config.trainer, keep_last=None))


def _is_default_for_small_set(request: RunRequest, val_count: int) -> bool:
    keep_last = request.config.trainer.keep_last
    is_set = keep_last or (keep_last is False and "trainer.keep_last" in request.explicit_keys)
    return 0 < val_count < SMALL_SAMPLE_COUNT and not is_set


def should_replace_best(
    rule: SelectionRule, state: TrainState, val_accuracy: float | None, val_count: int, is_last_validation: bool
) -> bool:
    """Return whether the model that has just scored `val_accuracy` on `val_count` samples becomes the best."""
    best = state.best
    if best is None or best.val_accuracy is None or val_accuracy is None or rule is SelectionRule.LAST:
        return True
    if rule is SelectionRule.MOST_ACCURATE:
        return val_accuracy >= best.val_accuracy
    if best.step:
        return True
    # The initial model stays the best until it is compared, once, with the last.
    return is_last_validation and best.val_accuracy <= compute_accuracy_interval(val_accuracy, val_count)[1]
