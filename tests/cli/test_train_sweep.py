"""`train -m`, in process and through Hydra's launchers and sweepers."""

import json
import subprocess

import pytest
import yaml

from mnist_torch.runs.directory import RunDirectory
from tests.helpers.processes import (
    PAUSED_MARKER,
    get_error_line,
    run_cli,
    run_cli_ok,
    run_cli_process_ok,
    start_cli_process,
    wait_for_process,
    wait_until,
)
from tests.helpers.runs import TINY_CNN, has_same_weights


@pytest.mark.slow
def test_in_process_sweep_has_same_jobs_as_hydra_sweep(small_dataset_overrides, tmp_path):
    overrides = [*small_dataset_overrides, "model=mlp", "model.hidden=[4],[5,6]", "seed=range(1,3)"]
    overrides.append("trainer.epochs=${seed}")
    run_cli_ok("train", "-m", *overrides, "hydra.sweep.dir=in_process")
    run_cli_ok("train", "-m", *overrides, "hydra.sweep.dir=hydra", "hydra.job.name=any")
    assert (tmp_path / "hydra/multirun.yaml").exists()
    for job_index in range(4):
        expected = RunDirectory(tmp_path / f"hydra/{job_index}").read_config()
        assert RunDirectory(tmp_path / f"in_process/{job_index}").read_config() == expected


def test_sweep_unknown_choice_fails_before_any_job(tmp_path):
    assert "Could not find" in get_error_line(run_cli("train", "-m", "model=mlp,resnet"))
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.slow
def test_joblib_job_equals_single_run(small_dataset_overrides, run_fit, tmp_path):
    overrides = ["model=mlp", "trainer.epochs=2"]
    launcher = ["launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep"]
    run_cli_process_ok("train", "-m", *small_dataset_overrides, *launcher, *overrides, "seed=0,1")
    assert has_same_weights(tmp_path / "sweep/1/best.pt", run_fit(*overrides, "seed=1").folder / "best.pt")
    assert RunDirectory(tmp_path / "sweep/1").get_event_directory().name == "seed=1"


@pytest.mark.slow
def test_optuna_search_maximizes_val_accuracy_despite_failed_trials(small_dataset_overrides, tmp_path):
    search = ["search=optuna", "hydra.sweeper.n_trials=8", "trainer.label_smoothing=choice(0,5)"]
    run_cli_ok("train", "-m", *small_dataset_overrides, *search, "trainer.epochs=1", "hydra.sweep.dir=sweep")
    accuracies = [json.loads(path.read_text())["val_accuracy"] for path in tmp_path.glob("sweep/*/metrics.json")]
    assert 0 < len(accuracies) < 8
    assert len(list(tmp_path.glob("sweep/*/*lr=0.*/validation"))) == len(accuracies)
    assert yaml.safe_load((tmp_path / "sweep/optimization_results.yaml").read_text())["best_value"] == max(accuracies)


@pytest.mark.slow
@pytest.mark.parametrize("is_preempted", [False, True], ids=["timeout", "preemption"])
def test_submitit_requeued_job_resumes_from_checkpoint(small_dataset_overrides, run_fit, tmp_path, is_preempted):
    overrides = [*TINY_CNN, "trainer.epochs=3", "trainer.batch_size=32"]
    launcher = ["launcher=slurm_local", "+hydra.launcher.max_num_timeout=1", "hydra.sweep.dir=sweep"]
    process = start_cli_process("train", "-m", *small_dataset_overrides, *overrides, *launcher, pause_at_step=40)
    wait_until((tmp_path / PAUSED_MARKER).exists, process)
    [job_directory] = (tmp_path / "sweep/.submitit").glob("[0-9]*")
    controller_pid = job_directory.name  # the parent process of the job

    def read_job_log():
        return next(job_directory.glob("*log.out")).read_text()

    if is_preempted:
        subprocess.run(["pkill", "-TERM", "-P", controller_pid], check=True)
        wait_until(lambda: "Bypassing signal" in read_job_log(), process)
    subprocess.run(["pkill", "-USR2", "-P", controller_pid], check=True)
    assert wait_for_process(process).returncode == 0
    assert "resuming after step" in read_job_log()
    assert has_same_weights(tmp_path / "sweep/0/last.pt", run_fit(*overrides).folder / "last.pt")


def test_sweep_path_that_contains_hydra_runs_in_process(tmp_path):
    result = run_cli("train", "-m", "data=custom", "data.root=hydra.images/missing", "hydra.sweep.dir=sweep")
    assert "starting a sweep of 1 job" in result.stdout
    assert not (tmp_path / "sweep/multirun.yaml").exists()
