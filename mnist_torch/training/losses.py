"""The loss function: cross-entropy, or the one passed to `fit`."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mnist_torch.errors import UserError, validate_option

LossFunction = Callable[[Tensor, Tensor], Tensor]  # (logits, targets) -> a scalar
CustomLoss = LossFunction | Callable[[Tensor, Tensor, nn.Module], Tensor]  # which may also take the model
EXPECTED_LOSS = "a function from (logits, labels) to a scalar tensor that depends on the logits"


def build_loss_function(
    custom_loss: CustomLoss | None,
    label_smoothing: float | None,
    device: torch.device,
    model: nn.Module | None = None,
    class_weights: np.ndarray | None = None,
) -> LossFunction:
    """Return the loss function of the step, which validates what user code returns.

    Args:
        custom_loss: The `loss` argument of `fit`, or None for cross-entropy. A module is copied to `device`.
        label_smoothing: Applies to cross-entropy only, as `class_weights` does.
        device: The training device.
        model: The third argument of a custom loss that takes one.
        class_weights: The weight of each class.

    Raises:
        UserError: If `custom_loss` is a class or is not callable.
    """
    if isinstance(custom_loss, nn.Module):
        custom_loss = copy.deepcopy(custom_loss).to(device)
    if isinstance(custom_loss, type):
        raise UserError(
            f"loss=: expected {EXPECTED_LOSS}, got the class {custom_loss.__name__}. Pass an instance of it"
        )
    if custom_loss is not None and not callable(custom_loss):
        raise UserError(f"loss=: expected {EXPECTED_LOSS}, got a {type(custom_loss).__name__}")
    weight = None if class_weights is None else torch.tensor(class_weights, dtype=torch.float32, device=device)
    cross_entropy = partial(F.cross_entropy, weight=weight, label_smoothing=label_smoothing or 0)
    extra_arguments = [model] if custom_loss and _has_model_parameter(custom_loss) else []

    def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
        if not isinstance(logits, Tensor):
            raise UserError(f"model: expected only logits in training mode, but it returns a {type(logits).__name__}")
        if custom_loss is None:
            return cross_entropy(logits, targets)
        return _validate_loss(custom_loss(logits, targets, *extra_arguments))  # type: ignore[arg-type]

    return compute_loss


def resolve_class_weights(setting: str | list[float], train_labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the weights for `trainer.class_weights`, scaled to a mean of 1 over the training samples.

    Raises:
        UserError: If a list does not have one weight for each class, or gives every training sample the weight 0.
    """
    counts = np.bincount(train_labels, minlength=class_count)
    weights = 1 / counts.clip(1) if isinstance(setting, str) else np.array(setting, float)
    validate_option(
        len(weights) == class_count, "trainer.class_weights", setting, f"{class_count} weights, one a class"
    )
    validate_option(weights @ counts > 0, "trainer.class_weights", setting, "a weight over 0 for some training class")
    return weights * (len(train_labels) / (weights @ counts))


def check_loss_dependencies(loss: Tensor, parameters: list[Tensor]) -> None:
    """Reject a custom loss that depends on trainable tensors which the optimizer does not update.

    Raises:
        UserError: If the autograd graph of `loss` has a leaf outside `parameters`.
    """
    trained_ids, visited, pending = set(map(id, parameters)), set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        pending += [child for child, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, nn.Parameter) and id(leaf) not in trained_ids:
            raise UserError(
                f"loss=: it uses a parameter of shape {tuple(leaf.shape)} that is not trained, so that term would have "
                "no effect on it. fit trains a copy of model=; to penalize that, write loss(logits, labels, model). "
                "Put a parameter that should be learned in the model, and detach one that should stay constant"
            )


def _has_model_parameter(loss: Callable[..., Tensor]) -> bool:
    """A third parameter with a default, such as a focal loss's gamma, is not the model unless it is named so."""
    with suppress(ValueError, IndexError):  # a built-in has no signature
        third = list(inspect.signature(loss.forward if isinstance(loss, nn.Module) else loss).parameters.values())[2]
        is_positional = third.kind in (third.POSITIONAL_ONLY, third.POSITIONAL_OR_KEYWORD)
        return is_positional and (third.default is third.empty or third.name == "model")
    return False


def _validate_loss(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise UserError(f"loss=: expected {EXPECTED_LOSS}, got a {type(loss).__name__}")
    if loss.numel() != 1:
        raise UserError(f"loss=: expected {EXPECTED_LOSS}, got shape {tuple(loss.shape)}. Reduce it with .mean()")
    if not loss.requires_grad:
        raise UserError(f"loss=: expected {EXPECTED_LOSS}, got a tensor of shape {tuple(loss.shape)} with no gradient")
    return loss
