"""The defaults that depend on the dataset. Each rule returns its changes with a reason, and none overrides the user."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mnist_torch.config.compose import CONFIG_GROUPS, RunRequest
from mnist_torch.config.overrides import is_within_key
from mnist_torch.config.schema import AugmentConfig
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.handwriting_detection import has_straight_ones, sample_indices
from mnist_torch.data.synthetic import matches_synthetic_digits
from mnist_torch.errors import UserError
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.metrics import evaluate_model
from mnist_torch.models.cnn import can_freeze_stem
from mnist_torch.utils.rng import RngScope

HANDWRITING_AUGMENT = AugmentConfig(rotate=8, scale=0.08, shift=0.04)
SMALL_DATASET_SIZE = 10_000  # on more samples, added augmentation costs a small network accuracy
MAX_EXTENT_FOR_STRONG_AUGMENT = 0.8
MAX_CLASSES_FOR_HARD_MINING = 10
MIN_SIDE_FOR_STRIDE = 24
TEXTURE_STEM = {"kernels": 3, "strides": 1, "pools": 2}  # keeps the detail that a strided convolution skips
MAX_CROPPED_FRACTION = 0.002  # of the total intensity, for a crop of 1 pixel; grows with the square of the crop
# Fractions of the preset's learning rate, for fine-tuning.
MIN_LR_SCALE, MAX_ERROR_LR_SCALE, FROZEN_STATISTICS_LR_SCALE = 0.01, 0.2, 0.1


class _Change(NamedTuple):
    values: dict[str, Any]  # by dotted key
    reason: str


def resolve_auto_config(
    request: RunRequest, dataset: ImageDataset, initial_model: TrainedModel | None = None
) -> RunRequest:
    """Apply the data-dependent defaults, after which the config is final.

    Args:
        request: The request, after inheritance.
        dataset: The training dataset.
        initial_model: The model of `init=`, if any.

    Raises:
        UserError: If `data.augment.drawn` is set for data or a loss that does not support it.
    """
    # The dataset summary reports these three, with their reasons.
    resolved = request.replace_values(
        {
            "data.name": dataset.spec.name,
            "data.split": dataset.spec.split,
            "data.handwriting": dataset.style.is_handwriting,
        }
    )
    if request.config.data.augment.drawn and (requirement := _find_unmet_synthetic_requirement(request, dataset)):
        if "data.augment.drawn" in request.fixed_keys:
            raise UserError(f"data.augment.drawn requires {requirement}")
        resolved = resolved.adjust({"data.augment.drawn": 0}, f"synthetic samples require {requirement}")

    if not request.config.trainer.auto_adjust:
        return resolved
    changes = [*_adjust_augmentation(request, dataset, initial_model), *_adjust_hard_mining(dataset)]
    if initial_model:
        changes += _scale_fine_tuning_lr(request, dataset, initial_model)
    else:
        changes += _adjust_cnn_stem(request, dataset)
    fixed_keys = request.fixed_keys.difference(CONFIG_GROUPS)
    for values, reason in changes:
        unset = {
            key: value for key, value in values.items() if not any(is_within_key(key, fixed) for fixed in fixed_keys)
        }
        resolved = resolved.adjust(unset, reason)
    return resolved


def _find_unmet_synthetic_requirement(request: RunRequest, dataset: ImageDataset) -> str | None:
    if request.config.trainer.label_smoothing is None:
        return "the built-in loss"
    return None if matches_synthetic_digits(dataset) else "the digits 0 to 9, light on dark and normalized as in MNIST"


def _adjust_augmentation(
    request: RunRequest, dataset: ImageDataset, initial_model: TrainedModel | None
) -> Iterator[_Change]:
    def to_change(strengths: dict[str, float], reason: str) -> _Change:
        return _Change({f"data.augment.{name}": value for name, value in strengths.items()}, reason)

    augment = request.config.data.augment
    if not dataset.style.is_handwriting:
        yield to_change(AugmentConfig().to_dict(), "the images are not handwriting")
        return
    if any(key.startswith("data.augment") for key in request.fixed_keys):
        return
    if dataset.spec.is_custom and len(dataset) < SMALL_DATASET_SIZE and not (augment or request.choices["experiment"]):
        parent = initial_model.provenance if initial_model else None
        if not (parent and parent.name == "custom" and parent.style.is_handwriting):  # which has decided already
            yield to_change(HANDWRITING_AUGMENT.to_dict(), "a small dataset of handwriting benefits from augmentation")
            return
    if (dataset.style.extent or 1) > MAX_EXTENT_FOR_STRONG_AUGMENT:
        limits = {name: limit for name, limit in HANDWRITING_AUGMENT.to_dict().items() if limit}
        strengths = {name: min(getattr(augment, name), limit) for name, limit in limits.items()}
        yield to_change(strengths, "the characters fill their frame, and would be pushed out of it")
    if dataset.spec.is_custom and augment.hooks and not has_straight_ones(dataset):
        yield to_change({"hooks": 0}, "no class 1 is written as a straight stroke")


def _adjust_hard_mining(dataset: ImageDataset) -> Iterator[_Change]:
    """Where classes overlap, as shirts and coats or O and 0 do, the hard examples cannot be learned."""
    if not dataset.style.is_handwriting or len(dataset.classes) > MAX_CLASSES_FOR_HARD_MINING:
        reason = f"hard example mining suits handwriting of at most {MAX_CLASSES_FOR_HARD_MINING} classes"
        yield _Change({"trainer.favour_hard": None}, reason)


def _scale_fine_tuning_lr(request: RunRequest, dataset: ImageDataset, initial_model: TrainedModel) -> Iterator[_Change]:
    """A preset's rate suits a new model and a large dataset. On a few familiar samples it causes forgetting."""
    is_same_dataset = dataset.checksum in (initial_model.provenance.checksums or [])[:1]
    if is_same_dataset or len(dataset) >= SMALL_DATASET_SIZE:
        return
    error_rate = 1.0
    if (dataset.classes, dataset.image_size) == (initial_model.classes, initial_model.model.spec.image_size):
        with RngScope(0, has_user_code=True).activate():
            error_rate = 1 - evaluate_model(initial_model.model, dataset, sample_indices(len(dataset))).accuracy
    scale = max(MIN_LR_SCALE, len(dataset) / SMALL_DATASET_SIZE, min(error_rate, MAX_ERROR_LR_SCALE))
    lr = request.config.optimizer.lr
    values = {
        "optimizer.lr": float(f"{scale * lr:.2g}") if lr else lr,
        "trainer.keep_statistics": scale < FROZEN_STATISTICS_LR_SCALE and "optimizer.lr" not in request.fixed_keys,
    }
    yield _Change(values, f"fine-tuning on {len(dataset):,} images, from an error rate of {error_rate:.0%}")


def _adjust_cnn_stem(request: RunRequest, dataset: ImageDataset) -> Iterator[_Change]:
    """A frozen, strided first layer and a crop save arithmetic on MNIST, and cost other images accuracy."""
    model = request.config.model
    if model.get("architecture") != "cnn" or not (model.get("fixed_first") or model.get("crop")):
        return
    is_handwriting, is_small = dataset.style.is_handwriting, min(dataset.image_size) < MIN_SIDE_FOR_STRIDE
    small_reason, other_reason = (
        f"the images are under {MIN_SIDE_FOR_STRIDE} pixels a side",
        "the images are not handwriting",
    )
    with suppress(TypeError, LookupError):  # the network reports invalid settings
        if is_small or not is_handwriting:
            yield _Change({"model.fixed_first": False}, small_reason if is_small else other_reason)
        elif not can_freeze_stem(model["widths"], model["kernels"]):
            yield _Change({"model.fixed_first": False}, "the first width is over twice its kernel's area")
        has_explicit_stem = any(f"model.{key}" in request.fixed_keys for key in TEXTURE_STEM)
        if is_small:
            yield _Change({"model.strides": [1, *model["strides"][1:]]}, small_reason)
        elif model["fixed_first"] and not is_handwriting and not has_explicit_stem:
            yield _Change({f"model.{key}": [size, *model[key][1:]] for key, size in TEXTURE_STEM.items()}, other_reason)
    crop = model.get("crop")
    if type(crop) is int and crop > 0:
        if is_handwriting:
            yield _Change({"model.crop": _measure_empty_margin(dataset, crop)}, "the images' empty margin is narrower")
        else:
            yield _Change({"model.crop": 0}, other_reason)


def _measure_empty_margin(dataset: ImageDataset, max_width: int) -> int:
    sample = dataset.data.numpy()[sample_indices(len(dataset))]
    intensity = np.abs(sample / 255 - (dataset.style.background or 0)).sum(0)
    for width in range(max_width, 0, -1):
        cropped_fraction = 1 - intensity[width:-width, width:-width].sum() / (intensity.sum() or 1)
        if cropped_fraction < MAX_CROPPED_FRACTION * width**2:
            return width
    return 0
