"""Custom config files: `--config-dir`, `--config-path` and `--config-name`."""

import shutil
from pathlib import Path

import pytest

from mnist_torch import UserError, fit, sweep
from mnist_torch.config.compose import compose_request
from mnist_torch.runs.directory import RunDirectory
from tests.helpers.processes import REPOSITORY, run_cli_ok, run_cli_process_ok
from tests.helpers.runs import TINY_CNN, has_same_weights

LEGACY_RUN_DIRECTORY = REPOSITORY / "tests/fixtures/format-1"
# The overrides that select the settings of that run under the current defaults.
LEGACY_RUN_OVERRIDES = """
    model=cnn_small model.widths=[4,4] model.hidden=[] model.crop=0 model.fixed_first=false
    model.kernels=[6,4] model.strides=[2,2] model.pools=[]
    data.train_size=1280 data.val_size=500 data.augment={rotate:8,scale:0.08,shift:0.04,drawn:0}
    optimizer=adamw optimizer.betas=[0.8,0.9] optimizer.lr=0.015 optimizer.weight_decay=0.05
    trainer.epochs=4 trainer.batch_size=128 trainer.warmup=0.2 trainer.hold=0 trainer.favour_hard=null
    trainer.label_smoothing=0.1 trainer.undistorted=0 trainer.device=cpu
""".split()  # noqa: SIM905
CUSTOM_NETWORK = "tests.helpers.networks.Small"
CUSTOM_MODEL_OVERRIDES = ["model=custom", f"model._target_={CUSTOM_NETWORK}"]
CUSTOM_SETTINGS = "optimizer: {lr: 0.0123}\ntrainer: {epochs: 2}\ndata: {augment: false}\n"
CUSTOM_CONFIGS = {  # file name, first line, and the arguments that select the file
    "with defaults": ("user.yaml", "defaults: [train, _self_]", ["--config-dir", "conf", "--config-name", "user"]),
    "without defaults": ("user.yaml", "", ["--config-dir=conf", "--config-name=user.yaml"]),
    "experiment": ("experiment/user.yaml", "# @package _global_", ["--config-dir", "conf", "experiment=user"]),
}


@pytest.fixture(params=CUSTOM_CONFIGS)
def config_arguments(request, tmp_path):
    """Write a config file with CUSTOM_SETTINGS, and return the arguments that select it."""
    file_name, first_line, arguments = CUSTOM_CONFIGS[request.param]
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf" / file_name).write_text(f"{first_line}\n{CUSTOM_SETTINGS}".lstrip())
    return arguments


@pytest.fixture(scope="module")
def mlp_directory(small_dataset_overrides, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("mlp")
    return fit([*small_dataset_overrides, "model=mlp", "trainer.epochs=1", f"hydra.run.dir={run_directory}"]).folder


def assert_uses_custom_settings(path):
    run_directory = RunDirectory(Path(path))
    config = run_directory.read_config()
    assert config["optimizer"]["lr"] == 0.0123
    assert config["model"]["hidden"] == [50, 100]
    assert config["data"]["augment"]["rotate"] == 0
    assert run_directory.read_metrics()["steps"] == 4


@pytest.mark.slow
def test_custom_config_applies_to_init_and_resume(config_arguments, mlp_directory):
    run_cli_ok("train", *config_arguments, f"init={mlp_directory}", "hydra.run.dir=run")
    run_cli_ok("train", *config_arguments, "resume=run")
    assert_uses_custom_settings("run")


@pytest.mark.slow
def test_custom_config_applies_to_joblib_sweep(config_arguments, mlp_directory):
    sweep_overrides = ["seed=0", "launcher=joblib", "hydra.sweep.dir=jobs"]
    run_cli_process_ok("train", "-m", *config_arguments, f"init={mlp_directory}", *sweep_overrides)
    assert_uses_custom_settings("jobs/0")


def test_custom_config_applies_to_fit_and_sweep(config_arguments, mlp_directory, small_dataset_overrides):
    assert_uses_custom_settings(fit([*config_arguments, f"init={mlp_directory}"]).folder)
    assert_uses_custom_settings(sweep([*config_arguments, *small_dataset_overrides, "model=mlp"])[0].folder)


def test_custom_config_conflicting_with_resumed_run_raises(config_arguments, mlp_directory):
    with pytest.raises(UserError, match="contradicts the run's"):
        fit([*config_arguments, f"resume={mlp_directory}"])


def test_custom_config_with_built_in_name_raises(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mlp.yaml").write_text("hidden: [3]")
    with pytest.raises(UserError, match="name of a built-in"):
        fit(["--config-dir", ".", "model=mlp"])


def test_custom_config_missing_file_raises():
    with pytest.raises(UserError, match=r"missing\.yaml cannot be read"):
        fit(["--config-name", "missing"])


@pytest.mark.parametrize(
    ("content", "common_overrides", "equivalent_overrides"),
    [
        (f"model: {{_target_: {CUSTOM_NETWORK}}}", [], CUSTOM_MODEL_OVERRIDES),
        ("optimizer: {name: sgd}", ["model=mlp"], ["optimizer.name=sgd"]),
    ],
    ids=["network", "optimizer"],
)
def test_custom_config_component_choice_equals_override(tmp_path, content, common_overrides, equivalent_overrides):
    (tmp_path / "user.yaml").write_text(content)
    expected = compose_request([*common_overrides, *equivalent_overrides]).config
    assert compose_request([*common_overrides, "--config-name", "user"]).config == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [TINY_CNN, ["optimizer=sgd", "+optimizer.nesterov=true"], CUSTOM_MODEL_OVERRIDES],
    ids=["cnn", "extra optimizer argument", "custom model"],
)
@pytest.mark.parametrize("flag", ["--config-dir", "--config-path"])
def test_stored_config_reproduces_run(run_fit, tmp_path, overrides, flag):
    original_directory = run_fit(*overrides, "seed=4", "trainer.epochs=1").folder
    run_cli_ok("train", flag, original_directory / ".hydra", "--config-name", "config")
    [repeated_directory] = (tmp_path / "outputs").iterdir()
    assert has_same_weights(repeated_directory / "best.pt", original_directory / "best.pt")


@pytest.mark.slow
def test_stored_legacy_config_matches_equivalent_overrides(tmp_path):
    config_directory = shutil.copytree(LEGACY_RUN_DIRECTORY / ".hydra", tmp_path / "legacy")
    actual = fit(["--config-dir", str(config_directory), "--config-name", "config"])
    expected = fit(LEGACY_RUN_OVERRIDES)
    assert has_same_weights(actual.folder / "last.pt", expected.folder / "last.pt")
