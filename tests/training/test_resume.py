"""`resume=`: after a signal, a kill or a failure, a run continues to the same result as an uninterrupted one."""

import errno
import os
import shlex
import signal
from pathlib import Path

import pytest
import torch
from torch import nn

from mnist_torch import UserError, fit
from mnist_torch.checkpoint import manager
from mnist_torch.models import ARCHITECTURES
from mnist_torch.training.loggers.tensorboard import TensorBoardLogger
from mnist_torch.utils import memory
from tests.helpers import networks
from tests.helpers.datasets import load_mnist_subset, write_idx_dataset
from tests.helpers.events import read_scalars
from tests.helpers.processes import (
    get_error_line,
    run_cli,
    run_cli_ok,
    signal_when_paused,
    start_cli_process,
    wait_for_process,
    wait_until,
)
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step, read_directory_contents

CNN_OVERRIDES = [*TINY_CNN, "trainer.epochs=6", "trainer.batch_size=32"]  # 169 steps
MLP_OVERRIDES = ["model=mlp", "trainer.epochs=4"]


class SimulatedKill(BaseException):
    """Not an `Exception`, so that the run's error handling does not see it."""


@pytest.fixture(scope="module")
def train_reference_run(small_dataset_overrides, build_once):
    """A function (name, overrides) -> the directory of an uninterrupted run, which is trained once."""

    def train_run(name, overrides):
        return build_once(
            f"uninterrupted_{name}",
            lambda directory: fit([*small_dataset_overrides, *overrides, f"hydra.run.dir={directory}"], quiet=True),
        )

    return train_run


@pytest.fixture
def make_interrupted_run(run_fit, tmp_path, monkeypatch):
    """A function (*overrides) -> the directory of a run that SIGINT stopped after step 3."""

    def interrupt_run(*overrides):
        interrupt_at_step(monkeypatch, 3)
        with pytest.raises(KeyboardInterrupt):
            run_fit(*overrides, f"hydra.run.dir={tmp_path / 'interrupted'}")
        return tmp_path / "interrupted"

    return interrupt_run


def read_history_without_time(run_directory):
    lines = (run_directory / "history.csv").read_text().splitlines()
    return [line.rpartition(",")[0] for line in lines]  # the last column is train_seconds


def count_validations(run_directory):
    history_path = run_directory / "history.csv"
    return history_path.read_text().count("\n") - 1 if history_path.exists() else 0


def assert_same_run(run_directory, expected_directory):
    for name in ("last.pt", "best.pt"):
        assert has_same_weights(run_directory / name, expected_directory / name)
    for tag in ("train/loss", "val/accuracy", "test/accuracy"):
        assert read_scalars(run_directory, tag) == read_scalars(expected_directory, tag)
    assert read_history_without_time(run_directory) == read_history_without_time(expected_directory)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_train_on_signal_saves_and_prints_resume_command(
    small_dataset_overrides, train_reference_run, tmp_path, signal_number
):
    run_directory = tmp_path / "my run (é)"
    overrides = [*small_dataset_overrides, *CNN_OVERRIDES, f"hydra.run.dir={run_directory}"]
    process = start_cli_process("train", *overrides, pause_at_step=70)
    signal_when_paused(process, signal_number)
    result = wait_for_process(process)
    assert (result.returncode, result.stderr) == (128 + signal_number, "")

    resume_command = shlex.split(result.stdout.splitlines()[-1])
    run_cli_ok("train", *resume_command[3:])  # after `python -m mnist_torch.train`

    assert_same_run(run_directory, train_reference_run("cnn", CNN_OVERRIDES))
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.slow
def test_resume_after_two_kills_and_move_matches_uninterrupted_run(
    small_dataset_overrides, train_reference_run, tmp_path
):
    run_directory = tmp_path / "run"
    overrides = [*small_dataset_overrides, *CNN_OVERRIDES, f"hydra.run.dir={run_directory}"]
    process = start_cli_process("train", *overrides, pause_at_step=0)
    signal_when_paused(process, signal.SIGKILL)
    wait_for_process(process)
    process = start_cli_process("train", f"resume={run_directory}", pause_at_step=130)
    signal_when_paused(process, signal.SIGKILL)
    assert wait_for_process(process).returncode == -signal.SIGKILL

    result = fit([f"resume={run_directory.rename(tmp_path / 'moved')}"])

    assert_same_run(result.folder, train_reference_run("cnn", CNN_OVERRIDES))


def test_fit_on_signal_after_last_step_reports_result(run_fit, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(TensorBoardLogger, "log_result", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        run_fit("trainer.epochs=1")
    assert "test accuracy" in capsys.readouterr().out
    assert (tmp_path / "run0/metrics.json").exists()


@pytest.mark.parametrize("file_name", ["last.pt", "best.pt", "history.csv"])
def test_resume_after_kill_before_write_matches_uninterrupted_run(
    run_fit, train_reference_run, tmp_path, monkeypatch, file_name
):
    expected_directory = train_reference_run("mlp", MLP_OVERRIDES)
    monkeypatch.setattr(manager, "MIN_TRAIN_TO_SAVE_TIME_RATIO", 0)
    replace = Path.replace

    def replace_or_raise(source, destination):
        if destination.name == file_name and count_validations(destination.parent) == 2:
            raise SimulatedKill
        return replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_raise)
        with pytest.raises(SimulatedKill):
            run_fit(*MLP_OVERRIDES)

    assert_same_run(fit([f"resume={tmp_path / 'run0'}"]).folder, expected_directory)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "muon", "torch"])
def test_resume_with_custom_dropout_matches_uninterrupted_run(run_fit, make_interrupted_run, monkeypatch, optimizer):
    def build_dropout_network(image_size, class_count, **_):
        layers = [nn.Linear(784, 16), nn.Linear(16, 16), nn.Linear(16, class_count)]
        return nn.Sequential(nn.Flatten(), nn.Dropout(), *layers)

    monkeypatch.setitem(ARCHITECTURES, "dropout", build_dropout_network)
    overrides = ["model.architecture=dropout", f"optimizer={optimizer}", "trainer.batch_size=64", "trainer.epochs=3"]
    expected_directory = run_fit(*overrides).folder

    result = fit([f"resume={make_interrupted_run(*overrides)}"])

    assert_same_run(result.folder, expected_directory)


def test_resume_on_full_disk_leaves_checkpoint_intact(train_reference_run, make_interrupted_run, monkeypatch):
    expected_directory = train_reference_run("mlp", MLP_OVERRIDES)
    run_directory = make_interrupted_run(*MLP_OVERRIDES)
    original_bytes = (run_directory / "last.pt").read_bytes()

    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(UserError, match=r"last\.pt: No space left"):
            fit([f"resume={run_directory}"])

    assert (run_directory / "last.pt").read_bytes() == original_bytes
    assert list(run_directory.glob(".*.partial")) == []
    assert_same_run(fit([f"resume={run_directory}"]).folder, expected_directory)


@pytest.mark.slow
def test_resume_with_conflicting_override_raises_and_changes_nothing(make_interrupted_run, tmp_path):
    run_directory = make_interrupted_run(*MLP_OVERRIDES, "seed=3")
    original_contents = read_directory_contents(run_directory)
    conflicts = ["seed=0", "model=softmax", "trainer.epochs=99", "optimizer=sgd", "data.augment=false", "data=fashion"]
    for override in conflicts:
        key = override.partition("=")[0]
        with pytest.raises(UserError, match=f"^{key}.* contradicts"):
            fit([f"resume={run_directory}", override])
    other_root = write_idx_dataset(tmp_path / "other", load_mnist_subset(offset=1))
    with pytest.raises(UserError, match="data has changed"):
        fit([f"resume={run_directory}", f"data.root={other_root}"])
    assert read_directory_contents(run_directory) == original_contents

    compressed_root = write_idx_dataset(tmp_path / "compressed", compressed=True)
    result = fit([f"resume={run_directory}", "seed=3", "model.hidden=[50,100]", f"data.root={compressed_root}"])
    assert result.folder == run_directory


def test_resume_with_repeated_overrides_succeeds(make_interrupted_run):
    overrides = [*TINY_CNN, "trainer.epochs=2"]
    run_directory = make_interrupted_run(*overrides)
    assert fit([f"resume={run_directory}", *overrides]).folder == run_directory


def test_resume_finished_run_changes_nothing(run_fit):
    result = run_fit("trainer.epochs=1")
    original_contents = read_directory_contents(result.folder)
    assert fit([f"resume={result.folder}"]).train_seconds == result.train_seconds
    assert read_directory_contents(result.folder) == original_contents


@pytest.mark.slow
def test_resume_run_in_progress_fails(small_dataset_overrides, tmp_path):
    run_directory = tmp_path / "run"
    overrides = [*small_dataset_overrides, "trainer.epochs=100000", f"hydra.run.dir={run_directory}"]
    process = start_cli_process("train", *overrides)
    try:
        wait_until(lambda: count_validations(run_directory), process)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        original_contents = read_directory_contents(run_directory)
        assert "still in progress" in get_error_line(run_cli("train", f"resume={run_directory}"))
        assert read_directory_contents(run_directory) == original_contents
    finally:
        process.kill()
        wait_for_process(process)


def test_resume_run_from_before_0_3_keeps_validation_schedule_and_early_stopping(make_interrupted_run):
    run_directory = make_interrupted_run("data.train_size=20", "trainer.patience=40", "optimizer.lr=0")
    checkpoint = torch.load(run_directory / "last.pt")
    assert checkpoint["step"] > 1
    del checkpoint["training"]["validates_every_epoch"], checkpoint["data"]["roles"], checkpoint["data"]["trained_on"]
    torch.save(checkpoint, run_directory / "last.pt")

    result = fit([f"resume={run_directory}"])

    assert (result.stopped_early, result.train_examples, result.val_examples) == (True, 20, 100)
    assert [row["step"] for row in result.history][-40:] == list(range(result.steps - 39, result.steps + 1))


@pytest.mark.slow
def test_resume_auto_with_same_overrides_continues_run(softmax_run, tmp_path, monkeypatch):
    overrides = [
        f"init={softmax_run.folder}",
        "resume=auto",
        "hydra.run.dir=fine_tuned",
        "data.val_size=500",
        "optimizer.name=sgd",
    ]
    interrupt_at_step(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        fit(overrides)
    assert fit(overrides).folder == tmp_path / "fine_tuned"  # finishes the run
    assert fit(overrides).folder == tmp_path / "fine_tuned"  # finds it finished


@pytest.mark.slow
def test_resume_after_out_of_memory_accepts_smaller_batch(run_fit, tmp_path):
    class OverallocatingNetwork(networks.Small):
        def forward(self, x):
            torch.empty(2**50 if len(x) > 800 else 0)
            return self.layers(x)

    with pytest.raises(UserError, match=r"^out of memory: reduce trainer.batch_size[^\n]*resume=[^\n]*$"):
        run_fit("trainer.batch_size=900", model=OverallocatingNetwork)
    assert (tmp_path / "run0/error.txt").exists()

    result = fit([f"resume={tmp_path / 'run0'}", "trainer.batch_size=90"], model=OverallocatingNetwork)

    assert_same_run(result.folder, run_fit("trainer.batch_size=90", model=OverallocatingNetwork).folder)
    assert not (tmp_path / "run0/error.txt").exists()


def test_fit_with_batch_over_cgroup_limit_raises_before_first_step(run_fit, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("10000000\n")
    monkeypatch.setattr(memory, "CGROUP_MEMORY_LIMIT_PATH", tmp_path / "memory.max")
    with pytest.raises(UserError, match="out of memory"):
        run_fit("model=cnn", "trainer.epochs=1")
    assert fit([f"resume={tmp_path / 'run0'}", "trainer.batch_size=50"]).steps == 18
