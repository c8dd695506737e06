"""The learning-rate schedule: linear warm-up, an optional hold at the peak, then linear or cosine decay."""

import numpy as np


def compute_lr_factors(
    schedule: str, steps: np.ndarray, total_steps: int, warmup: float = 0, hold: float = 0
) -> np.ndarray:
    """Return the learning rate of each step as a fraction of the peak.

    Args:
        schedule: constant, linear or cosine. `constant` has no warm-up. With `custom`, a scheduler replaces the result.
        steps: Step indices, counted from 0.
        total_steps: The length of the run.
        warmup: The fraction of the run over which the rate rises to its peak.
        hold: The fraction of the run after which the decay starts, if that is later than the warm-up's end.
    """
    if schedule in ("constant", "custom"):
        return np.ones(len(steps))
    warmup_steps = int(warmup * total_steps)
    decay_start = max(warmup_steps, int(hold * total_steps))
    progress = np.maximum(steps - decay_start, 0) / (total_steps - decay_start)
    decay = 1 - progress if schedule == "linear" else (1 + np.cos(np.pi * progress)) / 2
    return np.where(steps < warmup_steps, (steps + 1) / (warmup_steps + 1), decay)
