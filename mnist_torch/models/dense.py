"""Fully connected networks: softmax regression and the multilayer perceptron."""

from itertools import pairwise

from torch import Tensor, nn

from mnist_torch.errors import validate_option
from mnist_torch.models.layer_factories import (
    build_dropout,
    build_hidden_activations,
    initialize_weights,
    validate_sizes,
)


class Dense(nn.Module):
    """A stack of linear layers. With no hidden layer it is softmax regression.

    Args:
        image_size: The input's height and width.
        class_count: The number of logits.
        hidden: The width of each hidden layer.
        activation: The activation function of all hidden layers, or a list with that of each.
        bias: Whether the layers have biases.
        dropout: The dropout probability of the hidden units, or with no hidden layer of the pixels.
        init: default, zeros, xavier, he, or a standard deviation.
    """

    def __init__(
        self,
        image_size: tuple[int, int],
        class_count: int,
        hidden: list[int],
        activation: str | list[str],
        bias: bool,
        dropout: float = 0,
        init: str | float = "default",
    ) -> None:
        super().__init__()
        validate_sizes("hidden", hidden)
        validate_option(isinstance(bias, bool), "model.bias", bias, "true or false")
        widths = [image_size[0] * image_size[1], *hidden, class_count]
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs, bias) for inputs, outputs in pairwise(widths))
        self.activations = build_hidden_activations(activation, len(hidden))
        self.dropout = build_dropout(dropout)
        if not hidden:  # random weights only serve to break the symmetry between hidden units
            for parameter in self.parameters():
                nn.init.zeros_(parameter)
        initialize_weights(self, init)

    def forward(self, images: Tensor) -> Tensor:
        x = images.flatten(1)  # (B, 784)
        *hidden_layers, output_layer = self.layers
        if not hidden_layers:
            x = self.dropout(x)
        for layer, activation in zip(hidden_layers, self.activations, strict=True):
            x = self.dropout(activation(layer(x)))
        return output_layer(x)  # logits (B, 10); the softmax is part of the loss
