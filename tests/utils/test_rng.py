"""A run is independent of other threads and of the caller's torch modes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from mnist_torch import classify, fit, load_model
from tests.helpers import networks
from tests.helpers.datasets import load_mnist_arrays
from tests.helpers.runs import TINY_CNN, has_same_weights

CNN_OVERRIDES = [*TINY_CNN, "trainer.epochs=1"]


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


TORCH_MODES = {
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": use_float64,
    "meta_device": lambda: torch.device("meta"),
}


@pytest.fixture(scope="module")
def default_mode_run(small_dataset_overrides, tmp_path_factory):
    return fit([*small_dataset_overrides, *CNN_OVERRIDES, f"hydra.run.dir={tmp_path_factory.mktemp('run')}"])


@pytest.mark.slow
@pytest.mark.parametrize("mode", TORCH_MODES)
def test_fit_and_classify_ignore_caller_torch_mode(run_fit, default_mode_run, mode):
    image = load_mnist_arrays()[2][0]
    with TORCH_MODES[mode]():
        result = run_fit(*CNN_OVERRIDES)
        prediction = classify(result.folder, image)
    assert has_same_weights(result.folder / "last.pt", default_mode_run.folder / "last.pt")
    assert result.test_loss == default_mode_run.test_loss
    assert prediction == classify(default_mode_run.folder, image)


@pytest.mark.slow
def test_fit_in_threads_equals_sequential_fit(run_fit):
    def train_and_load(seed):
        overrides = [f"seed={seed}", "trainer.epochs=2", "trainer.batch_size=32"]
        if seed % 2:
            result = run_fit(*TINY_CNN, *overrides)
            load_model(result.folder)
        else:
            result = run_fit(*overrides, model=networks.Jittering)
            load_model(result.folder, networks.Jittering)
        return result.folder / "last.pt"

    with ThreadPoolExecutor(4) as pool:
        concurrent_checkpoints = list(pool.map(train_and_load, range(4)))
    for seed, checkpoint in enumerate(concurrent_checkpoints):
        assert has_same_weights(checkpoint, train_and_load(seed))
