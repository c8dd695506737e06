"""Count tensor operations per step on the CPU: `python -m bench.operation_counts`. On a GPU each is a kernel launch."""

from typing import Any
from unittest.mock import patch

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode  # the import path in torch's "Extending PyTorch" guide

from mnist_torch import IdxDataset, fit
from mnist_torch.config.compose import compose_request
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model
from mnist_torch.training.components import UserComponents
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.training.step import TrainStep
from mnist_torch.training.step_builder import build_step
from mnist_torch.training.step_metrics import MetricsCollector, PendingMetrics
from mnist_torch.utils.device import HostCopy

SHORT_PRESETS = ["model=softmax", "experiment=cnn_fast", "experiment=cnn_fast_gpu"]
PRESETS = [*SHORT_PRESETS, "model=mlp", "model=cnn", "experiment=cnn_best"]
TRAIN_IMAGE_COUNT = 55_000


class OperationCounter(TorchDispatchMode):
    """Counts the dispatched operations that are not views."""

    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not function.is_view:
            self.count += 1
        return function(*args, **kwargs or {})


def build_train_step(preset: str) -> TrainStep:
    config, dataset = compose_request([preset]).config, IdxDataset()
    model = build_model(ModelSpec(config.model, dataset.image_size, dataset.classes, mean=0.13))
    step = build_step(model, BatchSchedule(config, dataset, np.arange(TRAIN_IMAGE_COUNT)), UserComponents())
    step.batches.is_on_host = False  # index the buffers as a GPU does, instead of taking views
    if not step.batches.is_augmented:
        step.batches.block_size = 0
    return step


def count_operations(preset: str) -> tuple[float, float]:
    """Return the operations per step inside the step, and outside it (preparing and measuring a chunk)."""
    step = build_train_step(preset)
    schedule, metrics_collector = step.batches.schedule, MetricsCollector(step)
    if schedule.synthetic_count:
        schedule.get_synthetic_samples(0, 1)  # they are rendered once per run, on the host
    inside, outside = OperationCounter(), OperationCounter()
    for step_index in range(schedule.chunk_size):
        with outside:
            step.batches.prepare_batch(step_index)
        with inside:
            step()
        with outside:
            metrics_collector.sample_gradient_norms(step_index + 1)
    with outside:
        metrics_collector.enqueue_metrics(0, schedule.chunk_size).wait()
    return inside.count / schedule.chunk_size, outside.count / schedule.chunk_size


def count_synchronizations(preset: str) -> tuple[int, int, int]:
    """Return a run's steps, its waits for a chunk's metrics, and its waits for any other `HostCopy`."""
    with (
        patch.object(PendingMetrics, "wait", autospec=True, side_effect=PendingMetrics.wait) as metric_waits,
        patch.object(HostCopy, "wait", autospec=True, side_effect=HostCopy.wait) as all_waits,
    ):
        result = fit([preset, "trainer.device=cpu"], quiet=True)
    return result.steps, metric_waits.call_count, all_waits.call_count - metric_waits.call_count


def main() -> None:
    print("\n### Operations per step\n\n| | in the step | outside the step | total |\n|---|---|---|---|")
    for preset in PRESETS:
        inside_count, outside_count = count_operations(preset)
        print(f"| {preset} | {inside_count:.0f} | {outside_count:.1f} | {inside_count + outside_count:.0f} |")
    print("\n### Synchronizations per run\n\n| | steps | for metrics | other |\n|---|---|---|---|")
    for preset in SHORT_PRESETS:
        print(f"| {preset} | {' | '.join(map(str, count_synchronizations(preset)))} |")


if __name__ == "__main__":
    main()
