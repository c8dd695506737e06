"""Building the splits, the model and the `Trainer` from a final config."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from mnist_torch.checkpoint.lineage import register_initial_weights
from mnist_torch.checkpoint.manager import RunMetadata
from mnist_torch.config.adjustments import ConfigAdjustment
from mnist_torch.config.schema import Config
from mnist_torch.data.image_dataset import DatasetPair
from mnist_torch.data.provenance import UNTRAINED, DataProvenance
from mnist_torch.data.splits import DataSplits, split_dataset
from mnist_torch.errors import UserError, validate_option
from mnist_torch.models.factory import build_model, move_to_training_device
from mnist_torch.optim.custom_scheduler import CustomScheduler
from mnist_torch.optim.fused import FusedOptimizer
from mnist_torch.training.code_hash import hash_weights
from mnist_torch.training.component_identity import hash_user_components, merge_resumed_identities
from mnist_torch.training.components import RESUME_ARGUMENTS, UserComponents
from mnist_torch.training.losses import resolve_class_weights
from mnist_torch.training.model_selection import SelectionRule, choose_selection_rule, unset_default_keep_last
from mnist_torch.training.model_setup import (
    build_model_spec,
    configure_batch_norm,
    infer_provenance,
    initialize_model,
    set_training_mode,
)
from mnist_torch.training.planning import RunMode, RunPlan
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.training.step import TrainStep
from mnist_torch.training.step_builder import build_step
from mnist_torch.training.trainer import Trainer
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.device import select_device
from mnist_torch.utils.rng import RngScope


@dataclass(frozen=True)
class TrainingRun:
    """A run that is ready to train."""

    trainer: Trainer
    splits: DataSplits
    provenance: DataProvenance
    metadata: RunMetadata
    adjustments: list[ConfigAdjustment]
    start_time: float  # the `time.perf_counter()` from which `train_seconds` counts


def build_trainer(plan: RunPlan, datasets: DatasetPair, components: UserComponents) -> TrainingRun:
    """Build everything that a run needs, and restore its state if it is resumed.

    Raises:
        UserError: If the config, the components and the data are incompatible.
    """
    request, initial_model, checkpoint = plan.request, plan.initial_model, plan.checkpoint
    config = replace(request.config, resume=None)
    device = select_device(config.trainer.device, request.job_index)
    if config.trainer.cuda_graph and device.type != "cuda" and plan.mode is not RunMode.RESUME:
        raise UserError(f"trainer.cuda_graph=true needs a CUDA device, and this run is on {device}")
    initial = initial_model.resolve_provenance(datasets.train) if initial_model else UNTRAINED
    splits = (
        _restore_splits(datasets, initial, config) if checkpoint else split_dataset(*datasets, config.data, initial)
    )
    spec = build_model_spec(config, splits, initial_model)

    start_time = time.perf_counter()
    has_user_code = not spec.is_built_in or any(getattr(components, name) is not None for name in RESUME_ARGUMENTS)
    rng = RngScope(config.seed, device, has_user_code)
    with rng.activate():
        model = build_model(spec, plan.model_factory)
        initialize_model(model, splits, initial_model)
        pretraining = infer_provenance(model, splits) if plan.mode is RunMode.NEW and spec.is_custom else None
    if pretraining:
        initial, splits = pretraining, split_dataset(*datasets, config.data, pretraining)
    elif plan.mode is RunMode.NEW:
        register_initial_weights(model)
    _validate_patience(config, splits)
    selection_rule = choose_selection_rule(request, len(splits.val_indices))
    if not checkpoint:
        config = replace(unset_default_keep_last(request, len(splits.val_indices)), resume=None)

    code = hash_user_components(components, plan.model_factory, model.net)
    if checkpoint:
        code = merge_resumed_identities(checkpoint["code"], code)
        init_checksum, provenance = checkpoint["init_checksum"], replace(initial, root=config.data.root)
    else:
        init_checksum = hash_weights(model) if initial_model or pretraining else None
        provenance = splits.build_provenance(config.data, initial)
    metadata = RunMetadata(
        blueprint=spec.to_dict(),
        data=provenance.to_dict(),
        config=config.to_dict(),
        code=code,
        choices=request.choices,
        overrides=request.overrides,
        init_checksum=init_checksum,
    )

    move_to_training_device(model, device)
    set_training_mode(model, config.trainer.keep_statistics)
    with rng.activate():
        schedule = BatchSchedule(config, splits.dataset.to(device), splits.train_indices)
        step = build_step(model, schedule, components, _get_class_weights(config, splits))
        scheduler = _build_scheduler(step, components, splits)
    adjustments = [*request.adjustments, *configure_batch_norm(model, schedule.batch_size, schedule.total_steps)]
    uses_cuda_graph = _should_use_cuda_graph(config, step, components, has_user_code, device)
    if selection_rule is SelectionRule.LAST_UNLESS_WORSE and not checkpoint:
        reason = f"{len(splits.val_indices):,} validation images are too few to select a model by"
        adjustments.append(ConfigAdjustment("best.pt", "most accurate", "last", reason))
    trainer = Trainer(step, splits.val_indices, rng, uses_cuda_graph, scheduler, selection_rule)
    if checkpoint:
        trainer.load_state_dict(checkpoint)
    elif initial_model and initial_model.classes == spec.classes:
        trainer.validate_initial_model()
    return TrainingRun(trainer, splits, provenance, metadata, adjustments, start_time)


def _restore_splits(datasets: DatasetPair, provenance: DataProvenance, config: Config) -> DataSplits:
    if provenance.checksums != [dataset.checksum if dataset else None for dataset in datasets]:
        raise UserError(f"the data has changed since this run began (data.root={config.data.root})")
    return DataSplits.from_provenance(*datasets, provenance)


def _validate_patience(config: Config, splits: DataSplits) -> None:
    reason = f" ({splits.no_validation_reason.value})" if splits.no_validation_reason else ""
    patience, expected = config.trainer.patience, f"null with no validation images{reason}"
    validate_option(not patience or len(splits.val_indices), "trainer.patience", patience, expected)


def _get_class_weights(config: Config, splits: DataSplits) -> np.ndarray | None:
    if config.trainer.class_weights is None:
        return None
    labels = splits.dataset.targets.numpy()[splits.train_indices]
    return resolve_class_weights(config.trainer.class_weights, labels, len(splits.dataset.classes))


def _build_scheduler(step: TrainStep, components: UserComponents, splits: DataSplits) -> CustomScheduler | None:
    if components.scheduler is None:
        return None
    total_steps = step.batches.schedule.total_steps
    scheduler = CustomScheduler(components.scheduler, step.optimizer, step.parameters, total_steps)
    if scheduler.requires_validation and not len(splits.val_indices):
        raise UserError(
            "scheduler=: ReduceLROnPlateau needs validation images, and this run has none. Set data.val_size"
        )
    return scheduler


def _should_use_cuda_graph(
    config: Config, step: TrainStep, components: UserComponents, has_user_code: bool, device: torch.device
) -> bool:
    has_host_code = any(item is not None for item in (components.loss, components.transform, components.scheduler))
    is_capturable = isinstance(step.optimizer, FusedOptimizer) and not has_host_code
    expected = "false with loss=, transform=, scheduler=, or an optimizer other than plain sgd, adam, adamw or muon"
    validate_option(is_capturable or not config.trainer.cuda_graph, "trainer.cuda_graph", "true", expected)
    if device.type != "cuda" or not is_capturable:  # a CUDA run may be resumed on the CPU
        return False
    if config.trainer.cuda_graph is not None:
        return config.trainer.cuda_graph
    if has_user_code or components.callback is not None:  # a replay skips side effects, which may be undetectable
        if not components.quiet:
            print_warning(
                "this run has custom code, so its step is not replayed. For speed, set trainer.cuda_graph=true"
            )
        return False
    return True
