"""The typed config of a run, and its validation. The default values are in configs/."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mnist_torch.config.overrides import flatten_config
from mnist_torch.errors import UserError, get_first_line, validate_option

SCHEDULES = ("constant", "linear", "cosine")
PRECISIONS = ("float32", "bfloat16", "float16")
OPTIMIZER_KEYS = ("name", "lr", "momentum", "weight_decay", "betas", "adamw_share")
READER_OPTION_KEYS = ("label", "size", "pixel_range", "handwriting")  # the `data` keys that describe its files
MAX_IMAGE_SIDE = 512  # pixels, for the images of a dataset
MAX_EPOCHS = 1_000_000
MAX_BATCH_SIZE = 1_000_000
MAX_CACHED_SECTIONS = 256
_section_cache: dict[tuple[type, str], Any] = {}


@dataclass(frozen=True)
class AugmentConfig:
    """The `data.augment` section: the maximum strength of each augmentation. It is false if all are 0."""

    rotate: float = 0  # degrees
    shear: float = 0  # degrees
    scale: float = 0  # fraction of the size, sampled independently for each axis
    shift: float = 0  # fraction of the image side
    bend: float = 0  # elastic distortion: the amplitude of each wave, as a fraction of the image side
    hooks: float = 0  # fraction of the 1s that get a European hook stroke
    drawn: float = 0  # synthetic images added to each batch, as a fraction of the batch size

    def __bool__(self) -> bool:
        return any(self.to_dict().values())

    def to_dict(self) -> dict[str, float]:
        """Return the section under its stored keys."""
        return {
            "rotate": self.rotate,
            "shear": self.shear,
            "scale": self.scale,
            "shift": self.shift,
            "bend": self.bend,
            "hooks": self.hooks,
            "drawn": self.drawn,
        }


DEFAULT_AUGMENT = AugmentConfig(rotate=10, scale=0.1, shift=0.05)  # `data.augment=true`
# Stronger augmentation turns a 6 into a 9, or moves the digit out of the image.
MAX_AUGMENT = AugmentConfig(rotate=45, shear=45, scale=0.5, shift=0.3, bend=0.1, hooks=1, drawn=1)


@dataclass(frozen=True)
class DataConfig:
    """The `data` section. configs/train.yaml describes each key."""

    name: str = "mnist"
    split: str | None = None
    root: str | None = None
    label: str | None = None
    size: list[int] | None = None
    pixel_range: list[float] | None = None
    handwriting: bool | None = None
    val_size: int | None = None
    train_size: int | None = None
    folds: int | None = None
    fold: int = 0
    shuffle: bool = True
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """`size` as (height, width)."""
        return (self.size[0], self.size[1]) if self.size else None

    def to_dict(self) -> dict[str, Any]:
        """Return the section under its stored keys."""
        return {
            "name": self.name,
            "split": self.split,
            "root": self.root,
            "label": self.label,
            "size": deepcopy(self.size),
            "pixel_range": deepcopy(self.pixel_range),
            "handwriting": self.handwriting,
            "val_size": self.val_size,
            "train_size": self.train_size,
            "folds": self.folds,
            "fold": self.fold,
            "shuffle": self.shuffle,
            "augment": self.augment.to_dict(),
        }


@dataclass(frozen=True)
class OptimizerConfig:
    """The `optimizer` section. None selects the optimizer's default."""

    name: str
    lr: float | None
    momentum: float | None
    weight_decay: float | None
    betas: list[float] | None
    adamw_share: float | None
    extra_arguments: dict[str, Any]  # for the optimizer's class, from overrides such as +optimizer.nesterov=true

    def to_dict(self) -> dict[str, Any]:
        """Return the section under its stored keys, with `extra_arguments` at the same level as the others."""
        return {
            "name": self.name,
            "lr": self.lr,
            "momentum": self.momentum,
            "weight_decay": self.weight_decay,
            "betas": deepcopy(self.betas),
            "adamw_share": self.adamw_share,
            **deepcopy(self.extra_arguments),
        }


@dataclass(frozen=True)
class TrainerConfig:
    """The `trainer` section. configs/train.yaml describes each key."""

    epochs: float
    min_steps: int
    batch_size: int
    schedule: str
    warmup: float
    label_smoothing: float | None  # None with a custom loss
    patience: int | None
    device: str
    cuda_graph: bool | None  # None lets the trainer decide
    compile: bool
    undistorted: float
    hold: float
    keep_last: bool | None  # None leaves the choice to the size of the validation set
    keep_statistics: bool
    favour_hard: float | None
    precision: str
    grad_clip_norm: float | None
    ema_decay: float | None
    class_weights: Any  # None, "balanced", or a list
    auto_adjust: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the section under its stored keys."""
        return {
            "epochs": self.epochs,
            "min_steps": self.min_steps,
            "batch_size": self.batch_size,
            "schedule": self.schedule,
            "warmup": self.warmup,
            "label_smoothing": self.label_smoothing,
            "patience": self.patience,
            "device": self.device,
            "cuda_graph": self.cuda_graph,
            "compile": self.compile,
            "undistorted": self.undistorted,
            "hold": self.hold,
            "keep_last": self.keep_last,
            "keep_statistics": self.keep_statistics,
            "favour_hard": self.favour_hard,
            "precision": self.precision,
            "grad_clip_norm": self.grad_clip_norm,
            "ema_decay": self.ema_decay,
            "class_weights": deepcopy(self.class_weights),
            "auto_adjust": self.auto_adjust,
        }


@dataclass(frozen=True)
class Config:
    """The validated settings of a run. Create one with `parse_config`."""

    name: str | None
    seed: int
    resume: str | None
    init: str | None
    data: DataConfig
    model: dict[str, Any]  # each architecture validates its own keys
    optimizer: OptimizerConfig
    trainer: TrainerConfig

    def to_dict(self) -> dict[str, Any]:
        """Return nested built-in values, as config files and checkpoints hold them. `parse_config` is the inverse."""
        return {
            "name": self.name,
            "seed": self.seed,
            "resume": self.resume,
            "init": self.init,
            "data": self.data.to_dict(),
            "model": deepcopy(self.model),
            "optimizer": self.optimizer.to_dict(),
            "trainer": self.trainer.to_dict(),
        }


def parse_config(settings: dict[str, Any]) -> Config:
    """Convert nested settings to a validated `Config`.

    Args:
        settings: Settings as Hydra composes them or a checkpoint stores them, with interpolations resolved.

    Returns:
        The config, with each value converted to the type of its field.

    Raises:
        UserError: If a key is unknown or missing, or a value has the wrong type or is out of range.
    """
    data = _normalize_data_section(settings.get("data"))
    optimizer = _normalize_optimizer_section(settings.get("optimizer"))
    trainer = settings.get("trainer")
    validate_option(isinstance(trainer, dict), "trainer", trainer, "a mapping of trainer settings")
    validate_option(isinstance(settings.get("model"), dict), "model", settings.get("model"), "a mapping of settings")
    # Text bypasses OmegaConf: it is already resolved, and a `${` in it would be parsed as an interpolation.
    text = {key: _convert_text(settings.get(key)) for key in ("name", "resume", "init")}
    others = {
        key: value for key, value in settings.items() if key not in (*text, "data", "model", "optimizer", "trainer")
    }
    config = Config(
        **text,
        seed=_convert_section(_RootConfig, "", others).seed,
        data=replace(
            _convert_section(DataConfig, "data.", data | {"root": None}), root=_convert_text(data.get("root"))
        ),
        model=deepcopy(settings["model"]),
        optimizer=_convert_section(OptimizerConfig, "optimizer.", optimizer),
        trainer=_convert_section(TrainerConfig, "trainer.", trainer),
    )
    _validate_config(config)
    return config


def _normalize_data_section(section: Any) -> dict[str, Any]:
    """Expand the short forms `augment=true`, `augment=false` and `size=N`."""
    validate_option(isinstance(section, dict), "data", section, "a mapping of dataset settings")
    augment = section.get("augment")
    if augment is True:
        augment = DEFAULT_AUGMENT.to_dict()
    elif augment is False or augment is None:
        augment = AugmentConfig().to_dict()
    validate_option(isinstance(augment, dict), "data.augment", augment, "true, false or a mapping of strengths")
    normalized = section | {"augment": augment}
    if type(section.get("size")) is int:
        normalized["size"] = [section["size"]] * 2
    return normalized


def _normalize_optimizer_section(section: Any) -> dict[str, Any]:
    """Move the keys that are not in `OPTIMIZER_KEYS` into `extra_arguments`."""
    validate_option(isinstance(section, dict), "optimizer", section, "a mapping of optimizer settings")
    common_arguments = {key: section[key] for key in OPTIMIZER_KEYS if key in section}
    extra_arguments = {key: value for key, value in section.items() if key not in OPTIMIZER_KEYS}
    return common_arguments | {"extra_arguments": extra_arguments}


def _convert_text(value: object) -> str | None:
    return None if value is None else str(value)


@dataclass(frozen=True)
class _RootConfig:
    seed: int


def _convert_section[Section](schema_class: type[Section], prefix: str, values: Any) -> Section:
    """Convert values to the types of a dataclass. This takes milliseconds, and a sweep's jobs share most sections."""
    cache_key = (schema_class, repr(values))
    section = _section_cache.get(cache_key)
    if section is None:
        schema = OmegaConf.structured(schema_class)
        for node in (schema, *([schema.augment] if schema_class is DataConfig else [])):
            OmegaConf.set_readonly(node, False)  # OmegaConf cannot merge into a frozen dataclass
        try:
            section = OmegaConf.to_object(OmegaConf.merge(schema, values))
        except OmegaConfBaseException as error:
            key = f"{prefix}{error.full_key or ''}".rstrip(".") or "settings"
            raise UserError(f"{key}: {get_first_line(error)}") from None
        if len(_section_cache) >= MAX_CACHED_SECTIONS:
            _section_cache.clear()
        _section_cache[cache_key] = section
    return cast(Section, section)


class _Range(NamedTuple):
    """A closed interval of finite numbers."""

    minimum: float
    maximum: float = math.inf
    description: str = ""  # replaces the bounds in error messages


_BELOW_ONE = _Range(0, math.nextafter(1, 0), "at least 0 and under 1")
_VALID_RANGES = {
    "seed": _Range(0, 2**63 - 1),
    "data.val_size": _Range(0),
    "data.train_size": _Range(1),
    "data.folds": _Range(2),
    **{f"data.augment.{name}": _Range(0, maximum) for name, maximum in MAX_AUGMENT.to_dict().items()},
    "optimizer.lr": _Range(0),
    "optimizer.momentum": _BELOW_ONE,
    "optimizer.weight_decay": _Range(0),
    "optimizer.adamw_share": _Range(0),
    "trainer.epochs": _Range(math.ulp(0), MAX_EPOCHS, f"over 0 and at most {MAX_EPOCHS:,}"),
    "trainer.min_steps": _Range(0, MAX_EPOCHS),
    "trainer.batch_size": _Range(1, MAX_BATCH_SIZE),
    "trainer.warmup": _BELOW_ONE,
    "trainer.label_smoothing": _Range(0, 1),
    "trainer.undistorted": _Range(0, 1),
    "trainer.hold": _BELOW_ONE,
    "trainer.favour_hard": _Range(0, 0.9),
    "trainer.patience": _Range(1),
    "trainer.grad_clip_norm": _Range(math.ulp(0), description="a number over 0"),
    "trainer.ema_decay": _BELOW_ONE,
}


def _validate_config(config: Config) -> None:
    values = flatten_config(config.to_dict())
    for key, valid_range in _VALID_RANGES.items():
        _validate_range(key, values[key], valid_range)
    _validate_image_options(config.data)
    _validate_folds(config.data)
    if "_target_" in config.model and "architecture" in config.model:
        raise UserError(
            "model._target_ requires model=custom. In a config file, add `- override /model: custom` to `defaults:`"
        )
    schedule = config.trainer.schedule
    # `custom` is what a run with `scheduler=` stores.
    validate_option(schedule in (*SCHEDULES, "custom"), "trainer.schedule", schedule, f"one of {', '.join(SCHEDULES)}")
    precision, weights = config.trainer.precision, config.trainer.class_weights
    validate_option(precision in PRECISIONS, "trainer.precision", precision, f"one of {', '.join(PRECISIONS)}")
    is_list = isinstance(weights, list) and all(type(item) in (int, float) and 0 <= item < math.inf for item in weights)
    expected = "null, balanced, or a list with a weight of 0 or more for each class"
    validate_option(is_list or weights in (None, "balanced"), "trainer.class_weights", weights, expected)
    betas = config.optimizer.betas
    if betas is not None:
        is_valid = _is_pair_of(betas, float) and all(0 <= beta < 1 for beta in betas)
        validate_option(is_valid, "optimizer.betas", betas, "two numbers, each at least 0 and under 1")


def _validate_range(key: str, value: float | None, valid_range: _Range) -> None:
    if value is None:
        return
    minimum, maximum, description = valid_range
    bounds = f"{minimum} or more" if maximum == math.inf else f"a value from {minimum} to {maximum:,}"
    validate_option(minimum <= value <= maximum and math.isfinite(value), key, value, description or bounds)


def _validate_image_options(data: DataConfig) -> None:
    size, pixel_range = data.size, data.pixel_range
    if size is not None:
        is_valid = _is_pair_of(size, int) and all(1 <= side <= MAX_IMAGE_SIDE for side in size)
        validate_option(is_valid, "data.size", size, f"a side length or [height,width], from 1 to {MAX_IMAGE_SIDE}")
    if pixel_range is not None:
        is_valid = _is_pair_of(pixel_range, float) and 0 < pixel_range[1] - pixel_range[0] < math.inf
        validate_option(is_valid, "data.pixel_range", pixel_range, "[low,high], the values of black and of white")


def _validate_folds(data: DataConfig) -> None:
    if data.folds is None:
        validate_option(data.fold == 0, "data.fold", data.fold, "0 unless data.folds is set")
        return
    _validate_range("data.fold", data.fold, _Range(0, data.folds - 1))
    validate_option(data.val_size is None, "data.val_size", data.val_size, "null when data.folds is set")


def _is_pair_of(values: list[Any], element_type: type) -> bool:
    """OmegaConf accepts nested lists and dicts as the elements of a typed list."""
    return len(values) == 2 and all(type(value) is element_type for value in values)
