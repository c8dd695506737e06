"""Evaluating a trained model on one split of a dataset."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mnist_torch.config.schema import DataConfig
from mnist_torch.data.batch_transform import BatchTransform, ValidatedTransform
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.dataset_identity import WrongDatasetError
from mnist_torch.data.ingest.pipeline import SPLIT_TITLES, build_datasets
from mnist_torch.data.loading import load_datasets, load_split
from mnist_torch.data.provenance import SampleRole
from mnist_torch.data.readers.in_memory import read_in_memory_split
from mnist_torch.data.snapshot import is_snapshot
from mnist_torch.data.splits import MAX_TEST_OVERLAP
from mnist_torch.errors import DataOptionError, UserError, validate_option
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.metrics import ClassificationResult, compute_logits, evaluate_model
from mnist_torch.models.classifier import Classifier, use_eval_mode
from mnist_torch.runs.intervals import compute_accuracy_interval
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.memory import raise_mmap_threshold, translate_oom_error
from mnist_torch.utils.openmp import limit_openmp_spinning
from mnist_torch.utils.rng import RngScope

# Independent of the model, so that a transform that draws once for each batch gives every model the same images.
TRANSFORM_BATCH_SIZE = 100


class OptionSyntax(NamedTuple):
    """How the caller writes the options that error messages name."""

    data: str
    val_split: str
    oom_advice: str


COMMAND_SYNTAX = OptionSyntax("--data-root", "--split val", "reduce --batch-size")
PYTHON_SYNTAX = OptionSyntax("data=", 'split="val"', "evaluate fewer images, or on the CPU")


@dataclass(frozen=True)
class EvaluationResult:
    trained_model: TrainedModel
    data_title: str
    split: str  # test, val or train
    dataset: ImageDataset
    indices: np.ndarray  # of the split in `dataset`
    result: ClassificationResult  # for `indices`
    dataset_result: ClassificationResult  # for `train`, includes the held-out samples, whose labels may be wrong too
    transformed_images: Tensor | None = None  # uint8, for `indices`

    @property
    def images(self) -> Tensor:
        """The uint8 images that `result` classifies."""
        return self.dataset.data[self.indices] if self.transformed_images is None else self.transformed_images

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `evaluate --json`."""
        matrix = self.result.confusion_matrix
        classes: list[dict[str, Any]] = []
        for index, name in enumerate(self.trained_model.classes):
            correct, actual, predicted = (
                int(matrix[index, index]),
                int(matrix[index].sum()),
                int(matrix[:, index].sum()),
            )
            classes.append(
                {
                    "class": name,
                    "examples": actual,
                    "precision": correct / predicted if predicted else None,
                    "recall": correct / actual if actual else None,
                }
            )
        recalls = [entry["recall"] for entry in classes if entry["examples"]]
        return {
            "model": str(self.trained_model.path),
            "data": self.data_title,
            "split": self.split,
            "examples": len(self.indices),
            "accuracy": self.result.accuracy,
            "accuracy_interval": list(compute_accuracy_interval(self.result.accuracy, len(self.indices))),
            "balanced_accuracy": sum(recalls) / len(recalls),
            "loss": self.result.loss,
            "classes": classes,
            "confusion": matrix.tolist(),
        }


def evaluate(
    trained_model: TrainedModel,
    data: Any = None,
    batch_size: int | None = None,
    split: str = "test",
    transform: BatchTransform | None = None,
    syntax: OptionSyntax = COMMAND_SYNTAX,
    **reader_options: Any,
) -> EvaluationResult:
    """Evaluate a model.

    Args:
        trained_model: The model.
        data: A path, `(images, labels)` or a torch Dataset. By default the run's own, which must be unchanged.
        batch_size: Affects only speed and memory.
        split: test, val or train.
        transform: Applied to each batch of the split.
        syntax: For error messages.
        **reader_options: `label`, `size` and `pixel_range`, for the data at a path.

    Raises:
        UserError: If the data cannot be read, does not match the model, or lacks the split.
    """
    validate_option(split in ("test", "val", "train"), "split", repr(split), "test, val or train")
    is_in_memory = not isinstance(data, str | os.PathLike | None)
    if is_in_memory:
        dataset = _convert_in_memory_data(trained_model, data)
    else:
        dataset = _load_dataset(trained_model, data and os.fspath(data), split != "test", reader_options, syntax)
    trained_model.model.spec.check_image_size(dataset.image_size, trained_model.path)
    is_explicit = is_in_memory or bool(data)
    title = dataset.title + _check_against_run(trained_model, dataset, split == "test", is_explicit, syntax)

    indices = None
    if split != "test":
        indices = trained_model.get_indices(SampleRole.TRAIN if split == "train" else SampleRole.VALIDATION, dataset)
    if indices is None:
        indices = np.arange(0 if split == "val" else len(dataset))
    if not len(indices):
        raise UserError(f"{trained_model.path} has no validation images here: none is known to have been held out")

    raise_mmap_threshold()
    with translate_oom_error(syntax.oom_advice), limit_openmp_spinning():
        if transform is not None:
            result, images = _evaluate_transformed(trained_model.model, dataset, indices, transform)
            return EvaluationResult(trained_model, title, split, dataset, indices, result, result, images)
        result = dataset_result = evaluate_model(
            trained_model.model, dataset, indices if split == "val" else None, batch_size
        )
    if split == "train":
        selected = torch.as_tensor(indices)
        result = ClassificationResult(result.logits[selected], result.labels[selected])
    return EvaluationResult(trained_model, title, split, dataset, indices, result, dataset_result)


@torch.no_grad()
def _evaluate_transformed(
    model: Classifier, dataset: ImageDataset, indices: np.ndarray, transform: BatchTransform
) -> tuple[ClassificationResult, Tensor]:
    """Return the result for the transformed samples `indices`, and their images as uint8 for display."""
    device = next(model.parameters(), torch.zeros(())).device
    validated_transform = ValidatedTransform(transform, len(model.spec.classes), device)
    logits, labels, display_images = [], [], []
    with RngScope(0, device, has_user_code=True).activate(), use_eval_mode(model):
        for batch_indices in torch.as_tensor(indices, dtype=torch.int64).split(TRANSFORM_BATCH_SIZE):
            images, targets = validated_transform(*(tensor.to(device) for tensor in dataset.get_batch(batch_indices)))
            _reject_soft_targets(targets)
            logits.append(compute_logits(model, len(images), images.__getitem__).cpu())
            labels.append(targets.cpu())
            display_images.append(images.clamp(0, 1).mul(255).round().byte().squeeze(1).cpu())
    return ClassificationResult(torch.cat(logits), torch.cat(labels)), torch.cat(display_images)


def _reject_soft_targets(targets: Tensor) -> None:
    if targets.ndim != 1:
        raise UserError(
            "transform=: expected integer labels, which accuracy requires, got soft targets. "
            "Pass a transform such as mixup only to fit"
        )


def _check_against_run(
    trained_model: TrainedModel, dataset: ImageDataset, is_test: bool, is_explicit: bool, syntax: OptionSyntax
) -> str:
    """Return a suffix for the data's title if it is not the run's, which is an error unless the user chose it."""
    provenance, split_title = trained_model.provenance, SPLIT_TITLES["test" if is_test else "train"]
    if not provenance.checksums or dataset.checksum == provenance.checksums[is_test]:
        return ""
    if not is_explicit:
        raise UserError(
            f"the {split_title} images in {provenance.root or 'the default location'} are not those that "
            f"{trained_model.path} was trained with. Name the correct directory, or accept this one, with {syntax.data}"
        )
    if is_test and provenance.trained_on is not None:
        overlap = np.isin(dataset.fingerprints, provenance.trained_on.numpy()).sum()
        if overlap > MAX_TEST_OVERLAP * len(dataset):
            print_warning(
                f"the model has trained on {overlap:,} of these {len(dataset):,} images, which inflates the score"
            )
    return f" (not the {split_title} images that the run had)"


def _convert_in_memory_data(trained_model: TrainedModel, data: Any) -> ImageDataset:
    splits = {"test": read_in_memory_split(data, "data=")}
    return build_datasets(splits, trained_model.provenance.spec, DataConfig(), trained_model.input_spec)["test"]


def _load_dataset(
    trained_model: TrainedModel, root: str | None, train: bool, reader_options: dict[str, Any], syntax: OptionSyntax
) -> ImageDataset:
    provenance, config = trained_model.provenance, trained_model.data_config
    if root:
        config = DataConfig(config.name, config.split, root, **reader_options)
    elif not train and provenance.checksums and provenance.checksums[1] is None:
        raise UserError(f"{trained_model.path} was given no test images: add {syntax.val_split}, or {syntax.data}")
    elif (
        config.root
        and not provenance.spec.is_custom
        and not is_snapshot(config.root)
        and not Path(config.root).exists()
    ):
        config = DataConfig(config.name, config.split)  # the model has moved; the checksum verifies the default copy
    try:
        if not root and not train and config.root:  # as in the run, the training split determines how both are read
            dataset = load_datasets(config, trained_model.input_spec).test
        else:
            dataset = load_split(config, trained_model.input_spec, train)
    except UserError as error:
        raise UserError(
            f"{trained_model.path} was trained on {provenance.spec.title}; {_describe_error(error, syntax)}"
        ) from None
    if dataset is None:
        raise UserError(f"{config.root} has no labeled test images: add {syntax.val_split}, or {syntax.data}")
    return dataset


def _describe_error(error: UserError, syntax: OptionSyntax) -> str:
    """The command takes the `data.*` settings as flags, and the method has none. Neither can choose a dataset."""
    if isinstance(error, WrongDatasetError):
        return error.cause
    if not isinstance(error, DataOptionError):
        return str(error)
    if syntax is COMMAND_SYNTAX:
        return error.format_with_flags()
    message = error.format_with_flags().rstrip(".")
    return f"{message}. Those are options of the evaluate command; in Python, pass data= another path, or arrays"
