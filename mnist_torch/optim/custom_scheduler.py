"""The `scheduler` argument of `fit`: a torch `LRScheduler` in place of `trainer.schedule`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from mnist_torch.errors import UserError, get_first_line
from mnist_torch.optim.protocol import OptimizerProtocol
from mnist_torch.optim.torch_adapter import TorchOptimizerAdapter

SchedulerFactory = Callable[[torch.optim.Optimizer, int], LRScheduler]  # (optimizer, total_steps)
EXPECTED_FACTORY = "a function from (optimizer, total_steps) to a torch.optim.lr_scheduler.LRScheduler"


class _HyperparameterProxy(torch.optim.Optimizer):
    """Presents a fused optimizer to a scheduler, which may also cycle its momentum, as `OneCycleLR` does."""

    def __init__(self, optimizer: OptimizerProtocol, parameters: list[Tensor]) -> None:
        self.fused_optimizer = optimizer
        self.momentum_key = "momentum" if hasattr(optimizer, "momentum") else "betas"
        super().__init__(parameters, {"lr": optimizer.lr, self.momentum_key: getattr(optimizer, self.momentum_key)})

    def step(self, closure: Any = None) -> Any:
        """Pass the scheduled momentum on. The training step passes the learning rate."""
        setattr(self.fused_optimizer, self.momentum_key, self.param_groups[0][self.momentum_key])


class CustomScheduler:
    """Steps a user's scheduler after each update, or `ReduceLROnPlateau` after each validation.

    Args:
        factory: The `scheduler` argument of `fit`.
        optimizer: The run's optimizer.
        parameters: Its parameters.
        total_steps: The length of the run.

    Raises:
        UserError: If `factory` does not return a scheduler of the optimizer that it receives.
    """

    def __init__(
        self, factory: SchedulerFactory, optimizer: OptimizerProtocol, parameters: list[Tensor], total_steps: int
    ) -> None:
        if isinstance(optimizer, TorchOptimizerAdapter):
            self.optimizer = optimizer.release_lr()
        else:
            self.optimizer = _HyperparameterProxy(optimizer, parameters)
        try:
            self.scheduler = factory(self.optimizer, total_steps)
        except TypeError as error:
            raise UserError(f"scheduler=: expected {EXPECTED_FACTORY}. It failed: {get_first_line(error)}") from error
        if not isinstance(self.scheduler, LRScheduler):
            raise UserError(f"scheduler=: expected {EXPECTED_FACTORY}, got a {type(self.scheduler).__name__}")
        if self.scheduler.optimizer is not self.optimizer:
            raise UserError("scheduler=: the scheduler controls another optimizer. Build it on the function's argument")

    @property
    def requires_validation(self) -> bool:
        return isinstance(self.scheduler, ReduceLROnPlateau)

    def prepare_update(self) -> float:
        """Return the learning rate of the next update; of several parameter groups, the highest."""
        if isinstance(self.optimizer, _HyperparameterProxy):
            self.optimizer.step()
        return max(float(group["lr"]) for group in self.optimizer.param_groups)

    def record_update(self) -> None:
        if not self.requires_validation:
            self.scheduler.step()

    def record_validation(self, loss: float, accuracy: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(loss if self.scheduler.mode == "min" else accuracy)

    def state_dict(self) -> dict[str, Any]:
        groups = [
            {key: value for key, value in group.items() if key != "params"} for group in self.optimizer.param_groups
        ]
        return {"scheduler": self.scheduler.state_dict(), "param_groups": groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(_restore_counters(state["scheduler"], self.scheduler.state_dict()))
        for group, stored in zip(self.optimizer.param_groups, state["param_groups"], strict=True):
            group.update(stored)


def _restore_counters(stored: Any, current: Any) -> Any:
    """A checkpoint stores a `Counter`, such as the milestones of `MultiStepLR`, as a dict. `current` has the types."""
    if isinstance(current, Counter):
        return Counter(stored)
    if isinstance(stored, dict) and isinstance(current, dict):
        return {key: _restore_counters(value, current.get(key)) for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        return list(map(_restore_counters, stored, current))
    return stored
