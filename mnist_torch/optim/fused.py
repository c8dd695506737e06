"""SGD, Adam and AdamW on torch's fused kernels.

These call torch's functional API because constructing the first `torch.optim.Optimizer` imports TorchDynamo, which
takes over a second.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from mnist_torch.optim.protocol import Gradients


class FusedOptimizer:
    """Base class of optimizers whose state is preallocated and updated in place, as a CUDA graph requires.

    Attributes:
        state: One tensor for each parameter under each key. The keys are stored in checkpoints.
    """

    state: dict[str, list[Tensor]]

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, tensors in self.state.items():
            for tensor, stored in zip(tensors, state[key], strict=True):
                tensor.copy_(stored)


class Sgd(FusedOptimizer):
    """Equivalent to `torch.optim.SGD`."""

    def __init__(self, params: list[Tensor], lr: float = 0.1, momentum: float = 0, weight_decay: float = 0) -> None:
        self.parameters, self.lr, self.momentum, self.weight_decay = params, lr, momentum, weight_decay
        self.state = {"velocity": [torch.zeros_like(parameter) for parameter in params]}

    def update(self, gradients: Gradients, lr: Tensor) -> None:
        sgd(
            _select_used(self.parameters, gradients),
            _select_used(gradients, gradients),
            _select_used(self.state["velocity"], gradients),
            lr=lr,  # type: ignore[arg-type]
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
            fused=True,
        )


class AdamW(FusedOptimizer):
    """Equivalent to `torch.optim.AdamW`."""

    has_decoupled_weight_decay = True

    def __init__(
        self, params: list[Tensor], lr: float = 1e-3, weight_decay: float = 0.01, betas: Sequence[float] = (0.9, 0.999)
    ) -> None:
        self.parameters, self.lr, self.weight_decay, self.betas = params, lr, weight_decay, betas
        self.state = {
            "mean": [torch.zeros_like(parameter) for parameter in params],
            "square": [torch.zeros_like(parameter) for parameter in params],
            "steps": [torch.zeros((), device=parameter.device) for parameter in params],
        }

    def update(self, gradients: Gradients, lr: Tensor) -> None:
        adam(
            _select_used(self.parameters, gradients),
            _select_used(gradients, gradients),
            _select_used(self.state["mean"], gradients),
            _select_used(self.state["square"], gradients),
            [],  # AMSGrad's maxima
            _select_used(self.state["steps"], gradients),
            lr=lr,
            beta1=self.betas[0],
            beta2=self.betas[1],
            eps=1e-8,
            weight_decay=self.weight_decay,
            decoupled_weight_decay=self.has_decoupled_weight_decay,
            amsgrad=False,
            maximize=False,
            fused=True,
            capturable=lr.is_cuda,
        )


class Adam(AdamW):
    """Equivalent to `torch.optim.Adam`."""

    has_decoupled_weight_decay = False

    def __init__(
        self, params: list[Tensor], lr: float = 1e-3, weight_decay: float = 0, betas: Sequence[float] = (0.9, 0.999)
    ) -> None:
        super().__init__(params, lr, weight_decay, betas)


def match_memory_layout(gradient: Tensor | None, parameter: Tensor) -> Tensor | None:
    """Return `gradient` with the strides of `parameter`. Fused kernels are silently wrong if the strides differ."""
    if gradient is None or gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


def _select_used(items: Sequence[Any], gradients: Gradients) -> list[Any]:
    """Return the items that correspond to parameters with a gradient."""
    return [item for item, gradient in zip(items, gradients, strict=True) if gradient is not None]
