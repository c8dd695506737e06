"""Inferring how to run weights that have no metadata, by scoring each hypothesis on training images."""

from dataclasses import dataclass

import numpy as np

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.provenance import DataProvenance
from mnist_torch.data.splits import compute_pixel_statistics
from mnist_torch.metrics import evaluate_model
from mnist_torch.models.classifier import Classifier

SAMPLE_SIZE = 2000
MIN_ACCURACY_GAIN = 0.6  # from chance (0) to perfect (1). A wrong activation reaches about 0.5 at best
MAX_ERROR_RATIO = 0.8  # of a hypothesis that is clearly better than another
OTHER_DATA_HINT = "If it was trained on other data, name that with --data-root, or for init= with data="


@dataclass(frozen=True)
class InputScaling:
    """The normalization `(pixels - mean) / std`, of pixels in [0, 1]."""

    description: str
    mean: float
    std: float

    @property
    def normalization(self) -> str:
        """The corresponding value of `model.normalize`."""
        if self.std != 1:
            return "standardize"
        return "center" if self.mean else "none"


UNIT_SCALING = InputScaling("pixels in [0, 1]", 0, 1)


class HypothesisScorer:
    """Scores candidate models on a sample of `dataset`."""

    def __init__(self, dataset: ImageDataset) -> None:
        self.dataset = dataset
        self.indices = np.arange(0, len(dataset), max(1, len(dataset) // SAMPLE_SIZE))

    @property
    def provenance(self) -> DataProvenance:
        """The dataset's name and style. Which of its samples the model has trained on is unknown."""
        dataset = self.dataset
        return DataProvenance(
            dataset.spec.name, dataset.spec.split, style=dataset.style, pixel_range=dataset.report.pixel_range
        )

    @property
    def required_accuracy(self) -> float:
        """The accuracy below which a hypothesis is rejected."""
        baseline = int(np.bincount(self.dataset.targets.cpu().numpy()[self.indices]).max()) / len(self.indices)
        return baseline + MIN_ACCURACY_GAIN * (1 - baseline)

    def compute_standardization(self) -> InputScaling:
        mean, std = compute_pixel_statistics(self.dataset.data.numpy(), np.arange(len(self.dataset)))
        return InputScaling("standardized pixels", round(mean, 4), round(std, 4))

    def list_scalings(self) -> list[InputScaling]:
        """Return the conventional scalings, most common first."""
        return [
            UNIT_SCALING,
            self.compute_standardization(),
            InputScaling("pixels in [-1, 1]", 0.5, 0.5),
            InputScaling("pixels in [0, 255]", 0, 1 / 255),
        ]

    def measure_accuracy(self, model: Classifier) -> float:
        return evaluate_model(model, self.dataset, self.indices).accuracy

    def describe_accuracy(self, accuracy: float) -> str:
        return f"{accuracy:.1%} on {len(self.indices):,} training images of {self.dataset.title}"


def is_clearly_better(accuracy: float, other_accuracy: float) -> bool:
    return 1 - accuracy < MAX_ERROR_RATIO * (1 - other_accuracy)
