"""Adapters for the Optuna sweeper and the launchers, which Hydra loads as plugins."""

import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from mnist_torch.config.hydra_adapter import compose_hydra_config, translate_hydra_errors
from mnist_torch.config.overrides import SWEEP_FLAGS, get_override_key
from mnist_torch.config.paths import quote_path_overrides
from mnist_torch.config.search_path import ConfigSearchPath
from mnist_torch.errors import UserError

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
OPTUNA_PACKAGE = "hydra_plugins.hydra_optuna_sweeper."
LOCAL_SUBMITIT_LAUNCHER = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"
NO_VALIDATION_MESSAGE = (
    "data.val_size: expected 1 or more, as a search maximizes validation accuracy, got 0. Set it to a positive count."
)


def is_search(hydra_config: Any) -> bool:
    """Return whether the `hydra` section of a config selects the Optuna sweeper."""
    return hydra_config.sweeper.get("_target_", "").startswith(OPTUNA_PACKAGE)


def validate_search(arguments: Sequence[str], search_path: ConfigSearchPath) -> None:
    """Reject a search in which no trial would have a validation set, before any trial starts.

    Args:
        arguments: Command-line arguments, without `--config-dir` and `--config-name`.
        search_path: The location of custom config files.

    Raises:
        UserError: If `search=` is among the arguments, and `data.val_size` is 0 in every trial.
    """
    overrides = [argument for argument in arguments if argument not in SWEEP_FLAGS]
    keys = [get_override_key(override) for override in overrides]
    if "search" not in keys or any(key.startswith("-") for key in keys):
        return
    has_no_validation = False
    # Hydra reports invalid overrides itself, and the constant ones may be valid only together with a swept one.
    with suppress(UserError), translate_hydra_errors():
        parsed_overrides = OverridesParser.create().parse_overrides(quote_path_overrides(overrides, is_sweep=True))
        constants = [str(override.input_line) for override in parsed_overrides if not override.is_sweep_override()]
        composed = compose_hydra_config(constants, search_path)
        swept_keys = {*keys} - {*map(get_override_key, constants)} | {*(composed.hydra.sweeper.get("params") or ())}
        is_constant = swept_keys.isdisjoint({"data.val_size", "data", "model", "experiment"})
        has_no_validation = is_search(composed.hydra) and is_constant and composed.data.val_size == 0
    if has_no_validation:
        raise UserError(NO_VALIDATION_MESSAGE)


@contextmanager
def translate_search_failure() -> Iterator[None]:
    """Convert the `ValueError` that Optuna's `Study.best_trial` raises if no trial has completed."""
    try:
        yield
    except ValueError as error:
        function_names = [frame.f_code.co_qualname for frame, _ in traceback.walk_tb(error.__traceback__)]
        if "Study.best_trial" not in function_names:
            raise
        raise UserError(
            "search: expected at least 1 trial with a validation accuracy, got 0. Each trial's error is printed above."
        ) from None


def restore_visible_devices(hydra_config: Any, visible_devices: str | None) -> None:
    """Give a job of submitit's local executor the GPUs of the process that submitted it. Call it before using CUDA.

    Without `gpus_per_node` the executor hides every GPU. With `gpus_per_node=N` it selects GPUs 0 to N-1, whichever
    were visible.

    Args:
        hydra_config: The `hydra` section of the job's config.
        visible_devices: `CUDA_VISIBLE_DEVICES` of the submitting process, or None if it was not set.
    """
    if hydra_config.launcher.get("_target_") != LOCAL_SUBMITIT_LAUNCHER:
        return
    gpu_count = hydra_config.launcher.gpus_per_node
    if visible_devices is not None:
        os.environ[VISIBLE_DEVICES_VARIABLE] = ",".join(visible_devices.split(",")[:gpu_count])
    elif gpu_count is None:
        os.environ.pop(VISIBLE_DEVICES_VARIABLE, None)


def _count_workers(n_jobs: int | None) -> int:
    """Return the number of workers for joblib's `n_jobs`, in which -1 is one per core. Other launchers pass None."""
    if n_jobs is None:
        return 1
    from joblib import effective_n_jobs

    return effective_n_jobs(n_jobs)


OmegaConf.register_resolver("mnist_torch.worker_count", _count_workers, replace=True)
