"""Grouping runs by their settings, and naming the groups."""

import pytest

from mnist_torch.runs.comparison import find_runs, group_runs
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.group_names import format_group_names


def find_groups(directory):
    runs, _ = find_runs([directory])
    return group_runs(runs)


def test_group_runs_old_config_without_newer_keys_joins_later_seeds(run_fit, tmp_path):
    overrides = ["experiment=cnn_fast", "model.pools=[]", "trainer.epochs=0.1"]
    old_run = RunDirectory(run_fit(*overrides, "seed=0").folder)
    run_fit(*overrides, "seed=1")
    config, metrics = old_run.read_config(), old_run.read_metrics()
    del config["trainer"]["undistorted"], config["model"]["pools"], config["model"]["average"]
    old_run.write_config(config, [])
    old_run.write_metrics({key: value for key, value in metrics.items() if key not in ("val_examples", "code")})
    assert [len(group.runs) for group in find_groups(tmp_path)] == [2]


@pytest.mark.slow
def test_group_names_different_presets_use_overrides_unless_ambiguous(run_fit, tmp_path):
    results = [run_fit(f"model={model}", "seed=3", "trainer.epochs=0.1") for model in ("softmax", "cnn_small")]
    groups = find_groups(tmp_path)
    assert {name.partition(" ")[2] for name in format_group_names(groups)} == {
        "trainer.device=cpu model=softmax trainer.epochs=0.1",
        "trainer.device=cpu model=cnn_small trainer.epochs=0.1",
    }
    for result in results:
        run_directory = RunDirectory(result.folder)
        run_directory.write_config(run_directory.read_config(), ["model=edited"])
    assert all("model.architecture=" in name for name in format_group_names(groups))


@pytest.mark.parametrize(
    ("first_overrides", "second_overrides", "expected"),
    [
        ([], ["data.train_size=50"], ["data.train_size=900", "data.train_size=50"]),
        pytest.param(
            ["optimizer=torch", "optimizer.name=RMSprop"],
            ["optimizer=torch", "optimizer.name=RMSprop", "optimizer.lr=0.1"],
            ["optimizer.lr=0.01", "optimizer.lr=0.1"],
            marks=pytest.mark.slow,
        ),
        ([], ["trainer.patience=3"], ["no trainer.patience", "trainer.patience=3"]),
        ([], ["trainer.epochs=2"], ["trainer.epochs=1", "trainer.epochs=2"]),
        (["model=mlp"], ["model=mlp", "model.dropout=0", "seed=1"], ["(all the same)"]),
    ],
)
def test_group_names_use_effective_values(run_fit, tmp_path, first_overrides, second_overrides, expected):
    run_fit("trainer.epochs=1", *first_overrides)
    run_fit("trainer.epochs=1", *second_overrides)
    assert format_group_names(find_groups(tmp_path)) == expected
