"""The `export` command, to ONNX and to NumPy weights."""

import sys

import numpy as np
import onnxruntime
import pytest

from mnist_torch import load_model
from mnist_torch.inference.evaluation import evaluate
from mnist_torch.manual import network
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset
from tests.helpers.processes import REPOSITORY, get_error_line, run_cli, run_cli_ok, run_cli_process
from tests.helpers.runs import TINY_CNN


@pytest.mark.slow
def test_export_onnx_cnn_matches_torch_on_test_set(cnn_run, tmp_path):
    # A subprocess, because the exporter's libraries write to stderr when they are first imported.
    result = run_cli_process("export", cnn_run.folder, "out/model.onnx")
    assert (result.returncode, result.stderr) == (0, "")
    [onnx_path] = (tmp_path / "out").iterdir()

    session = onnxruntime.InferenceSession(onnx_path)
    batches = np.split(load_mnist_arrays()[2][:, None] / np.float32(255), [1, 5000])
    logits = np.concatenate([session.run(["logits"], {"images": batch})[0] for batch in batches])
    expected = evaluate(load_model(cnn_run.folder)).result
    np.testing.assert_allclose(logits, expected.logits, atol=1e-4)
    np.testing.assert_array_equal(logits.argmax(1), expected.predictions)
    for local_path in (REPOSITORY, sys.prefix, cnn_run.folder):
        assert str(local_path).encode() not in onnx_path.read_bytes()


@pytest.mark.slow
def test_export_onnx_relu_mlp_matches_test_accuracy(run_fit):
    result = run_fit("model=mlp", "model.activation=relu", "trainer.epochs=2")
    run_cli_ok("export", result.folder, "model.onnx")
    *_, images, labels = load_mnist_subset()
    [logits] = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images[:, None] / np.float32(255)})
    assert (logits.argmax(1) == labels).mean() == result.test_accuracy


@pytest.mark.parametrize(
    "overrides", [["model=softmax", "model.bias=false"], ["model=mlp", "model.normalize=standardize"]], ids=" ".join
)
def test_export_npz_dense_model_matches_test_accuracy(run_fit, small_dataset_overrides, tmp_path, overrides):
    result = run_fit(*overrides, "trainer.epochs=10")
    run_cli_ok("export", result.folder, "model.npz")
    *_, images, labels = load_mnist_subset()
    with np.load("model.npz") as archive:
        logits = network.forward(dict(archive), images.reshape(-1, 784) / 255)
    assert (logits.argmax(1) == labels).mean() == result.test_accuracy

    data_root = small_dataset_overrides[0].removeprefix("data.root=")
    assert evaluate(load_model("model.npz"), data_root).result.accuracy == result.test_accuracy
    assert data_root.encode() not in (tmp_path / "model.npz").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [TINY_CNN, ["model=mlp", "model.activation=tanh"]], ids=["cnn", "tanh"])
def test_export_npz_unsupported_model_suggests_onnx(run_fit, tmp_path, overrides):
    result = run_fit(*overrides, "trainer.epochs=1")
    assert "export to ONNX" in get_error_line(run_cli("export", result.folder, "model.npz"))
    assert not (tmp_path / "model.npz").exists()


def test_export_existing_file_requires_force(softmax_run, tmp_path):
    output_path = tmp_path / "model.npz"
    output_path.write_text("existing content")
    assert "--force" in get_error_line(run_cli("export", softmax_run.folder, output_path))
    assert output_path.read_text() == "existing content"
    run_cli_ok("export", softmax_run.folder, output_path, "--force")
    assert load_model(output_path).preset == "softmax"
