"""Settings that follow from other settings. This is the first stage of config resolution, and needs no data."""

from collections.abc import Mapping, Sequence
from typing import Any

from mnist_torch.config.adjustments import ConfigAdjustment, list_adjustments
from mnist_torch.config.hydra_adapter import compose_hydra_config
from mnist_torch.config.overrides import apply_overrides, get_override_key
from mnist_torch.config.paths import make_absolute_path
from mnist_torch.config.schema import OPTIMIZER_KEYS
from mnist_torch.config.search_path import ConfigSearchPath


def resolve_dependent_options(
    settings: dict[str, Any],
    overrides: Sequence[str],
    explicit_keys: frozenset[str],
    choices: Mapping[str, str | None],
    search_path: ConfigSearchPath,
) -> tuple[dict[str, Any], tuple[ConfigAdjustment, ...]]:
    """Reset the preset values that conflict with the user's settings, and make paths absolute.

    This precedes validation, which would reject some of the conflicts.

    Args:
        settings: The composed settings, which are not modified.
        overrides: The overrides that they were composed from.
        explicit_keys: The keys that the overrides and custom config files set.
        choices: The selected choice of each config group.
        search_path: The location of custom config files.

    Returns:
        The new settings, and an adjustment for each value that was reset.
    """
    if not all(isinstance(settings.get(section), dict) for section in ("data", "optimizer", "trainer")):
        return settings, ()  # `parse_config` reports the invalid section
    settings = _make_paths_absolute(settings)
    changes_by_reason = {
        "trainer.epochs is set": _reset_min_steps(explicit_keys),
        "data.folds determines the validation split": _reset_val_size(settings, explicit_keys),
        "optimizer.name differs from the preset's optimizer": _reset_optimizer_options(
            settings, overrides, explicit_keys, choices, search_path
        ),
    }
    adjustments: tuple[ConfigAdjustment, ...] = ()
    for reason, changes in changes_by_reason.items():
        adjusted_settings = apply_overrides(settings, changes)
        if changes:
            adjustments += list_adjustments(settings, adjusted_settings, reason)
        settings = adjusted_settings
    return settings, adjustments


def _make_paths_absolute(settings: dict[str, Any]) -> dict[str, Any]:
    paths = {"data.root": settings["data"].get("root"), "init": settings.get("init")}
    absolute_paths = {key: str(make_absolute_path(str(path))) for key, path in paths.items() if path is not None}
    return apply_overrides(settings, absolute_paths)


def _reset_min_steps(explicit_keys: frozenset[str]) -> dict[str, Any]:
    if "trainer.epochs" in explicit_keys and "trainer.min_steps" not in explicit_keys:
        return {"trainer.min_steps": 0}
    return {}


def _reset_val_size(settings: dict[str, Any], explicit_keys: frozenset[str]) -> dict[str, Any]:
    if settings["data"].get("folds") and "data.val_size" not in explicit_keys:
        return {"data.val_size": None}
    return {}


def _reset_optimizer_options(
    settings: dict[str, Any],
    overrides: Sequence[str],
    explicit_keys: frozenset[str],
    choices: Mapping[str, str | None],
    search_path: ConfigSearchPath,
) -> dict[str, Any]:
    """An optimizer selected by `optimizer.name` must not inherit hyperparameters that were tuned for another one."""
    if "optimizer.name" not in explicit_keys:
        return {}
    override_keys = frozenset(map(get_override_key, overrides))
    if "optimizer.name" in override_keys:
        other_overrides = [override for override in overrides if get_override_key(override) != "optimizer.name"]
        preset = compose_hydra_config(other_overrides, search_path)
        preserved_keys = override_keys
    else:  # a custom config file sets it, so the preset consists of the built-in choices
        built_in = ConfigSearchPath()
        built_in_choices = [
            f"{group}={choice}" for group, choice in choices.items() if built_in.find_config_file(group, choice)
        ]
        preset = compose_hydra_config(built_in_choices, built_in)
        preserved_keys = explicit_keys
    if str(preset.optimizer.name).lower() == str(settings["optimizer"].get("name")).lower():
        return {}
    keys = [f"optimizer.{name}" for name in OPTIMIZER_KEYS]
    return {key: None for key in keys if key not in preserved_keys}
