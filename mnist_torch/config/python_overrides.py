"""The `overrides` argument of `fit` and `sweep`: a list in the command line's syntax, or a dict."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from mnist_torch.config.catalog import PATH_KEYS, list_config_keys
from mnist_torch.config.overrides import flatten_config, format_value
from mnist_torch.errors import UserError

Overrides = Sequence[str] | Mapping[str, Any]
PAIR_KEYS = ("optimizer.betas", "data.size", "data.pixel_range", "trainer.class_weights")  # lists whose default is null


def convert_overrides(overrides: Overrides, function: str) -> list[str]:
    """Return overrides in the command line's syntax.

    Args:
        overrides: A list of them, or a dict by dotted key, which may be nested. For `sweep`, a list or a range is the
            values to try, and a setting that takes a list is swept by a list of lists.
        function: fit or sweep.

    Raises:
        UserError: If `overrides` is a string or a network.
    """
    if isinstance(overrides, str):
        raise UserError(f"{function} takes a list of overrides, such as {function}({overrides.split()})")
    if callable(overrides):
        raise UserError(f"{function} takes a list of overrides first. Pass a network as {function}(model=...)")
    if not isinstance(overrides, Mapping):
        return list(map(str, overrides))
    converted = []
    for key, value in flatten_config(overrides).items():
        value = _to_builtin(value)
        is_swept = function == "sweep" and isinstance(value, list) and not _is_one_list_value(key, value)
        converted.append(
            f"{key}={','.join(_format_python_value(key, item) for item in (value if is_swept else [value]))}"
        )
    return converted


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy and torch
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return list(map(_to_builtin, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_one_list_value(key: str, values: list[Any]) -> bool:
    takes_list = key in PAIR_KEYS or isinstance(list_config_keys().get(key), list)
    return takes_list and all(type(value) in (int, float) for value in values)


def _format_python_value(key: str, value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(_format_python_value(key, item) for item in value)}]"
    if isinstance(value, str) and (key in PATH_KEYS or not re.fullmatch(r"[A-Za-z_][\w.:-]*", value, re.ASCII)):
        return QuotedString(value, Quote.single).with_quotes()
    if not isinstance(value, int | float | str | None):
        raise UserError(f"{key}: expected a number, a string, a list or None, got a {type(value).__name__}")
    return format_value(value)
