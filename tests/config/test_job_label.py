from pathlib import Path

import pytest

from mnist_torch.config.job_label import find_labeled_keys, format_job_label, format_run_label


@pytest.mark.parametrize(
    ("job_overrides", "sweep_overrides", "expected_label", "expected_keys"),
    [
        (["init='../../a b:c'", "seed=1"], ["init=../../a b:c,d", "seed=1"], "init=.._.._a_b_c", ["init"]),
        (
            ["init=a", "model.init=he"],
            ["init=a,b", "model.init=he,xavier"],
            "init=a,model.init=he",
            ["init", "model.init"],
        ),
        (["optimizer=sgd", "optimizer.weight_decay=0"], [], "sgd,wd=0", ["optimizer", "optimizer.weight_decay"]),
        (["search=optuna", "optimizer.lr=0.012520653814999462"], ["search=optuna"], "lr=0.0125", ["optimizer.lr"]),
        (["seed=0", "name=mlp", "model=mlp"], ["seed=0,1", "name=mlp", "model=mlp"], "mlp,seed=0", ["seed"]),
        (["name=.."], ["name=.."], "", []),
        ([f"data.root={'数' * 99}", f"init={'字' * 99}"], [], f"root={'数' * 32},init={'字' * 4}", []),
    ],
)
def test_format_job_label_any_values_returns_one_short_directory_name(
    job_overrides, sweep_overrides, expected_label, expected_keys
):
    assert format_job_label(job_overrides, sweep_overrides) == expected_label
    assert find_labeled_keys(expected_label, job_overrides) == expected_keys


@pytest.mark.parametrize(
    ("name", "directory", "expected"), [(None, "run", ""), ("lion", "2027_lion", ""), ("l1/x", "run", "l1_x")]
)
def test_format_run_label_returns_name_unless_directory_has_it(name, directory, expected):
    assert format_run_label(name, Path(directory)) == expected
