"""`train --cfg job` and `train --help`."""

import shlex
import sys

import pytest
import yaml

from mnist_torch import fit
from mnist_torch.cli.train_help import EXAMPLES, SETTINGS
from mnist_torch.config.catalog import list_config_groups
from mnist_torch.config.compose import compose_request
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.utils.console import PROGRAM_VARIABLE
from tests.helpers.datasets import IDX_FILE_NAMES, load_mnist_subset, write_idx_dataset
from tests.helpers.processes import get_error_line, run_cli, run_cli_ok

FASHION_FIRST_LABELS = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9]  # they identify the dataset


def train_and_read_config(overrides):
    return RunDirectory(fit(overrides).folder).read_config()


def list_comments(output):
    return [line.lstrip("# ") for line in output.splitlines() if line.startswith("#")]


@pytest.fixture
def cached_fashion_dataset(tmp_path, monkeypatch):
    """A small substitute for Fashion-MNIST in the download cache, so that `data=fashion` needs no `data.root`."""
    monkeypatch.setitem(sys.modules, "pooch", None)  # a cache miss raises ImportError instead of downloading
    arrays = load_mnist_subset(train_count=100, test_count=20)
    arrays[1][: len(FASHION_FIRST_LABELS)] = FASHION_FIRST_LABELS
    names = [f"{name}.gz" for name in IDX_FILE_NAMES]
    write_idx_dataset(tmp_path / "mnist_torch/fashion", arrays, names, compressed=True)


@pytest.mark.slow
def test_cfg_job_new_run_equals_stored_config(small_dataset_overrides):
    overrides = ["model=cnn_small", "optimizer.name=sgd", "data.augment=true", "trainer.epochs=1"]
    overrides += small_dataset_overrides
    assert yaml.safe_load(run_cli_ok("train", *overrides, "--cfg", "job")) == train_and_read_config(overrides)


@pytest.mark.slow
def test_cfg_job_fine_tuning_equals_stored_config(run_fit):
    initial_run = run_fit("model=mlp", "trainer.epochs=1", "data.augment=false")
    overrides = [f"init={initial_run.folder}", "trainer.epochs=1"]
    assert yaml.safe_load(run_cli_ok("train", *overrides, "--cfg", "job")) == train_and_read_config(overrides)


@pytest.mark.usefixtures("cached_fashion_dataset")
def test_cfg_job_cnn_on_fashion_shows_data_dependent_adjustments(tmp_path):
    overrides = ["model=cnn", "data=fashion", "trainer.epochs=1", "trainer.device=cpu"]
    output = run_cli_ok("train", *overrides, "--cfg", "job")
    assert not (tmp_path / "outputs").exists()

    config = yaml.safe_load(output)
    assert config == train_and_read_config(overrides)
    model = config["model"]
    assert (model["crop"], model["fixed_first"], model["kernels"], model["strides"]) == (0, False, [3], [1])
    assert config["trainer"]["favour_hard"] is None
    comments = list_comments(output)
    for change in ("model.crop: 1 -> 0", "model.fixed_first: true -> false", "trainer.favour_hard: 0.0 -> null"):
        assert any(comment.startswith(f"{change} (") for comment in comments), comments


def test_cfg_job_package_prints_one_resolved_section(small_dataset_overrides):
    overrides = [*small_dataset_overrides, "trainer.epochs=1", "--cfg", "job"]
    output = run_cli_ok("train", *overrides, "--package", "trainer", "--resolve")
    assert yaml.safe_load(output)["min_steps"] == 0
    assert list_comments(output) == [
        "@package trainer",
        "Automatic adjustments:",
        "trainer.min_steps: 300 -> 0 (trainer.epochs is set)",
    ]
    assert "--package: expected a section" in get_error_line(run_cli("train", *overrides, "-p", "missing"))


@pytest.mark.slow
def test_cfg_job_newline_in_adjusted_value_keeps_yaml_valid(run_fit, tmp_path):
    data_root = write_idx_dataset(tmp_path / "two\nlines", load_mnist_subset(train_count=100, test_count=20))
    initial_run = run_fit(f"data.root={data_root}", "trainer.epochs=1")
    output = run_cli_ok("train", f"init={initial_run.folder}", "--cfg", "job")
    assert yaml.safe_load(output)["data"]["root"] == str(data_root)
    assert any(r"two\nlines" in comment for comment in list_comments(output))


def test_help_is_short_and_has_valid_examples(tmp_path, monkeypatch):
    monkeypatch.setenv(PROGRAM_VARIABLE, "mnist-torch")
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/own_preset.yaml").touch()
    text = run_cli_ok("train", "--help", "--config-dir", "conf")
    assert len(text.splitlines()) <= 48
    assert max(map(len, text.splitlines())) <= 80
    for expected in ["mnist-torch train experiment=cnn_fast", "own_preset", *list_config_groups()["model"], *SETTINGS]:
        assert expected in text
    compose_request(["model=mlp", *shlex.split(" ".join(SETTINGS))])
    for example in EXAMPLES:
        if not example.startswith("-m"):
            compose_request(shlex.split(example))
