"""Console output. A closed or full stream never fails a run."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from mnist_torch.errors import escape_control_characters

if TYPE_CHECKING:
    from tqdm import tqdm

# How the user invoked `mnist-torch`, if they did. An environment variable, so that a sweep's workers inherit it.
PROGRAM_VARIABLE = "MNIST_TORCH_PROGRAM"
PROGRESS_BAR_DELAY_SECONDS = 0.3


def print_message(line: object) -> None:
    """Print one line to stdout, with control characters escaped."""
    _write_line(sys.stdout, line)


def print_warning(line: object) -> None:
    """Print one line to stderr, prefixed with `note:`."""
    _write_line(sys.stderr, f"note: {line}")


def print_error(line: object) -> None:
    """Print one line to stderr, prefixed with `error:`."""
    _write_line(sys.stderr, f"error: {line}")


def create_progress_bar(total: int, unit: str, title: str) -> "tqdm[Any]":
    """Return a progress bar that appears only on a terminal, and only once the work has taken a noticeable time."""
    from tqdm import tqdm

    return tqdm(
        total=total,
        desc=escape_control_characters(title),
        disable=None if sys.stderr else True,
        unit=unit,
        unit_scale=True,
        leave=False,
        delay=PROGRESS_BAR_DELAY_SECONDS,
    )


def escape_unencodable(text: str, stream: TextIO | None) -> str:
    """Replace the characters that `stream` cannot encode with backslash escapes."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def discard_output(stream: TextIO) -> None:
    """Redirect a broken stream to the null device, so that the flush at interpreter exit does not fail."""
    with open(os.devnull, "w") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), stream.fileno())


def format_shell_command(arguments: Sequence[str]) -> str:
    """Quote and join `arguments` for the platform's shell."""
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


def get_command_prefix(command: str) -> list[str]:
    """Return the arguments that start `command` through the entry point that the user invoked."""
    if PROGRAM_VARIABLE in os.environ:  # `python` on their PATH may be another interpreter
        return [os.environ[PROGRAM_VARIABLE], command]
    return ["python", "-m", f"mnist_torch.{command}"]


def _write_line(stream: TextIO | None, line: object) -> None:
    if stream is None:
        return
    with suppress(OSError, ValueError):  # a full disk, or a closed file
        try:
            print(escape_unencodable(escape_control_characters(line), stream), file=stream, flush=True)
        except BrokenPipeError:
            discard_output(stream)
