"""Training loss, accuracy and gradient norms, computed for a whole chunk of steps at once."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mnist_torch.training.step import TrainStep
from mnist_torch.utils.device import HostCopy

GRADIENT_NORM_INTERVAL = 25  # steps; a measurement costs one operation for each parameter
MIN_SAMPLE_WEIGHT = np.float32(1e-9)  # a batch may consist entirely of hard examples, whose weight is 0


@dataclass(frozen=True)
class StepMetrics:
    """The metrics of consecutive steps. Each array has one element for each step."""

    steps: np.ndarray  # counted from 1
    loss: np.ndarray  # unsmoothed cross-entropy before the update, corrected for hard example mining
    accuracy: np.ndarray
    lr: np.ndarray
    has_finite_weights: bool  # after the last step
    gradient_norms: dict[int, dict[str, float]]  # by step, for some steps, and then by parameter name


@dataclass(frozen=True)
class PendingMetrics:
    """The measurements of steps `start` to `stop`, on their way to the host."""

    start: int
    stop: int
    copy: HostCopy

    def is_ready(self) -> bool:
        return self.copy.is_ready()

    def wait(self) -> StepMetrics:
        """Block until the device has finished these steps."""
        values = self.copy.wait()
        weights = None if values["sample_weights"] is None else values["sample_weights"].numpy() + MIN_SAMPLE_WEIGHT
        return StepMetrics(
            steps=np.arange(self.start, self.stop) + 1,
            loss=np.average(values["losses"].numpy(), 1, weights),
            accuracy=np.average(values["is_correct"].numpy(), 1, weights),
            lr=values["lrs"].numpy(),
            has_finite_weights=bool(values["weight_norm"].isfinite()),
            gradient_norms={
                number: dict(zip(names, norms.tolist(), strict=True))
                for number, (names, norms) in values["gradient_norms"].items()
            },
        )


class MetricsCollector:
    """Computes `StepMetrics` from the buffers of a `TrainStep`."""

    def __init__(self, step: TrainStep) -> None:
        self.step, self.batches, self.schedule = step, step.batches, step.batches.schedule
        self.parameter_names = [name for name, value in step.model.net.named_parameters() if value.requires_grad]
        self._gradient_norms: dict[int, tuple[list[str], Tensor]] = {}

    def sample_gradient_norms(self, step_number: int) -> None:
        """Measure the last gradients if `step_number` is due. The norms stay on the device until they are collected."""
        if step_number % GRADIENT_NORM_INTERVAL and step_number not in (1, self.schedule.total_steps):
            return
        named_gradients = zip(self.parameter_names, self.step.gradients, strict=True)
        norms = {name: gradient.norm() for name, gradient in named_gradients if gradient is not None}
        if norms:
            self._gradient_norms[step_number] = list(norms), torch.stack(list(norms.values()))

    def enqueue_metrics(self, start: int, stop: int) -> PendingMetrics:
        """Compute the metrics of steps `start` to `stop` of the loaded chunk, without waiting for the device."""
        batches, schedule = self.batches, self.schedule
        offset = start % schedule.chunk_size
        steps = slice(offset, offset + stop - start)
        logits, labels = batches.logits[steps, : schedule.batch_size], batches.labels[steps]
        losses = F.cross_entropy(logits.mT, labels, reduction="none")
        if schedule.hard_sampler:
            schedule.hard_sampler.record_losses(batches.indices[steps], losses)
        values = {
            "losses": losses,
            "is_correct": logits.argmax(2) == labels,
            "sample_weights": None if batches.sample_weights is None else batches.sample_weights[steps],
            "lrs": batches.lrs[steps],
            "weight_norm": self._compute_weight_norm(),
            "gradient_norms": self._gradient_norms,
        }
        self._gradient_norms = {}
        return PendingMetrics(start, stop, HostCopy(values))

    def _compute_weight_norm(self) -> Tensor:
        """A finite loss says nothing about the update that follows it, so the weights are checked too."""
        # Other buffers, such as attention masks, may legitimately contain -inf.
        statistics = [buffer for name, buffer in self.step.model.named_buffers() if ".running_" in name]
        return nn.utils.get_total_norm([*self.step.parameters, *statistics], 1).float()
