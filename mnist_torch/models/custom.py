"""Importing and instantiating a user's network, and replacing its last layer."""

import copy
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mnist_torch.errors import UserError
from mnist_torch.models.classifier import Classifier, ModelSpec, get_leading_output
from mnist_torch.models.probe import find_input_layout, use_probe_input
from mnist_torch.utils.rng import RngScope

# A module, a class or function that returns one, or the import path of either.
ModelFactory = nn.Module | Callable[..., nn.Module] | str


def import_factory(factory: ModelFactory) -> nn.Module | Callable[..., nn.Module]:
    """Resolve an import path. It must come from the user, never from a checkpoint.

    Raises:
        UserError: If the import fails.
    """
    if not isinstance(factory, str):
        return factory
    if not {"", os.getcwd()} & set(sys.path):  # noqa: PTH109
        sys.path.append(os.getcwd())  # noqa: PTH109
    try:
        return pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import {factory} ({error}). Write nets.LeNet for a class in nets.py in the working directory"
        ) from None


def get_import_path(component: object) -> str:
    """Return the import path of a class or a function, or of an object's class."""
    if isinstance(component, partial):
        component = component.func
    if isinstance(component, str):
        return component
    named: Any = component if hasattr(component, "__qualname__") else type(component)
    return f"{named.__module__}.{named.__name__}".removeprefix("__main__.")


def instantiate_model(factory: ModelFactory, options: dict[str, Any]) -> nn.Module:
    """Return a new network: a copy of a module, or the result of `factory(**options)`.

    Raises:
        UserError: If `factory` does not accept `options`, or does not return a module.
    """
    factory = import_factory(factory)
    if isinstance(factory, nn.Module):
        return copy_module(factory)
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        raise UserError(
            f"the model cannot be instantiated: {error}. Its only arguments are the settings under `model`, "
            "such as +model.width=64"
        ) from None
    network = factory(**options)
    if not isinstance(network, nn.Module):
        raise UserError(f"model: expected an nn.Module, or a class or function that returns one, got {network!r:.60}")
    # A function may return a module that the user still holds, which must not be modified.
    return network if inspect.isclass(factory) else copy_module(network)


def find_last_layer(model: Classifier) -> nn.Linear:
    """Return the `nn.Linear` that computes the logits, which `init=` replaces for other classes.

    Raises:
        UserError: If there is none.
    """
    return _find_output_layer(model.net, model.spec)


def resize_last_layer(network: nn.Module, spec: ModelSpec) -> None:
    """Give the `nn.Linear` that computes the logits new parameters for the classes of `spec`."""
    layer = _find_output_layer(network, spec)
    replacement = nn.Linear(layer.in_features, len(spec.classes), layer.bias is not None)
    layer.out_features, layer.weight, layer.bias = replacement.out_features, replacement.weight, replacement.bias


def copy_module(network: nn.Module) -> nn.Module:
    """Return a deep copy, in float32 on the CPU."""
    # `deepcopy` fails on a lazy layer's buffers, and on a non-leaf tensor such as `weight_norm` keeps.
    memo: dict[int, Any] = {id(buffer): nn.UninitializedBuffer() for buffer in network.buffers() if is_lazy(buffer)}
    for module in network.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return copy.deepcopy(network, memo).float().cpu()


def _find_output_layer(network: nn.Module, spec: ModelSpec) -> nn.Linear:
    """Return the last `nn.Linear` to run that has the logits' width and affects them, unlike an auxiliary head."""
    names = {module: name for name, module in network.named_modules() if isinstance(module, nn.Linear)}
    called: list[nn.Linear] = []
    with use_probe_input(network, spec) as images, RngScope(0, has_user_code=True).activate():
        with ExitStack() as hooks:
            for layer in names:
                hooks.enter_context(layer.register_forward_hook(lambda module, *_: called.append(module)))
            layout, output = find_input_layout(network, images)
        uncalled = [layer for layer in names if layer not in called]  # whose weights F.linear may still use
        for layer in reversed([*uncalled, *called]):
            if is_lazy(layer.weight) or layer.out_features != get_leading_output(output).shape[-1]:
                continue
            parameters = layer.named_parameters(names[layer])
            nan_parameters = {name: torch.full_like(parameter, torch.nan) for name, parameter in parameters}
            nan_output = torch.func.functional_call(network, nan_parameters, layout.reshape_images(images.clone()))
            if get_leading_output(nan_output).isnan().any():
                return layer
    raise UserError("the data has other classes than the model, which has no nn.Linear to replace as its last layer")
