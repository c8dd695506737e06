"""Print the tab completion script of mnist-torch. In ~/.bashrc: eval "$(mnist-torch completion bash)" """

import argparse
import shlex
import sys
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from mnist_torch.cli.runner import COMMANDS, run_command
from mnist_torch.config.catalog import PATH_KEYS, list_allowed_values, list_config_groups, list_config_keys
from mnist_torch.errors import UserError
from mnist_torch.utils.console import format_shell_command, get_command_prefix
from mnist_torch.utils.paths import expand_user_path

# Each script passes the line up to the cursor, and the number of trailing characters that the shell will replace.
# This exit code delegates file names to the shell, which knows how to quote them.
FILE_COMPLETION_EXIT_CODE = 3
# bash 3.2, which macOS ships, has no `compopt`: `nospace` stays on, and the script appends a complete word's space.
SCRIPTS = {
    "bash": """\
_mnist_torch() {
    local line=${COMP_LINE:0:COMP_POINT} matches
    matches=$(@COMMAND@ bash --line="$line" --replaces=${#2} 2>/dev/null)
    if (( $? == @FILE_EXIT_CODE@ )); then
        compopt +o nospace 2>/dev/null
        return 0
    fi
    IFS=$'\\n' read -r -d '' -a COMPREPLY <<<"$matches"
    if type compopt >/dev/null 2>&1; then
        compopt +o default
        [[ $matches == *[=.] ]] || compopt +o nospace
    elif (( ${#COMPREPLY[@]} == 0 )); then
        COMPREPLY=("$2") # an empty reply would complete file names
    elif (( ${#COMPREPLY[@]} == 1 )) && [[ $matches != *[=.] && ${line##* } != *[\\"\\']* ]]; then
        COMPREPLY=("$matches ")
    fi
}
complete -o default -o nospace -F _mnist_torch mnist-torch""",
    "zsh": """\
_mnist_torch() {
    local line="${words[1,CURRENT-1]} $PREFIX"
    local -a matches
    compset -P 1 '*='
    matches=(${(f)"$(@COMMAND@ zsh --line="$line" --replaces=${#PREFIX} 2>/dev/null)"})
    (( $? == @FILE_EXIT_CODE@ )) && { _files; return }
    compadd -S '' -- ${(M)matches:#*[=.]}
    compadd -- ${matches:#*[=.]}
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
compdef _mnist_torch mnist-torch""",
}
PATH_METAVAR_PREFIXES = ("DIR", "FILE", "PATH")
OVERRIDE_METAVAR = "OVERRIDE"


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser of this command."""
    parser = argparse.ArgumentParser(prog=format_shell_command(get_command_prefix("completion")), description=__doc__)
    parser.add_argument("shell", choices=SCRIPTS)
    parser.add_argument("--line", help=argparse.SUPPRESS)
    parser.add_argument("--replaces", type=int, default=0, help=argparse.SUPPRESS)
    return parser


def main() -> int:
    """Print the script of a shell or, with `--line`, the completions of that line. Return the exit code."""
    arguments = build_parser().parse_args()
    if arguments.line is None:
        print(_format_script(arguments.shell))
        return 0
    *previous_words, word = _split_line(arguments.line)[1:]
    candidates = list_candidates(previous_words, word)
    if candidates is None:
        return FILE_COMPLETION_EXIT_CODE
    preserved_length = max(len(word) - arguments.replaces, 0)
    for candidate in sorted(set(candidates)):
        if candidate.startswith(word):
            print(candidate[preserved_length:])
    return 0


def list_candidates(previous_words: list[str], word: str) -> list[str] | None:
    """List the arguments that are valid at the cursor.

    Args:
        previous_words: The complete words after `mnist-torch`.
        word: The incomplete word at the cursor.

    Returns:
        The candidates, not all of which begin with `word`; or None if the argument is a path.
    """
    if previous_words in ([], ["help"]):
        return list(COMMANDS)
    command, *arguments = previous_words
    if command not in COMMANDS:
        return []
    actions = _load_visible_actions(command)
    options = {flag: action for action in actions for flag in action.option_strings if flag.startswith("--")}
    value_options = {flag: action for flag, action in options.items() if action.nargs != 0}

    flag, separator, _ = word.partition("=")
    if separator and flag in value_options:
        values = _list_option_values(value_options[flag])
        return None if values is None else [f"{flag}={value}" for value in values]
    if word.startswith("-"):
        return list(options)
    if arguments and arguments[-1] in value_options:
        return _list_option_values(value_options[arguments[-1]])
    positionals = [action for action in actions if not action.option_strings]
    return _list_positional_values(positionals, arguments, word)


def _format_script(shell: str) -> str:
    # Without -P, completion could import a module from the working directory.
    command = shlex.join([sys.executable, "-P", "-m", "mnist_torch.completion"])
    return SCRIPTS[shell].replace("@FILE_EXIT_CODE@", str(FILE_COMPLETION_EXIT_CODE)).replace("@COMMAND@", command)


def _load_visible_actions(command: str) -> list[argparse.Action]:
    # Importing mnist_torch.train would import Hydra, which is too slow for completion.
    module_name = "mnist_torch.cli.train_help" if command == "train" else f"mnist_torch.{command}"
    parser = import_module(module_name).build_parser()
    return [action for action in parser._actions if action.help != argparse.SUPPRESS]  # argparse has no public list


def _list_choices(action: argparse.Action) -> list[str]:
    """Return the `choices`, or the words of a lower-case metavar such as `job`, `{cpu,cuda}` or `mlp|cnn`."""
    if action.choices:
        return [str(choice) for choice in action.choices]
    if isinstance(action.metavar, str) and action.metavar.islower():
        return action.metavar.strip("{}").replace("|", ",").split(",")
    return []


def _list_option_values(action: argparse.Action) -> list[str] | None:
    is_path = str(action.metavar).startswith(PATH_METAVAR_PREFIXES)
    return None if is_path else _list_choices(action)


def _list_positional_values(positionals: list[argparse.Action], arguments: list[str], word: str) -> list[str] | None:
    first_choices = _list_choices(positionals[0]) if positionals else []
    candidates = [] if arguments else first_choices
    if any(action.metavar == OVERRIDE_METAVAR for action in positionals):
        overrides = _list_overrides(word, _find_config_directory(arguments))
        return None if overrides is None else candidates + overrides
    return candidates if first_choices else None


def _find_config_directory(arguments: list[str]) -> Path | None:
    for flag, value in pairwise(arguments):
        if flag == "--config-dir":
            with suppress(UserError):
                return expand_user_path(value)
    return None


def _list_overrides(word: str, config_directory: Path | None) -> list[str] | None:
    groups = list_config_groups(config_directory)
    key, separator, value = word.partition("=")
    if not separator:
        return _list_keys(word, list(groups))
    if key in PATH_KEYS:
        return None
    prefix = word.removesuffix(value.rpartition(",")[2])  # `key=`, and the earlier values of a sweep
    return [prefix + choice for choice in groups.get(key) or list_allowed_values(key)]


def _list_keys(prefix: str, groups: list[str]) -> list[str]:
    """Complete only up to the next dot: there are about a dozen sections, and all keys would fill the screen."""
    keys = [key for key, value in list_config_keys().items() if not isinstance(value, dict) or list_allowed_values(key)]
    candidates = []
    for key in [*groups, *keys]:
        if key.startswith(prefix):
            component, dot, _ = key.removeprefix(prefix).partition(".")
            candidates.append(prefix + component + (dot or "="))
    return candidates


def _split_line(line: str) -> list[str]:
    """Split like a shell. The last word is incomplete: it may be empty, or have an unclosed quote."""
    for closing_quote in ("", "'", '"'):
        with suppress(ValueError):
            *words, last_word = shlex.split(f"{line}_{closing_quote}")  # the placeholder preserves an empty last word
            return [*words, last_word.removesuffix("_")]
    return line.split(" ")


if __name__ == "__main__":
    run_command(main)
