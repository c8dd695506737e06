"""One training step: forward pass, loss, gradients, update.

This is the only step. The CPU calls it, CUDA replays it as a graph, and `trainer.compile` compiles its forward pass.
Its shapes are fixed and it never synchronizes with the host.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mnist_torch.models.classifier import Classifier
from mnist_torch.optim.fused import match_memory_layout
from mnist_torch.optim.gradient_clipping import clip_gradients
from mnist_torch.optim.loss_scaler import LossScaler
from mnist_torch.optim.protocol import Gradients, OptimizerProtocol
from mnist_torch.optim.weight_average import WeightAverage
from mnist_torch.training.batch_buffer import BatchBuffer
from mnist_torch.training.losses import LossFunction


def forward(model: Classifier, loss_function: LossFunction, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits (B, classes) and the scalar loss, for images (B, 1, H, W) in [0, 1]."""
    logits = model(images)
    return logits, loss_function(logits, targets)


@dataclass(eq=False)
class TrainStep:
    """A callable that trains `model` on the current batch of `batches`."""

    model: Classifier
    parameters: list[Tensor]  # the trainable ones
    optimizer: OptimizerProtocol
    loss_function: LossFunction
    batches: BatchBuffer  # supplies each step's batch and learning rate, and collects its logits
    forward: Callable[..., tuple[Tensor, Tensor]] = forward  # or a compiled or autocast version of it
    loss_scaler: LossScaler | None = None  # trainer.precision=float16
    max_gradient_norm: float | None = None  # trainer.grad_clip_norm
    weight_average: WeightAverage | None = None  # trainer.ema_decay
    gradients: Gradients = ()  # of the last step, before clipping; a CUDA graph rewrites the same memory

    def __call__(self) -> None:
        images, targets = self.batches.read_batch()
        logits, loss = self.forward(self.model, self.loss_function, images, targets)
        if self.loss_scaler:
            loss = loss * self.loss_scaler.scale
        # As with `loss.backward()`, a parameter of a custom model that did not affect the loss gets None.
        gradients: Gradients = torch.autograd.grad(
            loss, self.parameters, allow_unused=True, materialize_grads=not self.model.spec.is_custom
        )
        with torch.no_grad():
            lr = self.batches.read_lr()
            if self.loss_scaler:
                gradients, lr = self.loss_scaler.unscale(gradients, lr)
            self.gradients = list(map(match_memory_layout, gradients, self.parameters))
            self.optimizer.update(clip_gradients(self.gradients, self.max_gradient_norm), lr)
            if self.weight_average:
                self.weight_average.update()
            self.batches.advance(logits)
