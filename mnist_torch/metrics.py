"""Batched inference, and the metrics of its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.models.classifier import Classifier, use_eval_mode
from mnist_torch.utils.device import copy_to_cpu

CPU_EVAL_BATCH_SIZE, CPU_ACTIVATION_BYTES = 500, 2**28
GPU_EVAL_BATCH_SIZE, GPU_ACTIVATION_BYTES = 10_000, 2**29  # a GPU batch costs the same kernel launches at any size
MAX_TEMPERATURE = 16.0  # the search covers 1/16 to 16
BISECTION_STEPS = 10


@dataclass(frozen=True)
class ClassificationResult:
    """A model's logits for labeled samples."""

    logits: Tensor  # (N, classes), on the CPU
    labels: Tensor  # (N,)

    @cached_property
    def predictions(self) -> Tensor:
        return self.logits.argmax(1)

    @cached_property
    def accuracy(self) -> float:
        return int((self.predictions == self.labels).sum()) / len(self.labels)

    @cached_property
    def loss(self) -> float:
        """The mean cross-entropy."""
        return F.cross_entropy(self.logits.double(), self.labels).item()

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """Counts, with a row for each true class and a column for each predicted class."""
        class_count = self.logits.shape[1]
        counts = np.bincount(self.labels * class_count + self.predictions, minlength=class_count**2)
        return counts.reshape(class_count, class_count)

    def fit_temperature(self) -> float:
        """Return the T that minimizes the loss of softmax(logits / T). After label smoothing it is under 1."""
        smoothing = 1 / (len(self.labels) + 2)  # Platt's; without it, T tends to 0 if there are no errors
        logits = self.logits.T.contiguous()  # (classes, N), so that sums over classes are vectorized
        target = (1 - smoothing) * logits.gather(0, self.labels[None]).mean() + smoothing * logits.mean()
        # The loss is convex in 1/T, with its minimum where the expected logit equals the target's.
        low, high = 1 / MAX_TEMPERATURE, MAX_TEMPERATURE
        for _ in range(BISECTION_STEPS):
            middle = (low * high) ** 0.5
            expected = ((logits / middle).softmax(0) * logits).sum(0).mean()
            low, high = (middle, high) if expected > target else (low, middle)
        return (low * high) ** 0.5


def evaluate_model(
    model: Classifier, dataset: ImageDataset, indices: np.ndarray | None = None, batch_size: int | None = None
) -> ClassificationResult:
    """Run `model` in evaluation mode on the samples `indices` of `dataset`, by default all."""
    selected = torch.arange(len(dataset)) if indices is None else torch.from_numpy(indices)
    selected = selected.to(dataset.data.device)
    with use_eval_mode(model):
        logits = compute_logits(model, len(selected), lambda batch: dataset.get_batch(selected[batch])[0], batch_size)
    return ClassificationResult(*copy_to_cpu([logits, dataset.targets[selected]]))


@torch.no_grad()
def compute_logits(
    model: Classifier, count: int, get_images: Callable[[slice], Tensor], batch_size: int | None = None
) -> Tensor:
    """Run `model` on `count` images, one batch at a time.

    Args:
        model: The model, in the mode to run it in.
        count: The number of images.
        get_images: Returns the images (B, 1, H, W) for a slice of `range(count)`.
        batch_size: By default, chosen from the device and the model's activation size.

    Returns:
        Logits (count, classes), on the model's device.
    """
    device = next(model.parameters(), torch.zeros(())).device
    if batch_size is None:
        is_cpu = device.type == "cpu"
        max_size = CPU_EVAL_BATCH_SIZE if is_cpu else GPU_EVAL_BATCH_SIZE
        max_bytes = CPU_ACTIVATION_BYTES if is_cpu else GPU_ACTIVATION_BYTES
        batch_size = max(1, min(max_size, max_bytes // model.bytes_per_image))
    # Preallocated: small results kept between large freed activations would fragment the heap.
    logits = torch.empty(count, len(model.spec.classes), dtype=torch.float32, device=device)
    for start in range(0, count, batch_size):
        batch = slice(start, start + batch_size)
        images = get_images(batch).to(device)
        if len(images) == 1 and model.spec.is_custom:  # a network that calls squeeze() would drop the batch dimension
            logits[batch] = model(images.repeat(2, 1, 1, 1))[:1]
        else:
            logits[batch] = model(images)
    return logits
