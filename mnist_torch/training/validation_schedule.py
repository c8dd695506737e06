"""When a run validates, and which validations count toward early stopping."""

import math
from fractions import Fraction

from mnist_torch.training.sampler import BatchSchedule

# A run with short epochs validates after this many samples, or sooner to reach this many validations.
MIN_SAMPLES_PER_VALIDATION = 10_000
MIN_VALIDATION_COUNT = 20


class ValidationSchedule:
    """Validation follows each epoch, or several epochs if they are short, and the last step.

    Args:
        schedule: The run's batch schedule.
        validates_every_epoch: Whether to validate after each epoch however short, and count every validation toward
            early stopping. Part of the stored state.
    """

    def __init__(self, schedule: BatchSchedule, validates_every_epoch: bool = False) -> None:
        self.total_steps, self.validates_every_epoch = schedule.total_steps, validates_every_epoch
        self.interval: Fraction = schedule.steps_per_epoch
        self.early_stopping_start = 0.0
        if not validates_every_epoch:
            epochs_for_samples = MIN_SAMPLES_PER_VALIDATION / len(schedule.train_indices)
            epochs_for_count = schedule.total_steps / schedule.steps_per_epoch // MIN_VALIDATION_COUNT
            self.interval *= max(1, math.ceil(min(epochs_for_samples, epochs_for_count)))
            trainer = schedule.config.trainer
            warmup_steps = 0 if trainer.schedule == "constant" else trainer.warmup * schedule.total_steps
            self.early_stopping_start = max(warmup_steps, trainer.min_steps)

    def get_next_step(self, step: int) -> int:
        """Return the first step after `step` that ends with a validation."""
        return min(math.ceil((step // self.interval + 1) * self.interval), self.total_steps)

    def is_early_stopping_active(self, step: int) -> bool:
        """Return whether `step` counts toward `trainer.patience`: only after warm-up and `trainer.min_steps`."""
        return step > self.early_stopping_start
