import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

from mnist_torch import fit, sweep
from mnist_torch.inference.evaluation import evaluate
from mnist_torch.visualization.image_grids import CARD_LAYOUT, draw_confusion_matrix, draw_errors, draw_first_layer
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import load_events, read_scalars, split_image_grid
from tests.helpers.processes import run_cli_ok
from tests.helpers.runs import interrupt_at_step, load_weights


@pytest.fixture(scope="module")
def mlp_run(small_dataset_overrides, tmp_path_factory):
    """Two epochs of 9 steps each."""
    overrides = ["model=mlp", "model.init=0.5", "trainer.epochs=2", "trainer.batch_size=100", "optimizer.lr=0.01"]
    return fit([*small_dataset_overrides, *overrides, f"hydra.run.dir={tmp_path_factory.mktemp('mlp')}"])


@pytest.fixture(scope="module")
def mlp_events(mlp_run):
    return load_events(mlp_run.folder)


def read_image(events, tag):
    [event] = events.Tensors(tag)
    return Image.open(io.BytesIO(event.tensor_proto.string_val[2]))


def list_logged_steps(directory, tag):
    return [step for step, _ in read_scalars(directory, tag)]


def list_tensorboard_run_names(directory):
    return sorted({path.parent.relative_to(directory).as_posix() for path in Path(directory).rglob("*tfevents*")})


@pytest.mark.slow
def test_scalars_finished_run_cover_each_step_and_validation(mlp_run):
    directory = mlp_run.folder
    assert list_tensorboard_run_names(directory) == [".", "validation"]
    for tag in ("train/loss", "train/accuracy", "train/lr"):
        assert list_logged_steps(directory, tag) == list(range(1, 19))
    assert max(lr for _, lr in read_scalars(directory, "train/lr")) == pytest.approx(0.01)
    assert list_logged_steps(directory, "val/loss") == [9, 18]
    assert max(value for _, value in read_scalars(directory, "val/accuracy")) == pytest.approx(mlp_run.val_accuracy)
    assert read_scalars(directory, "test/accuracy") == [(18, pytest.approx(mlp_run.test_accuracy))]


def test_curves_tags_with_validation_sort_first_and_cover_both_splits(mlp_run, mlp_events):
    directory = mlp_run.folder
    tags = [tag for tag in mlp_events.Tags()["tensors"] if not tag.startswith("_hparams_")]
    tags.sort(key=lambda tag: tag.split("/"))  # as the Time Series tab does
    assert tags[:2] == ["curves/accuracy", "curves/loss"]
    for metric in ("loss", "accuracy"):
        expected = [(row["step"], pytest.approx(row[f"train_{metric}"])) for row in mlp_run.history]
        assert read_scalars(directory, f"curves/{metric}") == expected
        assert read_scalars(directory / "validation", f"curves/{metric}") == read_scalars(directory, f"val/{metric}")


def test_histograms_last_step_match_the_saved_weights(mlp_run, mlp_events):
    assert len(mlp_events.PluginTagToContent("histograms")) == 6
    buckets = make_ndarray(mlp_events.Tensors("weights/layers.0.weight")[-1].tensor_proto)  # rows of left, right, count
    counts, edges = np.histogram(load_weights(mlp_run.folder / "last.pt")["net.layers.0.weight"].double(), 40)
    np.testing.assert_allclose(buckets, np.c_[edges[:-1], edges[1:], counts], atol=1e-6)


def test_histograms_step_zero_show_the_initial_weights(mlp_run, mlp_events):
    histograms = mlp_events.Tensors("weights/layers.0.weight")
    assert [histogram.step for histogram in histograms] == [0, 9, mlp_run.steps]
    left_edges, right_edges, counts = make_ndarray(histograms[0].tensor_proto).T
    centers = (left_edges + right_edges) / 2
    assert np.average(centers**2, weights=counts) ** 0.5 == pytest.approx(0.5, rel=0.02)


def test_hyperparameters_finished_run_match_the_config(mlp_events):
    content = mlp_events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["optimizer.lr"].number_value, settings["model.init"].string_value) == (0.01, "0.5")
    [text] = mlp_events.Tensors("settings")
    assert b"    model.hidden=[50,100]\n" in text.tensor_proto.string_val[0]


def test_images_finished_run_show_the_best_model(mlp_run, mlp_events):
    evaluation = evaluate(mlp_run.trained_model)
    temperature = mlp_run.trained_model.temperature
    expected_images = {
        "weights/first_layer": draw_first_layer(mlp_run.model, CARD_LAYOUT),
        "test/confusion": draw_confusion_matrix(evaluation.result, mlp_run.classes, CARD_LAYOUT),
        "test/mistakes": draw_errors(
            evaluation.dataset.data, evaluation.result, mlp_run.classes, temperature, layout=CARD_LAYOUT
        ),
    }
    for tag, expected_image in expected_images.items():
        np.testing.assert_array_equal(read_image(mlp_events, tag), expected_image)
        assert expected_image.width <= 380  # TensorBoard would shrink a larger image, and its text
        assert expected_image.height <= 205


def test_tensorboard_logger_without_validation_writes_one_run_with_the_first_samples(run_fit):
    directory = run_fit("data.val_size=0", "trainer.epochs=1").folder
    assert list_tensorboard_run_names(directory) == ["."]
    grid = read_image(load_events(directory), "data/samples")
    tiles = split_image_grid(grid, tile_size=56, caption_line_count=1, column_count=6, layout=CARD_LAYOUT)
    np.testing.assert_array_equal([next(tiles)[::2, ::2] for _ in range(12)], load_mnist_subset()[0][:12])


@pytest.mark.slow
@pytest.mark.parametrize("hydra_overrides", [[], ["hydra.job.name=through_hydra"]], ids=["plain", "hydra"])
def test_run_names_sweep_consist_of_the_swept_settings(small_dataset_overrides, hydra_overrides):
    overrides = ["model=mlp", "trainer.epochs=1", "model.hidden=[4],[5,6]", "seed=range(1)", "hydra.sweep.dir=s"]
    run_cli_ok("train", "-m", *small_dataset_overrides, *overrides, *hydra_overrides)
    assert list_tensorboard_run_names(Path("s"))[::2] == ["0/hidden=[4],seed=0", "1/hidden=[5,6],seed=0"]
    # TensorBoard lists the settings that differ first only if no run has fixed the columns.
    assert metadata.EXPERIMENT_TAG not in load_events("s/0/hidden=[4],seed=0").PluginTagToContent("hparams")


def test_run_names_resumed_sweep_job_are_unchanged(small_dataset_overrides, monkeypatch):
    interrupt_at_step(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        sweep([*small_dataset_overrides, "trainer.epochs=2", "trainer.batch_size=100", "seed=0,1", "hydra.sweep.dir=s"])
    fit(["resume=s/0"])
    assert list_tensorboard_run_names(Path("s")) == ["0/seed=0", "0/seed=0/validation"]
    assert list_logged_steps("s/0/seed=0", "train/loss") == list(range(1, 19))
    assert list_logged_steps("s/0/seed=0/validation", "curves/loss") == [9, 18]


def test_scalars_returned_by_callback_are_logged_as_metrics(run_fit):
    result = run_fit("trainer.epochs=2", "trainer.batch_size=100", callback=lambda row, _: {"double": 2 * row["step"]})
    assert read_scalars(result.folder, "metrics/double") == [(9, 18), (18, 36)]
