"""Training, fine-tuning and predicting with `data=custom`, end to end."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from mnist_torch import fit, load_model
from mnist_torch.inference.evaluation import evaluate
from tests.helpers import networks
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, compute_classify_accuracy, resize_digits
from tests.helpers.datasets import (
    IDX_FILE_NAMES,
    load_custom_datasets,
    load_mnist_subset,
    write_idx_dataset,
    write_image_folder,
    write_table,
)
from tests.helpers.drawings import draw_symbol, render_photos
from tests.helpers.processes import get_error_line, run_cli, run_cli_ok


@pytest.mark.slow
@pytest.mark.parametrize("model", ["softmax", "mlp", "cnn"])
def test_fit_with_300_custom_images_exceeds_75_percent(tmp_path, model):
    root = write_idx_dataset(tmp_path / "dataset", load_mnist_subset(300, 2000))
    assert fit(["data=custom", f"data.root={root}", f"model={model}"]).test_accuracy > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("model", ["softmax", "mlp", "cnn", "cnn_large"])
@pytest.mark.parametrize("image_size", [(1, 3), (8, 8), (20, 36)], ids=str)
def test_fit_takes_image_size_and_classes_from_data(tmp_path, model, image_size):
    images = np.random.default_rng(0).integers(256, size=(60, *image_size), dtype=np.uint8)
    labels = (np.arange(60) % 13).astype(np.int32)
    names = [name.replace("t10k", "test") for name in IDX_FILE_NAMES]
    root = write_idx_dataset(tmp_path / "dataset", [images, labels, images, labels], names)
    result = fit(["data=custom", f"data.root={root}", f"model={model}", "trainer.epochs=2"])
    assert result.model.spec.image_size == image_size
    assert len(result.model.spec.classes) == 13
    assert result.steps == 2


@pytest.mark.slow
def test_commands_with_kaggle_files_train_evaluate_and_write_submission(cnn_run):
    images, labels, test_images, _ = load_mnist_subset(300, 50)
    write_table("kaggle/train.csv", labels, images, header=["label", *PIXEL_COLUMN_NAMES])
    write_table("kaggle/test.csv", test_images, header=PIXEL_COLUMN_NAMES)
    write_table("kaggle/sample_submission.csv", np.arange(1, 51), np.zeros(50, int), header=["ImageId", "Label"])

    stdout = run_cli_ok("train", "data=custom", "data.root=kaggle", "hydra.run.dir=run")
    for expected in ("train.csv: 300 training", "column 'label'", "no labels", "28x28", "0 to 255", "no test"):
        assert expected in stdout
    assert f"9: {sum(labels == 9)}" in stdout

    run_cli_ok("predict", "run", "kaggle/test.csv", "--csv", "kaggle/submission.csv")
    predictions = load_model("run").probabilities(test_images).argmax(1)
    expected_rows = [f"{image_id},{label}" for image_id, label in enumerate(predictions, 1)]
    assert Path("kaggle/submission.csv").read_text().splitlines() == ["ImageId,Label", *expected_rows]
    assert load_custom_datasets("kaggle").test is None

    report = json.loads(run_cli_ok("evaluate", cnn_run.folder, "--data-root", "kaggle/train.csv", "--json"))
    assert report["examples"] == 300
    assert report["accuracy"] == (cnn_run.probabilities(images).argmax(1) == labels).mean()


@pytest.fixture(scope="module")
def digit_photos():
    """Photos of the first 330 test images."""
    return render_photos(load_mnist_subset(test_count=330)[2], np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [lambda images: images, lambda images: 255 - images, lambda images: resize_digits(images, 16)],
    ids=["unchanged", "inverted", "16x16 without margin"],
)
def test_model_trained_on_any_digit_style_classifies_photos(digit_photos, transform):
    images, labels, test_images, test_labels = load_mnist_subset(2000, 330)
    overrides = ["model=cnn_small", "trainer.epochs=5"]
    result = fit(overrides, data=(transform(images), labels), test=(transform(test_images), test_labels))
    accuracy = compute_classify_accuracy(load_model(result.folder), digit_photos, test_labels)
    assert accuracy > max(0.9, result.test_accuracy - 0.04)


@pytest.mark.slow
def test_fine_tuning_on_few_photos_preserves_accuracy(cnn_run):
    *_, images, labels = load_mnist_subset(test_count=400)
    rng = np.random.default_rng(0)
    write_image_folder("photos", render_photos(images[:100], rng), labels[:100], "jpg")
    result = fit([f"init={cnn_run.folder}", "data.root=photos"])
    assert result.best_step > 0

    held_out_photos = render_photos(images[200:], rng)
    initial_accuracy = compute_classify_accuracy(cnn_run.trained_model, held_out_photos, labels[200:])
    assert compute_classify_accuracy(result.trained_model, held_out_photos, labels[200:]) >= initial_accuracy - 0.005


@pytest.mark.slow
def test_fine_tuning_on_rotated_digits_improves_accuracy(cnn_run):
    *_, images, labels = load_mnist_subset(test_count=600)
    rotated = ndimage.rotate(images, 40, (1, 2), reshape=False, order=1)
    assert (cnn_run.probabilities(rotated).argmax(1) == labels).mean() < 0.9
    result = fit([f"init={cnn_run.folder}"], data=(rotated[:150], labels[:150]), test=(rotated[150:], labels[150:]))
    assert result.test_accuracy > 0.94


@pytest.mark.slow
def test_fine_tuning_on_new_classes_replaces_output_layer_and_escapes_labels_in_csv(cnn_run):
    names, rng = np.repeat(["+", "-", "="], 15), np.random.default_rng(0)
    for directory in ("symbols", "held_out"):
        write_image_folder(directory, render_photos([draw_symbol(name, rng) for name in names], rng), names, "jpg")
    result = fit([f"init={cnn_run.folder}", "data=custom", "data.root=symbols"])
    assert result.classes == ["+", "-", "="]
    assert evaluate(load_model(result.folder), "held_out").result.accuracy > 0.95

    Path("held_out/broken.png").touch()
    assert run_cli("predict", result.folder, "held_out", "--csv", "out.csv").returncode == 1
    *rows, error_row = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert np.mean([row["label"] == f"'{Path(row['path']).parent.name}" for row in rows]) > 0.9
    assert error_row["label"] == ""
    assert "cannot be read" in error_row["error"]

    assert "--force" in get_error_line(run_cli("predict", result.folder, "symbols", "--csv", "out.csv"))
    assert "broken.png" in Path("out.csv").read_text()
    run_cli_ok("predict", result.folder, "symbols/+/1.jpg", "--csv", "out.csv", "--force")
    assert "broken.png" not in Path("out.csv").read_text()


def load_output_weights(result):
    return list(load_model(result.folder, networks.Small).model.parameters())[-2]


@pytest.mark.slow
def test_fine_tuning_custom_model_on_new_classes_keeps_weights_of_shared_classes(run_fit):
    images, labels, *_ = load_mnist_subset(300)
    parent = run_fit("trainer.epochs=3", model=networks.Small)
    overrides = [f"init={parent.folder}", "optimizer.lr=0", "trainer.epochs=1"]

    child = fit(overrides, model=networks.Small, data=(images, np.where(labels > 7, labels.astype(str), "low")))
    assert child.classes == ["low", "8", "9"]
    child_weights = load_output_weights(child)
    assert len(child_weights) == 3
    assert child_weights[1:].equal(load_output_weights(parent)[8:])

    is_selected = np.isin(labels, (1, 8))
    subset_child = fit(overrides, model=networks.Small, data=(images[is_selected], labels[is_selected]))
    assert subset_child.classes == parent.classes
