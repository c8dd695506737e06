"""The activation, dropout and weight initialization that the `model` settings name."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor, nn

from mnist_torch.errors import validate_option

MAX_WIDTH = 16_384
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
# For weights that other programs have trained. `gradcheck` has no manual derivative of these.
EXTRA_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "elu": nn.ELU,
    "selu": nn.SELU,
    "softplus": nn.Softplus,
    "mish": nn.Mish,
    "identity": nn.Identity,
}
LEAKY_RELU_PATTERN = re.compile(r"leaky_relu:(0?\.\d+)")  # the slope is required: each framework has another default
INITIALIZERS: dict[str, Callable[[Tensor], Tensor]] = {
    "zeros": nn.init.zeros_,
    "xavier": nn.init.xavier_normal_,  # variance 2 / (inputs + outputs)
    "he": nn.init.kaiming_normal_,  # variance 2 / inputs
}


def build_activation(name: str, option: str = "model.activation") -> nn.Module:
    """Return the layer for an activation's name, such as `relu` or `leaky_relu:0.2`. An error names `option`."""
    if match := LEAKY_RELU_PATTERN.fullmatch(str(name)):
        return nn.LeakyReLU(float(match[1]))
    factories = ACTIVATIONS | EXTRA_ACTIVATIONS
    validate_option(str(name) in factories, option, name, f"one of {', '.join(factories)}, leaky_relu:SLOPE")
    return factories[name]()


def build_hidden_activations(
    activation: str | Sequence[str], layer_count: int, option: str = "model.activation"
) -> nn.ModuleList:
    """Return the activation of each of `layer_count` hidden layers, from one name for all or a name for each."""
    if not isinstance(activation, list | tuple):
        return nn.ModuleList([build_activation(str(activation), option)] * layer_count)
    expected = f"one name, or one for each of the {layer_count} hidden layers"
    validate_option(len(activation) == layer_count, option, ",".join(map(str, activation)), expected)
    return nn.ModuleList(build_activation(name, option) for name in activation)


def build_dropout(probability: float) -> nn.Dropout:
    """Return the layer for `model.dropout`."""
    is_valid = type(probability) in (int, float) and 0 <= probability < 1
    validate_option(is_valid, "model.dropout", probability, "at least 0 and under 1")
    return nn.Dropout(float(probability))


def initialize_weights(network: nn.Module, init: str | float) -> None:
    """Apply `model.init`. `default` keeps the current values; any other redraws the weights and zeroes the biases."""
    is_std = isinstance(init, int | float) and not isinstance(init, bool) and 0 <= init < math.inf
    expected = f"default, {', '.join(INITIALIZERS)}, or a standard deviation such as 0.01"
    validate_option(is_std or init in ("default", *INITIALIZERS), "model.init", init, expected)
    if init == "default":
        return
    initialize = INITIALIZERS[init] if isinstance(init, str) else partial(nn.init.normal_, std=init)
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            initialize(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def validate_sizes(key: str, sizes: object, limit: int = MAX_WIDTH) -> None:
    """Require `model.KEY` to be a list of integers from 1 to `limit`."""
    is_valid = isinstance(sizes, list) and all(type(size) is int and 1 <= size <= limit for size in sizes)
    validate_option(is_valid, f"model.{key}", sizes, f"a list of integers from 1 to {limit:,}")
