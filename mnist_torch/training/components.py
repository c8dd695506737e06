"""The objects that a user passes to `fit`, and their effect on the config."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import nn

from mnist_torch.config.compose import RunRequest
from mnist_torch.config.overrides import get_override_key, is_within_key
from mnist_torch.config.schema import OPTIMIZER_KEYS
from mnist_torch.data.batch_transform import BatchTransform
from mnist_torch.data.loading import InMemoryData
from mnist_torch.data.snapshot import SNAPSHOT_FILE_NAME, is_snapshot
from mnist_torch.errors import UserError
from mnist_torch.models.custom import ModelFactory, get_import_path
from mnist_torch.optim.custom_scheduler import SchedulerFactory
from mnist_torch.optim.protocol import OptimizerFactory
from mnist_torch.training.code_hash import hash_callback
from mnist_torch.training.losses import CustomLoss

Callback = Callable[[dict[str, Any], nn.Module], object]
REPLACED_KEYS = {  # the settings that each argument replaces
    "optimizer": ("optimizer",),
    "loss": ("trainer.label_smoothing", "trainer.class_weights"),
    "scheduler": ("trainer.schedule", "trainer.warmup", "trainer.hold"),
    "data": ("data.root",),
}
RESUME_ARGUMENTS = ("model", "optimizer", "loss", "transform", "scheduler")  # which a resumed run requires again


@dataclass(frozen=True)
class UserComponents:
    """The keyword arguments of `fit` and `sweep`."""

    model: ModelFactory | None = None
    data: Any = None
    test: Any = None
    optimizer: OptimizerFactory | None = None
    loss: CustomLoss | None = None
    callback: Callback | None = None
    quiet: bool = False
    transform: BatchTransform | None = None
    scheduler: SchedulerFactory | None = None

    def __post_init__(self) -> None:
        for name in ("model", "callback", "transform", "scheduler"):
            value = getattr(self, name)
            if value is not None and not callable(value):
                hint = f'. For a preset, write fit(["model={self.model}"])' if isinstance(self.model, str) else ""
                raise UserError(f"{name}=: expected a callable, got a {type(value).__name__}{hint}")

    @cached_property
    def in_memory_data(self) -> InMemoryData:
        """One object for all jobs of a sweep, so that the data is converted once."""
        return InMemoryData(self.data, self.test)

    @cached_property
    def callback_hash(self) -> str:
        """Computed before the first job of a sweep, as a callback may change its own state."""
        return hash_callback(self.callback)


def compose_with_components(
    overrides: Sequence[str], compose: Callable[[Sequence[str]], RunRequest], components: UserComponents
) -> RunRequest:
    """Compose a request. A network that is passed replaces that of `model=NAME`, by default `model=custom`.

    Raises:
        UserError: If an override sets what a component replaces.
    """
    keys = list(map(get_override_key, overrides))
    for argument, replaced_keys in REPLACED_KEYS.items():
        for key in keys:
            if getattr(components, argument) is not None and any(is_within_key(key, item) for item in replaced_keys):
                raise UserError(f"{key} would have no effect, as {argument}= is passed too")
    if components.model is None:
        return compose(overrides)
    request = compose(overrides if "model" in keys else ["model=custom", *overrides])
    settings = request.config.model
    if "architecture" in settings:  # keep the preset's normalization, and the arguments that `+model.KEY` adds
        for override, key in zip(overrides, keys, strict=True):
            if key.startswith("model.") and key != "model.normalize" and not override.startswith("+"):
                raise UserError(
                    f"{key} would have no effect, as model= replaces the network of {request.choices['model']}"
                )
        settings = {name: value for name, value in settings.items() if name == "normalize" or f"model.{name}" in keys}
    return request.replace_values({"model": settings | {"_target_": get_import_path(components.model)}})


def resolve_model_factory(request: RunRequest, components: UserComponents) -> ModelFactory | None:
    """Return the custom network, if any. Call this before inheritance: a checkpoint must not choose an import."""
    settings = request.config.model
    if components.model is not None or "_target_" not in settings:
        return components.model
    if not settings["_target_"]:
        raise UserError("model=custom requires model._target_, the import path of the network, such as nets.LeNet")
    return str(settings["_target_"])


def apply_components_to_config(request: RunRequest, components: UserComponents) -> RunRequest:
    """Record in the config which settings the components replace.

    Raises:
        UserError: If the config, such as one copied from a run, expects a component that is not passed.
    """
    config, changes = request.config, dict[str, Any]()
    if components.optimizer is not None:
        changes["optimizer"] = dict.fromkeys(OPTIMIZER_KEYS) | {"name": "custom"}
    elif config.optimizer.name == "custom":
        raise UserError("optimizer.name=custom denotes a custom optimizer. Pass it to fit as optimizer=")
    if components.scheduler is not None:
        changes |= {"trainer.schedule": "custom", "trainer.warmup": 0.0, "trainer.hold": 0.0}
    elif config.trainer.schedule == "custom":
        raise UserError("trainer.schedule=custom denotes a custom scheduler. Pass it to fit as scheduler=")
    if components.loss is not None:
        changes |= {"trainer.label_smoothing": None, "trainer.class_weights": None}
    elif config.trainer.label_smoothing is None:
        raise UserError("trainer.label_smoothing=null denotes a custom loss. Pass it to fit as loss=")
    # A run that starts from another's snapshot keeps its own, so that it does not depend on that directory.
    if components.data is not None or components.test is not None or is_snapshot(config.data.root):
        changes["data.root"] = str(request.output_directory / SNAPSHOT_FILE_NAME)
    return request.replace_values(changes)
