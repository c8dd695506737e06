"""Building the `TrainStep`: its optimizer, loss, precision and buffers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mnist_torch.data.batch_transform import ValidatedTransform
from mnist_torch.errors import UserError
from mnist_torch.models.classifier import Classifier
from mnist_torch.models.factory import has_frozen_stem
from mnist_torch.optim.factory import build_custom_optimizer, build_optimizer
from mnist_torch.optim.loss_scaler import LossScaler
from mnist_torch.optim.weight_average import WeightAverage
from mnist_torch.training.batch_buffer import BatchBuffer
from mnist_torch.training.compilation import compile_function
from mnist_torch.training.components import UserComponents
from mnist_torch.training.losses import build_loss_function, check_loss_dependencies
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.training.step import TrainStep, forward

ForwardFunction = Callable[..., tuple[Tensor, Tensor]]


def build_step(
    model: Classifier, schedule: BatchSchedule, components: UserComponents, class_weights: np.ndarray | None = None
) -> TrainStep:
    """Build the step for a model that is on the device of the schedule's dataset.

    Raises:
        UserError: If the model has nothing to train, or a component is invalid.
    """
    trainer, device, class_count = schedule.config.trainer, schedule.dataset.data.device, len(model.spec.classes)
    loss_function = build_loss_function(components.loss, trainer.label_smoothing, device, model, class_weights)
    parameters: list[Tensor] = [parameter for parameter in model.net.parameters() if parameter.requires_grad]
    if not parameters:
        raise UserError("the model has no parameters to train: all have requires_grad=False")
    if components.optimizer:
        optimizer = build_custom_optimizer(components.optimizer, parameters)
    else:
        optimizer = build_optimizer(schedule.config.optimizer, parameters, has_frozen_stem(model))
    transform = None if components.transform is None else ValidatedTransform(components.transform, class_count, device)

    forward_function = compile_function(forward, device) if trainer.compile else forward
    if trainer.precision != "float32":
        forward_function = _wrap_in_autocast(forward_function, device, getattr(torch, trainer.precision))
    if components.loss is not None:
        forward_function = _check_first_loss(forward_function, parameters)
    return TrainStep(
        model,
        parameters,
        optimizer,
        loss_function,
        BatchBuffer(schedule, class_count, optimizer.lr, transform),
        forward_function,
        loss_scaler=LossScaler(device) if trainer.precision == "float16" else None,
        max_gradient_norm=trainer.grad_clip_norm,
        weight_average=None if trainer.ema_decay is None else WeightAverage(model, trainer.ema_decay),
    )


def _wrap_in_autocast(function: ForwardFunction, device: torch.device, dtype: torch.dtype) -> ForwardFunction:
    def run_with_autocast(*arguments: Any) -> tuple[Tensor, Tensor]:
        with torch.autocast(device.type, dtype, cache_enabled=False):  # a CUDA graph cannot use the weight cache
            return function(*arguments)

    return run_with_autocast


def _check_first_loss(function: ForwardFunction, parameters: list[Tensor]) -> ForwardFunction:
    is_checked = False

    def run_with_check(*arguments: Any) -> tuple[Tensor, Tensor]:
        nonlocal is_checked
        logits, loss = function(*arguments)
        if not is_checked:
            check_loss_dependencies(loss, parameters)
            is_checked = True
        return logits, loss

    return run_with_check
