"""Building a `Classifier` from its spec, and the setup that depends on the architecture."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from mnist_torch.errors import UserError, validate_option
from mnist_torch.models import ARCHITECTURES
from mnist_torch.models.classifier import NORMALIZATIONS, Classifier, ModelSpec
from mnist_torch.models.cnn import Cnn
from mnist_torch.models.custom import ModelFactory, instantiate_model, resize_last_layer
from mnist_torch.models.inspection import inspect_network


def build_model(spec: ModelSpec, factory: ModelFactory | None = None) -> Classifier:
    """Build a model on the CPU, drawing its weights from torch's global generator.

    Args:
        spec: The model's settings, input size and classes.
        factory: The user's network, if `spec` is custom. Its `_target_` is never imported.

    Raises:
        UserError: If a setting is invalid, or the network is not a classifier of these images.
    """
    options = dict(spec.settings)
    normalization = options.pop("normalize", "none")
    validate_option(
        normalization in NORMALIZATIONS, "model.normalize", normalization, f"one of {', '.join(NORMALIZATIONS)}"
    )
    if options.pop("_target_", None) and factory is not None:
        network = instantiate_model(factory, options)
        if spec.has_replaced_head:
            resize_last_layer(network, spec)
    else:
        network = _build_architecture(str(options.pop("architecture", None)), spec, options)
    if isinstance(network, Classifier):
        raise UserError(
            "model must not be a Classifier, which already normalizes its input. To fine-tune it, set init=RUN"
        )
    return Classifier(spec, network, inspect_network(network, spec))


def has_frozen_stem(model: Classifier) -> bool:
    """Return whether the first layer is computed from the data by `initialize_stem` rather than trained."""
    return isinstance(model.net, Cnn) and model.net.has_frozen_stem


def initialize_stem(model: Classifier, images: Tensor) -> None:
    """Compute the frozen first layer from training images (N, 1, H, W) in [0, 1]."""
    assert isinstance(model.net, Cnn)
    model.net.init_whitening_filters(model.normalize(images))


def move_to_training_device(model: Classifier, device: torch.device) -> None:
    """Move the model, in a memory format whose gradients are correct on `device`."""
    if device.type == "mps" and isinstance(model.net, Cnn):
        model.net.set_memory_format(channels_last=False)  # batch norm's backward pass is wrong for it before torch 2.14
    model.to(device)


def _build_architecture(name: str, spec: ModelSpec, options: dict[str, Any]) -> nn.Module:
    validate_option(name in ARCHITECTURES, "model.architecture", name, f"one of {', '.join(ARCHITECTURES)}")
    signature = inspect.signature(ARCHITECTURES[name])
    try:
        signature.bind("image_size", "classes", **options)
    except TypeError as error:
        option = next((f"model.{key}" for key in options if key not in signature.parameters), "model")
        raise UserError(f"{option}: the {name} architecture {error}") from None
    return ARCHITECTURES[name](spec.image_size, len(spec.classes), **options)
