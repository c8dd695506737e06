"""Measure how often `compare --baseline` reports a difference between groups whose true accuracies are equal."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mnist_torch.runs.baseline import compare_with_baseline
from mnist_torch.runs.comparison import RunGroup, RunRecord, ValidationKey
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.significance import SIGNIFICANCE_LEVEL

VAL_SIZE = 5000
MEAN_ACCURACY = 0.97
SEED_STD = 0.002  # of the effect that all groups share for one seed
RUN_STD = 0.001  # of the effect that is independent for each run
DIRECTORY = RunDirectory(Path())


class Scenario(NamedTuple):
    group_count: int  # including the baseline
    seed_count: int
    has_shared_seeds: bool


SCENARIOS = [
    Scenario(group_count=2, seed_count=5, has_shared_seeds=True),
    Scenario(group_count=2, seed_count=5, has_shared_seeds=False),
    Scenario(group_count=4, seed_count=5, has_shared_seeds=True),
    Scenario(group_count=4, seed_count=3, has_shared_seeds=True),
]


def build_group(accuracies: dict[int, float]) -> RunGroup:
    """Return a group that has a run with each validation accuracy, by seed."""
    runs = [
        RunRecord(DIRECTORY, None, seed, 0, None, {}, {"val_accuracy": value}, ValidationKey("", VAL_SIZE, None), {})
        for seed, value in accuracies.items()
    ]
    return RunGroup([], runs)


def measure_false_positive_rate(scenario: Scenario, trial_count: int) -> float:
    """Return the fraction of simulated tables in which any p-value is below `SIGNIFICANCE_LEVEL`."""
    rng = np.random.default_rng(0)
    positive_count = 0
    for _ in range(trial_count):
        seed_effects = rng.normal(0, SEED_STD, scenario.group_count * scenario.seed_count)
        groups = []
        for group_index in range(scenario.group_count):
            first_seed = 0 if scenario.has_shared_seeds else group_index * scenario.seed_count
            seeds = np.arange(first_seed, first_seed + scenario.seed_count)
            accuracies = MEAN_ACCURACY + seed_effects[seeds] + rng.normal(0, RUN_STD, len(seeds))
            accuracies = np.round(accuracies * VAL_SIZE) / VAL_SIZE
            groups.append(build_group(dict(zip(seeds.tolist(), accuracies.tolist(), strict=True))))
        p_values = [result.p_value for result in compare_with_baseline(groups, 0) if result]
        positive_count += any(p_value is not None and p_value < SIGNIFICANCE_LEVEL for p_value in p_values)
    return positive_count / trial_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000, help="simulated tables for each scenario")
    trial_count = parser.parse_args().trials
    for scenario in SCENARIOS:
        print(f"{scenario}: {measure_false_positive_rate(scenario, trial_count):.1%}", flush=True)


if __name__ == "__main__":
    main()
