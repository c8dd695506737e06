"""One run from request to result: lock its directory, build it, and pass its events to the loggers and checkpoints."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mnist_torch.checkpoint.manager import CheckpointManager
from mnist_torch.config.compose import RunRequest
from mnist_torch.config.job_label import format_run_label
from mnist_torch.config.overrides import apply_overrides, flatten_config
from mnist_torch.data.snapshot import is_snapshot, write_snapshot
from mnist_torch.data.splits import compute_default_split
from mnist_torch.data.summary import format_dataset_summary
from mnist_torch.errors import WriteError
from mnist_torch.inference.loading import load_model
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.metrics import ClassificationResult
from mnist_torch.migration import migrate_metrics
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.records import RunMetrics
from mnist_torch.training.builder import TrainingRun, build_trainer
from mnist_torch.training.callbacks import run_callback
from mnist_torch.training.components import RESUME_ARGUMENTS, UserComponents
from mnist_torch.training.loggers.console import ConsoleLogger
from mnist_torch.training.loggers.diagnostics import warn_if_at_chance, warn_if_prediction_is_constant
from mnist_torch.training.loggers.tensorboard import TensorBoardLogger
from mnist_torch.training.model_selection import SelectionRule
from mnist_torch.training.planning import RunMode, RunPlan, find_resumed_directory, load_run_data, plan_run
from mnist_torch.training.result import RunResult
from mnist_torch.utils.console import format_shell_command, get_command_prefix, print_message, print_warning
from mnist_torch.utils.memory import raise_mmap_threshold, translate_oom_error
from mnist_torch.utils.openmp import limit_openmp_spinning
from mnist_torch.utils.rng import reset_torch_modes
from mnist_torch.utils.signals import SignalHandler, TrainingInterrupted

OOM_ADVICE = "reduce trainer.batch_size, or the size of the model (model.widths, model.hidden) or of the images"
OOM_RESUME_ADVICE = "The run is saved, and accepts a new batch size if it has not saved a step yet. To continue"


def run_training(request: RunRequest, components: UserComponents, label: str = "") -> RunResult:
    """Train, fine-tune or resume one run.

    Args:
        request: The composed config.
        components: The user's objects.
        label: The name of a sweep's job in TensorBoard.

    Raises:
        UserError: If the request is invalid, the directory is in use, or training diverges.
        TrainingInterrupted: After SIGINT or SIGTERM, once the run is saved.
    """
    new_directory = RunDirectory(request.output_directory)
    try:
        with reset_torch_modes(), limit_openmp_spinning(), translate_oom_error(OOM_ADVICE):
            resumed = find_resumed_directory(request)
            if resumed and resumed.metrics_path.exists():
                return _load_finished_run(plan_run(request, components, resumed), resumed, components)
            directory = resumed or new_directory
            with directory.acquire_lock(is_new_run=not resumed):
                return _execute_plan(plan_run(request, components, resumed), directory, components, label)
    finally:
        new_directory.remove_if_empty()  # Hydra creates it even for a resumed or a rejected run


def _execute_plan(plan: RunPlan, directory: RunDirectory, components: UserComponents, label: str) -> RunResult:
    raise_mmap_threshold()
    plan, datasets = load_run_data(plan, components)
    run = build_trainer(plan, datasets, components)
    trainer, splits, console = run.trainer, run.splits, ConsoleLogger(components.quiet)
    checkpoints = CheckpointManager(directory, run.metadata)
    resume_command = _format_resume_command(plan, directory, components)
    with SignalHandler() as signals, _translate_write_error(directory, resume_command):
        if is_snapshot(run.provenance.root) and plan.mode is not RunMode.RESUME:
            write_snapshot(Path(str(run.provenance.root)), splits.dataset, splits.test)
        checkpoints.save(trainer.state_dict())
        directory.write_config(run.metadata["config"], plan.request.overrides)
        event_directory = directory.get_event_directory(label or format_run_label(trainer.config.name, directory.path))
        with (
            directory.record_errors(),
            translate_oom_error(f"{OOM_ADVICE}. {OOM_RESUME_ADVICE}: {resume_command}"),
            closing(
                TensorBoardLogger(event_directory, trainer.model, trainer.config, splits, trainer.state.step)
            ) as board,
        ):
            settings = _get_effective_settings(run)
            _log_start(console, run, settings)
            with closing(console):
                for event in trainer.train(signals.has_signal, run.start_time):
                    console.log_event(event)
                    try:
                        if event.history_row and components.callback:
                            run_callback(components.callback, trainer, event.history_row)
                    finally:  # a callback that fails must not lose the epoch
                        board.log_event(event)  # before the checkpoint, so that a kill between the two leaves no gap
                        if event.history_row and (trainer.is_finished or checkpoints.is_save_due()):
                            checkpoints.save(trainer.state_dict())
            checkpoints.save(trainer.state_dict())
            if not trainer.is_finished:
                print_message(f"stopped and saved after step {trainer.state.step:,}. To continue:")
                print_message(resume_command)
                raise TrainingInterrupted(signals.signal_number)
            best = trainer.load_best()
            test_result = trainer.evaluate_best(splits.test) if splits.test else None  # the only use of the test split
            board.log_result(trainer.state.step, test_result, best.temperature)
            metrics, history = _build_metrics(run, test_result), trainer.state.history
            board.log_hyperparameters(settings, metrics, run.metadata["overrides"])
        directory.write_metrics(metrics)
        train_labels = splits.dataset.targets.numpy()[splits.train_indices]
        held_out_result = test_result or trainer.evaluate_best(splits.dataset, splits.val_indices)
        warn_if_at_chance(train_labels, history[-1], metrics, settings)
        warn_if_prediction_is_constant(held_out_result, splits.dataset.classes)
        is_selected = trainer.selection_rule is SelectionRule.MOST_ACCURATE and len(history) > 1
        console.log_result(metrics, history[-1], directory.path, is_selected, trainer.state.is_stopped)
    if signals.signal_number:  # this run has finished, but a sweep must not start its next job
        raise TrainingInterrupted(signals.signal_number)
    preset, model = plan.request.choices["model"], trainer.model.cpu().eval()
    trained_model = TrainedModel(
        model,
        directory.best_checkpoint_path,
        preset,
        run.provenance,
        best.temperature,
        run.metadata["config"],
        plan.request.overrides,
    )
    return RunResult.from_metrics(directory.path, trained_model, history, metrics)


@contextmanager
def _translate_write_error(directory: RunDirectory, resume_command: str) -> Iterator[None]:
    """Name the path of a failed write, which the event file's `OSError` lacks, and the command that continues."""
    try:
        yield
    except (WriteError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"could not write in {directory.path}: {error.strerror}" if isinstance(error, OSError) else str(error)
        if directory.last_checkpoint_path.exists():
            message += f". The last checkpoint is intact; to continue from it: {resume_command}"
        raise WriteError(message) from error


def _load_finished_run(plan: RunPlan, directory: RunDirectory, components: UserComponents) -> RunResult:
    history, console = directory.read_history(), ConsoleLogger(components.quiet)
    metrics = migrate_metrics(directory.read_metrics(), flatten_config(plan.request.config.to_dict()), lambda: history)
    console.print_line("this run has finished already; to train further, start a new one from it with init=")
    console.log_result(metrics, history[-1], directory.path)
    return RunResult.from_metrics(directory.path, load_model(directory.path, plan.model_factory), history, metrics)


def _log_start(console: ConsoleLogger, run: TrainingRun, settings: dict[str, Any]) -> None:
    trainer, splits = run.trainer, run.splits
    if splits.no_validation_reason:
        print_warning(f"no validation: {splits.no_validation_reason.value}")
    for warning in (*splits.dataset.report.warnings, *splits.warnings):
        print_warning(warning)
    for line in format_dataset_summary(splits.dataset):
        console.print_line(line)
    console.log_start(
        settings,
        run.adjustments,
        splits.dataset.title,
        parameter_count=sum(parameter.numel() for parameter in trainer.step.parameters),
        step=trainer.state.step,
        total_steps=trainer.schedule.total_steps,
    )


def _get_effective_settings(run: TrainingRun) -> dict[str, Any]:
    """Return the config with the values that the data, the optimizer and the machine determined."""
    trainer, schedule = run.trainer, run.trainer.schedule
    values = {
        "data.train_size": len(run.splits.train_indices),
        "data.val_size": len(run.splits.val_indices),
        "optimizer.lr": trainer.step.optimizer.lr,
        "trainer.batch_size": schedule.batch_size,
        "trainer.favour_hard": schedule.hard_sampler.hard_fraction if schedule.hard_sampler else None,
        "trainer.device": str(trainer.device),
    }
    return apply_overrides(run.metadata["config"], values)


def _build_metrics(run: TrainingRun, test_result: ClassificationResult | None) -> RunMetrics:
    trainer, state, splits = run.trainer, run.trainer.state, run.splits
    assert state.best
    assert run.provenance.checksums
    val_indices, val_checksum = splits.val_indices, None
    if not np.array_equal(val_indices, compute_default_split(splits.dataset, len(val_indices)).val_indices):
        val_checksum = f"{zlib.crc32(val_indices.astype(np.int64).data):08x}"
    return {
        "test_accuracy": test_result.accuracy if test_result else None,
        "test_loss": test_result.loss if test_result else None,
        "test_examples": len(splits.test or ()),
        "val_accuracy": state.best.val_accuracy,
        "train_examples": len(splits.train_indices),
        "val_examples": len(val_indices),
        "lr": trainer.step.optimizer.lr,
        "steps": state.step,
        "best_step": state.best.step,
        "stopped_early": state.step < trainer.schedule.total_steps,
        "train_seconds": state.train_seconds,
        "device": str(trainer.device),
        "data_checksums": run.provenance.checksums,
        "val_checksum": val_checksum,
        "init_checksum": run.metadata["init_checksum"],
        "code": run.metadata["code"],
    }


def _format_resume_command(plan: RunPlan, directory: RunDirectory, components: UserComponents) -> str:
    resume = f"resume={directory.path}"
    arguments = [f"{name}=..." for name in (*RESUME_ARGUMENTS, "callback") if getattr(components, name) is not None]
    if arguments:
        return f"fit([{resume!r}], {', '.join(arguments)})"
    model_overrides = [] if plan.model_factory is None else ["model=custom", f"model._target_={plan.model_factory}"]
    return format_shell_command([*get_command_prefix("train"), resume, *model_overrides])
