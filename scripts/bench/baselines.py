"""The baselines, implemented from their published recipes: `python -m bench.baselines FUNCTION SEED [ARGUMENT ...]`.

Each imports only what it uses, and starts its timer after its imports and data loading. For Keras and scikit-learn,
`recipe` is "tutorial" (softmax regression), or for the sigmoid network "97" (train to 97%) or "epoch" (one epoch).
"""

import gzip
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.measurement import dispatch_function, measure_seconds, write_metrics

MNIST_DIRECTORY = Path(__file__).parents[2] / "mnist_torch/data/mnist"
PIXEL_MEAN, PIXEL_STD = 0.1307, 0.3081
TRAIN_COUNT, TEST_COUNT = 60_000, 10_000
TARGET_ACCURACY = 0.97


def load_arrays(prefix: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images (N, 784) in [0, 1] and the labels of the split "train" or "t10k"."""

    def read_values(name: str, header_size: int) -> np.ndarray:
        content = gzip.decompress((MNIST_DIRECTORY / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_size)

    images, labels = read_values("images-idx3", 16), read_values("labels-idx1", 8)
    return images.reshape(-1, 784) / np.float32(255), labels.astype(np.int64)


def load_torchvision_mnist(train: bool, normalize: bool = False) -> Any:
    from torchvision import datasets, transforms

    raw_directory = Path("MNIST/raw")
    raw_directory.mkdir(parents=True, exist_ok=True)
    for archive in MNIST_DIRECTORY.glob("*.gz"):
        path = raw_directory / archive.stem
        if not path.exists():
            path.write_bytes(gzip.decompress(archive.read_bytes()))
    steps = [transforms.ToTensor()]
    if normalize:
        steps.append(transforms.Normalize(PIXEL_MEAN, PIXEL_STD))
    return datasets.MNIST(".", train, transforms.Compose(steps))


def train_batch(model: Any, optimizer: Any, images: Any, labels: Any) -> None:
    import torch.nn.functional as F

    optimizer.zero_grad()
    F.cross_entropy(model(images), labels).backward()
    optimizer.step()


def initialize_torch(seed: int) -> None:
    import torch
    import torch._dynamo  # building an optimizer would import it inside the timed interval

    torch.manual_seed(seed)


def read_clock(device: str = "cpu") -> float:
    """Return the time in seconds, after `device` has finished its queued work."""
    if device != "cpu":
        import torch

        torch.cuda.synchronize()
    return time.perf_counter()


def compute_test_accuracy(model: Any, batches: Any) -> float:
    import torch

    model.eval()
    with torch.no_grad():
        correct_count = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in batches)
    return correct_count / TEST_COUNT


def train_record_recipe(seed: int, device: str = "cpu") -> None:
    """Train the recipe of tuomaso/train_mnist_fast."""
    import torch
    from torch import nn

    def load_batches(prefix: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
        images, labels = (torch.from_numpy(array).to(device) for array in load_arrays(prefix))
        images = ((images - PIXEL_MEAN) / PIXEL_STD).view(-1, 1, 28, 28)
        return list(zip(images.split(256), labels.split(256), strict=True))

    initialize_torch(seed)
    train_batches, test_batches = load_batches("train"), load_batches("t10k")
    start_time = read_clock(device)
    model = nn.Sequential(
        nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10),
    ).to(device)  # fmt: skip
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, len(train_batches), cycle_momentum=False)
    for images, labels in train_batches:
        train_batch(model, optimizer, images, labels)
        scheduler.step()
    train_seconds = read_clock(device) - start_time
    write_metrics(train_seconds=train_seconds, test_accuracy=compute_test_accuracy(model, test_batches))


def train_pytorch_example(seed: int) -> None:
    """Train the mnist program of pytorch/examples for three epochs."""
    import torch
    from torch import nn
    from torch.utils.data import DataLoader

    initialize_torch(seed)
    train_loader = DataLoader(load_torchvision_mnist(train=True, normalize=True), 64)
    start_time = read_clock()
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25),
        nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10),
    )  # fmt: skip
    optimizer = torch.optim.Adadelta(model.parameters())
    for epoch in range(3):
        optimizer.param_groups[0]["lr"] = 0.7**epoch
        for images, labels in train_loader:
            train_batch(model, optimizer, images, labels)
    test_loader = DataLoader(load_torchvision_mnist(train=False, normalize=True), 1000)
    write_metrics(train_seconds=read_clock() - start_time, test_accuracy=compute_test_accuracy(model, test_loader))


def build_lenet() -> Any:
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


def train_torch_epoch(seed: int, source: str, network_name: str, device: str = "cpu") -> None:
    """Train "sigmoid", "lenet" or "lenet_mixup" for one epoch, with batches from "tensors" or "torchvision"."""
    import torch
    from torch import nn

    from bench.batch_transforms import apply_mixup

    initialize_torch(seed)
    is_lenet = network_name != "sigmoid"
    images, labels = (torch.from_numpy(array).to(device) for array in load_arrays("train"))
    images = images.view(-1, 1, 28, 28)
    optimizer: torch.optim.Optimizer
    if is_lenet:
        model, batch_size = build_lenet().to(device), 128
        optimizer = torch.optim.AdamW(model.parameters(), 0.003)
        images = (images - PIXEL_MEAN) / PIXEL_STD
    else:
        layers = [nn.Flatten(), nn.Linear(784, 50), nn.Sigmoid(), nn.Linear(50, 100), nn.Sigmoid(), nn.Linear(100, 10)]
        model, batch_size = nn.Sequential(*layers).to(device), 100
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

    batches: Any
    if source == "torchvision":
        dataset = load_torchvision_mnist(train=True, normalize=is_lenet)
        batches = torch.utils.data.DataLoader(dataset, batch_size, shuffle=True)
    else:
        order = torch.randperm(TRAIN_COUNT, device=device)
        batches = ((images[indices], labels[indices]) for indices in order.split(batch_size))
    if network_name == "lenet_mixup":
        batches = (apply_mixup(*batch) for batch in batches)
    train_batch(model, optimizer, images[:100], labels[:100])  # warm-up: libraries initialize on first use
    start_time = read_clock(device)
    for batch_images, batch_labels in batches:
        train_batch(model, optimizer, batch_images, batch_labels)
    write_metrics(train_seconds=read_clock(device) - start_time)


def time_torchvision_loader(_seed: int) -> None:
    from torch.utils.data import DataLoader

    loader = DataLoader(load_torchvision_mnist(train=True), batch_size=100, shuffle=True)
    write_metrics(train_seconds=measure_seconds(lambda: sum(1 for _ in loader)))


def train_jax_epoch(seed: int) -> None:
    """Time an epoch of the sigmoid network as one jitted `scan`, after compilation."""
    import jax
    import jax.numpy as jnp

    def compute_loss(layers: Any, x: Any, labels: Any) -> Any:
        for W, b in layers[:-1]:
            x = jax.nn.sigmoid(x @ W + b)
        W, b = layers[-1]
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ W + b), labels[:, None], 1).mean()

    @jax.jit
    def scan_batches(layers: Any, images: Any, labels: Any, batch_indices: Any) -> Any:
        def step(layers: Any, indices: Any) -> Any:
            loss, gradients = jax.value_and_grad(compute_loss)(layers, images[indices], labels[indices])
            return jax.tree.map(lambda parameter, gradient: parameter - 0.1 * gradient, layers, gradients), loss

        return jax.lax.scan(step, layers, batch_indices)

    rng = np.random.default_rng(seed)
    images, labels = map(jnp.asarray, load_arrays("train"))
    shapes = [(784, 50), (50, 100), (100, 10)]
    layers = [(jnp.asarray(rng.normal(0, shape[0] ** -0.5, shape)), jnp.zeros(shape[1])) for shape in shapes]

    def train_epoch() -> None:
        jax.block_until_ready(scan_batches(layers, images, labels, rng.permutation(TRAIN_COUNT).reshape(-1, 100)))

    train_epoch()  # compiles
    write_metrics(train_seconds=float(np.median([measure_seconds(train_epoch) for _ in range(9)])))


def train_sklearn(seed: int, recipe: str) -> None:
    from sklearn.neural_network import MLPClassifier

    train, test = load_arrays("train"), load_arrays("t10k")
    sgd_options = {"solver": "sgd", "learning_rate_init": 0.1, "momentum": 0, "alpha": 0, "batch_size": 100}
    options = {"tutorial": sgd_options | {"shuffle": False}, "epoch": sgd_options, "97": {}}[recipe]
    hidden_sizes = () if recipe == "tutorial" else (50, 100)
    model = MLPClassifier(hidden_sizes, "logistic", random_state=seed, **options)
    run_epochs(lambda: model.partial_fit(*train, classes=range(10)), lambda: model.score(*test), recipe)


def train_keras(seed: int, recipe: str) -> None:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras.layers import Dense

    keras.utils.set_random_seed(seed)
    train, (test_images, test_labels) = load_arrays("train"), load_arrays("t10k")
    is_tutorial = recipe == "tutorial"
    if is_tutorial:
        layers = [Dense(10, kernel_initializer="zeros")]
        optimizer, batch_size = keras.optimizers.SGD(0.1), 100
    else:
        layers = [Dense(50, "sigmoid"), Dense(100, "sigmoid"), Dense(10)]
        # With the more common learning rate 0.005, Adam stays below 97% for dozens of epochs.
        optimizer, batch_size = keras.optimizers.Adam(0.002), 128
    model = keras.Sequential([keras.Input((784,)), *layers])
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    run_epochs(
        lambda: model.fit(*train, batch_size=batch_size, shuffle=not is_tutorial, verbose=0),
        lambda: float((np.argmax(model(test_images), 1) == test_labels).mean()),
        recipe,
    )


def train_lightning(_seed: int) -> None:
    """Train the recipe of `experiment=tutorial`."""
    import lightning
    import torch
    from torch.utils.data import DataLoader

    class SoftmaxRegression(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
            for parameter in self.parameters():
                torch.nn.init.zeros_(parameter)

        def training_step(self, batch: Any) -> Any:
            images, labels = batch
            return torch.nn.functional.cross_entropy(self.network(images), labels)

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), 0.1)

    model = SoftmaxRegression()
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", enable_progress_bar=False)
    train_loader = DataLoader(load_torchvision_mnist(train=True), 100)
    test_loader = DataLoader(load_torchvision_mnist(train=False), 100)
    train_seconds = measure_seconds(lambda: trainer.fit(model, train_loader))
    write_metrics(train_seconds=train_seconds, test_accuracy=compute_test_accuracy(model.network, test_loader))


def run_epochs(train_epoch: Callable[[], object], compute_accuracy: Callable[[], float], recipe: str) -> None:
    """Train for one epoch, or for the recipe "97" until the test accuracy reaches `TARGET_ACCURACY`.

    Stopping on the test set, and not timing its evaluation, both favor the baseline.
    """
    train_seconds = measure_seconds(train_epoch)
    accuracy = compute_accuracy()
    while recipe == "97" and accuracy < TARGET_ACCURACY:
        train_seconds += measure_seconds(train_epoch)
        accuracy = compute_accuracy()
    if recipe == "epoch":
        write_metrics(train_seconds=train_seconds)
    else:
        write_metrics(train_seconds=train_seconds, test_accuracy=accuracy)


if __name__ == "__main__":
    dispatch_function(globals())
