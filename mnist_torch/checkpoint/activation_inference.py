"""Verifying the activation that was inferred for a dense network, by comparing it with the alternatives."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.metrics import ClassificationResult
from mnist_torch.models.classifier import Classifier
from mnist_torch.models.dense import Dense
from mnist_torch.models.layer_factories import ACTIVATIONS, EXTRA_ACTIVATIONS, build_activation

# No score verifies ReLU: a ReLU network often has a lower loss with GELU, and a leaky ReLU network with ReLU.
VERIFIABLE_ACTIVATIONS = ("sigmoid", "tanh")
ALTERNATIVES = (*ACTIVATIONS, *EXTRA_ACTIVATIONS, "leaky_relu:0.1", "leaky_relu:0.3")
MIN_STANDARD_ERRORS = 3  # by which each alternative's loss must be higher
SAMPLE_SIZES = (1000, 10_000)  # the second is only for the alternatives that the first does not exclude
LayerActivations = tuple[str, ...]  # a name for each hidden layer


def find_activation_ambiguity(model: Classifier, dataset: ImageDataset) -> str | None:
    """Test a dense model's activation against each alternative, in all hidden layers and in each one alone.

    Args:
        model: A `Dense` network with the same activation in all its hidden layers.
        dataset: Its training images.

    Returns:
        Why the activation is ambiguous, or None if every alternative has a significantly higher loss.
    """
    settings = model.spec.settings
    if settings["activation"] not in VERIFIABLE_ACTIVATIONS:
        return "no score distinguishes relu from leaky_relu:SLOPE, elu, gelu or silu"
    inferred = (settings["activation"],) * len(settings["hidden"])
    alternatives = _list_alternatives(inferred)
    for sample_size in SAMPLE_SIZES:
        images, labels = dataset.get_batch(torch.arange(0, len(dataset), max(1, len(dataset) // sample_size)))
        inferred_losses, *alternative_losses = _compute_losses(model, [inferred, *alternatives], images, labels)
        mean_increases = {}
        for names, losses in zip(alternatives, alternative_losses, strict=True):
            increase = losses - inferred_losses
            if not increase.mean() > MIN_STANDARD_ERRORS * increase.std() / len(increase) ** 0.5:
                mean_increases[names] = increase.mean().item()
        alternatives = sorted(mean_increases, key=mean_increases.__getitem__)
        if not alternatives:
            return None
    return f"its loss is not significantly lower than with {','.join(alternatives[0])}"


@torch.no_grad()
def _compute_losses(
    model: Classifier, hypotheses: list[LayerActivations], images: Tensor, labels: Tensor
) -> list[Tensor]:
    """Return each hypothesis's loss for each image, after calibration, so that the logits' scale favors none."""
    assert isinstance(model.net, Dense)
    first_layer, *other_layers = model.net.layers
    first_output = first_layer(model.normalize(images).flatten(1))
    losses = []
    for names in hypotheses:
        x = first_output.clone()
        for name, layer in zip(names, other_layers, strict=True):
            x = layer(build_activation(name)(x))
        losses.append(F.cross_entropy(x / ClassificationResult(x, labels).fit_temperature(), labels, reduction="none"))
    return losses


def _list_alternatives(inferred: LayerActivations) -> list[LayerActivations]:
    alternatives = []
    for name in ALTERNATIVES:
        if name not in inferred:
            alternatives.append((name,) * len(inferred))
            alternatives += [(*inferred[:index], name, *inferred[index + 1 :]) for index in range(len(inferred))]
    return list(dict.fromkeys(alternatives))
