"""`SweepComposer` reuses one composition, and must equal a separate composition of each job."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from mnist_torch import UserError, fit, sweep
from mnist_torch.config.compose import compose_request
from mnist_torch.config.search_path import extract_search_path
from mnist_torch.config.sweep_composer import SweepComposer
from tests.helpers.runs import has_same_weights

VALUES_BY_KEY = {
    "seed": ["0", "3", "7"],
    "name": ["null", "a", "'x y'", "s${seed}", "'${trainer.epochs}'", "12", r"'\${seed}'", "???"],
    "trainer.epochs": ["1", "0.5", "1e-2", "${trainer.batch_size}", "-1"],
    "trainer.batch_size": ["8", "64", "int(16.0)", "many"],
    "trainer.class_weights": ["null", "balanced", "[1,2]", "[3]"],
    "optimizer.lr": ["null", "0.1", "${trainer.warmup}"],
    "optimizer.betas": ["null", "[0.5,0.6]"],
    "data.augment": ["true", "false", "{rotate:5}"],
    "data.augment.shift": ["0", "0.1"],
    "data.root": ["null", "a/b", "~/c d"],
    "model.hidden": ["[]", "[8]", "[8,4]", "[${seed}]"],
    "++model.dropout": ["0.1", "0.2"],
}
GROUP_CHOICES = [[], ["model=mlp"], ["model=cnn", "optimizer=sgd"], ["experiment=cnn_fast"]]


def compose_or_get_error(compose, overrides):
    try:
        return replace(compose(overrides), output_directory=Path(), search_path=None)  # the directory has the time
    except UserError as error:
        return str(error)


def assert_composer_equals_compose_request(jobs):
    search_path, _ = extract_search_path([])
    composer = SweepComposer(search_path)
    actual = [compose_or_get_error(composer.compose, job) for job in jobs]
    assert actual == [compose_or_get_error(compose_request, job) for job in jobs]


@pytest.mark.parametrize("seed", range(8))
def test_compose_random_jobs_equal_separate_compositions(seed):
    rng = random.Random(seed)
    keys, groups = rng.sample(sorted(VALUES_BY_KEY), 3), GROUP_CHOICES[seed % len(GROUP_CHOICES)]
    jobs = [[*groups, *(f"{key}={rng.choice(VALUES_BY_KEY[key])}" for key in keys)] for _ in range(4)]
    assert_composer_equals_compose_request(jobs)


@pytest.mark.parametrize(
    "jobs",
    [
        [["name=${seed}", "seed=1"], ["name=b", "seed=2"], ["name=s${seed}", "seed=3"], ["name=???", "seed=3"]],
        [["data.augment=true"], ["data.augment={rotate:5}"], ["data.augment=false"]],
        [["model=mlp", "model.hidden=[8,4]"], ["model=cnn", "model.hidden=[2]"], ["model=mlp", "model.hidden=[]"]],
        [["optimizer.lr=${trainer.warmup}"], ["optimizer.lr=0.3"], ["optimizer.lr=[1]"], ["optimizer.lr=null"]],
    ],
    ids=["interpolation", "section", "group", "type"],
)
def test_compose_keeps_no_value_of_the_previous_job(jobs):
    assert_composer_equals_compose_request(jobs)


@pytest.mark.slow
def test_sweep_jobs_equal_the_same_runs_started_alone(small_dataset_overrides):
    overrides = [*small_dataset_overrides, "model=mlp", "model.hidden=[8]", "trainer.epochs=1", "data.augment=true"]
    results = sweep([*overrides, "data.val_size=50,100", "seed=0,1"], quiet=True)
    assert len(results) == 4
    for index, job in enumerate(results):
        alone = fit([*overrides, f"data.val_size={(50, 100)[index // 2]}", f"seed={index % 2}"], quiet=True)
        assert has_same_weights(job.folder / "last.pt", alone.folder / "last.pt")
        assert (job.val_accuracy, job.test_accuracy) == (alone.val_accuracy, alone.test_accuracy)
        assert (job.folder / ".hydra/config.yaml").read_text() == (alone.folder / ".hydra/config.yaml").read_text()
        assert sorted(path.name for path in job.folder.glob("*.*") if "tfevents" not in path.name) == sorted(
            path.name for path in alone.folder.glob("*.*") if "tfevents" not in path.name
        )
