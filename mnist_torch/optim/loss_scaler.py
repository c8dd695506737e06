"""Dynamic loss scaling for `trainer.precision=float16`, in which small gradients would underflow."""

import math

import torch
from torch import Tensor, nn

from mnist_torch.optim.protocol import Gradients

INITIAL_SCALE = 2.0**12  # under `torch.amp.GradScaler`'s, as a short run cannot spare the steps to back off from that
MAX_SCALE = 2.0**64  # zero gradients never overflow, and an infinite scale could not be halved
GROWTH_INTERVAL = 2000  # steps without an overflow, after which the scale doubles


class LossScaler:
    """Like `torch.amp.GradScaler`, but with no host synchronization, so that a CUDA graph can replay it.

    A step that overflows halves the scale, and is applied with zero gradients and a zero learning rate.
    """

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), INITIAL_SCALE, device=device)
        self.finite_step_count = torch.zeros((), device=device)

    def unscale(self, gradients: Gradients, lr: Tensor) -> tuple[Gradients, Tensor]:
        """Return the true gradients and the learning rate to apply, and update the scale."""
        used = [gradient for gradient in gradients if gradient is not None]
        is_finite = nn.utils.get_total_norm(used, math.inf).isfinite()
        unscaled = [None if gradient is None else (gradient / self.scale).where(is_finite, 0) for gradient in gradients]

        self.finite_step_count.add_(1).mul_(is_finite)
        should_grow = self.finite_step_count >= GROWTH_INTERVAL
        self.finite_step_count.mul_(~should_grow)
        self.scale.mul_((1.0 + should_grow).where(is_finite, 0.5)).clamp_(max=MAX_SCALE)
        return unscaled, lr * is_finite

    def state_dict(self) -> dict[str, Tensor]:
        return {"scale": self.scale, "finite_step_count": self.finite_step_count}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.scale.copy_(state["scale"])
        self.finite_step_count.copy_(state["finite_step_count"])
