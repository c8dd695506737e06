"""A user's `nn.Module`, passed to `fit` as `model` or named by `model._target_`."""

import copy
import json
import shlex
import signal
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.utils import prune

from mnist_torch import UserError, fit, load_model
from mnist_torch.runs.directory import RunDirectory
from tests.helpers import networks
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import (
    get_error_line,
    run_cli,
    run_cli_ok,
    signal_when_paused,
    start_cli_process,
    wait_for_process,
)
from tests.helpers.runs import has_same_weights


def assert_reload_matches(result, network):
    """Assert that `load_model` with `network` gives exactly the probabilities of `result`."""
    images = load_mnist_subset()[2]
    actual = load_model(result.folder, network).probabilities(images)
    np.testing.assert_array_equal(actual, result.probabilities(images))


@pytest.mark.slow
def test_model_that_returns_log_probabilities_exceeds_85_percent(run_fit):
    assert run_fit("trainer.epochs=4", model=networks.ExampleNet).test_accuracy > 0.85


def test_module_instance_is_copied_and_keeps_its_frozen_layers_and_modes(run_fit):
    network = nn.Sequential(
        nn.Conv2d(1, 4, 5),
        nn.BatchNorm2d(4).eval(),
        nn.Flatten(),
        nn.LazyLinear(32),
        nn.BatchNorm1d(32, momentum=0.01),
        nn.LazyLinear(10),
    )
    network[:2].requires_grad_(False)
    frozen_state = copy.deepcopy(network[:2].state_dict())
    result = run_fit("trainer.epochs=2", model=network)
    trained = result.model.net
    torch.testing.assert_close(network[:2].state_dict(), frozen_state, rtol=0, atol=0)
    torch.testing.assert_close(trained[:2].state_dict(), frozen_state, rtol=0, atol=0)
    assert (network[3].has_uninitialized_params(), network[4].num_batches_tracked) == (True, 0)
    assert (trained[4].momentum, trained[4].num_batches_tracked) == (0.01, result.best_step)
    assert_reload_matches(result, network)


MODEL_FACTORIES = {
    "flat_input": lambda: nn.Sequential(nn.Linear(784, 10)),
    "lazy": lambda: nn.Sequential(nn.LazyConv2d(4, 5), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(10)),
    "weight_norm": lambda: nn.Sequential(nn.Flatten(), nn.utils.parametrizations.weight_norm(nn.Linear(784, 10))),
    "pruned": lambda: nn.Sequential(nn.Flatten(), prune.l1_unstructured(nn.Linear(784, 10), "weight", 0.1)),
    "float64_eval_mode": lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10)).double().eval(),
    "partial": partial(networks.Small, width=16),
}


@pytest.mark.parametrize("factory", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
@pytest.mark.slow
def test_model_factory_is_called_after_seeding(run_fit, factory):
    first, second = run_fit("trainer.epochs=5", model=factory), run_fit("trainer.epochs=5", model=factory)
    assert has_same_weights(first.folder / "last.pt", second.folder / "last.pt")
    assert first.test_accuracy > 0.7
    assert first.code == second.code


@pytest.mark.slow
def test_pretrained_module_is_not_validated_on_its_training_samples(run_fit, capsys):
    parent = run_fit("data.val_size=30", model=networks.Small)
    known_network = copy.deepcopy(parent.model.net).requires_grad_(False)
    known_network.layers[-1] = nn.Linear(32, 10)
    assert run_fit("trainer.epochs=1", "data.val_size=100", model=known_network).val_examples == 30

    unknown_network = copy.deepcopy(parent.model.net)
    for parameter in unknown_network.parameters():
        parameter.data *= 1.01
    assert run_fit("trainer.epochs=1", model=unknown_network).val_accuracy is None
    assert "no validation" in capsys.readouterr().err

    with pytest.raises(UserError, match="init="):
        run_fit(model=parent.model)
    assert run_fit("trainer.epochs=1", f"init={parent.folder}", model=networks.Small).val_examples == 30


def test_model_with_matching_weights_but_other_outputs_is_rejected(run_fit, capsys):
    class Negating(networks.Small):
        def forward(self, x):
            return self.layers(-x)

    run_directory = run_fit("trainer.epochs=2", model=networks.Small).folder
    with pytest.raises(UserError, match="Negating does not compute what"):
        load_model(run_directory, Negating)
    with pytest.raises(UserError, match="Negating does not compute what"):
        fit([f"resume={run_directory}"], model=Negating)
    # A class of the same name may be an edited version, so it only causes a warning.
    load_model(run_directory, type("Small", (Negating,), {}))
    assert "Its code may have changed" in capsys.readouterr().err


def test_model_with_a_random_attribute_reloads_with_the_runs_seed(run_fit):
    class Permuting(networks.Small):
        def __init__(self):
            super().__init__()
            self.order = torch.randperm(784)

        def forward(self, x):
            return self.layers(x.flatten(1)[:, self.order])

    assert_reload_matches(run_fit("trainer.epochs=2", "seed=5", model=Permuting), Permuting)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon", "torch"])
@pytest.mark.slow
def test_unused_layer_is_not_updated_by_weight_decay(run_fit, optimizer):
    network = networks.Small()
    network.unused = nn.Sequential(nn.Linear(9, 9), nn.Linear(9, 9))
    result = run_fit("trainer.epochs=1", f"optimizer={optimizer}", "optimizer.weight_decay=1", model=network)
    torch.testing.assert_close(result.model.net.unused.state_dict(), network.unused.state_dict(), rtol=0, atol=0)
    # Sharing the unused layer with a trained model does not make `network` count as pretrained.
    assert run_fit("trainer.epochs=1", model=network).init_checksum is None


def test_model_that_squeezes_the_batch_and_has_extra_state_trains_and_reloads(run_fit):
    class RowGru(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.output = nn.GRU(28, 8, batch_first=True), nn.Linear(8, 10)

        def forward(self, x):
            return self.output(self.rnn(x.squeeze())[0][:, -1])

        def get_extra_state(self):
            return {"version": 1}

        def set_extra_state(self, state):
            assert state == {"version": 1}

    first, second = (run_fit("trainer.epochs=1", f"seed={seed}", model=RowGru) for seed in (0, 1))
    loaded, images = load_model(first.folder, RowGru), load_mnist_subset()[2]
    np.testing.assert_allclose(loaded.probabilities(images[:1]), loaded.probabilities(images)[:1], atol=1e-6)
    assert first.code == second.code


@pytest.mark.slow
def test_commands_import_a_custom_model_only_when_it_is_named(small_dataset_overrides, tmp_path):
    import_marker = Path("imported")
    Path("nets.py").write_text(Path(networks.__file__).read_text() + f"\nopen('{import_marker}', 'w').close()")
    model_overrides = ["model=custom", "model._target_=nets.LeNet"]
    overrides = [*small_dataset_overrides, *model_overrides, "+model.width=32", "trainer.epochs=15"]
    process = start_cli_process("train", *overrides, "hydra.run.dir=run", pause_at_step=20)
    signal_when_paused(process, signal.SIGINT)
    resume_command = wait_for_process(process).stdout.splitlines()[-1]
    resume_arguments = shlex.split(resume_command)[3:]  # after `python -m mnist_torch.train`

    import_marker.unlink()
    _, _, images, labels = load_mnist_subset()
    Image.fromarray(images[0]).save("seven.png")
    commands = [
        ["evaluate", "run", "--json", "--report"],
        ["predict", "run", "seven.png"],
        ["export", "run", "model.onnx"],
    ]
    for command in [*commands, ["train", "resume=run"], ["train", "init=run"]]:
        error_line = get_error_line(run_cli(*command))
        assert "--net nets.LeNet; for train, model=custom model._target_=nets.LeNet" in error_line
    assert not import_marker.exists()

    run_cli_ok("train", *resume_arguments)
    assert import_marker.exists()
    evaluate_output, predict_output, _ = (run_cli_ok(*command, "--net", "nets.LeNet") for command in commands)
    accuracy = RunDirectory(tmp_path / "run").read_metrics()["test_accuracy"]
    [logits] = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images[:, None] / np.float32(255)})
    assert json.loads(evaluate_output)["accuracy"] == (logits.argmax(1) == labels).mean() == accuracy > 0.9
    assert predict_output.startswith("seven.png: 7")
    assert "width=32" in run_cli_ok("train", "init=run", *model_overrides, "trainer.epochs=1")
    assert "do not match the provided network" in get_error_line(run_cli("evaluate", "run", "--net", "nets.Small"))
