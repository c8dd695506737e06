"""Finding a network's input and output conventions, and verifying that it classifies each image independently."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mnist_torch.errors import UserError
from mnist_torch.models.classifier import InputLayout, ModelSpec, NetworkInterface, get_leading_output
from mnist_torch.models.custom import copy_module
from mnist_torch.models.probe import PROBE_BATCH_SIZE, find_input_layout, use_probe_input
from mnist_torch.utils.rng import RngScope

PROBABILITY_SUM_TOLERANCE = 1e-4
# The change in an image's output that counts as a dependence on its batch exceeds both of these fractions:
ROUNDING_TOLERANCE = 1e-5  # of the largest output
SPREAD_TOLERANCE = 1e-3  # of the largest difference between the outputs of two images


def inspect_network(network: nn.Module, spec: ModelSpec) -> NetworkInterface:
    """Run `network` on noise, which also initializes its lazy layers.

    Raises:
        UserError: If it fails on images, does not return one value for each class, or mixes the images of a batch.
    """
    activations: list[Any] = []
    with use_probe_input(network, spec) as images, ExitStack() as hooks:
        for module in network.modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which does not support hooks
                hooks.enter_context(module.register_forward_hook(lambda _, __, output: activations.append(output)))
        layout, output = find_input_layout(network, images)
    _validate_output(output, len(spec.classes))
    sizes = {tensor.data_ptr(): tensor.nbytes for tensor in [images, *activations] if isinstance(tensor, Tensor)}
    interface = NetworkInterface(layout, bytes_per_image=sum(sizes.values()) // PROBE_BATCH_SIZE)
    if spec.is_built_in:
        return interface

    with use_probe_input(network, spec):
        _reject_batch_dependence(network, layout.reshape_images(images))
    training_output = _compute_training_output(network, layout, images)
    if training_output is None:
        training_output = output
    _validate_output(training_output, len(spec.classes), " in training mode")
    return replace(
        interface,
        has_softmax_in_eval=_are_probabilities(get_leading_output(output), dim=1),
        has_softmax_in_training=_are_probabilities(get_leading_output(training_output), dim=1),
    )


def _validate_output(output: Any, class_count: int, mode: str = "") -> None:
    logits = get_leading_output(output)
    if isinstance(logits, Tensor) and logits.shape == (PROBE_BATCH_SIZE, class_count):
        return
    actual = f"a {type(logits).__name__}"
    if isinstance(logits, Tensor):
        actual = f"shape {tuple(logits.shape)} for a batch of {PROBE_BATCH_SIZE}"
    if logits is not output:
        actual = f"a {type(output).__name__} whose first element is {actual.replace('shape', 'of shape')}"
    raise UserError(
        f"model: expected logits, log-probabilities or probabilities of shape (B, {class_count}), "
        f"but{mode} it returns {actual}"
    )


def _are_probabilities(values: Tensor, dim: int) -> bool:
    return bool((values >= 0).all() and ((values.sum(dim) - 1).abs() < PROBABILITY_SUM_TOLERANCE).all())


def _compute_training_output(network: nn.Module, layout: InputLayout, images: Tensor) -> Any:
    """Run a copy, as training mode may change a network's state. Return None on an error, which training reports."""
    try:
        with torch.no_grad(), RngScope(0, has_user_code=True).activate():
            return copy_module(network).train()(layout.reshape_images(images.clone()))
    except Exception:
        return None


def _reject_batch_dependence(network: nn.Module, inputs: Tensor) -> None:
    """Compare the output for `inputs[1]` with its output among brighter and darker images."""

    def compute_outputs(batch: Tensor, seed: int = 0) -> Tensor:
        with RngScope(seed, has_user_code=True).activate():
            return get_leading_output(network(batch.clone()))

    outputs = compute_outputs(inputs)
    if not torch.equal(outputs, compute_outputs(inputs)):
        return  # no comparison is possible with outputs that the same seed does not reproduce
    first, image, last = inputs
    other_batch, index = [2 * last, image, -first], 1
    # A stochastic network draws the same numbers for the image only at the same index of a batch of the same size.
    if torch.equal(outputs, compute_outputs(inputs, seed=1)):
        other_batch, index = [first / 2, *other_batch], 2
    other_outputs = compute_outputs(torch.stack(other_batch))

    spread = (outputs - outputs[1]).abs().max()
    tolerance = max(ROUNDING_TOLERANCE * outputs.abs().max().item(), SPREAD_TOLERANCE * spread.item())
    change = (other_outputs[index] - outputs[1]).abs().max().item() if len(other_outputs) > index else math.inf
    if change > tolerance:
        raise UserError(
            "model: its output for an image depends on the rest of the batch, even in evaluation mode, so its "
            f"accuracy would not hold for a single image. {_explain_batch_dependence(network, other_outputs)}."
        )


def _explain_batch_dependence(network: nn.Module, outputs: Tensor) -> str:
    for name, probabilities in (("softmax", outputs), ("log_softmax", outputs.exp())):
        if _are_probabilities(probabilities, dim=0):
            return f"It ends in {name} over the batch: change dim=0 to dim=1"
    for name, module in network.named_modules():
        layer = f"{type(module).__name__} {name}".strip()
        if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first:
            return f"Its {layer} probably takes the batch as the sequence: set batch_first=True"
        if "BatchNorm" in type(module).__name__ and not getattr(module, "track_running_stats", True):
            return f"Its {layer} uses the batch's statistics: set track_running_stats=True"
    return "Look for a mean, max, norm or softmax over dimension 0 or the whole tensor, or a view in place of a permute"
