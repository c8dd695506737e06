"""The `transform` argument of `fit` and `evaluate`: user code that is applied to each batch."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mnist_torch.errors import UserError

BatchTransform = Callable[[Tensor, Tensor], Any]  # (images, labels) -> (images, labels or soft targets)
EXPECTED_TRANSFORM = "a function from (images, labels) to (images, labels or soft targets)"


class ValidatedTransform:
    """Applies a user's transform to the real samples of a batch, and validates its result.

    Args:
        transform: The user's function or module. A module is copied to `device`.
        class_count: The number of classes.
        device: The device of the batches.

    Raises:
        UserError: If `transform` does not take two arguments.
    """

    def __init__(self, transform: BatchTransform, class_count: int, device: torch.device) -> None:
        is_module = isinstance(transform, nn.Module)
        try:
            inspect.signature(transform.forward if isinstance(transform, nn.Module) else transform).bind(None, None)
        except TypeError:
            raise UserError(
                f"transform=: expected {EXPECTED_TRANSFORM}, got {transform!r:.60}. Use torchvision.transforms.v2, "
                "or write lambda images, labels: (f(images), labels)"
            ) from None
        self.transform = copy.deepcopy(transform).to(device) if is_module else transform  # type: ignore[attr-defined]
        self.class_count = class_count

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return float images of the same shape, and int64 labels (B,) or float targets (B, classes)."""
        result = self.transform(images.clone(), labels.clone())  # it may work in place
        if not (isinstance(result, tuple | list) and len(result) == 2 and all(map(torch.is_tensor, result))):
            raise UserError(f"transform=: expected {EXPECTED_TRANSFORM}, but it returns a {type(result).__name__}")
        new_images, targets = (tensor.as_subclass(Tensor) for tensor in result)
        if new_images.shape != images.shape or not new_images.is_floating_point():
            raise UserError(
                f"transform=: expected float images of shape {tuple(images.shape)}, as validation has, got "
                f"{new_images.dtype} of shape {tuple(new_images.shape)}"
            )
        if targets.shape == labels.shape and not targets.is_floating_point():
            self._validate_labels(targets)
            return new_images.float(), targets.long()
        if targets.shape == (len(labels), self.class_count):
            return new_images.float(), targets.float()
        raise UserError(
            f"transform=: expected integer labels ({len(labels)},) or soft targets ({len(labels)}, {self.class_count})"
            f", got {targets.dtype} of shape {tuple(targets.shape)}"
        )

    def _validate_labels(self, labels: Tensor) -> None:
        """On CUDA, a label that is out of range would fail a device-side assertion, which disables the device."""
        lowest, highest = map(int, labels.aminmax())
        if lowest < 0 or highest >= self.class_count:
            raise UserError(f"transform=: expected labels from 0 to {self.class_count - 1}, got {lowest} to {highest}")
