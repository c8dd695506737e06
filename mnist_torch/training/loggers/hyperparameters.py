"""A run's row in TensorBoard's HParams tab, and its settings in the Text tab.

HParams always shows five settings if there are that many, even constant ones, and they push the results off the
screen. A run therefore logs only the settings that were chosen for it.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from mnist_torch.config.job_label import find_labeled_keys
from mnist_torch.config.overrides import flatten_config, format_override, format_value, get_override_key, is_within_key
from mnist_torch.errors import escape_control_characters
from mnist_torch.optim.factory import FUSED_OPTIMIZERS

PRESET_KEYS = ("model", "experiment")  # they distinguish sweeps, so a job logs them even if they are not swept
OMITTED_KEYS = ("hydra", "launcher", "search", "resume")
# TensorBoard fails to sort a column that has both numbers and strings. These settings are numbers in every run that
# has them. All others are strings, as they may be null or a word in another run.
NUMERIC_KEYS = (
    "seed",
    "data.augment",
    "data.fold",
    "data.train_size",
    "data.val_size",
    "model.dropout",
    "optimizer.adamw_share",
    "optimizer.lr",
    "optimizer.momentum",
    "optimizer.weight_decay",
    "trainer.batch_size",
    "trainer.epochs",
    "trainer.hold",
    "trainer.label_smoothing",
    "trainer.min_steps",
    "trainer.undistorted",
    "trainer.warmup",
)


def resolve_settings(settings: Mapping[str, Any], code: Mapping[str, str]) -> dict[str, Any]:
    """Flatten the nested `settings`, fill in the optimizer's defaults, and add each hash in `code` as `fit.KEY`."""
    defaults = {} if "optimizer" in code else _get_optimizer_defaults(settings["optimizer"])
    return flatten_config(settings) | defaults | flatten_config(code, "fit.")


def select_hyperparameters(settings: Mapping[str, Any], overrides: Sequence[str], label: str) -> dict[str, float | str]:
    """Return the value of each column: the chosen settings, the learning rate, the name and the user components.

    Args:
        settings: The result of `resolve_settings`.
        overrides: The run's overrides. For a sweep's job, only the swept ones count as chosen.
        label: The name of the run's event subdirectory, or "".
    """
    override_values = {get_override_key(override): override.partition("=")[2] for override in overrides}
    keys = find_labeled_keys(label, overrides) or list(override_values)
    keys += [key for key in PRESET_KEYS if key in override_values]
    keys += [key for key, value in settings.items() if key.startswith("fit.") or (key == "name" and value is not None)]

    columns: dict[str, float | str] = {}
    for key in (*keys, "optimizer.lr"):
        if _is_within_any_key(key, OMITTED_KEYS):
            continue
        if key not in settings:  # a config group, or a whole section such as data.augment
            columns[key] = override_values[key]
        elif not _is_within_any_key(key, NUMERIC_KEYS):
            columns[key] = format_value(settings[key])
        elif isinstance(settings[key], int | float):
            columns[key] = float(settings[key])
    return columns


def format_settings(settings: Mapping[str, Any]) -> str:
    """Return the result of `resolve_settings` as a Markdown code block, with one override on each line."""
    lines = (escape_control_characters(format_override(key, value)) for key, value in settings.items())
    return "\n".join(f"    {line}" for line in lines)


def _is_within_any_key(key: str, parent_keys: Sequence[str]) -> bool:
    return any(is_within_key(key, parent_key) for parent_key in parent_keys)


def _get_optimizer_defaults(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the optimizer class's default for each of its settings that is null, by dotted key."""
    optimizer_class = FUSED_OPTIMIZERS.get(section["name"]) or getattr(torch.optim, section["name"])
    defaults = {}
    for name, parameter in inspect.signature(optimizer_class).parameters.items():
        if name in section and section[name] is None and parameter.default is not parameter.empty:
            default = parameter.default
            defaults[f"optimizer.{name}"] = list(default) if isinstance(default, tuple) else default
    return defaults
