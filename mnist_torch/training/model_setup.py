"""The model that a run starts from: its spec, its initial weights, their provenance, and its layers' modes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from mnist_torch.checkpoint.lineage import find_provenance
from mnist_torch.config.adjustments import ConfigAdjustment
from mnist_torch.config.schema import Config
from mnist_torch.data.provenance import UNKNOWN_PROVENANCE, DataProvenance
from mnist_torch.data.splits import DataSplits
from mnist_torch.errors import validate_option
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.metrics import evaluate_model
from mnist_torch.models.classifier import Classifier, ModelSpec
from mnist_torch.models.custom import find_last_layer
from mnist_torch.models.factory import has_frozen_stem, initialize_stem
from mnist_torch.utils.console import print_warning

BATCH_NORM_TYPES = (nn.BatchNorm1d, nn.BatchNorm2d)
STEM_SAMPLE_COUNT = 256
PRETRAINED_CHECK_SAMPLE_COUNT = 200
PRETRAINED_LOSS_MARGIN = 0.35  # below the loss of predicting the class frequencies
BATCH_NORM_TIME_CONSTANTS = 8  # in a run, so that the running statistics forget their initial values


def build_model_spec(config: Config, splits: DataSplits, initial_model: TrainedModel | None) -> ModelSpec:
    """Return the run's spec. An initial model keeps its input size and normalization."""
    dataset = splits.dataset
    if initial_model is None:
        return ModelSpec(config.model, dataset.image_size, dataset.classes, *splits.pixel_statistics)
    spec = initial_model.model.spec
    spec.check_image_size(dataset.image_size, f"init={config.init}")
    has_replaced_head = spec.has_replaced_head or (spec.is_custom and len(dataset.classes) != len(spec.classes))
    return replace(spec, settings=config.model, classes=dataset.classes, has_replaced_head=has_replaced_head)


def initialize_model(model: Classifier, splits: DataSplits, initial_model: TrainedModel | None) -> None:
    """Load the initial model's weights, or else compute a frozen first layer from the training samples."""
    if initial_model:
        model.load_state_dict(_transfer_weights(initial_model.model, model))
    elif has_frozen_stem(model):
        indices = _subsample_indices(splits.train_indices, STEM_SAMPLE_COUNT)
        initialize_stem(model, splits.dataset.get_batch(torch.from_numpy(indices))[0])


def infer_provenance(model: Classifier, splits: DataSplits) -> DataProvenance | None:
    """Return the provenance of a custom model if its weights are registered, an unknown provenance if its loss
    indicates pretraining, and otherwise None."""
    if provenance := find_provenance(model):
        return provenance
    indices = _subsample_indices(splits.train_indices, PRETRAINED_CHECK_SAMPLE_COUNT)
    frequencies = np.unique(splits.dataset.targets[indices], return_counts=True)[1] / len(indices)
    entropy = -(frequencies * np.log(frequencies)).sum()
    is_pretrained = evaluate_model(model, splits.dataset, indices).loss < entropy - PRETRAINED_LOSS_MARGIN
    return UNKNOWN_PROVENANCE if is_pretrained else None


def set_training_mode(model: Classifier, freeze_batch_norm: bool) -> None:
    """Switch to training mode, except for individual layers that the user has put in evaluation mode."""
    frozen = [module for module in model.net.modules() if model.net.training and not module.training]
    if freeze_batch_norm:
        frozen += [module for module in model.modules() if isinstance(module, BATCH_NORM_TYPES)]
    model.train()
    for module in frozen:
        module.training = False


def configure_batch_norm(model: Classifier, batch_size: int, total_steps: int) -> list[ConfigAdjustment]:
    """Raise the momentum for a short run, whose running statistics would otherwise stay near their initial values.

    A custom network is trained as written.

    Raises:
        UserError: If the model has batch norm and `batch_size` is 1.
    """
    if model.spec.is_custom:
        return []
    min_momentum, adjustments = min(BATCH_NORM_TIME_CONSTANTS / total_steps, 1), []
    for layer in model.modules():
        if isinstance(layer, BATCH_NORM_TYPES):
            validate_option(batch_size > 1, "trainer.batch_size", batch_size, "2 or more with batch norm")
            if layer.momentum and layer.momentum < min_momentum:
                reason = f"the run has only {total_steps} steps"
                adjustments = [ConfigAdjustment("batch norm momentum", layer.momentum, round(min_momentum, 3), reason)]
                layer.momentum = min_momentum
    return adjustments


def _subsample_indices(indices: np.ndarray, approximate_count: int) -> np.ndarray:
    return indices[:: max(1, len(indices) // approximate_count)]


def _transfer_weights(source: Classifier, target: Classifier) -> dict[str, Any]:
    """For other classes the last layer is zeroed, except for the rows of classes that both models have."""
    weights, old_classes, new_classes = source.state_dict(), source.spec.classes, target.spec.classes
    if new_classes in (old_classes, list(map(str, range(len(old_classes))))):  # indices may denote the same classes
        return weights
    print_warning(f"init= has other classes, so the model gets a new last layer for these {len(new_classes)}")
    common = [name for name in new_classes if name in old_classes]
    old_rows, new_rows = [old_classes.index(name) for name in common], [new_classes.index(name) for name in common]
    head = find_last_layer(target)
    head_name = next(name for name, module in target.named_modules() if module is head)
    for name, tensor in head.state_dict(prefix=f"{head_name}.").items():
        old_tensor, weights[name] = weights[name], torch.zeros_like(tensor)
        weights[name][new_rows] = old_tensor[old_rows]
    return weights
