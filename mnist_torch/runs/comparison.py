"""Grouping runs that differ only in seed or fold, and ranking the groups by validation accuracy."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from mnist_torch.config.overrides import flatten_config, format_override
from mnist_torch.migration import migrate_config, migrate_metrics
from mnist_torch.runs.directory import RunDirectory, find_run_directories
from mnist_torch.runs.records import RunMetrics

MetricName = Literal["val_accuracy", "test_accuracy", "train_seconds"]
METRIC_NAMES: tuple[MetricName, ...] = ("val_accuracy", "test_accuracy", "train_seconds")
RUN_KEYS = ("name", "seed", "data.fold")  # `RunRecord` has a field for each
# These affect a run only through the data and code that they select, whose checksums are compared instead.
IGNORED_KEYS = ("data.root", "data.label", "data.size", "data.pixel_range", "resume", "model._target_")


class ValidationKey(NamedTuple):
    """Equal for two runs if and only if their validation images are the same."""

    data_checksum: str
    sample_count: int | None
    val_checksum: str | None


@dataclass(frozen=True)
class RunRecord:
    """A finished run, reduced to what a comparison needs.

    Attributes:
        name: The `name` setting.
        settings: For each key that can distinguish two groups, its override, such as "optimizer.lr=0.1".
        resolved_defaults: For an override such as "optimizer.lr=null", the one with the value that the run used.
    """

    directory: RunDirectory
    name: str | None
    seed: int
    fold: int
    fold_count: int | None
    settings: dict[str, str]
    metrics: dict[MetricName, float | None]
    validation_key: ValidationKey
    resolved_defaults: dict[str, str]


@dataclass(frozen=True)
class RunGroup:
    """Runs that differ only in seed or fold.

    Attributes:
        overrides: This group's values of the settings that differ between the groups.
    """

    overrides: list[str]
    runs: list[RunRecord]

    @property
    def name(self) -> str | None:
        """The `name` setting, which all runs of a group share."""
        return self.runs[0].name

    @property
    def fold_count(self) -> int:
        """The number of distinct folds among the runs."""
        return len(self._group_by_fold())

    @property
    def is_cross_validated(self) -> bool:
        return bool(self.runs[0].fold_count)

    @property
    def val_examples(self) -> int:
        """The number of validation images, summed over the folds."""
        return sum(runs[0].validation_key.sample_count or 0 for runs in self._group_by_fold())

    def get_values(self, metric: MetricName) -> list[float]:
        """Return the value of `metric` for each run that has one."""
        return _get_metric_values(self.runs, metric)

    def compute_mean(self, metric: MetricName) -> float | None:
        """Return the mean of the folds' means, or None if a fold has no value. A fold's seed count is not a weight."""
        values_by_fold = [_get_metric_values(runs, metric) for runs in self._group_by_fold()]
        if not all(values_by_fold):
            return None
        return statistics.fmean(statistics.fmean(values) for values in values_by_fold)

    def compute_std(self, metric: MetricName) -> float | None:
        """Return the sample standard deviation over the runs, or None if there are fewer than 2 values."""
        values = self.get_values(metric)
        return statistics.stdev(values) if len(values) > 1 else None

    def _group_by_fold(self) -> list[list[RunRecord]]:
        runs_by_fold = defaultdict(list)
        for run in self.runs:
            runs_by_fold[run.fold].append(run)
        return list(runs_by_fold.values())


def find_runs(directories: Sequence[Path]) -> tuple[list[RunRecord], dict[Path, str]]:
    """Read the runs under `directories`.

    Returns:
        The finished runs, and for the path of every other run the reason why it is excluded.

    Raises:
        UserError: If one of `directories` is not a directory.
    """
    runs, excluded = [], {}
    for directory in find_run_directories(directories):
        if directory.metrics_path.exists():
            try:
                runs.append(_read_run(directory))
            except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
                excluded[directory.path] = "unreadable: its metrics.json or .hydra/config.yaml is missing or damaged"
        elif directory.error_path.exists():
            excluded[directory.path] = f"failed: {directory.read_error()}"
        else:
            excluded[directory.path] = "unfinished"
    return runs, excluded


def group_runs(runs: Sequence[RunRecord]) -> list[RunGroup]:
    """Return one group for each distinct name and set of settings, with one run for each seed and fold."""
    runs_by_settings = defaultdict(list)
    for run in runs:
        runs_by_settings[run.name, frozenset(run.settings.items())].append(run)

    all_keys = dict.fromkeys(key for run in runs for key in run.settings)
    differing_keys = [key for key in all_keys if _has_multiple_values(runs, key)]

    groups = []
    for members in runs_by_settings.values():
        settings = members[0].settings
        overrides = [settings[key] for key in differing_keys if key in settings]
        groups.append(RunGroup(overrides, _drop_repeated_seeds(members)))
    return groups


def rank_groups(groups: Sequence[RunGroup]) -> list[list[RunGroup]]:
    """Return one ranking for each set of validation images, with its best group first.

    Test accuracy never ranks groups, so those without a validation split come last, in their original order.
    """
    groups_by_validation = defaultdict(list)
    for group in groups:
        groups_by_validation[frozenset(run.validation_key for run in group.runs)].append(group)
    rankings = list(groups_by_validation.values())
    for ranking in rankings:
        ranking.sort(key=lambda group: group.compute_mean("val_accuracy") or 0, reverse=True)
    return sorted(rankings, key=lambda ranking: ranking[0].compute_mean("val_accuracy") is None)


def _get_metric_values(runs: Sequence[RunRecord], metric: MetricName) -> list[float]:
    values = [run.metrics[metric] for run in runs]
    return [value for value in values if value is not None]


def _has_multiple_values(runs: Sequence[RunRecord], key: str) -> bool:
    return len({run.settings.get(key) for run in runs}) > 1


def _drop_repeated_seeds(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Keep the newest run of each seed and fold, which reflects the current code and machine."""
    newest_runs: dict[tuple[int, int], RunRecord] = {}
    for run in runs:
        previous = newest_runs.get((run.seed, run.fold))
        if previous is None or run.directory.get_start_time_key() > previous.directory.get_start_time_key():
            newest_runs[run.seed, run.fold] = run
    return list(newest_runs.values())


def _read_run(directory: RunDirectory) -> RunRecord:
    config = flatten_config(migrate_config(directory.read_config()))
    metrics = migrate_metrics(directory.read_metrics(), config, directory.read_history)
    settings = _normalize_settings(config, metrics)
    return RunRecord(
        directory=directory,
        name=None if config.get("name") is None else str(config["name"]),
        seed=config["seed"],
        fold=config["data.fold"],
        fold_count=config["data.folds"],
        settings={key: format_override(key, value) for key, value in settings.items()},
        metrics={name: metrics[name] for name in METRIC_NAMES},
        validation_key=ValidationKey(settings["data.checksums"], metrics["val_examples"], metrics.get("val_checksum")),
        resolved_defaults=_get_resolved_defaults(metrics),
    )


def _normalize_settings(config: dict[str, Any], metrics: RunMetrics) -> dict[str, Any]:
    """Return flat settings that are equal for two runs if those differ only in seed or fold."""
    settings = {key: value for key, value in config.items() if key not in (*RUN_KEYS, *IGNORED_KEYS)}
    settings["data.checksums"] = "".join(f"{checksum or 0:08x}" for checksum in metrics["data_checksums"])
    settings["trainer.device"] = metrics["device"].partition(":")[0]
    if metrics["steps"] > settings["trainer.min_steps"] and settings["trainer.patience"] is None:
        settings["trainer.min_steps"] = 0  # it had no effect
    if settings.get("model.dropout") == 0:
        settings["model.dropout"] = 0.0  # the integer 0 would format differently from the default
    if metrics.get("init_checksum"):
        settings["init.checksum"] = metrics["init_checksum"]

    if config["data.folds"]:  # the validation images differ between the folds of one group
        settings.pop("data.val_size", None)
    else:
        settings["data.val_size"] = metrics["val_examples"]
        if metrics.get("val_checksum"):
            settings["data.val_checksum"] = metrics["val_checksum"]
    return settings | metrics.get("code", {})


def _get_resolved_defaults(metrics: RunMetrics) -> dict[str, str]:
    resolved_values = {
        "optimizer.lr": metrics.get("lr"),
        "data.train_size": metrics.get("train_examples"),
        "data.val_size": metrics.get("val_examples"),
    }
    return {f"{key}=null": format_override(key, value) for key, value in resolved_values.items() if value}
