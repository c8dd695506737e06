"""The `model`, `optimizer`, `loss` and `callback` arguments of `fit`: validation, repeating a run, and resuming."""

import shutil
import signal
import subprocess
import sys

import pytest
import torch
from torch import nn

from mnist_torch import UserError, fit
from mnist_torch.runs.directory import RunDirectory
from tests.helpers import networks
from tests.helpers.events import read_scalars
from tests.helpers.processes import build_environment, signal_when_paused
from tests.helpers.runs import has_same_weights


def build_linear_network(*extra_layers):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10), *extra_layers)


@pytest.mark.parametrize(
    ("components", "pattern"),
    [
        ({"model": lambda: build_linear_network(nn.Linear(10, 5))}, r"\(B, 10\).*returns shape \(3, 5\)"),
        ({"model": lambda: nn.Sequential(nn.Flatten(1, 2), nn.LSTM(28, 10))}, "returns a tuple"),
        ({"model": lambda: nn.Conv2d(3, 10, 28)}, r"fails on a batch of images \(B, 1, 28, 28\)"),
        ({"model": nn.Linear}, "missing a required argument"),
        ({"model": lambda: 3}, "expected an nn.Module"),
        ({"model": "mlp"}, "model=mlp"),
        ({"model": build_linear_network().requires_grad_(False)}, "no parameters to train"),
        ({"optimizer": torch.optim.LBFGS}, "needs a closure"),
        ({"optimizer": lambda _: torch.optim.SGD(build_linear_network().parameters())}, "other parameters"),
        ({"optimizer": torch.optim.SGD(build_linear_network().parameters())}, "expected a function.*got a SGD"),
        ({"loss": nn.CrossEntropyLoss}, "Pass an instance"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "got shape"),
    ],
)
def test_invalid_component_raises_one_line(run_fit, components, pattern):
    with pytest.raises(UserError, match=pattern) as error:
        run_fit(**components)
    assert "\n" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "components"),
    [
        ("model.dropout=0.1", {"model": build_linear_network}),
        ("optimizer.lr=1", {"optimizer": networks.Lion}),
        ("trainer.label_smoothing=0.1", {"loss": networks.focal}),
    ],
)
def test_override_that_a_component_would_ignore_raises_with_its_key(run_fit, override, components):
    with pytest.raises(UserError, match=override.partition("=")[0]):
        run_fit(override, **components)


@pytest.mark.parametrize(("name", "component"), [("loss", networks.focal), ("optimizer", networks.Lion)])
@pytest.mark.slow
def test_repeating_a_run_from_its_config_requires_its_components(run_fit, name, component):
    original = run_fit("trainer.epochs=1", **{name: component})
    arguments = ["--config-dir", original.folder / ".hydra", "--config-name", "config"]
    with pytest.raises(UserError, match=f"Pass it to fit as {name}="):
        fit(arguments)
    repeated = fit(arguments, **{name: component})
    assert has_same_weights(repeated.folder / "last.pt", original.folder / "last.pt")


@pytest.mark.slow
def test_callback_receives_each_history_row_and_does_not_affect_training(run_fit, capsys):
    rows = []

    def record_row(row, model):
        rows.append(row)
        model.eval()(torch.rand(2, 1, 28, 28))  # changes both the mode and the random state

    result = run_fit("trainer.epochs=3", model=networks.Small, callback=record_row, quiet=True)
    assert tuple(capsys.readouterr()) == ("", "")
    assert rows == result.history == RunDirectory(result.folder).read_history()
    without_callback = run_fit("trainer.epochs=3", model=networks.Small)
    assert has_same_weights(result.folder / "last.pt", without_callback.folder / "last.pt")


@pytest.mark.slow
def test_run_with_custom_components_resumes_exactly_after_sigkill(small_dataset_overrides, installed_wheel, tmp_path):
    shutil.copy(networks.__file__, tmp_path)
    overrides = [*small_dataset_overrides, "trainer.epochs=4", "trainer.batch_size=32", "resume=auto"]
    overrides.append("hydra.run.dir=run")
    script = (
        "import mnist_torch; from networks import Jittering, Lion, focal; "
        f"mnist_torch.fit({overrides}, model=Jittering, optimizer=Lion, loss=focal)"
    )
    environment = build_environment(installed_wheel, pause_at_step=40)
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.DEVNULL, env=environment) as process:
        signal_when_paused(process, signal.SIGKILL)
    assert not (tmp_path / "run/metrics.json").exists()

    components = {"model": networks.Jittering, "optimizer": networks.Lion, "loss": networks.focal}
    for missing_name in components:
        with pytest.raises(UserError, match=missing_name):
            fit(["resume=run"], **components | {missing_name: None})
    resumed = fit(["resume=run"], **components)
    uninterrupted = fit([*overrides, "hydra.run.dir=uninterrupted"], **components)
    assert has_same_weights(resumed.folder / "last.pt", uninterrupted.folder / "last.pt")
    assert read_scalars(resumed.folder, "train/loss") == read_scalars(uninterrupted.folder, "train/loss")
    assert resumed.code == uninterrupted.code
