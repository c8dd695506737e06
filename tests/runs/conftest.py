import itertools

import pytest

from mnist_torch.config.overrides import apply_overrides, format_override
from mnist_torch.runs.directory import RunDirectory


@pytest.fixture
def write_group(softmax_run, tmp_path):
    """A function that writes the records of one finished run for each validation accuracy, under `tmp_path`."""
    template = RunDirectory(softmax_run.folder)
    config, metrics = template.read_config(), template.read_metrics()
    run_indices = itertools.count()

    def write_runs(name, accuracies, settings=None, first_seed=0, **metric_values):
        for seed, accuracy in enumerate(accuracies, first_seed):
            run = RunDirectory(tmp_path / f"runs/{next(run_indices):03}")
            run.path.mkdir(parents=True)
            changes = {"name": name, "seed": seed} | (settings or {})
            run.write_config(apply_overrides(config, changes), [format_override(*item) for item in changes.items()])
            run.write_metrics(metrics | {"val_accuracy": accuracy, "val_examples": 5000} | metric_values)

    return write_runs
