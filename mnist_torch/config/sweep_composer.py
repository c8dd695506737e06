"""Composing the jobs of a sweep with one Hydra composition for all that differ only in plain values."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from mnist_torch.config.catalog import list_config_groups
from mnist_torch.config.compose import RunRequest, build_request
from mnist_torch.config.hydra_adapter import compose_hydra_config, translate_hydra_errors
from mnist_torch.config.overrides import get_override_key, is_within_key
from mnist_torch.config.paths import quote_path_overrides
from mnist_torch.config.search_path import ConfigSearchPath


class SweepComposer:
    """Equivalent to `compose_request` for each job, which takes longer than a small run.

    Args:
        search_path: The location of custom config files.
    """

    def __init__(self, search_path: ConfigSearchPath) -> None:
        self.search_path = search_path
        self._group_names = set(list_config_groups())
        self._templates: dict[tuple[str, ...], DictConfig] = {}  # by the overrides, without their plain values
        self._values: dict[str, Any] = {}  # by override

    def compose(self, overrides: Sequence[str]) -> RunRequest:
        """Return the request of one job."""
        composed = self.compose_hydra_config(overrides)
        with translate_hydra_errors():
            return build_request(composed, composed.hydra, self.search_path, str(composed.hydra.run.dir))

    def compose_hydra_config(self, overrides: Sequence[str]) -> DictConfig:
        """Return the unvalidated config of one job. The next call may modify it."""
        with translate_hydra_errors():
            values = {
                get_override_key(item): self._parse_value(item) for item in overrides if self._is_plain(item, overrides)
            }
            template_key = tuple(
                get_override_key(item) if get_override_key(item) in values else item for item in overrides
            )
            composed = self._templates.get(template_key)
            if composed is None:
                composed = self._templates[template_key] = compose_hydra_config(overrides, self.search_path)
            else:  # every job of this template sets the same keys, so none of the previous job's values remains
                for key, value in values.items():
                    OmegaConf.update(composed, key, value, merge=False)
                composed.hydra.overrides.task = quote_path_overrides(overrides)
            return composed

    def _is_plain(self, override: str, overrides: Sequence[str]) -> bool:
        """Return whether `override` assigns a scalar or a list to a setting that no other override touches."""
        key, directory = get_override_key(override), self.search_path.directory
        if not override.startswith(f"{key}=") or not key.replace(".", "_").isidentifier() or key.startswith("hydra"):
            return False
        if key in self._group_names or (directory and (directory / key).is_dir()):
            return False
        settings = [other for other in map(get_override_key, overrides) if other not in self._group_names]
        is_isolated = sum(is_within_key(key, other) or is_within_key(other, key) for other in settings) == 1
        return is_isolated and not isinstance(self._parse_value(override), dict)

    def _parse_value(self, override: str) -> Any:
        if override not in self._values:
            [parsed] = OverridesParser.create().parse_overrides(quote_path_overrides([override]))
            self._values[override] = parsed.value()
        return self._values[override]
