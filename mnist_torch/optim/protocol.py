"""The interface between the training step and an optimizer."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

Gradients = Sequence[Tensor | None]  # None for a parameter that the step did not use, which is then not updated
OptimizerFactory = Callable[[list[Tensor]], torch.optim.Optimizer]  # the `optimizer` argument of `fit`


class OptimizerProtocol(Protocol):
    """An optimizer that takes its gradients and learning rate as arguments.

    Attributes:
        lr: The peak learning rate, which the schedule scales.
    """

    lr: float

    def update(self, gradients: Gradients, lr: Tensor) -> None:
        """Update the parameters in place, without modifying `gradients`."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
