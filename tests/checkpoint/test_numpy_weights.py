"""Loading `.npz` and pickled weights that other programs have saved."""

import functools
import pickle

import numpy as np
import pytest

from mnist_torch import UserError, fit, load_model
from mnist_torch.checkpoint.numpy_weights import convert_dense_tensors
from mnist_torch.inference.evaluation import evaluate
from mnist_torch.manual import network
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset
from tests.helpers.processes import run_cli, run_cli_ok

# W2 is square, so its shape does not tell its layout.
DENSE_OVERRIDES = [
    "model=mlp",
    "model.hidden=[24,24]",
    "model.normalize=none",
    "data.augment=false",
    "trainer.epochs=2",
    "optimizer.lr=0.02",
]
# A function (name, array) -> (name, array) that converts from the exported layout, and the shape of W to report.
LAYOUTS = {
    "exported": (lambda name, array: (name, array), "(in, out)"),
    "row_vector_biases": (lambda name, array: (name.lower(), np.atleast_2d(array)), "(in, out)"),
    "all_transposed": (lambda name, array: (name.lower(), np.atleast_2d(array).T), "(out, in)"),
    "square_transposed": (lambda name, array: (name, array.T if name == "W2" else array), "(out, in)"),
    "zero_based_names": (lambda name, array: (f"{name[0]}_{int(name[1]) - 1}", array), "(in, out)"),
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train_dense_network(tmp_path_factory):
    """A cached function (activation, *overrides) -> the arrays W1, b1, ... and their test accuracy."""

    @functools.cache
    def train_network(activation, *overrides):
        run_directory = tmp_path_factory.mktemp("dense")
        result = fit([*DENSE_OVERRIDES, f"model.activation={activation}", f"hydra.run.dir={run_directory}", *overrides])
        return convert_dense_tensors(result.model.net.state_dict()), result.test_accuracy

    return train_network


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_load_npz_infers_and_reports_activation_and_layout(train_dense_network, capsys, activation, layout):
    weights, expected_accuracy = train_dense_network(activation)
    convert_array, expected_shape = LAYOUTS[layout]
    np.savez("net.npz", **dict(convert_array(name, array) for name, array in weights.items()))

    assert evaluate(load_model("net.npz")).result.accuracy == expected_accuracy
    assert f"a {activation} network with W shaped {expected_shape}, on pixels in [0, 1]" in capsys.readouterr().err


@pytest.mark.parametrize("activation", ["relu", "leaky_relu:0.2", "tanh,relu"])
def test_evaluate_npz_unverifiable_activation_requires_option(train_dense_network, activation):
    weights, expected_accuracy = train_dense_network(f"[{activation}]" if "," in activation else activation)
    np.savez("net.npz", **weights)

    with pytest.raises(UserError, match=r"Add --activation.*with init=, model\.activation="):
        load_model("net.npz")
    assert f"accuracy {expected_accuracy:.2%}" in run_cli_ok("evaluate", "net.npz", "--activation", activation)


def test_fit_init_npz_takes_model_activation(train_dense_network):
    weights, expected_accuracy = train_dense_network("[tanh,relu]")
    np.savez("net.npz", **weights)

    result = fit(["init=net.npz", "model.activation=[tanh,relu]", "trainer.epochs=0.01", "optimizer.lr=0"])
    assert result.test_accuracy == expected_accuracy


def test_load_npz_infers_and_reports_pixel_scale(train_dense_network, capsys):
    weights, expected_accuracy = train_dense_network("sigmoid")
    np.savez("net.npz", **weights | {"W1": weights["W1"] / 255})

    assert evaluate(load_model("net.npz")).result.accuracy == pytest.approx(expected_accuracy, abs=2e-4)
    assert "pixels in [0, 255]" in capsys.readouterr().err


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_load_pickle_matches_numpy_logits(train_dense_network, tmp_path, protocol):
    float64_weights, _ = train_dense_network("sigmoid")
    weights = {name: array.astype(np.float32) for name, array in float64_weights.items()}
    (tmp_path / "net.pkl").write_bytes(pickle.dumps(weights, protocol))
    test_images = load_mnist_arrays()[2]
    expected_logits = network.forward(weights, test_images.reshape(-1, 784) / 255)

    np.testing.assert_allclose(evaluate(load_model("net.pkl")).result.logits, expected_logits, atol=1e-3)


def test_load_npz_trained_on_custom_data_infers_from_that_data(train_dense_network, tmp_path):
    train_images, train_labels, test_images, test_labels = load_mnist_subset(6000)
    data_root = write_idx_dataset(tmp_path / "custom", [train_images, 9 - train_labels, test_images, 9 - test_labels])
    data_overrides = ["data=custom", f"data.root={data_root}"]
    weights, expected_accuracy = train_dense_network("relu", *data_overrides, "trainer.epochs=10")
    np.savez("net.npz", **weights)

    assert "--data-root" in run_cli("evaluate", "net.npz").stderr
    assert f"accuracy {expected_accuracy:.2%}" in run_cli_ok(
        "evaluate", "net.npz", "--data-root", data_root, "--activation", "relu"
    )
    fine_tuned = fit(["init=net.npz", *data_overrides, "model.activation=relu", "trainer.epochs=1", "optimizer.lr=0"])
    assert (fine_tuned.test_accuracy, fine_tuned.val_accuracy) == (expected_accuracy, None)
