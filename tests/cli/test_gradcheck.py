import re
import subprocess
import sys

import numpy as np
import pytest

from mnist_torch.manual import jacobians
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import build_environment, get_error_line, run_cli, run_cli_ok


@pytest.mark.slow
def test_gradcheck_no_arguments_passes_softmax_and_mlp():
    assert run_cli_ok("gradcheck").count(" ok") == 2 + 6


def test_gradcheck_all_ones_bias_jacobian_fails_only_bias(monkeypatch):
    monkeypatch.setattr(jacobians, "dh_db", lambda class_count: np.ones((class_count, class_count)))
    result = run_cli("gradcheck", "softmax")
    assert result.returncode == 1
    statuses = {line.split()[0]: line.split()[-1] for line in result.stdout.splitlines() if line.strip()}
    assert statuses["W1"] == "ok"
    assert statuses["b1"] == "DISAGREES"


@pytest.mark.parametrize(
    ("arguments", "model_name", "parameter_count"),
    [
        ("cnn", "cnn", 11),
        ("experiment=cnn_fast seed=3", "cnn_small", 8),
        ("cnn model=cnn_small model.dropout=0.3", "cnn_small", 8),
        ("mlp model.hidden=[20,20,20] model.activation=tanh", "mlp", 8),
    ],
)
def test_gradcheck_train_overrides_select_model(arguments, model_name, parameter_count, small_dataset_overrides):
    output = run_cli_ok("gradcheck", *arguments.split(), *small_dataset_overrides)
    assert output.startswith(f"{model_name}:")
    assert output.count(" ok") == parameter_count
    assert "too small" not in output


def test_gradcheck_few_small_images_checks_adjusted_model():
    images, labels, *_ = load_mnist_subset(train_count=20)
    np.savez("custom.npz", images=images[:, 4:25:3, 4:24:4], labels=labels % 3)
    output = run_cli_ok("gradcheck", "cnn", "data=custom", "data.root=custom.npz")
    assert "on 20 images" in output
    assert re.search(r"^W1 +\(4, 4, 1, 16\).* ok$.*^b5 +\(3,\)", output, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("model=custom", "model: expected a built-in model"),
        ("init=outputs/run", "init: expected null, got .*remove init="),
        ("resume=outputs/run", "resume: expected null, got .*remove resume="),
        ("model.activation=step", "model.activation: expected one of .*, got step"),
        ("model.activation=elu", "which have a NumPy derivation, got elu"),
        ("model.widths=[8]", "write model=cnn"),
    ],
)
def test_gradcheck_unsupported_override_prints_error(override, expected_message, small_dataset_overrides):
    assert re.search(expected_message, get_error_line(run_cli("gradcheck", override, *small_dataset_overrides)))


def test_gradcheck_bare_preset_name_suggests_override_syntax():
    result = run_cli("gradcheck", "cnn_fast")
    assert result.returncode == 2
    assert "experiment=NAME" in result.stderr


@pytest.mark.slow
def test_manual_compare_and_gradcheck_parser_do_not_import_torch():
    script = (
        "from mnist_torch.manual import activations, convolution, finite_differences, jacobians;"
        "from mnist_torch import compare, gradcheck;"
        "gradcheck.build_parser();"
        "import sys; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], env=build_environment()).returncode == 0
