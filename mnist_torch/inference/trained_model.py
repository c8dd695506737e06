"""`TrainedModel`: a classifier with its calibration and the record of its run."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from mnist_torch.checkpoint.lineage import register_trained_weights
from mnist_torch.config.schema import DataConfig, parse_config
from mnist_torch.data.batch_transform import BatchTransform
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.arrays import UINT8_RANGE, UNIT_RANGE, convert_to_uint8, infer_pixel_range, reshape_images
from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.ingest.orientation import orient_unlabeled_images
from mnist_torch.data.provenance import DataProvenance, SampleRole
from mnist_torch.data.provenance_reconstruction import reconstruct_provenance
from mnist_torch.errors import UserError
from mnist_torch.metrics import CPU_EVAL_BATCH_SIZE, compute_logits
from mnist_torch.models.classifier import Classifier
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.records import HistoryRow
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.device import select_device
from mnist_torch.utils.memory import raise_mmap_threshold
from mnist_torch.utils.openmp import limit_openmp_spinning
from mnist_torch.utils.rng import reset_torch_modes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mnist_torch.inference.evaluation import EvaluationResult


@dataclass(frozen=True)
class TrainedModel:
    """What `load_model` returns.

    Attributes:
        model: The module, in evaluation mode, and on the CPU until `to` is called.
        path: The file that it was loaded from or saved to.
        preset: The `model=` choice whose training settings suit it.
        provenance: Its training data.
        temperature: Divides the logits to calibrate them. None if there was no validation split to fit it on.
        config: The config of its run. Empty for a weights file or a state dict.
        overrides: The overrides of its run.
    """

    model: Classifier
    path: Path
    preset: str | None
    provenance: DataProvenance = field(repr=False)
    temperature: float | None
    config: dict[str, Any] = field(repr=False, default_factory=dict)
    overrides: list[str] = field(repr=False, default_factory=list)

    def __post_init__(self) -> None:
        self.model.trained_model = self
        register_trained_weights(self.model, self.provenance)

    def to(self, device: str) -> Self:
        """Move the model to auto, cpu, cuda, cuda:N or mps, and return `self`."""
        self.model.to(select_device(device, option="device"))
        return self

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the logits."""
        return self.model.spec.classes

    @property
    def input_spec(self) -> InputSpec:
        return self.provenance.build_input_spec(self.model.spec.image_size, self.classes)

    @property
    def data_config(self) -> DataConfig:
        """The settings with which to read its training data again."""
        config = parse_config(self.config).data if self.config else DataConfig()
        return replace(config, name=self.provenance.name, split=self.provenance.split, root=self.provenance.root)

    def probabilities(self, images: Any) -> np.ndarray:
        """Classify a batch of images that already have the model's size and style.

        Args:
            images: An array or tensor, flat or not, of uint8, floats in [0, 1], or the training data's range.

        Returns:
            Calibrated probabilities (N, classes).

        Raises:
            UserError: If the shape or the value range is invalid.
        """
        batch = reshape_images(images, "the images", self.model.spec.image_size)
        if self.provenance.is_transposed:
            batch = orient_unlabeled_images(batch, self.input_spec)
        return self.compute_upright_probabilities(batch)

    def compute_upright_probabilities(self, batch: np.ndarray) -> np.ndarray:
        """Return `probabilities` of images (N, H, W) that are known to be upright, such as preprocessed ones."""
        pixel_range = infer_pixel_range(batch, self.provenance.pixel_range)
        if not pixel_range:
            raise UserError(
                f"the images: expected uint8, or floats in [0, 1], got values from {batch.min():.4g} to "
                f"{batch.max():.4g}. The model normalizes its input itself"
            )
        if batch.ndim == 4 or pixel_range not in (UINT8_RANGE, UNIT_RANGE):
            batch, pixel_range = convert_to_uint8(batch, pixel_range), UINT8_RANGE
        white = pixel_range[1]

        def get_images(batch_slice: slice) -> torch.Tensor:
            return torch.from_numpy(batch[batch_slice].astype(np.float32)).unsqueeze(1).div_(white)

        raise_mmap_threshold()
        with reset_torch_modes(), limit_openmp_spinning() if len(batch) > CPU_EVAL_BATCH_SIZE else nullcontext():
            logits = compute_logits(self.model, len(batch), get_images)
            return (logits / (self.temperature or 1)).softmax(1).cpu().numpy()

    def evaluate(
        self, data: Any = None, *, split: str = "test", transform: BatchTransform | None = None
    ) -> dict[str, Any]:
        """Evaluate the model on labeled images, on the device that it is on.

        Args:
            data: `(images, labels)`, a torch Dataset, or a path. By default the run's own data.
            split: test, val or train.
            transform: Maps each batch of `(images, labels)`, with pixels in [0, 1], to `(images, labels)`. Its random
                numbers are the same in every call.

        Returns:
            The keys of `evaluate --json`.

        Raises:
            UserError: If an argument is invalid, or the data does not match the model or lacks the split.
        """
        return self._run_evaluation(data, split, transform).to_dict()

    def plot_curves(self) -> "Figure":
        """Return a figure of the run's loss and accuracy by epoch.

        Raises:
            UserError: If the model was not loaded from a run directory with a history.
        """
        from mnist_torch.visualization.model_figures import plot_curves

        history = self.read_history()
        if not history:
            raise UserError(
                f"plot_curves: expected a model in a run directory with history.csv, got {self.path}. "
                "Pass the run directory to load_model"
            )
        return plot_curves(history)

    def plot_confusion_matrix(
        self, data: Any = None, *, split: str = "test", transform: BatchTransform | None = None
    ) -> "Figure":
        """Return a figure of the confusion matrix. The arguments are those of `evaluate`."""
        from mnist_torch.visualization.model_figures import plot_confusion_matrix

        return plot_confusion_matrix(self._run_evaluation(data, split, transform))

    def plot_errors(
        self, data: Any = None, *, split: str = "test", transform: BatchTransform | None = None
    ) -> "Figure":
        """Return a figure of the most confident misclassifications. The arguments are those of `evaluate`."""
        from mnist_torch.visualization.model_figures import plot_errors

        return plot_errors(self._run_evaluation(data, split, transform))

    def plot_weights(self) -> "Figure":
        """Return a figure of the first layer's weights, with each unit in the shape of its input.

        Raises:
            UserError: If the first layer is neither a convolution nor a linear layer on the pixels.
        """
        from mnist_torch.visualization.model_figures import plot_weights

        return plot_weights(self.model)

    def read_history(self) -> list[HistoryRow]:
        """Return the history of the run whose checkpoint this is, or an empty list for any other file."""
        run = RunDirectory(self.path.parent)
        is_run_checkpoint = self.path in (run.best_checkpoint_path, run.last_checkpoint_path)
        return run.read_history() if is_run_checkpoint and run.history_path.exists() else []

    def get_indices(self, role: SampleRole, dataset: ImageDataset) -> np.ndarray | None:
        """Return the samples of `dataset` that the run trained or validated on, or None if that is unknown."""
        provenance = self.resolve_provenance(dataset)
        if provenance.roles is None or not provenance.checksums or provenance.checksums[0] != dataset.checksum:
            return None
        # With reconstructed roles, a fine-tuned model may have been validated on samples that its parent trained on.
        if role is SampleRole.VALIDATION and self.provenance.roles is None and provenance.trained_on is None:
            return None
        return provenance.get_indices(role)

    def resolve_provenance(self, loaded: ImageDataset) -> DataProvenance:
        """Return the provenance, with its sample roles reconstructed if the checkpoint has none."""
        if self.provenance.roles is not None or not self.config:
            return self.provenance
        return reconstruct_provenance(self.provenance, parse_config(self.config), self.input_spec, loaded)

    def _run_evaluation(self, data: Any, split: str, transform: BatchTransform | None) -> "EvaluationResult":
        from mnist_torch.data.summary import format_dataset_summary
        from mnist_torch.inference.evaluation import PYTHON_SYNTAX, evaluate

        with reset_torch_modes():
            evaluation = evaluate(self, data, split=split, transform=transform, syntax=PYTHON_SYNTAX)
        if data is not None:  # it may have been inverted, transposed or rescaled
            dataset = evaluation.dataset
            for line in [*dataset.report.warnings, *format_dataset_summary(dataset, is_for_training=False)]:
                print_warning(line)
        return evaluation
