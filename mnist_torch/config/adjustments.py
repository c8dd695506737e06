"""The record of each automatic change to a config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mnist_torch.config.overrides import flatten_config, format_value


@dataclass(frozen=True)
class ConfigAdjustment:
    """A change to one setting that the user did not request.

    Attributes:
        key: The dotted key of the setting, or the name of a config group.
        old_value: The value before the change; None if the key did not exist.
        new_value: The value after the change; None if the key was removed.
        reason: Why the value was changed.
    """

    key: str
    old_value: Any
    new_value: Any
    reason: str

    def __str__(self) -> str:
        return f"{self.key}: {format_value(self.old_value)} -> {format_value(self.new_value)} ({self.reason})"


def list_adjustments(
    old_settings: Mapping[str, Any], new_settings: Mapping[str, Any], reason: str
) -> tuple[ConfigAdjustment, ...]:
    """Return one adjustment for each dotted key whose value differs.

    Args:
        old_settings: Nested settings before the change.
        new_settings: Nested settings after the change.
        reason: The reason to record in every adjustment.
    """
    old_values = flatten_config(old_settings)
    new_values = flatten_config(new_settings)
    adjustments = []
    for key in new_values | old_values:
        old_value, new_value = old_values.get(key), new_values.get(key)
        if old_value != new_value:
            adjustments.append(ConfigAdjustment(key, old_value, new_value, reason))
    return tuple(adjustments)
