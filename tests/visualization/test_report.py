"""`evaluate --report`."""

import csv

import numpy as np
import pytest
from PIL import Image

from mnist_torch import fit
from mnist_torch.data.registry import CLOTHES
from mnist_torch.inference.evaluation import evaluate
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model
from mnist_torch.visualization import image_grids
from mnist_torch.visualization.curves import plot_learning_curves
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset
from tests.helpers.processes import run_cli_ok


@pytest.mark.slow
def test_report_named_classes_appear_in_tables_and_figures(tmp_path):
    data_root = write_idx_dataset(tmp_path / "clothes", load_mnist_subset(offset=100))
    run = fit(["data=fashion", f"data.root={data_root}"])
    output = run_cli_ok("evaluate", run.folder, "--report", "report")
    assert "300 test images of custom" in output
    for class_name in ("Ankle boot", CLOTHES[0]):
        assert output.count(class_name) == 3

    evaluation = evaluate(run.trained_model)
    temperature = run.trained_model.temperature
    plot_learning_curves(run.history).savefig("curves.png")
    expected_figures = {
        "curves": Image.open("curves.png"),
        "confusion": image_grids.draw_confusion_matrix(evaluation.result, run.classes),
        "mistakes": image_grids.draw_errors(evaluation.dataset.data, evaluation.result, run.classes, temperature),
        "weights": image_grids.draw_first_layer(run.model),
    }
    for name, expected in expected_figures.items():
        np.testing.assert_array_equal(Image.open(f"report/{name}.png"), expected)


@pytest.mark.slow
def test_report_corrupted_labels_are_ranked_first(tmp_path):
    images, true_labels, *_ = load_mnist_arrays()
    rng = np.random.default_rng(0)
    corrupted_indices = rng.choice(len(images), 100, replace=False)
    labels = true_labels.copy()
    labels[corrupted_indices] = (labels[corrupted_indices] + rng.integers(1, 10, 100)) % 10
    class_names = np.array([f"={label}" for label in range(10)])  # a spreadsheet would evaluate these as formulas
    run = fit(["model=cnn"], data=(images, class_names[labels]))

    output = run_cli_ok("evaluate", run.folder, "--split", "train", "--report")
    rows = list(csv.DictReader((tmp_path / "report/wrong_labels.csv").read_text().splitlines()))
    ranked_indices = [int(row["row"]) for row in rows]
    assert len(set(ranked_indices[:150]) & set(corrupted_indices)) >= 95
    top_index = ranked_indices[0]
    assert rows[0]["label"] == f"'={labels[top_index]}"
    assert rows[0]["predicted"] == f"'={true_labels[top_index]}"
    assert f"\n{top_index} " in output


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("hidden", "expected_captions"), [([], set(CLOTHES)), ([10], set())])
def test_draw_first_layer_captions_only_output_units(monkeypatch, hidden, expected_captions, bias):
    def collect_captions(_title, _tiles, captions, **_options):
        return {line for caption in captions for line in caption}

    monkeypatch.setattr(image_grids, "make_image_grid", collect_captions)
    settings = {"architecture": "dense", "hidden": hidden, "activation": "relu", "bias": bias}
    model = build_model(ModelSpec(settings, (28, 28), list(CLOTHES)))
    assert image_grids.draw_first_layer(model) == expected_captions
