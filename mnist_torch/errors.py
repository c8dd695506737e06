"""Errors that the commands print as one line, without a traceback."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


class UserError(ValueError):
    """An invalid setting, argument or input file. The message names it."""


class WriteError(UserError):
    """A file could not be written, for example because the disk is full."""


class StopTraining(Exception):
    """Raise this in a `callback` to end the run normally, as early stopping does."""


@dataclass(frozen=True)
class DataOption:
    """A `data.*` setting that an error message names, optionally with a value."""

    name: str  # root, label, size or pixel_range
    value: str | Sequence[object] | None = None

    def format_override(self) -> str:
        """Return the syntax of `train` and `fit`, such as `data.size=[20,16]`."""
        return f"data.{self.name}{self._format_value('[{}]')}"

    def format_flag(self) -> str:
        """Return the syntax of `evaluate` and `predict`, such as `--size=20,16`."""
        flag = "--data-root" if self.name == "root" else f"--{self.name.replace('_', '-')}"
        return f"{flag}{self._format_value('{}')}"

    def _format_value(self, list_template: str) -> str:
        if self.value is None:
            return ""
        if isinstance(self.value, str):
            return f"={self.value}"
        return "=" + list_template.format(",".join(map(str, self.value)))


class DataOptionError(UserError):
    """An error whose message names `data.*` settings, which some commands take as flags.

    Args:
        *fragments: The message, as strings and `DataOption`s that are concatenated.
    """

    def __init__(self, *fragments: str | DataOption) -> None:
        super().__init__(*fragments)

    def __str__(self) -> str:
        return "".join(item.format_override() if isinstance(item, DataOption) else item for item in self.args)

    def format_with_flags(self) -> str:
        """Return the message with each setting written as a command-line flag."""
        return "".join(item.format_flag() if isinstance(item, DataOption) else item for item in self.args)


def join_options(options: Iterable[DataOption]) -> list[str | DataOption]:
    """Return the fragments of a `DataOptionError` that list `options` as alternatives."""
    fragments: list[str | DataOption] = []
    for option in options:
        fragments += [" or ", option]
    return fragments[1:]


def validate_option(condition: object, option: str, value: object, expected: str) -> None:
    """Reject the value of an option unless `condition` is true.

    Args:
        condition: Whether the value is valid.
        option: The setting's dotted key, or the flag.
        value: The actual value.
        expected: The constraint, such as "1 or more".

    Raises:
        UserError: If `condition` is false.
    """
    if not condition:
        raise UserError(f"{option}: expected {expected}, got {value}")


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type's name if the message is empty."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def escape_control_characters(text: object) -> str:
    """Escape control characters, so that a file name cannot control the terminal or break a line."""
    if str(text).isprintable():
        return str(text)
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text))
