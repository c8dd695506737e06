"""Train a model, or run a sweep: mnist-torch train [OVERRIDE ...]"""

import argparse
import logging
import os
import re
import sys
from contextlib import redirect_stdout
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mnist_torch.cli.runner import run_command, suspend_gc
from mnist_torch.cli.train_help import format_train_help
from mnist_torch.config.catalog import CONFIG_DIRECTORY
from mnist_torch.config.compose import build_request, compose_request
from mnist_torch.config.hydra_adapter import translate_hydra_errors
from mnist_torch.config.job_label import format_job_label
from mnist_torch.config.overrides import SWEEP_FLAGS, get_override_key, is_within_key, strip_single_quotes
from mnist_torch.config.paths import make_absolute_path, quote_path_overrides
from mnist_torch.config.plugins import (
    NO_VALIDATION_MESSAGE,
    VISIBLE_DEVICES_VARIABLE,
    is_search,
    restore_visible_devices,
    translate_search_failure,
    validate_search,
)
from mnist_torch.config.search_path import ConfigSearchPath, extract_search_path
from mnist_torch.config.suggestions import validate_override_syntax
from mnist_torch.errors import UserError, escape_control_characters, validate_option
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.utils.console import print_error, print_message

SWEEP_FAILURE_MESSAGE = "at least one job failed; the first failure: {}"
HYDRA_KEY_PATTERN = r"-|(launcher|search)($|@)|hydra($|[./@])"  # a flag, a plugin's group, or Hydra's own section
HYDRA_INTERPOLATION_PATTERN = r"\$\{[^}]*\bhydra[.:]"  # such as ${hydra:job.num}


def main() -> None:
    """Print the help or the config, or train, according to `sys.argv`."""
    search_path, arguments = extract_search_path(sys.argv[1:])
    if {"-h", "--help", "help"}.intersection(arguments):
        print(format_train_help(search_path.directory))
        return
    is_sweep = not SWEEP_FLAGS.isdisjoint(arguments)
    validate_override_syntax(arguments, search_path.directory, is_sweep)
    overrides = [argument for argument in arguments if argument not in SWEEP_FLAGS]
    if overrides[-2:] == ["--cfg", "job"]:
        _print_resolved_config(overrides[:-2], search_path)
    elif is_sweep and search_path.directory is None and not any(map(_is_hydra_argument, overrides)):
        _run_sweep_in_process(overrides, search_path)
    else:
        _run_hydra_app(arguments, search_path, is_sweep)


def _print_resolved_config(arguments: list[str], search_path: ConfigSearchPath) -> None:
    """Implement `--cfg job`. Hydra's version would omit the inherited and the automatically adjusted values."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--package", "-p", default="_global_")
    parser.add_argument("--resolve", action="store_true")  # no effect: interpolations are always resolved
    flags, overrides = parser.parse_known_args(arguments)
    request = compose_request(overrides, search_path)
    # Stdout holds only YAML, even if a download or a custom model's module prints.
    with redirect_stdout(sys.stderr):
        with suspend_gc():
            from mnist_torch.training.planning import resolve_run_config
        request = resolve_run_config(request)

    settings = request.config.to_dict()
    adjustments = list(request.adjustments)
    if flags.package != "_global_":
        settings = _select_section(settings, flags.package)
        adjustments = [adjustment for adjustment in adjustments if is_within_key(adjustment.key, flags.package)]
        print(f"# @package {flags.package}")
    print(OmegaConf.to_yaml(settings), end="")
    if adjustments:
        print("# Automatic adjustments:")
    for adjustment in adjustments:
        print(f"#   {escape_control_characters(adjustment)}")


def _select_section(settings: dict[str, Any], package: str) -> dict[str, Any]:
    section = settings
    for name in package.split("."):
        validate_option(isinstance(section.get(name), dict), "--package", package, "a section, such as trainer")
        section = section[name]
    return section


def _is_hydra_argument(argument: str) -> bool:
    """Return whether `argument` may require a Hydra plugin, or Hydra's multirun state."""
    key = get_override_key(strip_single_quotes(argument))
    if key == "hydra.sweep.dir":
        return False
    return bool(re.match(HYDRA_KEY_PATTERN, key) or re.search(HYDRA_INTERPOLATION_PATTERN, argument))


def _run_sweep_in_process(overrides: list[str], search_path: ConfigSearchPath) -> None:
    """Run the jobs as `api.sweep` does. Hydra would compose each job twice, which takes as long as a small run."""
    with suspend_gc():
        from mnist_torch.api import run_sweep_jobs
        from mnist_torch.training.components import UserComponents

    outcomes = run_sweep_jobs(overrides, search_path, UserComponents())
    failures = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if failures:
        raise UserError(SWEEP_FAILURE_MESSAGE.format(failures[0]))


def _run_hydra_app(arguments: list[str], search_path: ConfigSearchPath, is_sweep: bool) -> None:
    search_path.validate_files(arguments)
    validate_search(arguments, search_path)
    visible_devices = os.environ.get(VISIBLE_DEVICES_VARIABLE)  # a launcher pickles it with `run_app`
    if is_sweep:
        print_message("starting the sweep: Hydra first validates the config of each job, at about 10 jobs per second")

    @hydra.main(config_path=str(CONFIG_DIRECTORY), config_name=search_path.register_primary_config())
    def run_app(composed: DictConfig) -> float | None:
        restore_visible_devices(HydraConfig.get(), visible_devices)
        return _run_hydra_job(composed, search_path, arguments)

    sys.argv[1:] = quote_path_overrides(arguments, is_sweep)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then re-raises exceptions instead of printing their tracebacks
    logging.raiseExceptions = False  # Hydra logs to stdout, which may be closed
    with translate_hydra_errors(), translate_search_failure():
        run_app()


def _run_hydra_job(composed: DictConfig, search_path: ConfigSearchPath, arguments: list[str]) -> float | None:
    """Train one run and return its validation accuracy, which a hyperparameter search maximizes."""
    hydra_config = HydraConfig.get()
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    run_directory = RunDirectory(make_absolute_path(hydra_config.runtime.output_dir))
    try:
        request = build_request(composed, hydra_config, search_path, hydra_config.runtime.output_dir)
        if is_search(hydra_config) and request.config.data.val_size == 0:  # a value that the search has sampled
            raise UserError(NO_VALIDATION_MESSAGE)
        with suspend_gc():
            from mnist_torch.training.components import UserComponents
            from mnist_torch.training.runner import run_training
        label = format_job_label(hydra_config.overrides.task, arguments) if is_sweep else ""
        return run_training(request, UserComponents(), label).val_accuracy
    except Exception as error:
        if not is_sweep:
            run_directory.remove_if_empty()
            if isinstance(error, UserError | OSError):
                print_error(error)
                sys.exit(1)  # Hydra would print an additional line if the exception propagated
            raise
        failure = run_directory.report_failed_job(error, hydra_config.job.num, hydra_config.overrides.task)
    # Hydra holds this exception until the sweep ends. Raised outside `except`, it does not reference the job's tensors.
    raise UserError(SWEEP_FAILURE_MESSAGE.format(failure))


if __name__ == "__main__":
    run_command(main, output_is_result=False)
