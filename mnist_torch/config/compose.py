"""Compose the `RunRequest` of one run from its overrides.

A config is resolved in three stages. Each returns a new request, and records its changes as `ConfigAdjustment`s:

1. `compose_request`: the config files, the overrides, and `config.dependent_options`.
2. `config.inheritance`: the stored settings of the run that `resume=` or `init=` names.
3. `training.auto_config`: the defaults that depend on the dataset.

`training.planning` runs stages 2 and 3, for training and for `--cfg job`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from omegaconf import MISSING, DictConfig, OmegaConf

from mnist_torch.config.adjustments import ConfigAdjustment, list_adjustments
from mnist_torch.config.dependent_options import resolve_dependent_options
from mnist_torch.config.hydra_adapter import compose_hydra_config, translate_hydra_errors
from mnist_torch.config.overrides import apply_overrides, get_override_key
from mnist_torch.config.paths import make_absolute_path
from mnist_torch.config.schema import Config, parse_config
from mnist_torch.config.search_path import ConfigSearchPath, extract_search_path

CONFIG_GROUPS = ("model", "data", "experiment", "optimizer")
MAX_DIRECTORY_LABEL_LENGTH = 40


def _format_directory_label(name: object, model_choice: object) -> str:
    """Return the end of the default `hydra.run.dir`: the run's name, made safe for a path, or else its model."""
    return re.sub(r"[^\w+-]", "_", str(model_choice if name is None else name))[:MAX_DIRECTORY_LABEL_LENGTH]


OmegaConf.register_resolver("mnist_torch.directory_label", _format_directory_label, replace=True)


@dataclass(frozen=True)
class RunRequest:
    """The config of one run, and the origin of its values.

    Attributes:
        config: The validated settings.
        overrides: The command-line overrides.
        choices: The selected choice of each group in `CONFIG_GROUPS`.
        explicit_keys: The dotted keys and groups that the user set, in overrides or in custom config files.
        inherited_keys: The keys that `init=` or `resume=` took from the stored run, and that must not be derived again.
        search_path: The location of custom config files.
        output_directory: The run directory.
        job_index: The index of the run in its sweep.
        adjustments: The automatic changes to `config`, in the order of their application.
    """

    config: Config
    overrides: list[str]
    choices: dict[str, str | None]
    explicit_keys: frozenset[str]
    inherited_keys: frozenset[str]
    search_path: ConfigSearchPath
    output_directory: Path
    job_index: int = 0
    adjustments: tuple[ConfigAdjustment, ...] = ()

    @property
    def fixed_keys(self) -> frozenset[str]:
        """The explicit and the inherited keys."""
        return self.explicit_keys | self.inherited_keys

    def adjust(self, changes: Mapping[str, Any], reason: str) -> Self:
        """Return a request with `changes` applied, and an adjustment recorded for each value that differs.

        Args:
            changes: The new value of each dotted key.
            reason: The explanation that is printed with each adjustment.

        Raises:
            UserError: If the resulting config is invalid.
        """
        request = self.replace_values(changes)
        adjustments = list_adjustments(self.config.to_dict(), request.config.to_dict(), reason)
        return replace(request, adjustments=self.adjustments + adjustments)

    def replace_values(self, changes: Mapping[str, Any]) -> Self:
        """Return a request with `changes` applied, without recording an adjustment.

        Args:
            changes: The new value of each dotted key.

        Raises:
            UserError: If the resulting config is invalid.
        """
        old_settings = self.config.to_dict()
        new_settings = apply_overrides(old_settings, changes)
        if new_settings == old_settings:  # parsing takes milliseconds, and most stages change nothing
            return self
        return replace(self, config=parse_config(new_settings))


def compose_request(arguments: Sequence[str], search_path: ConfigSearchPath | None = None) -> RunRequest:
    """Compose and validate the config of one run.

    Args:
        arguments: Overrides, such as `["model=cnn", "seed=1"]`.
        search_path: The location of custom config files. If None, it is parsed from `arguments`.

    Returns:
        The request, before inheritance and data-dependent defaults.

    Raises:
        UserError: If an override, a config file or the resulting config is invalid.
    """
    if search_path is None:
        search_path, arguments = extract_search_path(arguments)
    composed = compose_hydra_config(arguments, search_path)
    with translate_hydra_errors():
        return build_request(composed, composed.hydra, search_path, str(composed.hydra.run.dir))


def build_request(
    composed: DictConfig, hydra_config: Any, search_path: ConfigSearchPath, output_directory: str
) -> RunRequest:
    """Build a request from a config that Hydra has composed.

    Args:
        composed: The composed config.
        hydra_config: Its `hydra` section, which `hydra.main` provides separately.
        search_path: The location of custom config files.
        output_directory: The run directory.

    Returns:
        The request, before inheritance and data-dependent defaults.

    Raises:
        UserError: If the config is invalid.
    """
    with translate_hydra_errors():
        settings = {str(key): _resolve_section(composed, str(key)) for key in composed if key != "hydra"}
    choices = {group: hydra_config.runtime.choices.get(group) for group in CONFIG_GROUPS}
    overrides = list(hydra_config.overrides.task)
    explicit_keys = frozenset([*map(get_override_key, overrides), *search_path.list_custom_keys(choices)])
    settings, adjustments = resolve_dependent_options(settings, overrides, explicit_keys, choices, search_path)
    return RunRequest(
        config=parse_config(settings),
        overrides=overrides,
        choices=choices,
        explicit_keys=explicit_keys,
        inherited_keys=frozenset(),
        search_path=search_path,
        output_directory=make_absolute_path(output_directory),
        job_index=hydra_config.job.get("num", 0),
        adjustments=adjustments,
    )


def _resolve_section(composed: DictConfig, key: str) -> Any:
    """Convert one top-level value to plain Python. `OmegaConf.masked_copy` would first copy every node."""
    value = MISSING if OmegaConf.is_missing(composed, key) else composed[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
