"""`compare`, on the output of a sweep in which some jobs fail."""

import json
import re
import shutil

import pytest
from scipy import stats

from mnist_torch import fit
from mnist_torch.runs.comparison import find_runs, group_runs, rank_groups
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.significance import format_significance_test
from tests.helpers.datasets import load_mnist_subset, write_idx_dataset
from tests.helpers.processes import REPOSITORY, get_error_line, run_cli, run_cli_ok, start_cli_process
from tests.helpers.runs import has_same_weights

SWEEP_OVERRIDES = ["model=mlp", "model.activation=relu", "optimizer=sgd", "trainer.epochs=3"]
FAILED_JOB_COUNT = 6


@pytest.fixture(scope="module")
def sweep_output(small_dataset_overrides, build_once):
    """Three seeds each of a learning rate that diverges, one that is invalid, and two that train."""

    def run_sweep(directory):
        swept = ["optimizer.lr=1e20,-1,0.001,0.2", "seed=range(3)", f"hydra.sweep.dir={directory / 'sweep'}"]
        result = run_cli("train", "-m", *small_dataset_overrides, *SWEEP_OVERRIDES, *swept)
        (directory / "result.json").write_text(json.dumps([result.returncode, result.stderr]))

    return build_once("lr_sweep", run_sweep)


@pytest.fixture
def sweep_directory(sweep_output, tmp_path):
    """A copy that the test may modify."""
    return shutil.copytree(sweep_output / "sweep", tmp_path / "sweep")


def update_metrics(path, **metrics):
    run_directory = RunDirectory(path)
    run_directory.write_metrics(run_directory.read_metrics() | metrics)


def set_val_accuracies(sweep_directory, accuracies):
    for job_index, accuracy in enumerate(accuracies, FAILED_JOB_COUNT):
        update_metrics(sweep_directory / str(job_index), val_accuracy=accuracy)


def rank_runs(directory):
    runs, _ = find_runs([directory])
    return rank_groups(group_runs(runs))


def count_runs_per_group(directory):
    return [[len(group.runs) for group in ranking] for ranking in rank_runs(directory)]


def read_svg_texts(path):
    """Matplotlib writes each text as a comment next to its outline."""
    return set(re.findall("<!-- (.*) -->", path.read_text()))


@pytest.mark.slow
def test_sweep_reports_failed_jobs_and_other_jobs_equal_single_runs(sweep_output, run_fit):
    exit_code, stderr = json.loads((sweep_output / "result.json").read_text())
    assert exit_code == 1
    assert "Traceback" not in stderr
    assert all(f"(job {job_index}: " in stderr for job_index in range(FAILED_JOB_COUNT))
    single_run = run_fit(*SWEEP_OVERRIDES, "optimizer.lr=0.2", "seed=2")
    assert has_same_weights(sweep_output / "sweep/11/best.pt", single_run.folder / "best.pt")


@pytest.mark.slow
def test_compare_groups_ranks_and_excludes_failed_runs(sweep_directory, tmp_path):
    shutil.copytree(sweep_directory / "11", sweep_directory / "same seed again")
    (shutil.copytree(sweep_directory / "10", sweep_directory / "running") / "metrics.json").unlink()
    best, worst = json.loads(run_cli_ok("compare", sweep_directory, sweep_directory / "9", "--json"))
    assert (best["overrides"], best["runs"]) == (["optimizer.lr=0.2"], 3)
    assert (worst["overrides"], worst["runs"]) == (["optimizer.lr=0.001"], 3)
    accuracies = [RunDirectory(sweep_directory / name).read_metrics()["test_accuracy"] for name in ("9", "10", "11")]
    assert best["test_accuracy_mean"] == pytest.approx(stats.tmean(accuracies))
    assert best["test_accuracy_std"] == pytest.approx(stats.tstd(accuracies))

    table = run_cli_ok("compare", sweep_directory, "--plot", "plot.svg", "--gradients", "gradients.svg")
    assert (table.count("failed: "), table.count("running: unfinished")) == (FAILED_JOB_COUNT, 1)
    assert "is real" in table
    curve_labels = {"training", "validation", "optimizer.lr=0.2 (n = 3)", "optimizer.lr=0.001 (n = 3)"}
    assert curve_labels <= read_svg_texts(tmp_path / "plot.svg")
    gradient_labels = {"optimizer.lr=0.2", "optimizer.lr=0.001", "layers.0.weight", "layers.2.weight"}
    assert gradient_labels <= read_svg_texts(tmp_path / "gradients.svg")


@pytest.mark.slow
def test_ranking_uses_val_accuracy_and_welch_test(sweep_directory):
    accuracies = [0.91, 0.95, 0.93, 0.92, 0.925, 0.91]
    set_val_accuracies(sweep_directory, accuracies)
    [ranking] = rank_runs(sweep_directory)
    assert ranking[0].overrides == ["optimizer.lr=0.001"]
    p_value = stats.ttest_ind(accuracies[:3], accuracies[3:], equal_var=False).pvalue
    assert f"is within seed noise (Welch's t-test, p = {p_value:.2g})" in format_significance_test(ranking)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.91] * 3 + [0.92] * 3, "seeds all gave the same result"),
        ([0.9, 0.9, 0.901, 0.92, 0.92, 0.921], "only 2 validation image(s)"),
        ([0.8, 0.8, 0.81, 0.92, 0.92, 0.92], "is real"),
    ],
)
def test_significance_requires_seed_variance_and_enough_images(sweep_directory, accuracies, expected):
    set_val_accuracies(sweep_directory, accuracies)
    [ranking] = rank_runs(sweep_directory)
    assert expected in format_significance_test(ranking)


@pytest.mark.slow
def test_compare_closed_pipe_prints_no_error(sweep_output):
    process = start_cli_process("compare", sweep_output / "sweep")
    process.stdout.close()
    with process:
        assert process.stderr.read() == ""


def test_compare_directory_without_runs_fails(tmp_path):
    assert "no finished run" in get_error_line(run_cli("compare", tmp_path))


@pytest.mark.slow
def test_compare_run_without_gradient_norms_plots_only_curves(tmp_path):
    run_directory = shutil.copytree(REPOSITORY / "tests/fixtures/format-1", tmp_path / "sweep/0")
    [old_event_file] = run_directory.glob("events.*")
    fit([f"resume={run_directory}"])
    for event_file in set(run_directory.glob("events.*")) - {old_event_file}:
        event_file.unlink()
    run_cli_ok("compare", "sweep", "--plot", "plot.png")
    assert "has no gradient norms" in get_error_line(run_cli("compare", "sweep", "--gradients", "gradients.png"))


@pytest.mark.slow
def test_compare_different_validation_images_are_ranked_separately(run_fit, tmp_path):
    run_fit("trainer.epochs=1")
    run_fit("trainer.epochs=1", "seed=1", "data.val_size=100")
    run_fit("trainer.epochs=2", "data.val_size=100")
    assert count_runs_per_group(tmp_path) == [[1, 2]]
    other_dataset = write_idx_dataset(tmp_path / "other", load_mnist_subset(offset=5))
    for override in ("data.val_size=0", "data.val_size=50", f"data.root={other_dataset}"):
        run_fit("trainer.epochs=1", override)
    assert [len(ranking) for ranking in rank_runs(tmp_path)] == [2, 1, 1, 1]
    table = run_cli_ok("compare", tmp_path)
    assert (table.count("On data "), table.count("The gap")) == (4, 1)
    assert "not ranked" in table


@pytest.mark.slow
def test_compare_different_init_weights_at_same_path_are_not_grouped(run_fit, tmp_path):
    for seed in (0, 1):
        shutil.copy(run_fit(f"seed={seed}", "trainer.epochs=1").folder / "best.pt", "start.pt")
        run_cli_ok("train", "-m", "init=start.pt", f"seed={seed},{seed + 2}", "trainer.epochs=1")
    assert count_runs_per_group(tmp_path / "outputs") == [[2, 2]]


def test_compare_repeated_seed_uses_newest_run(run_fit):
    for name in "bca":
        update_metrics(run_fit("trainer.epochs=1", f"hydra.run.dir=runs/{name}").folder, test_accuracy=ord(name) / 100)
    shutil.copytree("runs", "copied", copy_function=shutil.copy)  # discards the modification times
    result = run_cli("compare", "copied", "--json")
    assert json.loads(result.stdout)[0]["folders"] == ["copied/a"]
    assert "results differed" in result.stderr


@pytest.mark.slow
def test_compare_cross_validation_reports_mean_over_folds(small_dataset_overrides, tmp_path):
    overrides = ["data.folds=4", "data.fold=range(4)", "trainer.epochs=1,3", "hydra.sweep.dir=sweep"]
    assert run_cli_ok("train", "-m", *small_dataset_overrides, *overrides).startswith("starting a sweep of 8 jobs")
    best, _ = json.loads(run_cli_ok("compare", "sweep", "--json"))
    accuracies = [RunDirectory(tmp_path / f"sweep/{index}").read_metrics()["val_accuracy"] for index in (1, 3, 5, 7)]
    assert best["overrides"] == ["trainer.epochs=3.0"]
    assert best["val_accuracy_mean"] == pytest.approx(stats.tmean(accuracies))
    assert "1,000 validation images in 4 fold(s)" in run_cli_ok("compare", "sweep")
