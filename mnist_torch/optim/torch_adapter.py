"""An adapter that lets the training step use any `torch.optim.Optimizer`."""

from typing import Any

import torch
from torch import Tensor

from mnist_torch.errors import UserError
from mnist_torch.optim.attribute_state import AttributeState
from mnist_torch.optim.protocol import Gradients

SCHEDULER_HINT = "Pass it to fit as scheduler=lambda optimizer, total_steps: ..."


class TorchOptimizerAdapter:
    """Implements `OptimizerProtocol`. It reads the learning rate on the host, so a CUDA graph cannot capture it.

    Args:
        optimizer: The wrapped optimizer. The schedule preserves the ratios of its groups' learning rates.
        parameters: The parameters that the gradients passed to `update` belong to.

    Raises:
        UserError: If a scheduler is attached to `optimizer`.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, parameters: list[Tensor]) -> None:
        if any("initial_lr" in group for group in optimizer.param_groups):  # which every LRScheduler adds
            raise UserError(
                f"optimizer=: the optimizer has a scheduler, which would never be stepped. {SCHEDULER_HINT}"
            )
        self.optimizer, self.parameters = optimizer, parameters
        self.attributes = AttributeState(optimizer, parameters)
        self._assigned_lrs: list[float] | None = self._read_lrs()  # None once a scheduler controls them
        self.lr = max(self._assigned_lrs)
        self.lr_fractions = [lr / self.lr if lr else 0.0 for lr in self._assigned_lrs]

    def release_lr(self) -> torch.optim.Optimizer:
        """Stop setting the learning rate, and return the optimizer for a scheduler to control."""
        self._assigned_lrs = None
        return self.optimizer

    def update(self, gradients: Gradients, lr: Tensor) -> None:
        if self._assigned_lrs is not None:
            self._assign_lr(lr.item())
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = None if gradient is None else gradient.clone()  # the optimizer may modify it in place
        # A rate of 0 skips a float16 step that overflowed, also if a scheduler controls the groups' rates.
        is_skipped = self._assigned_lrs is None and not lr.item()
        scheduled_lrs = [(group, group["lr"]) for group in self.optimizer.param_groups] if is_skipped else []
        for group, scheduled_lr in scheduled_lrs:
            group["lr"] = scheduled_lr * 0
        self.optimizer.step()
        for group, scheduled_lr in scheduled_lrs:
            group["lr"] = scheduled_lr
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict() | {"attributes": self.attributes.encode()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({key: value for key, value in state.items() if key != "attributes"})
        self.attributes.restore(state["attributes"])
        if self._assigned_lrs is not None:
            self._assigned_lrs = self._read_lrs()

    def _read_lrs(self) -> list[float]:
        return [float(group.get("lr") or 0) for group in self.optimizer.param_groups]

    def _assign_lr(self, lr: float) -> None:
        if self._read_lrs() != self._assigned_lrs:
            raise UserError(
                f"optimizer=: other code changed the learning rate from {self._assigned_lrs} to {self._read_lrs()}, "
                f"and trainer.schedule would overwrite it. Write that schedule as an LRScheduler. {SCHEDULER_HINT}"
            )
        for group, fraction in zip(self.optimizer.param_groups, self.lr_fractions, strict=True):
            if fraction:
                group["lr"] = lr * fraction
        self._assigned_lrs = self._read_lrs()
