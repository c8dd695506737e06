"""Reject misspelled overrides, and arguments in the syntax of other programs, with the correct override."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mnist_torch.config.aliases import find_choice, find_key
from mnist_torch.config.catalog import (
    ALLOWED_VALUES,
    list_allowed_values,
    list_config_groups,
    list_config_keys,
    list_model_keys,
)
from mnist_torch.config.overrides import SWEEP_FLAGS, get_override_key, strip_single_quotes
from mnist_torch.errors import UserError
from mnist_torch.utils.console import format_shell_command
from mnist_torch.utils.paths import expand_user_path

HYDRA_FLAGS_WITH_VALUE = ("-c", "--cfg", "-p", "--package", "-i", "--info", "--experimental-rerun")
HYDRA_FLAGS = (*HYDRA_FLAGS_WITH_VALUE, *SWEEP_FLAGS, "-r", "--run", "--resolve", "--version", "--hydra-help")
UNCHECKED_KEYS = ("-sc", "--shell-completion", "hydra.searchpath")  # with these, only Hydra knows what is valid
PAIR_KEYS = ("optimizer.betas", "data.pixel_range")  # lists of exactly two numbers
MODEL_SELECTING_KEYS = ("model", "experiment", "init", "resume")
WEIGHTS_SUFFIXES = (".pt", ".pth", ".pkl")


@dataclass(frozen=True)
class _Argument:
    """The command-line tokens that set one key."""

    tokens: list[str]  # ["--epochs", "5"]
    key: str  # "epochs", including any + or ~ prefix
    value: str | None  # "5"

    @property
    def is_flag(self) -> bool:
        return self.tokens[0].startswith("-")

    @property
    def is_override(self) -> bool:
        """Whether it has Hydra's syntax, `KEY=VALUE` in one token."""
        return len(self.tokens) == 1 and bool(re.match(r"[^-=\s][^=\s]*=", self.tokens[0]))


def validate_override_syntax(
    arguments: Sequence[str], config_directory: Path | None = None, is_sweep: bool = False
) -> None:
    """Reject the arguments that are certainly wrong. Overrides that may be valid or match no key are left to Hydra.

    Args:
        arguments: Command-line arguments, without `--config-dir` and `--config-name`.
        config_directory: The value of `--config-dir`.
        is_sweep: Whether commas separate the values of a sweep.

    Raises:
        UserError: With the correct overrides, if they can be determined.
    """
    if any(get_override_key(strip_single_quotes(token)) in UNCHECKED_KEYS for token in arguments):
        return
    parsed_arguments = _group_tokens(arguments)
    values = {argument.key: argument.value for argument in parsed_arguments}
    suggester = _OverrideSuggester(values, config_directory, is_sweep)
    invalid_tokens, corrections = [], []
    for argument in parsed_arguments:
        suggestion = suggester.suggest(argument)
        if suggestion is None:
            raise UserError(
                f"expected KEY=VALUE, such as trainer.epochs=5, got {format_shell_command(argument.tokens)}. "
                "`train --help` lists the main settings"
            )
        if suggestion != argument.tokens:
            invalid_tokens += argument.tokens
            corrections += suggestion
    if invalid_tokens:
        unique_corrections = list(dict.fromkeys(corrections))
        raise UserError(f"instead of {' '.join(invalid_tokens)}, write {format_shell_command(unique_corrections)}")


def _group_tokens(arguments: Sequence[str]) -> list[_Argument]:
    """Join each key with its value, as in `--epochs 5`, `epochs = 5` and `hidden=[64, 32]`. Skip Hydra's flags."""
    grouped: list[_Argument] = []
    previous_token = ""
    for token in map(strip_single_quotes, arguments):
        is_hydra_value = previous_token in HYDRA_FLAGS_WITH_VALUE and not token.startswith("-")
        previous_token = token
        if is_hydra_value or _is_hydra_flag(token):
            continue
        if grouped and _is_continuation(grouped[-1], token):
            grouped[-1] = _parse_argument([*grouped[-1].tokens, token])
        else:
            grouped.append(_parse_argument([token]))
    return grouped


def _is_hydra_flag(token: str) -> bool:
    flag = token.partition("=")[0]
    if flag.startswith("--"):  # Hydra accepts abbreviations of its long flags
        return any(hydra_flag.startswith(flag) for hydra_flag in HYDRA_FLAGS)
    return flag in HYDRA_FLAGS


def _is_continuation(argument: _Argument, token: str) -> bool:
    """Return whether `token` belongs to the value of `argument`."""
    if "=" in token:
        return argument.value is None and token.startswith("=")
    if re.match(r"-?\.?\d", token):
        return not argument.value or _is_list_key(find_key(argument.key.lstrip("+")))
    if token.startswith(("-", "~")):
        return False
    if argument.value is None:
        return argument.is_flag and not find_choice(argument.key)  # a flag such as --cpu takes no value
    return argument.value == ""


def _parse_argument(tokens: list[str]) -> _Argument:
    text = " ".join(tokens)
    is_path = len(tokens) == 1 and "=" not in text and _is_existing_path(text)  # a path may contain spaces
    key, *values = [text] if is_path else re.split(r"\s*=\s*|\s+", text, maxsplit=1)
    return _Argument(tokens, key.lstrip("-"), values[0] if values else None)


@dataclass(frozen=True)
class _OverrideSuggester:
    """Corrects one argument in the context of the whole command line."""

    values: dict[str, str | None]  # of every argument, by key
    config_directory: Path | None
    is_sweep: bool

    def suggest(self, argument: _Argument) -> list[str] | None:
        """Return the correct tokens, which are unchanged if they may be valid; or None if there is no correction."""
        name = argument.key.lstrip("+")
        is_deletion = name.startswith("~") and not name.startswith("~/")
        if is_deletion or (argument.is_override and self._is_custom_key(argument.key)):
            return argument.tokens
        if argument.value is None:
            return _suggest_for_name(name, argument.is_flag)
        key = name if self._is_custom_key(name) else find_key(name)
        if key is None:
            return argument.tokens if argument.is_override else None
        overrides = [*self._suggest_model(key), *self._suggest_value(key, argument.value)]
        # A + prefix is harmless on an existing key, but is an error on a group.
        original_key = argument.key if key in list_config_groups() else name
        if argument.is_override and overrides == [f"{original_key}={argument.value}"]:
            return argument.tokens
        return overrides

    def _is_custom_key(self, key: str) -> bool:
        """Return whether `key` may belong to Hydra, a custom group, a custom model or an optimizer class."""
        name = key.lstrip("+")
        if name.startswith("hydra") or re.search(r"[/@]|\.\d", name):  # a subgroup, a package or a list index
            return True
        if self.config_directory and (self.config_directory / name).is_dir():
            return True
        is_added = key != name or f"+{name}" in self.values or f"++{name}" in self.values
        allows_new_keys = is_added or self.config_directory is not None or self.values.get("model") == "custom"
        return allows_new_keys and name.startswith(("model.", "optimizer."))

    def _suggest_model(self, key: str) -> list[str]:
        """Return the `model=` override that `key` requires, if the default model lacks that key."""
        if self.config_directory or not key.startswith("model.") or key in list_model_keys("softmax"):
            return []
        for name, value in self.values.items():
            if not value or find_key(name) in MODEL_SELECTING_KEYS:  # a name without a value may be a model's
                return []
        for model in ("mlp", "cnn", "custom"):
            if key in list_model_keys(model):
                return [f"model={model}"]
        return []

    def _suggest_value(self, key: str, value: str) -> list[str]:
        choices = list_config_groups().get(key)
        if choices and self.config_directory is None and value not in (*choices, "null"):
            return _suggest_for_unknown_choice(key, value)
        if key == "init" and value in ALLOWED_VALUES["model.init"] and not _is_existing_path(value):
            return [f"model.init={value}"]
        if key == "trainer.device" and value.lower() == "gpu":
            return ["trainer.device=cuda"]
        if _is_list_key(key) and not self._is_custom_key(key):
            return [f"{key}={self._format_list(key, value)}"]
        return [f"{key}={value}"]

    def _format_list(self, key: str, value: str) -> str:
        """Add the brackets to numbers such as `128`, `128,64` or `(128, 64)`. Other values are unchanged."""
        is_numeric = re.fullmatch(r"\(?-?\d[-\d., ]*\)?", value)
        if not is_numeric or (key in PAIR_KEYS and not re.search("[, ]", value)):
            return value
        numbers = re.findall(r"-?[\d.]+", value)
        if self.is_sweep and key not in PAIR_KEYS and "(" not in value:
            return f"[{'],['.join(numbers)}]"  # one job for each number
        return f"[{','.join(numbers)}]"


def _suggest_for_unknown_choice(group: str, value: str) -> list[str]:
    if group == "data" and _is_existing_path(value):
        return ["data=custom", f"data.root={value}"]
    overrides = find_choice(value, group) if re.fullmatch(r"[\w-]+", value) else None
    return overrides or [f"{group}={value}"]


def _suggest_for_name(name: str, is_flag: bool) -> list[str] | None:
    """Correct an argument without a value: a switch such as `--no-augment`, a choice such as `cnn`, or a path."""
    positive_name = re.sub(r"^no[-_]", "", name)
    key = find_key(positive_name)
    if key and "true" in list_allowed_values(key):
        return [f"{key}={'true' if name == positive_name else 'false'}"]
    overrides = find_choice(name)
    if overrides is None and not is_flag and _is_existing_path(name):
        return _suggest_for_path(name)
    return overrides


def _suggest_for_path(argument: str) -> list[str]:
    path = expand_user_path(argument)
    if (path / "last.pt").exists():
        return [f"resume={argument}"]
    if path.suffix == ".yaml":
        return ["--config-dir", str(path.parent), "--config-name", path.stem]
    if path.suffix in WEIGHTS_SUFFIXES:
        return [f"init={argument}"]
    return ["data=custom", f"data.root={argument}"]


def _is_list_key(key: str | None) -> bool:
    return key is not None and (key in PAIR_KEYS or isinstance(list_config_keys().get(key), list))


def _is_existing_path(path: str) -> bool:
    try:
        return bool(path) and expand_user_path(path).exists()
    except (OSError, UserError):  # the name is too long, or `~user` is unknown
        return False
