"""Device buffers that hold the inputs and outputs of a chunk of steps."""

import numpy as np
import torch
from torch import Tensor

from mnist_torch.data.batch_transform import ValidatedTransform
from mnist_torch.optim.lr_scheduler import compute_lr_factors
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.utils.device import copy_to_device


class BatchBuffer:
    """Stages batches so that a step needs no input from the host.

    The host calls `prepare_batch` before each step, which fills the buffers once for each chunk. On a GPU the step then
    indexes them by `chunk_offset`, a device tensor, so that it can be replayed; on the CPU it takes views. Images are
    converted and augmented one block of steps at a time.

    Args:
        schedule: Supplies the indices, augmentation parameters and synthetic samples.
        class_count: The number of logits for each sample.
        peak_lr: The learning rate that the schedule scales.
        transform: Applied to each batch after augmentation.
    """

    def __init__(
        self, schedule: BatchSchedule, class_count: int, peak_lr: float, transform: ValidatedTransform | None = None
    ) -> None:
        self.schedule, self.dataset, self.peak_lr, self.transform = schedule, schedule.dataset, peak_lr, transform
        self.device = device = self.dataset.data.device
        self.is_on_host = device.type == "cpu"
        chunk_size, sample_count = schedule.chunk_size, schedule.batch_size + schedule.synthetic_count

        self.chunk_offset = torch.zeros(1, dtype=torch.int64, device=device)
        self.indices = torch.zeros(chunk_size, schedule.batch_size, dtype=torch.int64, device=device)
        self.labels = torch.zeros_like(self.indices)
        self.lrs = torch.zeros(chunk_size, device=device)
        self.logits = torch.zeros(chunk_size, sample_count, class_count, device=device)
        # A synthetic sample may belong to no class, so those batches have soft targets.
        self.targets = torch.zeros_like(self.logits) if schedule.synthetic_count else self.labels
        self.sample_weights: Tensor | None = None  # for the metrics, with hard example mining

        self.is_augmented = bool(schedule.config.data.augment)
        self.block_size = 0  # without augmentation, a GPU reads the dataset inside the step
        if self.is_augmented or self.is_on_host:
            self.block_size = min(schedule.augmenter.get_block_size(schedule.batch_size), chunk_size)
        self.images = torch.zeros(self.block_size, sample_count, 1, *self.dataset.image_size, device=device)

        self._host_offset = 0
        self._chunk_start: int | None = None
        self._block_start: int | None = None

    def read_batch(self) -> tuple[Tensor, Tensor]:
        """Return the current step's images (B, 1, H, W) and targets."""
        if self.is_on_host:
            images, targets = self.images[self._host_offset % self.block_size], self.targets[self._host_offset]
        elif self.block_size:
            images = self.images.index_select(0, self.chunk_offset % self.block_size)[0]
            targets = self._read_current(self.targets)
        else:
            images, targets = self.dataset.get_batch(self._read_current(self.indices))
        return self._apply_transform(self.transform, images, targets) if self.transform else (images, targets)

    def read_lr(self) -> Tensor:
        """Return the current step's learning rate."""
        return self.lrs[self._host_offset] if self.is_on_host else self._read_current(self.lrs)

    def override_lr(self, lr: float) -> None:
        """Replace the learning rate of the step that `prepare_batch` last prepared."""
        self.lrs[self._host_offset].fill_(lr)

    def advance(self, logits: Tensor) -> None:
        """Store the current step's logits, from which its metrics are computed, and move to the next step."""
        if self.is_on_host:
            self.logits[self._host_offset] = logits
        else:
            self.logits.index_copy_(0, self.chunk_offset, logits[None].float())
            self.chunk_offset += 1

    def prepare_batch(self, step: int) -> None:
        """Load the chunk and the block that contain `step`, counted from 0, unless they are loaded.

        Whole chunks and blocks are always prepared, so that rounding does not depend on where a run was resumed.
        """
        self._host_offset = offset = step % self.schedule.chunk_size
        if self._chunk_start != step - offset:
            self._load_chunk(step - offset)
            self.chunk_offset.fill_(offset)
        if self.block_size and self._block_start != offset - offset % self.block_size:
            self._load_block(offset - offset % self.block_size)

    def _load_chunk(self, start: int) -> None:
        schedule, trainer = self.schedule, self.schedule.config.trainer
        stop = min(start + schedule.chunk_size, schedule.total_steps)
        self._chunk_start, self._block_start, self._step_count = start, None, stop - start

        self.indices[: stop - start], self.sample_weights = schedule.get_indices(start, stop)
        torch.index_select(self.dataset.targets, 0, self.indices.flatten(), out=self.labels.view(-1))

        steps = np.arange(start, stop)
        factors = compute_lr_factors(trainer.schedule, steps, schedule.total_steps, trainer.warmup, trainer.hold)
        self.lrs[: stop - start] = copy_to_device((self.peak_lr * factors).astype(np.float32), self.device)

        if schedule.synthetic_count:
            self._synthetic_images, synthetic_targets = schedule.get_synthetic_samples(start, stop)
            one_hot = self._encode_one_hot(self.labels[: stop - start])
            torch.cat([one_hot, synthetic_targets], 1, out=self.targets[: stop - start])
        if self.is_augmented:
            self._augmentation = copy_to_device(schedule.get_augmentation_parameters(start, stop), self.device)

    def _load_block(self, start: int) -> None:
        self._block_start = start
        block = slice(start, min(start + self.block_size, self._step_count))
        indices = self.indices[block]
        images, labels = self.dataset.get_batch(indices.flatten())
        if self.is_augmented:
            images = self.schedule.augmenter(images, labels, self._augmentation[block].flatten(0, 1), len(indices))
        images = images.unflatten(0, indices.shape)
        if self.schedule.synthetic_count:
            images = torch.cat([images, self._synthetic_images[block]], 1)
        if self.is_on_host:
            self.images = images
        else:  # a captured graph reads from a fixed address
            self.images[: len(indices)] = images

    def _apply_transform(self, transform: ValidatedTransform, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Transform the real samples. The training metrics then use each one's dominant target."""
        real_count, labels = self.schedule.batch_size, self.labels[self._host_offset]
        real_images, real_targets = transform(images[:real_count], labels)
        labels.copy_(real_targets.argmax(1) if real_targets.ndim == 2 else real_targets)
        if not self.schedule.synthetic_count:
            return real_images, real_targets
        if real_targets.ndim == 1:
            real_targets = self._encode_one_hot(real_targets)
        return torch.cat([real_images, images[real_count:]]), torch.cat([real_targets, targets[real_count:]])

    def _encode_one_hot(self, labels: Tensor) -> Tensor:
        return torch.eye(self.logits.shape[2], device=self.device)[labels]

    def _read_current(self, buffer: Tensor) -> Tensor:
        return buffer.index_select(0, self.chunk_offset)[0]
