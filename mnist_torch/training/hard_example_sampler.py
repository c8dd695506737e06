"""Hard example mining: sampling training examples in proportion to their most recent loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mnist_torch.utils.device import copy_to_device

# An example's sampling weight is MIN_WEIGHT plus the excess of its loss over that of an easy example.
MIN_WEIGHT = 0.02
MAX_EXCESS_LOSS = 0.8  # limits the influence of a wrong label
EASY_LOSS_QUANTILE = 0.25
QUANTILE_STRIDE = 8  # the quantile is estimated from a subsample


class HardExampleSampler:
    """Samples one chunk of steps at a time, from unseen examples first and then by loss.

    The losses stay on the device. The host supplies only sizes and random numbers, which do not depend on them, so it
    can enqueue a chunk before the previous one has finished.

    Args:
        order: The training indices, in the order of the first epoch, on the training device.
        hard_fraction: The fraction of each chunk that is sampled by loss while unseen examples remain.
        dataset_size: The number of examples in the dataset that `order` indexes.
    """

    def __init__(self, order: Tensor, hard_fraction: float, dataset_size: int) -> None:
        self.order, self.hard_fraction, self.device = order, hard_fraction, order.device
        self.losses = torch.zeros(dataset_size, device=self.device)  # of each example, when it was last trained on
        self.seen_count = 0
        # The current chunk, which a resumed run must not sample again.
        self.chunk_start = -1
        self.indices, self.weights = order[:0], self.losses[:0]

    def sample_chunk(self, chunk_start: int, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Sample the `count` examples of the chunk that starts at step `chunk_start`.

        Returns:
            The indices, and weights with which a mean over them estimates the mean over the training set.
        """
        if chunk_start == self.chunk_start:
            return self.indices, self.weights
        hard_count = min(int(count * self.hard_fraction), self.seen_count // 2)
        unseen = self.order[self.seen_count :][: count - hard_count]
        hard, probabilities = self._sample_by_loss(count - len(unseen), rng)
        # Unseen examples are an unbiased sample. With too few of them, use inverse-probability weights as well.
        has_enough_unseen = len(unseen) >= (1 - self.hard_fraction) * count
        hard_weights = torch.zeros_like(probabilities) if has_enough_unseen else 1 / probabilities
        permutation = copy_to_device(rng.permutation(count), self.device)
        self.indices = torch.cat([unseen, hard]).index_select(0, permutation)
        self.weights = torch.cat([hard_weights.new_ones(len(unseen)), hard_weights]).index_select(0, permutation)
        self.seen_count += len(unseen)
        self.chunk_start = chunk_start
        return self.indices, self.weights

    def record_losses(self, indices: Tensor, losses: Tensor) -> None:
        """Store the training loss of each example in `indices`, which are distinct."""
        self.losses.index_copy_(0, indices.flatten(), losses.flatten())

    def _sample_by_loss(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Sample seen examples without replacement. Return their indices and inclusion probabilities."""
        if not count:
            return self.order[:0], self.losses[:0]
        seen = self.order[: self.seen_count]
        losses = self.losses.index_select(0, seen)
        easy_loss = _compute_quantile(losses[::QUANTILE_STRIDE], EASY_LOSS_QUANTILE)
        weights = MIN_WEIGHT + (losses - easy_loss).clamp(0, MAX_EXCESS_LOSS)
        # Weighted reservoir sampling: draw an exponential key with rate `weight`, and take the smallest keys.
        keys = copy_to_device(rng.standard_exponential(len(seen), np.float32), self.device) / weights
        smallest_keys, selected = keys.topk(count, largest=False, sorted=False)
        selected = selected.sort().values
        return seen[selected], -torch.expm1(-weights[selected] * smallest_keys.max())

    def state_dict(self) -> dict[str, Any]:
        return {
            "losses": self.losses,
            "rows": self.indices,
            "weights": self.weights,
            "seen": self.seen_count,
            "round": self.chunk_start,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.losses = state["losses"].to(self.device, copy=True)
        self.indices, self.weights = state["rows"].to(self.device), state["weights"].to(self.device)
        self.seen_count, self.chunk_start = state["seen"], state["round"]


def _compute_quantile(values: Tensor, fraction: float) -> Tensor:
    """Interpolate as `torch.quantile` does, but at a position that is computed on the host."""
    ordered, position = values.sort().values, fraction * (len(values) - 1)
    below = int(position)
    return ordered[below].lerp(ordered[min(below + 1, len(values) - 1)], position - below)
