"""Overrides whose values are paths."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from mnist_torch.config.catalog import PATH_KEYS
from mnist_torch.config.overrides import strip_single_quotes
from mnist_torch.utils.paths import expand_user_path


def make_absolute_path(path: str, option: str = "path") -> Path:
    """Call `expand_user_path` and make the result absolute, without resolving symbolic links."""
    return expand_user_path(path, option).absolute()


def quote_path_overrides(arguments: Sequence[str], is_sweep: bool = False) -> list[str]:
    """Quote the value of each override in `PATH_KEYS`.

    Unless they are quoted, Hydra's grammar rejects `~`, brackets and most of Unicode, and parses 2024_01 as a number.

    Args:
        arguments: Command-line arguments.
        is_sweep: Whether a comma separates several paths, unless the whole value is an existing path.

    Returns:
        The arguments, in the same order.

    Raises:
        UserError: If a path starts with `~USER` and there is no such user.
    """
    return [_quote_override(strip_single_quotes(argument), is_sweep) for argument in arguments]


def _quote_override(override: str, is_sweep: bool) -> str:
    key, _, value = override.partition("=")
    is_quoted = re.fullmatch(r"(['\"]).*\1", value)
    if key not in PATH_KEYS or value in ("", "null") or is_quoted:
        return override
    expanded_path = expand_user_path(value, key)
    if key.startswith("hydra."):
        paths = [str(expanded_path)]
    elif is_sweep and not expanded_path.exists():
        paths = value.split(",")
    else:
        paths = [value]
    quoted_paths = [QuotedString(path, Quote.single).with_quotes() for path in paths]
    return f"{key}={','.join(quoted_paths)}"
