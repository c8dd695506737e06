"""The inputs of each step: sample indices, augmentation parameters and synthetic samples.

All are functions of the seed and the saved state, which makes resuming exact.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from fractions import Fraction
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mnist_torch.config.schema import Config
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.synthetic import generate_synthetic_images
from mnist_torch.data.transforms import BatchAugmenter
from mnist_torch.training.hard_example_sampler import HardExampleSampler
from mnist_torch.utils.device import copy_to_device

MAX_CHUNK_SIZE = 100  # steps
# Hard examples are sampled once for each chunk: often enough to track the model, from a pool much larger than a chunk.
MIN_HARD_CHUNK_COUNT = 16
MAX_HARD_CHUNK_EPOCHS = 0.15
SYNTHETIC_SAMPLE_REUSE = 2  # times that each synthetic sample is trained on
MAX_SYNTHETIC_POOL_SIZE = 30_000


class RngStream(IntEnum):
    """The last element of a NumPy seed sequence. Stored runs depend on these values."""

    ORDER = 0
    AUGMENTATION = 1
    HARD_EXAMPLES = 2
    SYNTHETIC = 3


class BatchSchedule:
    """Concatenates the epochs' permutations and cuts them into batches, so every batch is full and none is dropped.

    Methods take a range of steps, `start` to `stop`, counted from 0.

    Args:
        config: The final config.
        dataset: The dataset, on the training device.
        train_indices: The samples of `dataset` to train on.

    Attributes:
        chunk_size: The number of steps whose inputs are prepared, and whose metrics are read, together.
        synthetic_count: The number of synthetic samples appended to each batch.
    """

    def __init__(self, config: Config, dataset: ImageDataset, train_indices: np.ndarray) -> None:
        self.config, self.dataset, self.train_indices = config, dataset, train_indices
        self.augmenter = BatchAugmenter(config.data.augment, dataset)
        self.batch_size = min(config.trainer.batch_size, len(train_indices))
        self.steps_per_epoch = Fraction(len(train_indices), self.batch_size)
        epochs = Fraction(str(config.trainer.epochs))  # exact: in floating point, 0.07 * 600 exceeds 42
        self.total_steps = max(math.ceil(epochs * self.steps_per_epoch), config.trainer.min_steps)
        self.synthetic_count = math.ceil(config.data.augment.drawn * self.batch_size)
        self._epoch_cache: dict[RngStream, tuple[int, np.ndarray]] = {}

        self.chunk_size = min(MAX_CHUNK_SIZE, self.total_steps)
        self.hard_sampler = None
        max_hard_chunk_size = int(MAX_HARD_CHUNK_EPOCHS * self.steps_per_epoch)
        if config.trainer.favour_hard is not None and config.data.shuffle and max_hard_chunk_size:
            self.hard_sampler = HardExampleSampler(
                copy_to_device(self._sample_order(0), dataset.data.device), config.trainer.favour_hard, len(dataset)
            )
            self.chunk_size = min(
                self.chunk_size, max_hard_chunk_size, math.ceil(self.total_steps / MIN_HARD_CHUNK_COUNT)
            )

    def get_epoch(self, step: int) -> float:
        """Return the number of epochs completed after `step` steps."""
        return float(step / self.steps_per_epoch)

    def get_indices(self, start: int, stop: int) -> tuple[Tensor, Tensor | None]:
        """Return sample indices (steps, B) and, with hard example mining, weights that make a mean unbiased."""
        if self.hard_sampler is None:
            order = self._slice_epochs(RngStream.ORDER, self._sample_order, start, stop)
            return copy_to_device(order, self.dataset.data.device), None
        rng = self._create_rng(start, RngStream.HARD_EXAMPLES)
        indices, weights = self.hard_sampler.sample_chunk(start, (stop - start) * self.batch_size, rng)
        return indices.reshape(stop - start, -1), weights.reshape(stop - start, -1)

    def get_augmentation_parameters(self, start: int, stop: int) -> np.ndarray:
        """Return the parameters for `BatchAugmenter`, of shape (steps, B, parameters per image)."""
        parameters = self._slice_epochs(RngStream.AUGMENTATION, self._sample_augmentation, start, stop)
        # Resampling blurs. Final steps without it adapt the weights and batch-norm statistics to unblurred images.
        first_undistorted_step = round(self.total_steps * (1 - self.config.trainer.undistorted))
        self.augmenter.reset_to_identity(parameters[max(first_undistorted_step - start, 0) :])
        return parameters

    def get_synthetic_samples(self, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """Return images (steps, synthetic_count, 1, H, W) and soft targets (steps, synthetic_count, classes)."""
        images, targets = self._synthetic_pool
        count = self.synthetic_count
        indices = torch.arange(start * count, stop * count, device=images.device).view(-1, count) % len(images)
        return images[indices], targets[indices]

    @cached_property
    def _synthetic_pool(self) -> tuple[Tensor, Tensor]:
        count = self.synthetic_count * math.ceil(self.total_steps / SYNTHETIC_SAMPLE_REUSE)
        count = min(count, MAX_SYNTHETIC_POOL_SIZE)
        rng = self._create_rng(0, RngStream.SYNTHETIC)
        indices = torch.from_numpy(rng.choice(self.train_indices, count))
        real_images, real_labels = self.dataset.data[indices].cpu(), self.dataset.targets[indices].cpu()
        images, targets = generate_synthetic_images(count, real_images, real_labels, rng)
        return images.to(self.dataset.data.device), targets.to(self.dataset.data.device)

    def _create_rng(self, position: int, stream: RngStream) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, position, stream.value])

    def _sample_order(self, epoch: int) -> np.ndarray:
        if not self.config.data.shuffle:
            return self.train_indices
        return self._create_rng(epoch, RngStream.ORDER).permutation(self.train_indices)

    def _sample_augmentation(self, epoch: int) -> np.ndarray:
        rng = self._create_rng(epoch, RngStream.AUGMENTATION)
        return self.augmenter.sample_parameters(len(self.train_indices), rng)

    def _slice_epochs(
        self, stream: RngStream, sample_epoch: Callable[[int], np.ndarray], start: int, stop: int
    ) -> np.ndarray:
        """Return the given steps' slice of the concatenation of `sample_epoch(0)`, `sample_epoch(1)`, and so on."""
        epoch_size = len(self.train_indices)
        first, last = start * self.batch_size, stop * self.batch_size
        segments = []
        for epoch in range(first // epoch_size, (last - 1) // epoch_size + 1):
            if stream not in self._epoch_cache or self._epoch_cache[stream][0] != epoch:
                self._epoch_cache[stream] = epoch, sample_epoch(epoch)
            offset = epoch * epoch_size
            segments.append(self._epoch_cache[stream][1][max(first - offset, 0) : last - offset])
        values = np.concatenate(segments)
        return values.reshape(stop - start, self.batch_size, *values.shape[1:])
