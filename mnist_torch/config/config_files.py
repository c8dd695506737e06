"""Reading custom config files, and the checks whose failure Hydra would report without naming the file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from mnist_torch.config.overrides import format_value
from mnist_torch.errors import UserError

SECTION_KEYS = ("hydra", "data", "model", "optimizer", "trainer")


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the content of a config file, with its interpolations unresolved.

    Raises:
        UserError: If the file is unreadable or is not a mapping, or if its `defaults` is neither empty nor a list.
    """
    try:
        content: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(f"{path} cannot be read as a config: {cause}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected a mapping of settings, got a list")
    if not isinstance(content.get("defaults") or [], list):
        raise UserError(f"{path}: expected a list under `defaults:`, got {format_value(content['defaults'])}")
    return content


def read_primary_config(path: Path) -> dict[str, Any]:
    """Return the content of the file that `--config-name` names, without its empty sections.

    Raises:
        UserError: If the file is not a valid config.
    """
    content = read_config_file(path)
    for key in ("defaults", *SECTION_KEYS):
        if key in content and content[key] is None:
            del content[key]
    _validate_sections(path, content)
    return content


def is_global_package(path: Path) -> bool:
    """Return whether the file has the header that places its keys at the top level of the config."""
    return bool(re.search(rb"#\s*@package\s+_global_", path.read_bytes()))


def validate_includes(path: Path, config_directory: Path, is_primary: bool = False) -> None:
    """Check a file and, recursively, the files in `config_directory` that its defaults list includes.

    Args:
        path: A config file under `config_directory`.
        config_directory: The value of `--config-dir`.
        is_primary: Whether `--config-name` names the file.

    Raises:
        UserError: If a file is not a valid config, or includes itself directly or indirectly.
    """

    def visit_file(file: Path, ancestors: list[Path]) -> None:
        if file in ancestors:
            cycle = [*ancestors[ancestors.index(file) :], file]
            names = " -> ".join(item.relative_to(config_directory).as_posix() for item in cycle)
            raise UserError(f"{file}: expected no cycle in the defaults lists, got {names}. Remove one of the entries.")
        content = read_primary_config(file) if is_primary and not ancestors else read_config_file(file)
        if is_global_package(file) or (file.parent == config_directory and is_primary):
            _validate_sections(file, content)
        for included_file in _list_included_files(file, content, config_directory):
            visit_file(included_file, [*ancestors, file])

    visit_file(path, [])


def _validate_sections(path: Path, content: dict[str, Any]) -> None:
    for key in SECTION_KEYS:
        if not isinstance(content.get(key, {}), dict) and "${" not in str(content[key]):
            raise UserError(
                f"{path}: expected a mapping of settings under `{key}:`, got {format_value(content[key])}. "
                "Remove the key, or select a group's choice in the defaults list."
            )


def _list_included_files(path: Path, content: dict[str, Any], config_directory: Path) -> Iterator[Path]:
    """Yield the custom files among entries such as `base`, `/model/wide@model` and `{override /model: wide}`."""
    for entry in content.get("defaults") or []:
        names = [str(entry).partition("@")[0]]
        if isinstance(entry, dict):
            names = [f"{str(key).rpartition(' ')[2].partition('@')[0]}/{choice}" for key, choice in entry.items()]
        for name in names:
            parent = config_directory if name.startswith("/") else path.parent
            included_file = parent / f"{name.lstrip('/').removesuffix('.yaml')}.yaml"
            is_built_in = name.lstrip("/") == "train" and parent == config_directory  # Hydra finds that one first
            if ".." not in included_file.parts[len(parent.parts) :] and included_file.is_file() and not is_built_in:
                yield included_file
