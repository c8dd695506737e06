"""Short names that distinguish groups of runs, and the settings in which the groups differ."""

from collections.abc import Sequence
from contextlib import suppress

import yaml

from mnist_torch.runs.comparison import RunGroup, RunRecord

MAX_OVERRIDES_PER_NAME = 6
# In `RunRecord.settings`, each has the hash of its code.
USER_COMPONENT_KEYS = ("model", "optimizer", "loss", "transform", "scheduler", "callback")
OMITTED_OVERRIDE_PREFIXES = ("name=", "seed=", "data.fold=", "model=custom", "model._target_=")
_DAMAGED_OVERRIDES_ERRORS = (OSError, TypeError, AttributeError, yaml.YAMLError)


def format_group_names(groups: Sequence[RunGroup]) -> list[str]:
    """Return a label for each group: its `name`, and the overrides that distinguish it from others with that name.

    A group without a `name` is labeled with the overrides that distinguish it from all groups.
    """
    labels = _describe_groups(groups) if any(group.name is None for group in groups) else [""] * len(groups)
    for name in {group.name for group in groups if group.name is not None}:
        indices = [index for index, group in enumerate(groups) if group.name == name]
        descriptions = _describe_groups([groups[index] for index in indices])
        for index, description in zip(indices, descriptions, strict=True):
            labels[index] = f"{name} {description}" if len(indices) > 1 else name
    return labels


def find_differing_settings(groups: Sequence[RunGroup]) -> dict[str, list[str | None]]:
    """Return each group's value of every setting that differs, with the value that the runs used in place of null.

    Returns:
        For each dotted key, a list that is parallel to `groups`. It has None for a group that lacks the key.
    """
    group_settings = [_get_resolved_settings(group) for group in groups]
    differing_settings = {}
    for key in dict.fromkeys(key for settings in group_settings for key in settings):
        values = [settings.get(key) for settings in group_settings]
        if len(set(values)) > 1:
            differing_settings[key] = values
    return differing_settings


def list_selectors(group: RunGroup) -> set[str]:
    """Return the words that are true of a group: its name, and its settings and command line as `KEY=VALUE`."""
    run = group.runs[0]
    selectors = {*run.settings.values(), *(f"{key}={value}" for key, value in _get_resolved_settings(group).items())}
    if group.name is not None:
        selectors |= {group.name, f"name={group.name}"}
    with suppress(*_DAMAGED_OVERRIDES_ERRORS):
        selectors.update(_read_command_line(run))
    return selectors


def _get_resolved_settings(group: RunGroup) -> dict[str, str]:
    run = min(group.runs, key=lambda run: run.fold)  # the folds' training sets may differ in size
    return {key: _resolve_override(override, run).partition("=")[2] for key, override in run.settings.items()}


def _describe_groups(groups: Sequence[RunGroup]) -> list[str]:
    """Return the overrides in which the groups differ.

    Presets differ in dozens of settings. Such groups are described by their command-line overrides instead.
    """
    override_lists = _remove_common_overrides([group.overrides for group in groups])
    if any(len(overrides) > MAX_OVERRIDES_PER_NAME for overrides in override_lists):
        with suppress(*_DAMAGED_OVERRIDES_ERRORS):
            override_lists = _list_command_line_names(groups)

    short_names, long_names = [], []
    for overrides, group in zip(override_lists, groups, strict=True):
        resolved = [_resolve_override(override, group.runs[0]) for override in overrides]
        short_names.append(" ".join(override for override in resolved if not override.endswith("=null")))
        long_names.append(" ".join(map(_describe_null_override, resolved)))

    # A null setting is mentioned only if the name would otherwise be empty or ambiguous.
    names = []
    for short_name, long_name in zip(short_names, long_names, strict=True):
        if short_name and short_names.count(short_name) == 1:
            names.append(short_name)
        else:
            names.append(long_name or ("(the defaults)" if any(override_lists) else "(all the same)"))
    return names


def _remove_common_overrides(override_lists: list[list[str]]) -> list[list[str]]:
    common_overrides = set(override_lists[0]).intersection(*override_lists)
    return [[override for override in overrides if override not in common_overrides] for overrides in override_lists]


def _list_command_line_names(groups: Sequence[RunGroup]) -> list[list[str]]:
    """Return each group's command line, plus the overrides that distinguish it from groups with the same one."""
    command_lines = [_read_command_line(group.runs[0]) for group in groups]
    names = []
    for command_line, group in zip(command_lines, groups, strict=True):
        common_overrides = set(group.overrides)
        for other_command_line, other_group in zip(command_lines, groups, strict=True):
            if other_command_line == command_line:
                common_overrides.intersection_update(other_group.overrides)
        names.append(command_line + [override for override in group.overrides if override not in common_overrides])
    return names


def _read_command_line(run: RunRecord) -> list[str]:
    components = [run.settings[key] for key in USER_COMPONENT_KEYS if key in run.settings]
    stored_overrides = run.directory.read_overrides()
    overrides = [override for override in stored_overrides if not override.startswith(OMITTED_OVERRIDE_PREFIXES)]
    return [*components, *overrides] or ["(the defaults)"]


def _resolve_override(override: str, run: RunRecord) -> str:
    """Replace null with the value that the run used, and write a whole epoch count as an integer."""
    resolved = run.resolved_defaults.get(override, override)
    return resolved.removesuffix(".0") if resolved.startswith("trainer.epochs=") else resolved


def _describe_null_override(override: str) -> str:
    key, _, value = override.partition("=")
    if value != "null":
        return override
    return f"default {key}" if key.startswith("optimizer.") else f"no {key}"
