"""Expand overrides in Hydra's multirun syntax into jobs."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from mnist_torch.config.hydra_adapter import compose_hydra_config, translate_hydra_errors
from mnist_torch.config.paths import make_absolute_path, quote_path_overrides
from mnist_torch.config.suggestions import validate_override_syntax
from mnist_torch.config.sweep_composer import SweepComposer
from mnist_torch.errors import UserError


class SweepJob(NamedTuple):
    """The overrides and the run directory of one combination."""

    overrides: list[str]
    output_directory: Path


def expand_sweep(overrides: Sequence[str], composer: SweepComposer) -> list[SweepJob]:
    """Return a job for each combination of values, in the order of Hydra's basic sweeper.

    Args:
        overrides: Overrides in multirun syntax, such as `["optimizer=sgd,adam", "seed=range(3)"]`.
        composer: Composes the configs, and keeps them for the jobs.

    Raises:
        UserError: If an override is invalid or is a continuous interval, or if there is no combination.
    """
    validate_override_syntax(overrides, composer.search_path.directory, is_sweep=True)
    with translate_hydra_errors():
        alternatives = {
            override.get_key_element(): _expand_override(override) for override in _parse_overrides(overrides)
        }
        combinations = [list(combination) for combination in itertools.product(*alternatives.values())]
        if not combinations:
            raise UserError(f"{' '.join(overrides)}: expected at least 1 job, got 0")
        first_config = composer.compose_hydra_config(combinations[0])
        sweep_directory = make_absolute_path(str(first_config.hydra.sweep.dir))
        # Compose once per group choice, not once per job: an unknown choice still fails before any job trains.
        for group in alternatives.keys() & first_config.hydra.runtime.choices.keys():
            for override in alternatives[group][1:]:
                compose_hydra_config([*combinations[0], override], composer.search_path)
    return [SweepJob(combination, sweep_directory / str(index)) for index, combination in enumerate(combinations)]


def _parse_overrides(overrides: Sequence[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(quote_path_overrides(overrides, is_sweep=True))


def _expand_override(override: Override) -> list[str]:
    """Return one single-valued override for each value."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise UserError(
            f"{override.input_line}: expected discrete values, got an interval. To search it, use -m search=optuna"
        )
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
