"""Custom config files (`--config-dir`, `--config-name`): their location and the keys that they set."""

import argparse
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore

from mnist_torch.config.catalog import CONFIG_DIRECTORY
from mnist_torch.config.config_files import (
    SECTION_KEYS,
    is_global_package,
    read_config_file,
    read_primary_config,
    validate_includes,
)
from mnist_torch.config.overrides import flatten_config, get_override_key
from mnist_torch.config.paths import make_absolute_path
from mnist_torch.errors import UserError
from mnist_torch.migration import migrate_config

DEFAULT_CONFIG_NAME = "train"
# The empty `model` choice of a primary config that defines the whole architecture. Checkpoints store this name.
INLINE_MODEL_CHOICE = "own"


@dataclass(frozen=True)
class ConfigSearchPath:
    """Where Hydra finds config files in addition to the built-in ones.

    Attributes:
        directory: The value of `--config-dir`.
        config_name: The value of `--config-name`, without `.yaml`.
    """

    directory: Path | None = None
    config_name: str | None = None

    def register_primary_config(self) -> str:
        """Store the custom primary config, layered on the built-in one, in Hydra's `ConfigStore`.

        Returns:
            The config name to pass to Hydra.

        Raises:
            UserError: If the file that `config_name` names is not a valid config.
        """
        if self.directory is None:
            return DEFAULT_CONFIG_NAME
        content = read_primary_config(self.directory / f"{self.config_name}.yaml") if self.config_name else {}
        defaults = _complete_defaults_list(content.get("defaults", []))
        if _has_inline_model(content):
            # Select an empty choice, so that the keys of the default model are not merged into it.
            _register_inline_model_choice()
            model_choice = "custom" if "_target_" in content["model"] else INLINE_MODEL_CHOICE
            defaults.append({"override model": model_choice})
            # The file may be the config.yaml of an older run. If it omits data.handwriting, that is detected.
            content["data"] = {"handwriting": None} | content.get("data", {})
            content = migrate_config(content)
        hydra_section = content.get("hydra", {})
        hydra_section["searchpath"] = [f"file://{self.directory}", *hydra_section.get("searchpath", [])]
        primary_config = content | {"defaults": defaults, "hydra": hydra_section}
        return _register_config(yaml.safe_dump(primary_config, sort_keys=False))

    def validate_files(self, overrides: Sequence[str]) -> None:
        """Check the custom files that `config_name` and the group choices in `overrides` select.

        Raises:
            UserError: If a file is not a valid config, or includes itself directly or indirectly.
        """
        if self.directory is None:
            return
        if self.config_name:
            validate_includes(self.directory / f"{self.config_name}.yaml", self.directory, is_primary=True)
        for override in overrides:
            group = get_override_key(override).partition("@")[0]
            if not re.fullmatch(r"\w[\w/-]*", group) or not (self.directory / group).is_dir():
                continue
            for choice in re.findall(r"\w[\w./-]*", override.partition("=")[2]):  # a sweep has several
                path = self.directory / group / f"{choice}.yaml"
                if path.is_file():
                    validate_includes(path, self.directory)

    def find_config_file(self, group: str, choice: str | None) -> Path | None:
        """Return the built-in or custom file of `group=choice`, or None if there is none.

        Raises:
            UserError: If a custom file has the name of a built-in one.
        """
        if not choice:
            return None
        directories = [CONFIG_DIRECTORY, self.directory] if self.directory else [CONFIG_DIRECTORY]
        candidates = [directory / group / f"{choice}.yaml" for directory in directories]
        paths_by_target = {path.resolve(): path for path in candidates if path.is_file()}
        paths = list(paths_by_target.values())
        if len(paths) > 1:
            raise UserError(f"{paths[1]} has the name of a built-in config, which Hydra would load instead. Rename it")
        return paths[0] if paths else None

    def list_custom_keys(self, choices: Mapping[str, str | None]) -> list[str]:
        """Return the dotted keys and groups that custom config files set.

        Args:
            choices: The selected choice of each config group.
        """
        keys = []
        if self.directory and self.config_name:
            keys += list_file_keys(self.directory / f"{self.config_name}.yaml", "")
        for group, choice in choices.items():
            path = self.find_config_file(group, choice)
            if path and not path.is_relative_to(CONFIG_DIRECTORY):
                keys += list_file_keys(path, f"{group}.")
        return keys


def extract_search_path(arguments: Sequence[str]) -> tuple[ConfigSearchPath, list[str]]:
    """Parse and remove `--config-dir` and `--config-name`.

    Args:
        arguments: Command-line arguments.

    Returns:
        The search path, and the remaining arguments. `--cfg VALUE`, in any spelling, is moved to their end.

    Raises:
        UserError: If a flag has no value, or `--config-dir` is not a directory.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp")
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--cfg", "-c")  # otherwise argparse parses -c as an abbreviation of -cd
    try:
        flags, remaining_arguments = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    if flags.cfg:
        remaining_arguments += ["--cfg", flags.cfg]
    return _build_search_path(flags.config_dir, flags.config_name), remaining_arguments


def list_file_keys(path: Path, prefix: str) -> list[str]:
    """Return the dotted keys and groups that a config file sets, including through the sibling files it includes.

    Args:
        path: The config file.
        prefix: The file's default package, such as "model.". It is ignored under `# @package _global_`.

    Raises:
        UserError: If a file is not a valid config.
    """
    content = read_config_file(path)
    keys: list[str] = []
    for entry in content.pop("defaults", None) or []:
        if isinstance(entry, dict):  # such as {"override /model": "cnn"}
            keys += [group.split()[-1].lstrip("/") for group in entry]
            continue
        included_path = path.parent / f"{entry.lstrip('/')}.yaml"
        if included_path.is_file() and included_path not in (path, CONFIG_DIRECTORY / f"{DEFAULT_CONFIG_NAME}.yaml"):
            keys += list_file_keys(included_path, prefix)
    settings = {key: value for key, value in content.items() if value is not None or key not in SECTION_KEYS}
    return [*keys, *flatten_config(settings, "" if is_global_package(path) else prefix)]


def _build_search_path(directory: str | None, config_name: str | None) -> ConfigSearchPath:
    if config_name:
        config_name = config_name.removesuffix(".yaml")
    if directory is None:
        if config_name in (None, DEFAULT_CONFIG_NAME):
            return ConfigSearchPath()
        if (CONFIG_DIRECTORY / f"{config_name}.yaml").is_file():
            return ConfigSearchPath(CONFIG_DIRECTORY, config_name)
    absolute_directory = make_absolute_path(directory or ".", "--config-dir")
    if not absolute_directory.is_dir():
        raise UserError(f"--config-dir: expected a directory, got {absolute_directory}")
    return ConfigSearchPath(absolute_directory, config_name)


def _complete_defaults_list(defaults: list[Any]) -> list[Any]:
    """Prepend the built-in primary config unless `defaults` selects a base config, and append `_self_`."""
    has_base_config = any(entry != "_self_" and "override " not in str(entry) for entry in defaults)
    completed = list(defaults) if has_base_config else [DEFAULT_CONFIG_NAME, *defaults]
    if "_self_" not in completed:
        completed.append("_self_")
    return completed


def _has_inline_model(content: dict[str, Any]) -> bool:
    """Return whether a primary config defines a whole model, as the config.yaml of a run does."""
    model_keys = set(content.get("model") or ())
    return "defaults" not in content and bool(model_keys & {"architecture", "_target_"})


@cache  # Hydra warns if a name is stored twice
def _register_config(yaml_text: str) -> str:
    name = f"users_{zlib.crc32(yaml_text.encode()):x}"
    ConfigStore.instance().store(name, yaml.safe_load(yaml_text))
    return name


@cache
def _register_inline_model_choice() -> None:
    ConfigStore.instance().store(INLINE_MODEL_CHOICE, {}, group="model", package="_global_")
