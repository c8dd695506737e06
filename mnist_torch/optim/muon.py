"""Muon: momentum whose update matrix is approximately orthogonalized."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mnist_torch.optim.fused import AdamW, FusedOptimizer, Sgd, match_memory_layout
from mnist_torch.optim.protocol import Gradients

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # Keller Jordan's
UPDATE_RMS = 0.1  # upper bound on the RMS of an update, relative to the learning rate, for a matrix of any shape
CHANNELS_LAST_ORDER = (0, 2, 3, 1)


class Muon(FusedOptimizer):
    """Muon for the hidden layers' weights, and AdamW for the first layer, the last layer and all vectors.

    `torch.optim.Muon` rejects convolution weights and computes in bfloat16, which most CPUs emulate.

    Args:
        params: The parameters, in layer order.
        lr: The peak learning rate.
        momentum: Muon's Nesterov momentum.
        weight_decay: Decoupled weight decay, for both optimizers.
        betas: AdamW's betas.
        adamw_share: AdamW's learning rate as a fraction of `lr`.
        has_frozen_stem: Whether a frozen layer precedes `params`, so that their first matrix is a hidden layer's.
    """

    def __init__(
        self,
        params: list[Tensor],
        lr: float = 0.01,
        momentum: float = 0.9,
        weight_decay: float = 0.01,
        betas: Sequence[float] = (0.8, 0.9),
        adamw_share: float = 1,
        *,
        has_frozen_stem: bool = False,
    ) -> None:
        self.lr, self.momentum, self.adamw_lr_fraction = lr, momentum, adamw_share
        matrix_indices = [index for index, parameter in enumerate(params) if parameter.ndim > 1]
        self.muon_indices = matrix_indices[:-1] if has_frozen_stem else matrix_indices[1:-1]
        self.adamw_indices = [index for index in range(len(params)) if index not in self.muon_indices]
        matrices = [params[index] for index in self.muon_indices]
        self.adamw = AdamW([params[index] for index in self.adamw_indices], lr, weight_decay, betas)
        self.sgd = Sgd(matrices, lr, momentum=0, weight_decay=weight_decay)  # applies all updates in one kernel
        self.state = self.adamw.state | {"velocity": [torch.zeros_like(matrix) for matrix in matrices]}

    def update(self, gradients: Gradients, lr: Tensor) -> None:
        self.adamw.update([gradients[index] for index in self.adamw_indices], lr * self.adamw_lr_fraction)
        muon_gradients = [gradients[index] for index in self.muon_indices]
        self.sgd.update(list(map(self._compute_direction, muon_gradients, self.state["velocity"])), lr)

    def _compute_direction(self, gradient: Tensor | None, velocity: Tensor) -> Tensor | None:
        if gradient is None:
            return None
        velocity.lerp_(gradient, 1 - self.momentum)
        nesterov = gradient.lerp(velocity, self.momentum)
        dimensions = tuple(range(nesterov.ndim))
        memory_order = CHANNELS_LAST_ORDER if nesterov.ndim == 4 else dimensions  # makes `flatten` a view
        permuted = nesterov.permute(memory_order)
        matrix = permuted.flatten(1)
        direction = orthogonalize_matrix(matrix, UPDATE_RMS * max(matrix.shape) ** 0.5)
        return match_memory_layout(direction.reshape_as(permuted).movedim(dimensions, memory_order), velocity)


def orthogonalize_matrix(matrix: Tensor, singular_value: float) -> Tensor:
    """Move all singular values of `matrix` toward `singular_value`, with three Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T, singular_value).T  # the transpose has the smaller Gram matrix
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for scale in (1, 1, singular_value):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=b, alpha=c)  # P = b G + c G G
        matrix = matrix.addmm(polynomial, matrix, beta=a * scale, alpha=scale)  # scale (a X + P X)
    return matrix
