"""`evaluate`, the plot methods and the table of a run result, and the same methods on a loaded model."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import binomtest
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.transforms import v2

from mnist_torch import UserError, fit, load_model
from tests.helpers.datasets import load_mnist_subset, write_idx_dataset
from tests.helpers.processes import run_cli_ok

REPORT_FILE_NAMES = {
    "plot_curves": "curves.png",
    "plot_confusion_matrix": "confusion.png",
    "plot_errors": "mistakes.png",
    "plot_weights": "weights.png",
}


@pytest.fixture(scope="module")
def test_data():
    return tuple(load_mnist_subset()[2:])


def add_noise(images, labels):
    return (images + 0.5 * torch.randn_like(images)).clamp(0, 1), labels


def flip_images(images, labels):
    return images.flip(-1), labels


def read_pixels(file):
    return np.asarray(Image.open(file).convert("RGB"))


def render_figure(figure):
    return read_pixels(io.BytesIO(figure._repr_png_()))


def test_evaluate_default_arguments_equal_command_json(softmax_run):
    expected = json.loads(run_cli_ok("evaluate", softmax_run.folder, "--json"))
    assert softmax_run.evaluate() == load_model(softmax_run.folder).evaluate() == expected
    assert expected["accuracy"] == softmax_run.test_accuracy
    assert softmax_run.evaluate(split="val")["accuracy"] == softmax_run.val_accuracy


def test_evaluate_imbalanced_data_matches_numpy_and_scipy(softmax_run, test_data):
    images, labels = test_data
    indices = np.concatenate([np.flatnonzero(labels == 1), np.flatnonzero(labels == 5)[:8]])
    images, labels = images[indices], labels[indices]
    summary = softmax_run.evaluate((images, labels))

    is_correct = softmax_run.probabilities(images).argmax(1) == labels
    expected_balanced_accuracy = (is_correct[labels == 1].mean() + is_correct[labels == 5].mean()) / 2
    expected_interval = binomtest(int(is_correct.sum()), len(labels)).proportion_ci(method="wilson")
    assert summary["accuracy"] == is_correct.mean() != expected_balanced_accuracy
    assert summary["balanced_accuracy"] == pytest.approx(expected_balanced_accuracy)
    assert summary["accuracy_interval"] == pytest.approx(list(expected_interval))


def test_evaluate_each_data_form_gives_same_result(softmax_run, test_data):
    images, labels = test_data
    directory = write_idx_dataset(Path("digits"))
    dataset = TensorDataset(torch.tensor(images / 255)[:, None], torch.tensor(labels))
    expected = softmax_run.evaluate()["confusion"]
    for data in (test_data, (images.reshape(-1, 784) / 255, np.eye(10)[labels]), dataset, directory, str(directory)):
        assert softmax_run.evaluate(data)["confusion"] == expected


def test_evaluate_inverted_data_prints_inference(softmax_run, test_data, capsys):
    images, labels = test_data
    assert softmax_run.evaluate((255 - images, labels))["accuracy"] == softmax_run.test_accuracy
    assert "inverted" in capsys.readouterr().err


def test_evaluate_in_memory_run_uses_its_splits_and_class_names():
    images, labels, test_images, test_labels = load_mnist_subset(200, 50)
    names = np.array(list("jihgfedcba"))
    test = (test_images, names[test_labels])
    result = fit(["trainer.epochs=1"], data=(images, names[labels]), test=test, quiet=True)
    assert result.evaluate()["accuracy"] == result.evaluate(test)["accuracy"] == result.test_accuracy
    assert result.evaluate(split="train")["examples"] == result.train_examples


def test_evaluate_transform_equals_transformed_data(softmax_run, test_data):
    images, labels = test_data
    expected = softmax_run.evaluate((images[..., ::-1], labels))
    assert expected["accuracy"] < softmax_run.test_accuracy - 0.2
    for transform in (flip_images, v2.RandomHorizontalFlip(p=1)):
        assert softmax_run.evaluate(transform=transform)["confusion"] == expected["confusion"]
    np.testing.assert_array_equal(
        render_figure(softmax_run.plot_errors(transform=flip_images)),
        render_figure(softmax_run.plot_errors((images[..., ::-1], labels))),
    )


@pytest.mark.parametrize("split", ["val", "train"])
def test_evaluate_identity_transform_keeps_split(softmax_run, split):
    actual = softmax_run.evaluate(split=split, transform=lambda images, labels: (images, labels))
    assert actual["confusion"] == softmax_run.evaluate(split=split)["confusion"]


def test_evaluate_random_transform_is_reproducible_and_preserves_rng_state(softmax_run):
    expected = softmax_run.evaluate(transform=add_noise)
    torch.rand(1)
    rng_state = torch.get_rng_state()
    assert softmax_run.evaluate(transform=add_noise) == expected != softmax_run.evaluate()
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"split": "validation"}, "split: expected test, val or train"),
        ({"data": np.zeros((5, 28, 28))}, r"data=: expected \(images, labels\)"),
        ({"data": (np.eye(28, dtype=np.uint8)[None], [12])}, "12"),
        ({"transform": lambda images: images}, "transform=: expected a function from"),
        ({"transform": v2.MixUp(num_classes=10)}, "got soft targets"),
        ({"transform": lambda images, labels: (images, labels + 1)}, "expected labels from 0 to 9, got 1 to 10"),
    ],
)
def test_evaluate_invalid_argument_raises(softmax_run, arguments, expected_message):
    with pytest.raises(UserError, match=expected_message):
        softmax_run.evaluate(**arguments)


def test_result_without_test_split_names_python_arguments_and_omits_test_rows():
    result = fit(["trainer.epochs=1"], data=tuple(load_mnist_subset(200)[:2]), quiet=True)
    with pytest.raises(UserError, match='add split="val", or data='):
        result.evaluate()
    assert "validation accuracy" in str(result)
    assert "test accuracy" not in str(result)


@pytest.mark.slow
def test_plot_methods_return_figures_with_pixels_of_report(softmax_run):
    run_cli_ok("evaluate", softmax_run.folder, "--report")
    for model in (softmax_run, load_model(softmax_run.folder)):
        for method_name, file_name in REPORT_FILE_NAMES.items():
            figure = getattr(model, method_name)()
            assert isinstance(figure, Figure)
            np.testing.assert_array_equal(render_figure(figure), read_pixels(f"report/{file_name}"), method_name)


def test_plot_curves_copied_checkpoint_raises(softmax_run):
    with pytest.raises(UserError, match=r"run directory with history\.csv"):
        load_model(shutil.copy(softmax_run.folder / "best.pt", "best.pt")).plot_curves()


def test_plot_weights_first_layer_without_image_shape_raises(run_fit):
    network = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(196, 10))
    with pytest.raises(UserError, match=r"shape \(10, 196\)"):
        run_fit("trainer.epochs=1", model=network).plot_weights()


def test_result_table_has_metrics_and_escapes_directory(softmax_run):
    result = replace(softmax_run, folder=Path("<b>run"), test_accuracy=0.9, test_examples=100)
    for table in (str(result), result._repr_html_()):
        assert "90.00% of 100 images (95% interval 82.56% to 94.48%)" in table
    assert "<table>" in result._repr_html_()
    assert "&lt;b&gt;run" in result._repr_html_()
