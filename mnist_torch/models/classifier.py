"""`Classifier`, a network with its input normalization, and `ModelSpec`, from which it can be rebuilt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

import torch
from torch import Tensor, nn

from mnist_torch.errors import UserError
from mnist_torch.models import BUILT_IN_ARCHITECTURES

NORMALIZATIONS = ("none", "center", "standardize")
MIN_PROBABILITY = 1e-30  # keeps the logarithm of a softmax that underflows, and its gradient, finite


@dataclass(frozen=True)
class ModelSpec:
    """Everything but the weights that is needed to rebuild a model. The `blueprint` entry of a checkpoint."""

    settings: dict[str, Any]  # the `model` section of the config
    image_size: tuple[int, int]
    classes: list[str]
    mean: float = 0.0  # of the training pixels
    std: float = 1.0
    has_replaced_head: bool = False  # a custom network whose last layer was resized to `classes`

    @property
    def is_custom(self) -> bool:
        """Whether the network is given by `model._target_` or by `fit(model=...)`."""
        return "_target_" in self.settings

    @property
    def is_built_in(self) -> bool:
        """Whether the network is part of this package. An architecture that a user registers is not."""
        return self.settings.get("architecture") in BUILT_IN_ARCHITECTURES

    def check_image_size(self, image_size: tuple[int, int], model_name: object) -> None:
        """Raise a `UserError` that names the model unless it takes images of `image_size`."""
        if image_size != self.image_size:
            raise UserError(
                f"{model_name} takes images of {self.image_size} pixels, and the data has images of {image_size}. "
                "Only handwriting is rescaled, and only for a model of handwriting"
            )

    def to_dict(self) -> dict[str, Any]:
        return {
            "settings": self.settings,
            "image_size": self.image_size,
            "classes": self.classes,
            "mean": self.mean,
            "std": self.std,
            "new_head": self.has_replaced_head,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        height, width = stored["image_size"]
        return cls(
            stored["settings"], (height, width), stored["classes"], stored["mean"], stored["std"], stored["new_head"]
        )


class InputLayout(Enum):
    """The shape in which a network takes a batch. They are tried in this order."""

    IMAGES = "(B, 1, H, W)"
    FLAT = "(B, H W)"  # for a network that starts with nn.Linear
    ROWS = "(B, H, W)"  # for a recurrent network

    def reshape_images(self, images: Tensor) -> Tensor:
        """Reshape images (B, 1, H, W) to this layout."""
        if self is InputLayout.FLAT:
            return images.flatten(1)
        return images.squeeze(1) if self is InputLayout.ROWS else images


@dataclass(frozen=True)
class NetworkInterface:
    """A network's conventions, which `inspection.inspect_network` finds by running it."""

    input_layout: InputLayout = InputLayout.IMAGES
    has_softmax_in_eval: bool = False  # whether it returns probabilities in evaluation mode
    has_softmax_in_training: bool = False
    bytes_per_image: int = 1  # of activations, from which evaluation batch sizes are chosen


class Classifier(nn.Module):
    """Maps images (B, 1, H, W) in [0, 1] to logits (B, classes).

    Normalization is part of the model, so training, evaluation, prediction and export cannot disagree about it.
    `factory.build_model` creates one from a spec.

    Args:
        spec: Supplies the normalization.
        net: The network.
        interface: How to pass it images, and how to get logits from its output.
    """

    trained_model: Any = None  # the TrainedModel that wraps it, so that `classify(result.model, ...)` works

    def __init__(self, spec: ModelSpec, net: nn.Module, interface: NetworkInterface) -> None:
        super().__init__()
        self.spec, self.net, self.interface = spec, net, interface
        normalization = spec.settings.get("normalize", "none")
        self.offset = 0.0 if normalization == "none" else spec.mean
        self.gain = 1 / spec.std if normalization == "standardize" and spec.std else 1.0
        self.bytes_per_image = interface.bytes_per_image

    def forward(self, images: Tensor) -> Tensor:
        interface = self.interface
        output = get_leading_output(self.net(interface.input_layout.reshape_images(self.normalize(images))))
        has_softmax = interface.has_softmax_in_training if self.net.training else interface.has_softmax_in_eval
        # Log-probabilities are valid logits.
        return output.float().clamp_min(MIN_PROBABILITY).log() if has_softmax else output

    def normalize(self, images: Tensor) -> Tensor:
        """Return the network's input. Integer pixels are taken as 0 to 255."""
        if not images.is_floating_point():
            images = images.float() / (1 if images.dtype == torch.bool else 255)
        if self.offset:
            images = images - self.offset
        if self.gain != 1:
            images = images * self.gain
        return images


def get_leading_output(output: Any) -> Any:
    """Return the first element of a tuple or list, such as (logits, features), and any other output as it is."""
    return output[0] if isinstance(output, tuple | list) and len(output) > 0 else output


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to evaluation mode, then restore each layer's own mode: the user may have frozen one with `eval()`."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
