"""The training loop. It yields events to its caller and writes no file."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from mnist_torch.checkpoint.manager import TrainerSnapshot
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.errors import UserError
from mnist_torch.metrics import ClassificationResult, evaluate_model
from mnist_torch.models.probe import compute_probe_logits
from mnist_torch.optim.custom_scheduler import CustomScheduler
from mnist_torch.runs.records import HistoryRow
from mnist_torch.training.cuda_graph import capture_cuda_graph
from mnist_torch.training.model_selection import SelectionRule, should_replace_best
from mnist_torch.training.state import BestModel, TrainEvent, TrainState, copy_weights
from mnist_torch.training.step import TrainStep
from mnist_torch.training.step_metrics import MetricsCollector, PendingMetrics, StepMetrics
from mnist_torch.training.validation_schedule import ValidationSchedule
from mnist_torch.utils.memory import check_host_memory
from mnist_torch.utils.rng import RngScope


class Trainer:
    """Runs steps in chunks, validates, and keeps the best model.

    Args:
        step: The training step, which holds the model, the optimizer and the batch schedule.
        val_indices: The validation samples of the training dataset. May be empty.
        rng: The run's random state.
        uses_cuda_graph: Whether to replay the step as a CUDA graph.
        scheduler: Replaces `trainer.schedule`.
        selection_rule: Which validated model becomes the best.
    """

    def __init__(
        self,
        step: TrainStep,
        val_indices: np.ndarray,
        rng: RngScope,
        uses_cuda_graph: bool = False,
        scheduler: CustomScheduler | None = None,
        selection_rule: SelectionRule = SelectionRule.MOST_ACCURATE,
    ) -> None:
        self.step, self.val_indices, self.rng, self.uses_cuda_graph = step, val_indices, rng, uses_cuda_graph
        self.scheduler, self.selection_rule = scheduler, selection_rule
        self.model, self.schedule, self.device = step.model, step.batches.schedule, step.batches.device
        self.config = self.schedule.config
        self.validation_schedule = ValidationSchedule(self.schedule)
        self.metrics_collector = MetricsCollector(step)
        self.state = TrainState()

    @property
    def is_finished(self) -> bool:
        """Whether the run has taken its last step or has stopped early."""
        has_stopped_early = self.state.validations_without_improvement == self.config.trainer.patience
        return has_stopped_early or self.state.is_stopped or self.state.step == self.schedule.total_steps

    def train(self, should_stop: Callable[[], bool], start_time: float) -> Iterator[TrainEvent]:
        """Train until the run is finished or `should_stop()` is true.

        Between validations, the host waits for a chunk's metrics only after it has enqueued the next chunk, so that a
        GPU always has work.

        Args:
            should_stop: Polled after each step.
            start_time: The `time.perf_counter()` from which this process's part of `train_seconds` counts.

        Yields:
            An event for each chunk of steps. A validation also ends a chunk.

        Raises:
            UserError: If the loss or the weights stop being finite.
        """
        state, pending = self.state, deque[PendingMetrics]()
        start_time -= state.train_seconds
        run_step = self._build_step_function()
        while pending or not (self.is_finished or should_stop()):
            validation_step = self.validation_schedule.get_next_step(state.step)
            enqueued_step = pending[-1].stop if pending else state.step
            is_host_ahead = len(pending) > 1 or enqueued_step == validation_step
            if not pending or not (is_host_ahead or pending[0].is_ready() or should_stop()):
                pending.append(self._enqueue_chunk(run_step, enqueued_step, validation_step, should_stop))
                continue
            metrics = pending.popleft().wait()
            state.train_seconds = time.perf_counter() - start_time
            if divergence := _describe_divergence(metrics):
                yield TrainEvent(metrics)  # the curves then show the divergence
                lr = self.step.optimizer.lr
                raise UserError(f"training diverged: {divergence}. Reduce optimizer.lr (currently {lr:g})")
            state.record_steps(metrics)
            yield TrainEvent(metrics, self._validate() if state.step == validation_step else None)

    def stop(self) -> None:
        """End the run at the validation that has just been yielded."""
        self.state.is_stopped = True
        if self.state.best and self.state.best.step < self.state.step:  # the last validation may be treated differently
            self._update_best(self.state.history[-1]["val_accuracy"])

    def validate_initial_model(self) -> None:
        """Make a pretrained model a candidate for the best, because fine-tuning can make it worse."""
        if result := self._evaluate(self.schedule.dataset, self.val_indices):
            self.state.temperature = result.fit_temperature()
            self._update_best(result.accuracy)

    def evaluate_best(self, dataset: ImageDataset, indices: np.ndarray | None = None) -> ClassificationResult | None:
        """Evaluate the model on `indices`, by default all. Call `load_best` first."""
        return self._evaluate(dataset.to(self.device), np.arange(len(dataset)) if indices is None else indices)

    def load_best(self) -> BestModel:
        """Load the best weights into the model."""
        assert self.state.best
        self.model.load_state_dict(self.state.best.weights)
        return self.state.best

    def state_dict(self) -> TrainerSnapshot:
        """Return the keys of a checkpoint that change during training.

        With `trainer.ema_decay`, `model` has the averaged weights, and `weight_average` those that are being trained.
        """
        with self._use_averaged_weights():
            training = {
                "optimizer": self.step.optimizer.state_dict(),
                "random": self.rng.state_dict(),
                "progress": self.state.to_dict(),
                "validates_every_epoch": self.validation_schedule.validates_every_epoch,
                "selection_rule": self.selection_rule.value,
            }
            training |= {key: value and value.state_dict() for key, value in self._get_optional_components().items()}
            weights, probe_logits = copy_weights(self.model), self._compute_probe_logits()
        return {"step": self.state.step, "model": weights, "trial": probe_logits, "training": training}

    def load_state_dict(self, checkpoint: TrainerSnapshot) -> None:
        """Restore what `state_dict` returned."""
        training = checkpoint["training"]
        self.step.optimizer.load_state_dict(training["optimizer"])
        self.rng.load_state_dict(training["random"])
        self.state = TrainState.from_dict(training["progress"])
        self.validation_schedule = ValidationSchedule(self.schedule, training["validates_every_epoch"])
        self.selection_rule = SelectionRule(training["selection_rule"])
        with self._use_averaged_weights():
            self.model.load_state_dict(checkpoint["model"])
            for key, component in self._get_optional_components().items():
                # At step 0 they are in their initial state, and the batch size that they depend on may have changed.
                if component and (self.state.step or key == "weight_average"):
                    component.load_state_dict(training[key])

    def _get_optional_components(self) -> dict[str, Any]:
        return {
            "hard": self.schedule.hard_sampler,
            "scheduler": self.scheduler,
            "loss_scaler": self.step.loss_scaler,
            "weight_average": self.step.weight_average,
        }

    def _build_step_function(self) -> Callable[[], object]:
        if self.device.type == "cpu":
            check_host_memory(self.model.bytes_per_image * self.schedule.batch_size)
        if not self.uses_cuda_graph:
            return self.step
        with self.rng.activate():
            return capture_cuda_graph(self.step).replay

    def _enqueue_chunk(
        self, run_step: Callable[[], object], start: int, validation_step: int, should_stop: Callable[[], bool]
    ) -> PendingMetrics:
        """Run steps from `start` until the end of the chunk, the next validation or a stop request."""
        batches, chunk_size = self.step.batches, self.schedule.chunk_size
        with self.rng.activate():
            for step in range(start, min((start // chunk_size + 1) * chunk_size, validation_step)):
                batches.prepare_batch(step)
                if self.scheduler:
                    batches.override_lr(self.scheduler.prepare_update())
                run_step()
                if self.scheduler:
                    self.scheduler.record_update()
                self.metrics_collector.sample_gradient_norms(step + 1)
                if should_stop():
                    break
        return self.metrics_collector.enqueue_metrics(start, step + 1)

    def _validate(self) -> HistoryRow:
        state = self.state
        with self._use_averaged_weights():
            result = self._evaluate(self.schedule.dataset, self.val_indices)
        row = state.record_validation(self.schedule.get_epoch(state.step), result)
        if result and self.scheduler:
            self.scheduler.record_validation(result.loss, result.accuracy)
        is_counted = self.validation_schedule.is_early_stopping_active(state.step)
        has_stalled = is_counted and state.compare_with_best(row["val_accuracy"]) <= 0
        state.validations_without_improvement = state.validations_without_improvement + 1 if has_stalled else 0
        self._update_best(row["val_accuracy"])
        return row

    def _update_best(self, val_accuracy: float | None) -> None:
        state = self.state
        if should_replace_best(self.selection_rule, state, val_accuracy, len(self.val_indices), self.is_finished):
            with self._use_averaged_weights():
                weights, probe_logits = copy_weights(self.model), self._compute_probe_logits()
            state.best = BestModel(state.step, weights, state.temperature, val_accuracy, probe_logits)

    def _evaluate(self, dataset: ImageDataset, indices: np.ndarray) -> ClassificationResult | None:
        with self.rng.activate():  # a custom model may draw random numbers in evaluation mode too
            return evaluate_model(self.model, dataset, indices) if len(indices) else None

    def _compute_probe_logits(self) -> Tensor | None:
        if not self.model.spec.is_custom:
            return None
        # A separate scope, so that the run's random state does not depend on how often it saves.
        with RngScope(0, self.device, has_user_code=True).activate():
            return compute_probe_logits(self.model)

    @contextmanager
    def _use_averaged_weights(self) -> Iterator[None]:
        average = self.step.weight_average
        if average:
            average.swap()
        yield
        if average:
            average.swap()


def _describe_divergence(metrics: StepMetrics) -> str | None:
    non_finite = np.flatnonzero(~np.isfinite(metrics.loss))
    if len(non_finite):
        loss = "NaN" if np.isnan(metrics.loss[non_finite[0]]) else "inf"
        return f"loss={loss} at step {metrics.steps[non_finite[0]]}"
    if not metrics.has_finite_weights:
        return f"weights are NaN or infinite after step {metrics.steps[-1]}"
    return None
