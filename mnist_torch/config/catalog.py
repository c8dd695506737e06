"""The config groups, keys and values that exist. Reads the YAML files directly: Hydra is too slow for completion."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# The wheel has configs/ inside the package; a source checkout has it next to the package.
_CONFIG_PARENT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "configs").is_dir() else _PACKAGE_DIRECTORY.parent
CONFIG_DIRECTORY = _CONFIG_PARENT / "configs"

PATH_KEYS = ("data.root", "resume", "init", "hydra.run.dir", "hydra.sweep.dir")
BOOLEAN_VALUES = ("true", "false")
ALLOWED_VALUES = {
    "data.augment": BOOLEAN_VALUES,
    "data.handwriting": BOOLEAN_VALUES,
    "model.activation": ("sigmoid", "tanh", "relu", "gelu", "silu"),
    "model.init": ("default", "zeros", "xavier", "he"),
    "model.normalize": ("none", "center", "standardize"),
    "trainer.class_weights": ("balanced",),
    "trainer.device": ("auto", "cpu", "cuda", "mps"),
    "trainer.precision": ("float32", "bfloat16", "float16"),
    "trainer.schedule": ("constant", "linear", "cosine"),
}


def list_config_groups(config_directory: Path | None = None) -> dict[str, list[str]]:
    """Return the sorted choices of each built-in config group.

    Args:
        config_directory: The value of `--config-dir`, whose choices are included.
    """
    choices: dict[str, set[str]] = {}
    for path in CONFIG_DIRECTORY.glob("*/*.yaml"):
        choices.setdefault(path.parent.name, set()).add(path.stem)
    if config_directory:
        for group, names in choices.items():
            names.update(path.stem for path in config_directory.glob(f"{group}/*.yaml"))
    return {group: sorted(choices[group]) for group in sorted(choices)}


@cache
def list_config_keys() -> dict[str, Any]:
    """Return every dotted key and section of any built-in model, each with an example value."""
    examples = _read_keys(CONFIG_DIRECTORY / "train.yaml")
    for model in list_config_groups()["model"]:
        examples |= list_model_keys(model)
    return {key: value for key, value in examples.items() if not key.startswith("hydra") or key in PATH_KEYS}


@cache
def list_model_keys(model: str) -> dict[str, Any]:
    """Return the `model.*` keys and values in the config file of the built-in choice `model`."""
    values = _read_keys(CONFIG_DIRECTORY / "model" / f"{model}.yaml")
    return {key: value for key, value in values.items() if key.startswith("model.")}


def list_allowed_values(key: str) -> tuple[str, ...]:
    """Return the named values of `key`, or an empty tuple if it has none."""
    if isinstance(list_config_keys().get(key), bool):
        return BOOLEAN_VALUES
    return ALLOWED_VALUES.get(key, ())


def _read_keys(path: Path) -> dict[str, Any]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    content = yaml.load(path.read_bytes(), loader)
    content.pop("defaults", None)
    return dict(_walk_nodes(content))


def _walk_nodes(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from _walk_nodes(value, f"{prefix}{key}.")
