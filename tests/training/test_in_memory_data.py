"""The `data` and `test` arguments of `fit`."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision import datasets, transforms

from mnist_torch import IdxDataset, UserError, fit, load_model
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset
from tests.helpers.processes import get_error_line, run_cli, run_cli_ok
from tests.helpers.runs import has_same_weights, interrupt_at_step


def test_fit_with_only_test_arrays_replaces_the_test_split(run_fit):
    *_, test_images, test_labels = load_mnist_subset(test_count=70)
    assert run_fit("trainer.epochs=1", test=(test_images, test_labels)).test_examples == 70


@pytest.mark.slow
def test_fit_on_binary_images_of_any_dtype_gives_the_same_weights():
    images, labels, *_ = load_mnist_subset(300)
    expected = fit(["trainer.epochs=2"], data=((images > 127).astype(float), labels))
    for dtype in (int, bool, np.uint8):
        actual = fit(["trainer.epochs=2"], data=((images > 127).astype(dtype), labels))
        assert has_same_weights(actual.folder / "last.pt", expected.folder / "last.pt")


@pytest.mark.slow
def test_fit_matches_classes_by_name():
    images, labels, test_images, test_labels = load_mnist_subset()
    parent = fit(data=(images, (labels + 1).astype(str)), test=(test_images, test_labels + 1))
    assert parent.test_accuracy > 0.8
    child = fit([f"init={parent.folder}", "trainer.epochs=1"], data=(images, (labels + 2).astype(str)))
    assert child.classes == [str(label) for label in range(2, 12)]


@pytest.mark.slow
def test_fit_on_any_representation_of_the_images_gives_the_same_weights(tmp_path):
    images, labels, test_images, test_labels = load_mnist_subset(200, 50)
    write_idx_dataset(tmp_path / "MNIST/raw", [images, labels, test_images, test_labels])
    normalize = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    per_sample_transform = transforms.Compose([transforms.Grayscale(), normalize])  # prevents reading `.data` directly
    representations = [
        (images.reshape(200, -1) / 255, labels.tolist()),
        (images[..., None].astype(np.int64), np.eye(10)[labels]),
        (images.astype(np.float32), labels.astype(str)),
        (torch.tensor(images / 255)[:, None], torch.tensor(labels)[:, None]),
        TensorDataset(torch.tensor(images), torch.tensor(labels)),
        Subset(IdxDataset(), range(200)),
    ]
    for transform in (None, transforms.ToTensor(), normalize, per_sample_transform):
        representations.append(datasets.MNIST(tmp_path, transform=transform))

    expected = fit(["trainer.epochs=2", "data=custom", f"data.root={tmp_path / 'MNIST'}"])
    for data in representations:
        actual = fit(["trainer.epochs=2"], data=data, test=(test_images, test_labels))
        assert has_same_weights(actual.folder / "last.pt", expected.folder / "last.pt")
        assert actual.test_accuracy == expected.test_accuracy


def test_fit_on_the_mnist_arrays_identifies_mnist():
    result = fit(["trainer.epochs=0.1"], data=load_mnist_arrays()[:2])
    assert load_model(result.folder).provenance.name == "mnist"


@pytest.mark.parametrize(
    ("corrupt_data", "pattern"),
    [
        (lambda images, labels: (images / 128 - 3, labels), r"pixels from -3.*data.pixel_range=\[-3,"),
        (lambda images, labels: (images, labels[1:]), "100 images but 99 labels"),
        (lambda images, labels: (labels, images), r"expected shape \(N, H, W\), got \(100,\)"),
        (lambda images, labels: (images.reshape(100, -1)[:, 1:], labels), "a square number"),
        (
            lambda images, labels: (np.stack([images] * 2, 3), labels),
            r"expected shape \(N, H, W\).*got \(100, 28, 28, 2\)",
        ),
        (lambda images, labels: ([images[0], images[1, 1:]], labels[:2]), "one size"),
        (lambda images, labels: (images[:0], labels[:0]), "empty"),
        (lambda images, labels: (images, labels / 2), "label 0.5: expected an integer"),
        (lambda images, labels: (images, labels - 2.0), "class indices from 0"),
        (lambda images, labels: (images, labels * 0), "at least 2 classes, got 1"),
        (lambda images, labels: images, "got a ndarray"),
        (lambda *_: Subset(IdxDataset(transform=transforms.RandomRotation(30)), range(50)), "random transform"),
    ],
)
def test_fit_on_invalid_data_raises_and_writes_nothing(tmp_path, corrupt_data, pattern):
    data = corrupt_data(*load_mnist_subset(100)[:2])
    with pytest.raises(UserError, match=pattern):
        fit(data=data)
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.slow
def test_run_on_arrays_has_no_test_metrics_and_is_self_contained(tmp_path, monkeypatch):
    images, digits, *_ = load_mnist_subset(300)
    labels = np.array(["even", "odd"])[digits % 2]
    uninterrupted = fit(["hydra.run.dir=runs/uninterrupted"], data=(images, labels))
    assert (uninterrupted.test_accuracy, uninterrupted.test_examples) == (None, 0)
    assert uninterrupted.model.spec.classes == ["even", "odd"]

    interrupt_at_step(monkeypatch, 50)
    with pytest.raises(KeyboardInterrupt):
        fit(["hydra.run.dir=interrupted"], data=(images, labels))
    moved_directory = (tmp_path / "interrupted").rename(tmp_path / "runs/moved")
    with pytest.raises(UserError, match="data has changed"):
        fit([f"resume={moved_directory}"], data=(images[1:], labels[1:]))
    run_cli_ok("train", f"resume={moved_directory}")
    assert has_same_weights(moved_directory / "last.pt", uninterrupted.folder / "last.pt")

    assert "no test images" in get_error_line(run_cli("evaluate", moved_directory))
    evaluation = json.loads(run_cli_ok("evaluate", moved_directory, "--split", "val", "--json"))
    assert evaluation["accuracy"] == uninterrupted.val_accuracy
    assert json.loads(run_cli_ok("compare", "runs", "--json"))[0]["test_accuracy_mean"] is None

    child = fit([f"init={moved_directory}", "trainer.epochs=1"])
    shutil.rmtree("runs")
    assert fit([f"init={child.folder}", "trainer.epochs=1"]).val_examples == 30
