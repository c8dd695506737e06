"""The documented names, on which users' programs and stored runs depend. Names may be added, but never removed."""

import csv
import inspect
import json
import re
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

import mnist_torch
from mnist_torch.config.catalog import list_config_groups
from mnist_torch.config.compose import compose_request
from mnist_torch.manual import network
from mnist_torch.models import ARCHITECTURES
from tests.helpers import networks
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import load_events
from tests.helpers.processes import REPOSITORY, run_cli, run_cli_ok
from tests.helpers.runs import TINY_CNN
from tests.helpers.steps import build_seeded_model

METRIC_KEYS = (
    "test_accuracy test_loss val_accuracy train_examples val_examples test_examples lr steps best_step stopped_early "
    "train_seconds device data_checksums val_checksum init_checksum code"
)
HISTORY_COLUMNS = "step epoch train_loss train_accuracy val_loss val_accuracy lr train_seconds"
PREDICTION_KEYS = "label text confidence runner_up runner_up_confidence sure characters"
EVALUATION_KEYS = "model data split examples accuracy accuracy_interval balanced_accuracy loss classes confusion"
CHARACTER_KEYS = "label confidence box"
COMMAND_OPTIONS = {
    "train": "-m --cfg --config-dir --config-name",
    "evaluate": (
        "--split --report --ensemble --net --normalize --json --data-root --device --batch-size --label --size "
        "--pixel-range --activation"
    ),
    "predict": "--preview --json --csv --force --ensemble --net --normalize --device --label --size --pixel-range",
    "draw": "--port",
    "export": "--force --net --activation",
    "compare": "--plot --gradients --json --baseline --format",
    "gradcheck": "",
    "completion": "bash zsh",
}
CONFIG_GROUP_CHOICES = {
    "model": "softmax mlp cnn cnn_small cnn_large cnn_baseline custom",
    "experiment": "tutorial mlp_fast cnn_fast cnn_fast_gpu mlp_best cnn_best",
    "data": "mnist fashion kmnist qmnist emnist custom",
    "optimizer": "sgd plain_sgd adam adamw muon torch",
    "launcher": "joblib slurm slurm_local",
    "search": "optuna",
}


def assert_contains_names(actual, expected):
    """Assert that the iterable `actual` contains each of the space-separated names in `expected`."""
    assert set(expected.split()) - set(actual) == set()


def assert_has_attributes(value, expected):
    assert [name for name in expected.split() if not hasattr(value, name)] == []


def read_csv_header(path):
    with Path(path).open(newline="") as file:
        return next(csv.reader(file))


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "seven.png"
    Image.fromarray(load_mnist_subset()[2][0]).save(path)
    return path


# Python


def test_package_exports_the_documented_names():
    expected = "fit sweep load_model classify check_gradients IdxDataset load_mnist UserError StopTraining"
    assert_contains_names(mnist_torch.__all__, expected)
    assert_has_attributes(mnist_torch, expected)
    assert issubclass(mnist_torch.UserError, Exception)
    assert issubclass(mnist_torch.StopTraining, Exception)


@pytest.mark.parametrize(
    ("name", "positional_names", "defaults"),
    [
        (
            "fit",
            ["overrides"],
            dict.fromkeys(["model", "optimizer", "loss", "transform", "scheduler", "data", "test", "callback"])
            | {"quiet": False},
        ),
        ("sweep", ["overrides"], {}),
        ("load_model", ["path", "net"], {"net": None, "normalize": None, "activation": None}),
        ("classify", ["model", "picture"], {}),
        ("check_gradients", ["function", "hidden"], {"hidden": ()}),
        (
            "IdxDataset",
            ["root", "train", "transform"],
            {"root": None, "train": True, "transform": None, "name": "mnist", "split": None},
        ),
        (
            "load_mnist",
            ["normalize", "flatten", "one_hot_label"],
            {"normalize": True, "flatten": True, "one_hot_label": False},
        ),
    ],
)
def test_signature_has_the_documented_parameters(name, positional_names, defaults):
    parameters = inspect.signature(getattr(mnist_torch, name)).parameters
    positional = [key for key, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    assert positional[: len(positional_names)] == positional_names
    assert {key: parameters[key].default for key in defaults} == defaults


def test_sweep_accepts_the_arguments_of_fit_and_returns_a_list():
    images, labels, test_images, test_labels = load_mnist_subset(100, 20)
    results = mnist_torch.sweep(
        overrides=["trainer.epochs=1"],
        model=networks.Small,
        optimizer=networks.Lion,
        loss=networks.focal,
        data=(images, labels),
        test=(test_images, test_labels),
        transform=lambda images, labels: (images, labels),
        scheduler=lambda optimizer, total_steps: torch.optim.lr_scheduler.StepLR(optimizer, total_steps),
        callback=lambda row, model: None,
        quiet=True,
    )
    assert isinstance(results, list)
    [result] = results
    assert result.folder.name == "0"
    assert result.folder.parent.match("outputs/*_sweep")
    with np.load(result.folder / "fit-data.npz") as snapshot:
        assert_contains_names(snapshot, "x_train y_train x_test y_test classes")
    for format in ("markdown", "csv", "latex"):
        assert results.compare(baseline=None, format=format)
    assert results.compare() == results.compare(format="markdown")


def test_fit_result_has_the_documented_attributes(softmax_run):
    assert_has_attributes(softmax_run, f"folder model classes history probabilities {METRIC_KEYS}")
    assert_contains_names(softmax_run.history[0], HISTORY_COLUMNS)


def test_loaded_model_has_the_documented_attributes(softmax_run):
    loaded = mnist_torch.load_model(softmax_run.folder).to("cpu")
    assert isinstance(loaded.model, nn.Module)
    assert loaded.classes == list("0123456789")
    assert loaded.probabilities(images=load_mnist_subset()[2][:2]).shape == (2, 10)


def test_result_and_loaded_model_have_the_documented_methods(softmax_run):
    for model in (softmax_run, mnist_torch.load_model(softmax_run.folder)):
        assert_has_attributes(model, "plot_curves plot_confusion_matrix plot_errors plot_weights")
        assert_contains_names(model.evaluate(data=None, split="test", transform=None), EVALUATION_KEYS)


def test_gradient_report_has_the_documented_attributes():
    assert_has_attributes(mnist_torch.check_gradients(network.compute_gradients), "ok errors")


def test_classify_accepts_each_model_argument_and_returns_the_json_keys(softmax_run, image_path):
    for model in (softmax_run, softmax_run.model, mnist_torch.load_model(softmax_run.folder), softmax_run.folder):
        prediction = mnist_torch.classify(model, picture=image_path)
        assert_has_attributes(prediction, f"{PREDICTION_KEYS} rejected_regions")
        assert_has_attributes(prediction.characters[0], CHARACTER_KEYS)


def test_idx_dataset_has_the_documented_attributes():
    dataset = mnist_torch.IdxDataset(train=False)
    assert_has_attributes(dataset, "data targets classes")
    _, label = dataset[0]
    assert (len(dataset), label) == (10_000, 7)


def test_registered_architecture_receives_image_size_class_count_and_settings(run_fit, monkeypatch):
    calls = []

    def build_network(image_size, class_count, **settings):
        calls.append((tuple(image_size), class_count, settings["hidden"]))
        return networks.Small()

    assert_contains_names(ARCHITECTURES, "dense cnn")
    monkeypatch.setitem(ARCHITECTURES, "registered", build_network)
    run_fit("model=mlp", "model.architecture=registered", "model.hidden=[5]", "trainer.epochs=1")
    assert calls[0] == ((28, 28), 10, [5])


def test_manual_forward_takes_weights_and_x():
    weights = {"W1": np.zeros((784, 10)), "b1": np.zeros(10)}
    assert network.forward(weights=weights, x=np.zeros((2, 784))).shape == (2, 10)


# Commands and scripts


@pytest.mark.parametrize(("command", "options"), COMMAND_OPTIONS.items(), ids=COMMAND_OPTIONS)
def test_command_help_lists_the_documented_options(command, options):
    for output in (run_cli_ok(command, "--help"), run_cli_ok("__main__", command, "--help")):
        assert_contains_names(re.findall(r"[\w-]+", output), f"{command} {options}")


def test_project_has_the_documented_scripts_and_extras():
    script_names = [path.name for path in (REPOSITORY / "scripts").iterdir()]
    assert_contains_names(script_names, "train test benchmark check_gpu minimal.py")
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert_contains_names(project["scripts"], "mnist-torch")
    assert_contains_names(project["optional-dependencies"], "onnx parquet sweeps")


# Settings


@pytest.mark.parametrize(("group", "choices"), CONFIG_GROUP_CHOICES.items(), ids=CONFIG_GROUP_CHOICES)
def test_config_group_has_the_documented_choices(group, choices):
    assert_contains_names(list_config_groups()[group], choices)


def test_config_has_the_documented_keys():
    config = compose_request(["model=cnn"]).config.to_dict()
    assert_contains_names(config, "name seed resume init")
    assert_contains_names(
        config["model"],
        "architecture hidden dropout widths kernels strides pools crop fixed_first average activation init normalize",
    )
    assert_contains_names(
        config["data"],
        "name root size pixel_range handwriting val_size train_size folds fold shuffle label split augment",
    )
    assert_contains_names(config["data"]["augment"], "rotate shear scale shift bend hooks drawn")
    assert_contains_names(config["optimizer"], "name lr momentum weight_decay betas adamw_share")
    assert_contains_names(
        config["trainer"],
        "epochs min_steps batch_size warmup hold favour_hard keep_statistics label_smoothing undistorted patience "
        "keep_last compile cuda_graph schedule device precision grad_clip_norm ema_decay class_weights",
    )
    assert_contains_names(compose_request(["model=mlp"]).config.model, "architecture hidden bias")
    assert_contains_names(compose_request(["model=custom", "model._target_=nets.LeNet"]).config.model, "_target_")


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("model.activation", "sigmoid tanh relu gelu silu"),
        ("model.init", "default zeros xavier he 0.1"),
        ("model.normalize", "none center standardize"),
        ("trainer.schedule", "constant linear cosine"),
    ],
)
def test_config_key_accepts_the_documented_values(key, values):
    for value in values.split():
        build_seeded_model("model=mlp", f"{key}={value}")


# Output files and keys


def test_run_directory_has_the_documented_files_and_keys(softmax_run):
    directory = softmax_run.folder
    for pattern in (".hydra/config.yaml", ".hydra/overrides.yaml", "events.out.tfevents.*", "validation", "best.pt"):
        assert list(directory.glob(pattern)), pattern
    assert_contains_names(json.loads((directory / "metrics.json").read_text()), METRIC_KEYS)
    assert_contains_names(read_csv_header(directory / "history.csv"), HISTORY_COLUMNS)


def test_event_files_have_the_documented_tags(softmax_run):
    tags = load_events(softmax_run.folder).Tags()["tensors"]
    assert_contains_names(
        tags,
        "curves/accuracy curves/loss train/loss train/accuracy train/lr val/loss val/accuracy test/accuracy "
        "train/gradient_norm/layers.0.weight",
    )
    assert_contains_names(
        load_events(softmax_run.folder / "validation").Tags()["tensors"], "curves/accuracy curves/loss"
    )


def test_checkpoint_has_the_stored_keys(run_fit):
    result = run_fit(*TINY_CNN, "trainer.epochs=1", "trainer.batch_size=32", "trainer.favour_hard=0.25")
    checkpoint = torch.load(result.folder / "last.pt", weights_only=True)
    assert_contains_names(
        checkpoint,
        "format model step blueprint temperature data trial code init_checksum config choices overrides training",
    )
    assert {key.split(".")[1] for key in checkpoint["model"]} == {"convolutions", "head"}
    assert_contains_names(checkpoint["blueprint"], "settings image_size classes mean std new_head")

    data = checkpoint["data"]
    assert_contains_names(
        data, "name split root val_size checksums background framing pixel_range roles trained_on validated_on"
    )
    assert_contains_names(data["framing"], "handwriting extent centred_by_mass pen symbols")
    assert data["roles"].bincount().tolist() == [0, result.train_examples, result.val_examples]

    training = checkpoint["training"]
    assert_contains_names(training, "optimizer random progress hard")
    assert_contains_names(training["optimizer"], "velocity mean square steps")
    assert_contains_names(training["hard"], "losses rows weights seen round")
    assert_contains_names(
        training["progress"],
        "step train_seconds history best validations_without_gain temperature losses accuracies lr",
    )
    assert_contains_names(training["progress"]["best"], "step model temperature val_accuracy trial")


def test_evaluate_json_has_the_documented_keys(softmax_run):
    summary = json.loads(run_cli_ok("evaluate", softmax_run.folder, "--json"))
    assert_contains_names(summary, EVALUATION_KEYS)


@pytest.mark.slow
def test_evaluate_report_has_the_documented_files(softmax_run, tmp_path):
    run_cli_ok("evaluate", softmax_run.folder, "--split", "train", "--report")
    assert_contains_names(
        [path.name for path in (tmp_path / "report").iterdir()],
        "curves.png confusion.png mistakes.png weights.png wrong_labels.csv wrong_labels.png",
    )
    assert_contains_names(read_csv_header("report/wrong_labels.csv"), "place")


def test_predict_on_an_image_has_the_documented_keys_and_columns(softmax_run, image_path):
    Path("empty.png").touch()
    result = run_cli("predict", softmax_run.folder, image_path, "empty.png", "--json", "--csv", "predictions.csv")
    prediction, failure = json.loads(result.stdout)
    assert result.returncode == 1
    assert_contains_names(prediction, f"path {PREDICTION_KEYS}")
    assert_contains_names(prediction["characters"][0], CHARACTER_KEYS)
    assert_contains_names(failure, "path error")
    header = ",".join(read_csv_header("predictions.csv"))
    assert header == "path,label,confidence,runner_up,runner_up_confidence,error,sure"


def test_predict_on_an_array_has_the_documented_keys_and_columns(softmax_run):
    np.save("images.npy", load_mnist_subset()[2][:3])
    predictions = json.loads(run_cli_ok("predict", softmax_run.folder, "images.npy", "--json", "--csv", "labels.csv"))
    assert_contains_names(predictions[0], "path row label confidence runner_up runner_up_confidence sure")
    assert read_csv_header("labels.csv") == ["ImageId", "Label"]


def test_compare_json_has_the_documented_keys(softmax_run):
    [group] = json.loads(run_cli_ok("compare", softmax_run.folder, "--json"))
    assert_contains_names(group, "name ranking overrides runs folders")
    for metric in ("val_accuracy", "test_accuracy", "train_seconds"):
        assert_contains_names(group, f"{metric}_mean {metric}_std")


def test_export_npz_has_the_documented_arrays_and_comment(softmax_run):
    run_cli_ok("export", softmax_run.folder, "weights.npz")
    with np.load("weights.npz") as arrays:
        assert sorted(arrays) == ["W1", "b1"]
    with zipfile.ZipFile("weights.npz") as archive:
        assert_contains_names(json.loads(archive.comment), "image_size classes data temperature")


@pytest.mark.slow
def test_export_onnx_has_the_documented_input_output_and_metadata(softmax_run):
    run_cli_ok("export", softmax_run.folder, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert [node.name for node in session.get_inputs()] == ["images"]
    assert [node.name for node in session.get_outputs()] == ["logits"]
    assert_contains_names(session.get_modelmeta().custom_metadata_map, "classes")
