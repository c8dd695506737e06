"""`evaluate`, as a function and as a command."""

import json
import shutil

import numpy as np
import pytest
import torch

from mnist_torch import UserError, fit, load_model
from mnist_torch.inference.evaluation import evaluate
from mnist_torch.manual import network
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset
from tests.helpers.processes import run_cli_ok
from tests.helpers.runs import TINY_CNN


def run_evaluate_json(*arguments):
    return json.loads(run_cli_ok("evaluate", *arguments, "--json"))


@pytest.mark.slow
def test_evaluate_copied_checkpoint_matches_run_metrics(cnn_run, tmp_path):
    checkpoint_path = shutil.copy(cnn_run.folder / "best.pt", tmp_path / "renamed.pt")
    summary = run_evaluate_json(checkpoint_path)
    assert summary["accuracy"] == cnn_run.test_accuracy
    assert (summary["examples"], summary["data"]) == (10000, "mnist")
    assert np.sum(summary["confusion"], axis=1).tolist() == np.bincount(load_mnist_arrays()[3]).tolist()


def test_evaluate_precision_recall_and_loss_match_numpy(run_fit):
    run = run_fit("trainer.epochs=2")
    summary = evaluate(load_model(run.folder)).to_dict()
    *_, images, labels = load_mnist_subset()
    logits = run.model(torch.from_numpy(images[:, None] / np.float32(255))).detach().numpy()
    predictions = logits.argmax(1)

    expected_loss = -network.log_softmax(logits)[np.arange(len(labels)), labels].mean()
    assert summary["loss"] == pytest.approx(expected_loss, rel=1e-5)
    for label, class_metrics in enumerate(summary["classes"]):
        assert class_metrics["precision"] == (labels[predictions == label] == label).mean()
        assert class_metrics["recall"] == (predictions[labels == label] == label).mean()


def test_evaluate_any_batch_size_gives_same_result(run_fit):
    trained_model = load_model(run_fit(*TINY_CNN, "trainer.epochs=2").folder)
    expected = evaluate(trained_model, batch_size=1).result
    for batch_size in (7, 500):
        actual = evaluate(trained_model, batch_size=batch_size).result
        np.testing.assert_array_equal(actual.confusion_matrix, expected.confusion_matrix)
        assert actual.loss == pytest.approx(expected.loss, rel=1e-5)


def test_evaluate_moved_or_changed_data_requires_data_root(tmp_path):
    data_root = write_idx_dataset(tmp_path / "original")
    result = fit(["data=custom", f"data.root={data_root}", "trainer.epochs=1"])
    moved_root = data_root.rename(tmp_path / "moved")
    trained_model = load_model(result.folder)
    with pytest.raises(UserError, match="--data-root"):
        evaluate(trained_model)
    assert evaluate(trained_model, str(moved_root)).result.accuracy == result.test_accuracy

    write_idx_dataset(data_root, load_mnist_subset(test_count=200))
    with pytest.raises(UserError, match="are not those"):
        evaluate(trained_model)


@pytest.mark.slow
def test_evaluate_split_option_selects_samples_of_run(run_fit):
    result = run_fit("data.train_size=500")
    val_summary = run_evaluate_json(result.folder, "--split", "val")
    assert (val_summary["accuracy"], val_summary["examples"]) == (result.val_accuracy, 100)
    train_summary = run_evaluate_json(result.folder, "--split", "train")
    assert train_summary["accuracy"] > 0.99
    assert train_summary["examples"] == 500


def test_evaluate_missing_validation_split_raises(run_fit):
    trained_model = load_model(run_fit("data.val_size=0", "trainer.epochs=1").folder)
    with pytest.raises(UserError, match="no validation images"):
        evaluate(trained_model, split="val")
