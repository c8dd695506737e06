"""Convert one forward pass of a built-in model to the NumPy layers of `manual`."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from mnist_torch.manual.activations import Gelu, Relu, Sigmoid, Silu, Tanh
from mnist_torch.manual.convolution import AveragePool, Convolution, Flatten, MaxPool
from mnist_torch.manual.layers import BatchNorm, Dropout, Layer, Linear
from mnist_torch.models.classifier import Classifier

ACTIVATION_LAYERS: dict[type, type[Layer]] = {
    nn.Sigmoid: Sigmoid,
    nn.Tanh: Tanh,
    nn.ReLU: Relu,
    nn.GELU: Gelu,
    nn.SiLU: Silu,
}


@dataclass(frozen=True)
class ParameterRef:
    """A trainable torch parameter, and the location of its NumPy counterpart."""

    name: str  # such as W2, or gamma2 for the batch norm that follows it
    layer_index: int
    field_name: str  # W, b, gamma or beta
    tensor: Tensor


@dataclass(frozen=True)
class ConvertedModel:
    """One forward pass in torch, and the NumPy layers and input that reproduce it."""

    logits: Tensor  # computed by torch, with their autograd graph
    x: np.ndarray  # the input of the first layer
    layers: list[Layer]
    parameters: list[ParameterRef]


def convert_model(model: Classifier, pixels: Tensor) -> ConvertedModel:
    """Run `model` once, and convert each module that it calls.

    The NumPy layers take their settings, weights and dropout masks from torch, but none of its results.

    Args:
        model: A built-in model on the CPU.
        pixels: Images in [0, 1], (B, 1, H, W).

    Returns:
        The layers in call order, their input and their trainable parameters.
    """
    settings = model.spec.settings
    recorder = _LayerRecorder(AveragePool() if settings.get("average") else Flatten())
    with ExitStack() as hooks:
        for module in model.net.modules():
            if not any(module.children()):
                hooks.enter_context(module.register_forward_pre_hook(recorder.record_module))
        logits = model(pixels)

    crop = settings.get("crop", 0)
    height, width = pixels.shape[2:]
    x = (_to_channels_last(pixels) - model.offset) * model.gain
    x = x[:, crop : height - crop, crop : width - crop]
    return ConvertedModel(logits, x, recorder.layers, recorder.parameters)


def to_reference_layout(parameter: Tensor) -> np.ndarray:
    """Convert torch's (out, in) to (in, out), and (out, in, size, size) to (size, size, in, out)."""
    array = parameter.detach().numpy()
    return np.ascontiguousarray(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T)


class _LayerRecorder:
    """Collects a NumPy layer, and its parameters, for each module that is called."""

    def __init__(self, flattening_layer: Layer) -> None:
        self.flattening_layer = flattening_layer
        self.is_flattened = False
        self.layers: list[Layer] = []
        self.parameters: list[ParameterRef] = []

    def record_module(self, module: nn.Module, inputs: tuple[Tensor]) -> None:
        (x,) = inputs
        if x.ndim == 2 and not self.is_flattened:  # the networks flatten or average without a module
            self.layers.append(self.flattening_layer)
            self.is_flattened = True
        self.layers.append(_convert_module(module, x))
        self._record_parameters(module)

    def _record_parameters(self, module: nn.Module) -> None:
        layer_index = len(self.layers) - 1
        depth = sum(isinstance(layer, Linear | Convolution) for layer in self.layers)
        field_names = ("gamma", "beta") if isinstance(self.layers[-1], BatchNorm) else ("W", "b")
        for field_name, tensor in zip(field_names, module.parameters(), strict=False):
            if tensor.requires_grad:
                self.parameters.append(ParameterRef(f"{field_name}{depth}", layer_index, field_name, tensor))


def _convert_module(module: nn.Module, x: Tensor) -> Layer:
    match module:
        case nn.Linear():
            return Linear(*_convert_weight_and_bias(module))
        case nn.Conv2d():
            return Convolution(*_convert_weight_and_bias(module), module.stride[0], cast(int, module.padding[0]))
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            return BatchNorm(to_reference_layout(module.weight), to_reference_layout(module.bias), module.eps)
        case nn.MaxPool2d():
            return MaxPool(cast(int, module.kernel_size))
        case nn.Dropout():
            with torch.random.fork_rng(devices=[]):  # restores the RNG state, so the module draws this same mask next
                output = module.forward(torch.ones_like(x))
            return Dropout(_to_channels_last(output) != 0, module.p)
    return ACTIVATION_LAYERS[type(module)]()


def _convert_weight_and_bias(module: nn.Linear | nn.Conv2d) -> tuple[np.ndarray, np.ndarray]:
    W = to_reference_layout(module.weight)
    b = np.zeros(W.shape[-1]) if module.bias is None else to_reference_layout(module.bias)
    return W, b


def _to_channels_last(activations: Tensor) -> np.ndarray:
    return activations.movedim(1, -1).numpy()
