"""`trainer.ema_decay`: an exponential moving average of the weights."""

from typing import Any

import torch
from torch import Tensor, nn


class WeightAverage:
    """Averages a model's trainable parameters and its batch-norm statistics, in place on their device.

    The average is bias-corrected as Adam's moments are, so that it excludes the initial weights however short the run.

    Args:
        model: The model that is being trained.
        decay: The weight of the previous average in each update.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.averages = [tensor.detach().clone() for tensor in self._list_tensors()]
        self.total_weight = torch.zeros((), device=self.averages[0].device)  # 1 + decay + decay**2 + ...

    def update(self) -> None:
        """Include the current weights."""
        fraction = self.total_weight.mul_(self.decay).add_(1).reciprocal()
        for average, tensor in zip(self.averages, self._list_tensors(), strict=True):
            average.lerp_(tensor, fraction)

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the values of the model's weights and of the averages."""
        for average, tensor in zip(self.averages, self._list_tensors(), strict=True):
            previous = tensor.clone()
            tensor.copy_(average)
            average.copy_(previous)

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": [average.clone() for average in self.averages], "total_weight": self.total_weight}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.total_weight.copy_(state["total_weight"])
        for average, stored in zip(self.averages, state["tensors"], strict=True):
            average.copy_(stored)

    def _list_tensors(self) -> list[Tensor]:
        parameters: list[Tensor] = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        return parameters + [buffer for name, buffer in self.model.named_buffers() if ".running_" in name]
