"""Call Hydra's compose API, and convert its exceptions to one-line errors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from mnist_torch.config.catalog import CONFIG_DIRECTORY
from mnist_torch.config.overrides import SWEEP_FLAGS
from mnist_torch.config.paths import quote_path_overrides
from mnist_torch.config.search_path import ConfigSearchPath
from mnist_torch.config.suggestions import validate_override_syntax
from mnist_torch.errors import UserError

# Hydra raises ConfigCompositionException for both of these errors, so only its message distinguishes them.
_UNKNOWN_KEY_PREFIX = "Could not override"
_AMBIGUOUS_VALUE_PREFIX = "Ambiguous value"
_HYDRA_LOCK = threading.Lock()


def compose_hydra_config(overrides: Sequence[str], search_path: ConfigSearchPath) -> DictConfig:
    """Merge the config files and `overrides`. Thread-safe, and usable inside another Hydra application.

    Args:
        overrides: The overrides of one run.
        search_path: The location of custom config files.

    Returns:
        The unvalidated config, including its `hydra` section.

    Raises:
        UserError: If an override or a config file is invalid.
    """
    sweep_flags = SWEEP_FLAGS.intersection(overrides)
    if sweep_flags:
        raise UserError(f"{min(sweep_flags)} is a flag of the train command. In Python, call sweep([...]) without it")
    validate_override_syntax(overrides, search_path.directory)
    search_path.validate_files(overrides)
    with _isolate_global_hydra(), translate_hydra_errors(), initialize_config_dir(str(CONFIG_DIRECTORY)):
        config_name = search_path.register_primary_config()
        return compose(config_name, quote_path_overrides(overrides), return_hydra_config=True)


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Convert an exception of Hydra or OmegaConf to a `UserError` that names the cause in one line."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_format_hydra_error(error)) from None


@contextmanager
def _isolate_global_hydra() -> Iterator[None]:
    """Hydra is a singleton, which the calling application may already have initialized."""
    with _HYDRA_LOCK:
        caller_hydra = GlobalHydra.instance().hydra
        GlobalHydra.instance().hydra = None
        try:
            yield
        finally:
            GlobalHydra.instance().hydra = caller_hydra


def _format_hydra_error(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    message = lines[0].strip() if lines else str(error.__cause__)
    if message.endswith(":") and len(lines) > 1:  # the cause is on the next line
        message += f" {lines[1].strip()}"
    choices = getattr(error, "options", None)
    if choices:
        return f"{message}. Choose from {', '.join(choices)}, or add a directory of configs with --config-dir"
    if message.startswith(_UNKNOWN_KEY_PREFIX):
        return f"{message} {_format_unknown_key_hint(message)}"
    if message.startswith(_AMBIGUOUS_VALUE_PREFIX):
        return f"{message}. Write a list as [1,2], or add -m to sweep"
    option = getattr(error, "override", None) or getattr(error, "full_key", None)
    return message if option is None else f"{option}: {message}"


def _format_unknown_key_hint(message: str) -> str:
    is_model_key = "'model." in message
    sentences = ["There is no such setting; `train --cfg job` lists them"]
    if is_model_key:
        sentences.append("The keys depend on model=, so set it too, even with resume= or init=")
    if is_model_key or "'optimizer." in message:
        sentences.append("Prefix the key with + to add an argument of a custom model or of an optimizer class")
    return ". ".join(sentences)
