"""Programs that time mnist_torch's Python API: `python -m bench.api_calls FUNCTION SEED [ARGUMENT ...]`."""

import shutil
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader

from bench.baselines import build_lenet
from bench.batch_transforms import apply_mixup
from bench.measurement import dispatch_function, measure_seconds, write_metrics
from mnist_torch import IdxDataset, classify, fit, load_mnist, load_model, sweep
from mnist_torch.data.batch_transform import BatchTransform


def time_steady_epoch(seed: int, *overrides: str) -> None:
    """Report the sigmoid network's median epoch (SGD, batch size 100) after the first, with logging and checkpoints."""
    preset = ["model=mlp", "experiment=tutorial", "data.shuffle=true", "trainer.epochs=10", "trainer.device=cpu"]
    history = fit([*preset, f"seed={seed}", *overrides]).history
    epoch_seconds = np.diff([row["train_seconds"] for row in history])
    _replace_run_metrics(float(np.median(epoch_seconds)))


def time_second_fit(seed: int, *overrides: str) -> None:
    """Time a whole call of `fit` in a process that has already called it, as in a notebook."""
    fit(overrides)
    _replace_run_metrics(measure_seconds(lambda: fit([f"seed={seed}", *overrides])))


def train_lenet_epoch(seed: int, *overrides: str, transform: BatchTransform | None = None) -> None:
    settings = ["trainer.epochs=1", "data.val_size=0", "trainer.device=cpu", f"seed={seed}", *overrides]
    fit(settings, model=build_lenet, transform=transform)


def train_lenet_epoch_with_mixup(seed: int) -> None:
    train_lenet_epoch(seed, transform=apply_mixup)


def time_sweep_job(_seed: int, job_count: str, *overrides: str) -> None:
    """Report the wall time for each job of a sweep over seeds, in a process that has already run one."""
    sweep([*overrides, "seed=100,101"], quiet=True)
    seconds = measure_seconds(lambda: sweep([*overrides, f"seed=range({job_count})"], quiet=True))
    _replace_run_metrics(seconds / int(job_count))


def train_through_fit(seed: int, *overrides: str) -> None:
    """Train with torch already imported, as in a notebook, where OpenMP has already read its environment variables."""
    fit([*overrides, "trainer.device=cpu", f"seed={seed}"])


def time_fit_on_arrays(seed: int, image_count: str) -> None:
    (images, labels), _ = load_mnist()
    data = images[: int(image_count)], labels[: int(image_count)]
    _replace_run_metrics(measure_seconds(lambda: fit([f"seed={seed}", "trainer.epochs=1"], data=data)))


def time_sweep(_seed: int, job_count: str) -> None:
    overrides = ["experiment=tutorial", "trainer.epochs=0.1", f"seed=range({job_count})"]
    _replace_run_metrics(measure_seconds(lambda: sweep(overrides)))


def time_probabilities(_seed: int, model_path: str, image_count: str) -> None:
    model, dataset = load_model(model_path), IdxDataset()
    images = dataset.data.numpy()[np.arange(int(image_count)) % len(dataset)]
    del dataset  # excluded from the peak memory
    write_metrics(train_seconds=measure_seconds(lambda: model.probabilities(images)))


def time_loader_epoch(_seed: int, root: str | None = None) -> None:
    loader = DataLoader(IdxDataset(root), batch_size=100, shuffle=True)
    write_metrics(train_seconds=measure_seconds(lambda: sum(1 for _ in loader)))


def time_load_mnist(_seed: int) -> None:
    write_metrics(train_seconds=measure_seconds(load_mnist))


def time_classify(_seed: int, model_path: str, path: str) -> None:
    """`path` is an image file or a directory of them."""
    model = load_model(model_path)
    files = sorted(Path(path).glob("*")) or [Path(path)]
    write_metrics(train_seconds=measure_seconds(lambda: [classify(model, file) for file in files]))


def _replace_run_metrics(seconds: float) -> None:
    """Delete the runs, whose metrics.json the runner could otherwise read, and report `seconds`."""
    shutil.rmtree("outputs")
    write_metrics(train_seconds=seconds)


if __name__ == "__main__":
    dispatch_function(globals())
