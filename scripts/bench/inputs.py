"""Write the input files of the sections `sizes` and `files`: `python -m bench.inputs FUNCTION SEED DIRECTORY`."""

import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from bench.measurement import dispatch_function
from mnist_torch import fit, load_mnist
from mnist_torch.runs.directory import RunDirectory

IDX_UINT8_MAGIC = 0x800  # plus the number of dimensions
LARGE_COPY_COUNT = 10
SEEDS_PER_GROUP = 50


def write_scaling_inputs(_seed: int, destination: str) -> None:
    """Write IDX datasets of 600, 60,000 and 600,000 images, CSV files, photos, and runs to evaluate and compare."""
    directory = Path(destination)
    (train_images, train_labels), (test_images, test_labels) = load_mnist(normalize=False, flatten=False)
    for count in (600, 60_000, 600_000):
        _write_idx_split(directory / str(count), "train", train_images[:, 0], train_labels, count)
        _write_idx_split(directory / str(count), "t10k", test_images[:, 0], test_labels, count // 6)
    for count in (100, 60_000):
        table = np.column_stack([train_labels[:count], train_images[:count].reshape(count, -1)])
        np.savetxt(directory / f"{count}.csv", table, "%d", ",")
    _write_photos(directory, test_images[:1000, 0], test_labels[:1000])
    _write_runs(directory)


def write_loading_inputs(_seed: int, destination: str) -> None:
    """Write MNIST as a CSV file and as PNGs in class directories, with 1 and with 10 copies of each image."""
    directory = Path(destination)
    train, test = load_mnist(normalize=False)
    header = ",".join(["label", *(f"pixel{index}" for index in range(784))])
    rows = "".join(f"{label},{','.join(map(str, image.tolist()))}\n" for image, label in zip(*train, strict=True))
    for copy_count in (1, LARGE_COPY_COUNT):
        with (directory / f"{copy_count}.csv").open("w") as file:
            file.writelines([f"{header}\n", *[rows] * copy_count])

    for split, (images, labels) in (("train", train), ("test", test)):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = directory / f"1/{split}/{label}/{index}.png"
            copy_directory = directory / f"{LARGE_COPY_COUNT}/{split}/{label}"
            path.parent.mkdir(parents=True, exist_ok=True)
            copy_directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.reshape(28, 28)).save(path)
            for copy_index in range(LARGE_COPY_COUNT):
                (copy_directory / f"{copy_index}_{index}.png").hardlink_to(path)


def _write_idx_split(directory: Path, prefix: str, images: np.ndarray, labels: np.ndarray, count: int) -> None:
    """Write `count` samples, repeating the data if necessary."""
    directory.mkdir(exist_ok=True)
    indices = np.arange(count) % len(labels)
    for name, array in (("images-idx3", images[indices]), ("labels-idx1", labels[indices])):
        header = struct.pack(f">I{array.ndim}I", IDX_UINT8_MAGIC + array.ndim, *array.shape)
        (directory / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))


def _write_photos(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    (directory / "photos").mkdir()
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = directory / f"photos/{index}.jpg"
        _render_photo(image, 340, 260).save(path)
        class_directory = directory / f"classes/{label}"
        class_directory.mkdir(parents=True, exist_ok=True)
        (class_directory / path.name).hardlink_to(path)
    _render_photo(images[0], 4000, 3000).save(directory / "large.jpg", quality=90)


def _render_photo(digit: np.ndarray, width: int, height: int) -> Image.Image:
    page = Image.new("L", (width, height))
    digit_side = height * 2 // 3
    page.paste(Image.fromarray(digit).resize((digit_side, digit_side)), (width // 4, height // 6))
    noise = np.random.default_rng(0).normal(0, 3, (height, width))
    return Image.fromarray((210 - 0.7 * np.asarray(page) + noise).astype(np.uint8)).convert("RGB")


def _write_runs(directory: Path) -> None:
    fit(["model=cnn", "trainer.epochs=0.2", f"hydra.run.dir={directory / 'cnn'}"])
    fit(["experiment=mlp_fast", f"hydra.run.dir={directory / 'mlp'}"])
    for index in range(5):
        shutil.copytree(directory / "cnn", directory / f"ensemble/{index}")
    for index in range(500):
        path = directory / f"runs/{index}"
        shutil.copytree(directory / "mlp", path, ignore=shutil.ignore_patterns("*.pt", "events.*"))
        group_index, seed = divmod(index, SEEDS_PER_GROUP)
        run = RunDirectory(path)
        run.write_config(run.read_config() | {"seed": seed, "init": str(group_index)}, [])


if __name__ == "__main__":
    dispatch_function(globals())
