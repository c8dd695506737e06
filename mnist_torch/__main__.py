"""Dispatch `mnist-torch COMMAND ...` to `python -m mnist_torch.COMMAND ...`."""

import os
import runpy
import shutil
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import NoReturn

from mnist_torch.cli.runner import COMMANDS, run_command
from mnist_torch.errors import UserError
from mnist_torch.utils.console import PROGRAM_VARIABLE, format_shell_command, get_command_prefix


def run_script() -> NoReturn:
    """Run the installed `mnist-torch` script."""
    path_entry = shutil.which("mnist-torch")
    is_on_path = path_entry is not None and Path(path_entry).parent == Path(sys.argv[0]).parent
    os.environ[PROGRAM_VARIABLE] = "mnist-torch" if is_on_path else sys.argv[0]
    # Import custom models from the working directory first, as `python -m` does.
    # `completion` is exempt, because it runs in whichever directory a shell starts in.
    if not sys.flags.safe_path and sys.argv[1:2] != ["completion"]:
        sys.path[0] = ""
    run_command(main)


def main() -> None:
    """Run the command that `sys.argv` names, or list the commands.

    Raises:
        UserError: If the first argument is not a command.
    """
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "help":
        command = arguments[0] if arguments else "--help"
        arguments = ["--help"]
    if command in COMMANDS:
        sys.argv[1:] = arguments
        # Run as __main__, so that Hydra and the launchers' pickling behave as under `python -m`.
        runpy.run_module(f"mnist_torch.{command}", run_name="__main__", alter_sys=True)
    elif command in ("-h", "--help"):
        print(_format_overview())
    else:
        raise UserError(f"{command} is not a command: {_suggest_command(command, arguments)}")


def _format_overview() -> str:
    program = "python -m mnist_torch"
    if PROGRAM_VARIABLE in os.environ:
        program = format_shell_command([os.environ[PROGRAM_VARIABLE]])
    commands = "\n".join(f"  {command:<12}{description}" for command, description in COMMANDS.items())
    return (
        f"usage: {program} COMMAND ...\n\n{commands}\n\n"
        f"Quick start: {program} train model=softmax\nOptions: {program} COMMAND --help"
    )


def _suggest_command(name: str, arguments: list[str]) -> str:
    if "=" in name:
        return f"write {format_shell_command([*get_command_prefix('train'), name, *arguments])}"
    prefix_matches = [command for command in COMMANDS if name and command.startswith(name)]
    matches = prefix_matches or get_close_matches(name, COMMANDS)
    if matches:
        return f"write {format_shell_command([*get_command_prefix(matches[0]), *arguments])}"
    return f"choose from {', '.join(COMMANDS)}"


if __name__ == "__main__":
    run_command(main)
