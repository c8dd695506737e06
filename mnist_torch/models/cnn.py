"""A convolutional network that minimizes arithmetic: it downsamples early and uses no padding."""

import math
from collections.abc import Collection, Mapping
from itertools import chain, repeat
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mnist_torch.errors import UserError, validate_option
from mnist_torch.models.layer_factories import build_activation, build_dropout, initialize_weights, validate_sizes

DEFAULT_KERNEL_SIZE = 3
MAX_CHANNELS, MAX_KERNEL_SIZE = 2048, 32
PER_CONVOLUTION_KEYS = ("kernels", "strides", "pools")
WHITENING_EPSILON = 0.01
WHITENING_EXPONENT = 0.25  # 0.5 would whiten fully
WHITENING_BIAS = -0.1


class Cnn(nn.Module):
    """Blocks of convolution, optional max pooling, batch norm and activation, followed by a dense head.

    Args:
        image_size: The input's height and width.
        class_count: The number of logits.
        widths: The output channels of each convolution.
        kernels: The kernel sizes of the first convolutions; 3 for the rest.
        strides: Their strides; 1 for the rest.
        hidden: The widths of the head's hidden layers.
        activation: The activation function.
        pools: The max-pooling sizes after the first convolutions; 1, meaning none, for the rest.
        average: Whether the head takes the global average of the feature maps rather than all their values.
        crop: The number of pixels to remove from each side of the input.
        fixed_first: Whether the first convolution is frozen, and set by `init_whitening_filters`.
        dropout: The dropout probability of the last layer's inputs.
        init: default, zeros, xavier, he, or a standard deviation.
    """

    def __init__(
        self,
        image_size: tuple[int, int],
        class_count: int,
        widths: list[int],
        kernels: list[int],
        strides: list[int],
        hidden: list[int],
        activation: str,
        pools: list[int] | None = None,
        average: bool = False,
        crop: int = 0,
        fixed_first: bool = False,
        dropout: float = 0,
        init: str | float = "default",
    ) -> None:
        super().__init__()
        validate_sizes("widths", widths, MAX_CHANNELS)
        validate_option(widths, "model.widths", widths, "a list with a width for each convolution")
        for key, sizes in (("kernels", kernels), ("strides", strides), ("pools", pools or [])):
            validate_sizes(key, sizes, MAX_KERNEL_SIZE)
        validate_sizes("hidden", hidden)
        validate_option(isinstance(average, bool), "model.average", average, "true or false")
        is_valid_crop = type(crop) is int and 0 <= 2 * crop < min(image_size)
        validate_option(is_valid_crop, "model.crop", crop, "a number of pixels under half the shorter side")
        validate_option(isinstance(fixed_first, bool), "model.fixed_first", fixed_first, "true or false")
        expected = "false unless the first width is at most twice its kernel's area"
        validate_option(not fixed_first or can_freeze_stem(widths, kernels), "model.fixed_first", "true", expected)
        self.crop, self.has_frozen_stem, self.uses_average_pooling = crop, fixed_first, average

        self.convolutions = nn.Sequential()
        channels, sides = 1, [side - 2 * crop for side in image_size]
        shapes = chain(kernels, repeat(DEFAULT_KERNEL_SIZE)), chain(strides, repeat(1)), chain(pools or [], repeat(1))
        for width, kernel, stride, pool in zip(widths, *shapes, strict=False):
            padding = kernel // 2 if min(sides) <= kernel else 0  # only to keep a small image from vanishing
            is_frozen = fixed_first and not self.convolutions
            convolution = nn.Conv2d(channels, width, kernel, stride, padding, bias=is_frozen)
            self.convolutions.append(convolution.requires_grad_(not is_frozen))
            if pool > 1:
                self.convolutions.append(nn.MaxPool2d(pool, ceil_mode=True))
            if is_frozen:
                self.convolutions.append(nn.ReLU(inplace=True))
            else:
                self.convolutions.extend([nn.BatchNorm2d(width), build_activation(activation)])
            channels = width
            sides = [math.ceil(((side + 2 * padding - kernel) // stride + 1) / pool) for side in sides]

        self.head = nn.Sequential()
        features = channels if average else channels * sides[0] * sides[1]
        for width in hidden:
            self.head.extend(
                [nn.Linear(features, width, bias=False), nn.BatchNorm1d(width), build_activation(activation)]
            )
            features = width
        self.head.append(nn.Linear(features, class_count))
        self.dropout = build_dropout(dropout)
        initialize_weights(self, init)
        self.set_memory_format(channels_last=True)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.convolutions(self._crop_images(images))
        if maps.requires_grad and not self.is_channels_last:
            maps.register_hook(Tensor.contiguous)  # the permutation below would make its gradient channels-last
        maps = maps.permute(0, 2, 3, 1)  # (B, H, W, C) is the memory order, so flattening copies nothing
        x = maps.mean((1, 2)) if self.uses_average_pooling else maps.flatten(1)
        *hidden_layers, output_layer = self.head
        for layer in hidden_layers:
            x = layer(x)
        return output_layer(self.dropout(x))  # dropout before a batch norm would bias its running statistics

    def set_memory_format(self, channels_last: bool) -> None:
        self.is_channels_last = channels_last
        self.to(memory_format=torch.channels_last if channels_last else torch.contiguous_format)  # type: ignore[call-overload]

    @torch.no_grad()
    def init_whitening_filters(self, images: Tensor) -> None:
        """Set the first layer's filters to the principal components of the images' patches, each with both signs.

        That layer then needs no gradient, nor does the next layer's input, which saves 40% of a step.
        """
        layer = cast(nn.Conv2d, self.convolutions[0])
        padding = cast(tuple[int, int], layer.padding)
        patches = F.unfold(self._crop_images(images), layer.kernel_size, 1, padding, layer.stride).mT.flatten(0, 1)
        variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (components / (variances + WHITENING_EPSILON) ** WHITENING_EXPONENT).T.flip(0)
        signed_filters = torch.stack([filters, -filters], 1).flatten(0, 1)
        layer.weight.copy_(signed_filters[: layer.out_channels].view(layer.weight.shape))
        cast(Tensor, layer.bias).fill_(WHITENING_BIAS)

    def _crop_images(self, images: Tensor) -> Tensor:
        return images[..., self.crop : -self.crop, self.crop : -self.crop] if self.crop else images


def can_freeze_stem(widths: list[int], kernels: list[int]) -> bool:
    """Return whether a patch has enough principal components for the first layer's filters."""
    return widths[0] <= 2 * (kernels or [DEFAULT_KERNEL_SIZE])[0] ** 2


def trim_surplus_sizes(settings: Mapping[str, Any], explicit_keys: Collection[str]) -> dict[str, list[int]]:
    """Shorten a preset's `kernels`, `strides` and `pools` to the length of `widths`.

    `Cnn` itself ignores surplus entries, because stored runs have them.

    Args:
        settings: The `model` section of a new run's config.
        explicit_keys: The dotted keys that the user set.

    Returns:
        The shortened lists, by dotted key.

    Raises:
        UserError: If a list that the user set is longer than `widths`.
    """
    widths = settings.get("widths")
    if settings.get("architecture") != "cnn" or not isinstance(widths, list) or not widths:
        return {}
    trimmed = {}
    for name in PER_CONVOLUTION_KEYS:
        key, sizes = f"model.{name}", settings.get(name)
        if not isinstance(sizes, list) or len(sizes) <= len(widths):
            continue
        if key in explicit_keys:
            raise UserError(
                f"{key}: expected at most one entry for each of model.widths={widths}, got {sizes}. "
                f"Shorten {key}, or add widths."
            )
        trimmed[key] = sizes[: len(widths)]
    return trimmed
