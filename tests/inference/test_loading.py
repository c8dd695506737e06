"""`load_model` on invalid files."""

import os
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch

from mnist_torch import UserError, load_model

MARKER_DIRECTORY = "code-was-executed"
UNKNOWN_ARCHITECTURE_SPEC = {"settings": {"architecture": "os.system"}, "image_size": (1, 1), "classes": []}


class CreatesMarkerWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, (MARKER_DIRECTORY,)


@pytest.fixture
def checkpoint_path(softmax_run):
    return softmax_run.folder / "best.pt"


def assert_rejected(path, expected_cause):
    """Assert that the error names the file and the cause, and that no code from the file was executed."""
    with pytest.raises(UserError, match=f"^{path.name}:? .*{expected_cause}"):
        load_model(path.name)
    assert not path.with_name(MARKER_DIRECTORY).exists()


@pytest.mark.parametrize(
    ("file_name", "content", "expected_cause"),
    [
        pytest.param("model.pkl", pickle.dumps({"W1": CreatesMarkerWhenUnpickled()}), "only NumPy arrays", id="code"),
        pytest.param("model.pkl", pickle.dumps({"W1": np.zeros((784, 10))})[:-9], "truncated", id="truncated"),
        pytest.param("model.txt", b"hello", "not a mnist_torch", id="text"),
        pytest.param("model.onnx", b"\x08\x0a", "is an ONNX file", id="onnx"),
        pytest.param("model.mat", b"MATLAB 5.0 MAT-file", "is a MATLAB file", id="matlab"),
        pytest.param("model.pt", b"", "truncated", id="empty"),
    ],
)
def test_load_model_invalid_file_raises(tmp_path, file_name, content, expected_cause):
    (tmp_path / file_name).write_bytes(content)
    assert_rejected(tmp_path / file_name, expected_cause)


@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        pytest.param({"format": 1, "model": CreatesMarkerWhenUnpickled()}, "not a mnist_torch", id="code"),
        pytest.param(torch.nn.Linear(2, 2).state_dict(), "bare state dict.*--net", id="state dict"),
        pytest.param(torch.nn.Linear(2, 2), "never runs code.*state_dict", id="module"),
        pytest.param([1], "not a mnist_torch", id="list"),
    ],
)
def test_load_model_other_torch_file_raises(tmp_path, content, expected_cause):
    torch.save(content, tmp_path / "model.pt")
    assert_rejected(tmp_path / "model.pt", expected_cause)


@pytest.mark.parametrize(
    ("arrays", "expected_cause"),
    [
        ({"W1": np.array([CreatesMarkerWhenUnpickled()]), "b1": np.zeros(1)}, "not a weights file"),
        ({"W1": np.ones((30, 1, 5, 5)), "b1": np.ones(30)}, "convolutional.*--net"),
        ({"kernel": np.ones(3)}, "holds kernel: expected"),
        ({"W1": np.ones((64, 10)), "b1": np.ones(10)}, "has 64 inputs"),
        ({"W1": np.ones((784, 10)), "b1": np.ones(10)}, "could not infer"),
        ({"W1": np.zeros((10, 784)), "b1": np.zeros(9)}, "shapes do not match"),
        ({"W1": np.full((784, 10), np.nan), "b1": np.zeros(10)}, "not finite"),
    ],
)
def test_load_model_invalid_npz_raises(tmp_path, arrays, expected_cause):
    np.savez(tmp_path / "model.npz", **arrays)
    assert_rejected(tmp_path / "model.npz", expected_cause)


@pytest.mark.parametrize(
    ("changes", "expected_cause"),
    [
        ({"format": 2}, "newer format 2"),
        ({"model": {}}, "do not match"),
        ({"blueprint": UNKNOWN_ARCHITECTURE_SPEC}, "cannot build"),
    ],
)
def test_load_model_invalid_checkpoint_entry_raises(checkpoint_path, tmp_path, changes, expected_cause):
    torch.save(torch.load(checkpoint_path) | changes, tmp_path / "model.pt")
    assert_rejected(tmp_path / "model.pt", expected_cause)


def test_load_model_legacy_torch_format_names_the_format(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    assert_rejected(tmp_path / "model.pt", r"format from before 1\.6")


@pytest.mark.parametrize(
    ("widths", "activation", "expected_cause"),
    [
        ([784, 10], "relu", "no hidden layer"),
        ([784, 4, 10], ["relu", "tanh"], "one for each of the 1 hidden layers, got relu,tanh"),
        ([784, 4, 10], "leaky_relu", "leaky_relu:SLOPE, got leaky_relu"),
    ],
)
def test_load_model_invalid_activation_raises(widths, activation, expected_cause):
    arrays = {}
    for number, shape in enumerate(pairwise(widths), 1):
        arrays |= {f"W{number}": np.ones(shape), f"b{number}": np.ones(shape[1])}
    np.savez("model.npz", **arrays)
    with pytest.raises(UserError, match=f"^--activation.*{expected_cause}"):
        load_model("model.npz", activation=activation)


def test_load_model_truncated_checkpoint_raises(checkpoint_path, tmp_path):
    (tmp_path / "model.pt").write_bytes(checkpoint_path.read_bytes()[:-100])
    assert_rejected(tmp_path / "model.pt", "truncated")


def test_load_model_flipped_bit_raises(checkpoint_path, tmp_path):
    content = bytearray(checkpoint_path.read_bytes())
    content[len(content) // 2] ^= 1  # in the weights
    (tmp_path / "model.pt").write_bytes(content)
    assert_rejected(tmp_path / "model.pt", "damaged")


def test_load_model_missing_file_raises(tmp_path):
    assert_rejected(tmp_path / "model.pt", "does not exist")
