import json
import shutil

import pytest
import yaml

from mnist_torch import UserError, sweep
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.training.loggers.event_file import EventFileWriter
from tests.helpers.processes import get_error_line, run_cli, start_cli_process, wait_for_process
from tests.helpers.runs import read_directory_contents


@pytest.mark.slow
def test_run_directory_concurrent_runs_each_get_a_complete_one(small_dataset_overrides, tmp_path):
    processes = [start_cli_process("train", *small_dataset_overrides, "trainer.epochs=2") for _ in range(2)]
    results = [wait_for_process(process) for process in processes]
    directories = list(tmp_path.glob("outputs/*"))
    assert ([result.returncode for result in results], len(directories)) == ([0, 0], 2)
    for directory in directories:
        assert {"best.pt", "last.pt", "history.csv", "metrics.json"} <= {path.name for path in directory.iterdir()}
        assert yaml.safe_load((directory / ".hydra/config.yaml").read_text())["trainer"]["epochs"] == 2
        tensorboard_command = f"tensorboard --logdir outputs/{directory.name}"
        [output] = [result.stdout for result in results if tensorboard_command in result.stdout]
        metrics = json.loads((directory / "metrics.json").read_text())
        assert f"test accuracy {metrics['test_accuracy']:.2%}" in output
        assert output.count("\nepoch ") == 2
        assert "name=adamw" in output
        assert all(line.isprintable() for line in output.split("\n"))


def test_run_directory_with_an_existing_run_is_rejected_and_unchanged(softmax_run, small_dataset_overrides, tmp_path):
    directory = shutil.copytree(softmax_run.folder, tmp_path / "run")
    original_contents = read_directory_contents(directory)
    result = run_cli("train", *small_dataset_overrides, "seed=1", f"hydra.run.dir={directory}")
    assert "already contains a run" in get_error_line(result)
    assert read_directory_contents(directory) == original_contents


def test_error_file_failed_sweep_job_has_type_and_traceback(small_dataset_overrides, tmp_path):
    def raise_key_error(*_):
        raise KeyError("missing")

    overrides = [*small_dataset_overrides, "trainer.epochs=1"]
    for argument in ("optimizer", "callback"):  # before and after the run is created
        with pytest.raises(UserError, match="KeyError: 'missing'"):
            sweep([*overrides, f"hydra.sweep.dir={argument}"], **{argument: raise_key_error})
        text = (tmp_path / argument / "0/error.txt").read_text()
        assert "in raise_key_error\n" in text
        assert text.endswith("KeyError: 'missing'\n")
        output = run_cli("compare", argument).stdout
        assert "failed: KeyError: 'missing'" in output
        assert "Traceback" not in output


def test_history_rows_with_different_keys_round_trip(softmax_run, tmp_path):
    [row] = softmax_run.history
    rows = [row | {"val_loss": None}, row | {"f1": 0.5}, row | {"top,\n5": 1.0}]
    RunDirectory(tmp_path).write_history(rows)
    assert RunDirectory(tmp_path).read_history() == rows


def test_get_event_directory_with_events_of_another_program_ignores_them(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/events.out.tfevents.1800000000.laptop.123456.0").touch()
    assert RunDirectory(tmp_path).get_event_directory("sgd") == tmp_path / "sgd"
    EventFileWriter(tmp_path / "sgd", 0).close()
    assert RunDirectory(tmp_path).get_event_directory() == tmp_path / "sgd"
