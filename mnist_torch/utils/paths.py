"""Expansion of `~` in the paths that the user passes."""

import argparse
import os
from pathlib import Path

from mnist_torch.errors import UserError


def expand_user_path(path: str | os.PathLike[str], option: str = "path") -> Path:
    """Expand a leading `~` or `~USER`, which the shell leaves in `key=~/name` and `--option=~/name`.

    As in the shell, an existing relative path that starts with `~` but names no user, such as `~backup.png`, is kept.

    Args:
        path: The user's path.
        option: The setting, flag or argument that has this value, for the error message.

    Raises:
        UserError: If `path` starts with `~USER`, and neither that user nor that literal path exists.
    """
    literal_path = Path(path)
    try:
        return literal_path.expanduser()
    except RuntimeError:
        if os.path.lexists(literal_path.parts[0]):
            return literal_path
        raise UserError(f"{option}: expected an existing user after ~, got {path}. Write the full path.") from None


def parse_path(text: str) -> Path:
    """`expand_user_path` as an argparse `type`. argparse prefixes the error message with the argument's name."""
    try:
        return expand_user_path(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("path: ")) from None
