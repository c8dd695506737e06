"""Dotted keys and `KEY=VALUE` overrides, on nested dicts of settings. Imports neither Hydra nor OmegaConf."""

import re
from collections.abc import Mapping
from typing import Any

SWEEP_FLAGS = frozenset({"-m", "--multirun"})


def apply_overrides(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `settings` with the values of some dotted keys replaced.

    Args:
        settings: Nested settings, which are not modified.
        changes: The new value of each dotted key, such as `{"trainer.epochs": 1}`.
    """
    updated = dict(settings)
    for key, value in changes.items():
        section, _, subkey = key.partition(".")
        if subkey:
            updated[section] = apply_overrides(updated[section], {subkey: value})
        else:
            updated[key] = value
    return updated


def flatten_config(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert nested settings to dotted keys: `{"trainer": {"epochs": 1}}` becomes `{"trainer.epochs": 1}`.

    Args:
        settings: Nested settings.
        prefix: Prepended to every key, such as "data.".
    """
    flattened: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flattened |= flatten_config(value, f"{prefix}{key}.")
        else:
            flattened[f"{prefix}{key}"] = value
    return flattened


def is_within_key(key: str, parent_key: str) -> bool:
    """Return whether `key` is `parent_key` or is nested in it, as `data.augment.rotate` is in `data.augment`."""
    return f"{key}.".startswith(f"{parent_key}.")


def format_value(value: object) -> str:
    """Format a value in override syntax, such as `null`, `true` or `[64,32]`."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return str(value).replace(" ", "")
    return str(value)


def format_override(key: str, value: object) -> str:
    """Format a setting as `KEY=VALUE`."""
    return f"{key}={format_value(value)}"


def get_override_key(override: str) -> str:
    """Return the key of an override, without Hydra's `+`, `++` or `~` prefix."""
    return override.lstrip("+~").partition("=")[0]


def strip_single_quotes(argument: str) -> str:
    """Remove the single quotes around an override, which cmd.exe passes on to the program."""
    return re.sub(r"^'(.*=.*)'$", r"\1", argument)
