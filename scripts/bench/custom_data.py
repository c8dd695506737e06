"""Accuracy on custom data: `python -m bench.custom_data RUN_COUNT`, in an empty directory."""

import sys
from collections import defaultdict
from contextlib import suppress
from importlib import import_module

import numpy as np

from bench.tables import format_median_range
from mnist_torch import UserError, classify, fit
from mnist_torch.training.result import RunResult

# Imported by name, because the tests are not type-checked.
datasets = import_module("tests.helpers.datasets")
drawings = import_module("tests.helpers.drawings")
processes = import_module("tests.helpers.processes")

KAGGLE_TRAIN_COUNT = 42_000
TRAIN_PHOTOS_PER_CLASS = 15
TEST_PHOTOS_PER_SYMBOL = 110
TEST_DIGIT_PHOTO_COUNT = 1100
SYMBOLS = ["+", "=", "triangle"]


def write_kaggle_directory() -> np.ndarray:
    """Write MNIST in the layout of Kaggle's Digit Recognizer, and return the labels of its test.csv."""
    train_images, train_labels, test_images, test_labels = datasets.load_mnist_arrays()
    images, labels = np.concatenate([train_images, test_images]), np.concatenate([train_labels, test_labels])
    pixel_columns = [f"pixel{index}" for index in range(784)]
    train, test = slice(KAGGLE_TRAIN_COUNT), slice(KAGGLE_TRAIN_COUNT, None)
    datasets.write_table("kaggle/train.csv", labels[train], images[train], header=["label", *pixel_columns])
    datasets.write_table("kaggle/test.csv", images[test], header=pixel_columns)
    return labels[test]


def measure_accuracies(seed: int, submission_labels: np.ndarray) -> dict[str, float]:
    """Return the accuracy of each row of the table."""
    rng = np.random.default_rng(seed)
    _, _, images, labels = datasets.load_mnist_arrays()
    digit_photos = drawings.render_photos(images[:TEST_DIGIT_PHOTO_COUNT], rng)
    digit_labels = labels[:TEST_DIGIT_PHOTO_COUNT]
    accuracies = {}

    kaggle_run = fit(["model=cnn", f"seed={seed}", "data=custom", "data.root=kaggle"], quiet=True)
    processes.run_cli_process_ok("predict", kaggle_run.folder, "kaggle/test.csv", "--csv", f"{seed}.csv")
    predictions = np.loadtxt(f"{seed}.csv", int, delimiter=",", skiprows=1)[:, 1]
    accuracies["Digit Recognizer | the submission's 28,000 rows"] = (predictions == submission_labels).mean()
    accuracies["Digit Recognizer | photos of digits"] = compute_accuracy(kaggle_run, digit_photos, digit_labels)

    mnist_run = fit(["model=cnn", f"seed={seed}"], quiet=True)
    accuracies["MNIST | photos of digits"] = compute_accuracy(mnist_run, digit_photos, digit_labels)

    unused = rng.permutation(np.arange(TEST_DIGIT_PHOTO_COUNT, len(images)))
    indices = np.concatenate([unused[labels[unused] == digit][:TRAIN_PHOTOS_PER_CLASS] for digit in range(10)])
    datasets.write_image_folder(f"digits{seed}", drawings.render_photos(images[indices], rng), labels[indices], "jpg")
    digit_run = train_from_run(mnist_run, f"digits{seed}", seed)
    row_name = f"MNIST, then init= on {TRAIN_PHOTOS_PER_CLASS} photos per digit | photos of digits"
    accuracies[row_name] = compute_accuracy(digit_run, digit_photos, digit_labels)

    datasets.write_image_folder(f"symbols{seed}", *render_symbols(TRAIN_PHOTOS_PER_CLASS, rng), "jpg")
    symbol_run = train_from_run(mnist_run, f"symbols{seed}", seed)
    row_name = f"MNIST, then init= on {TRAIN_PHOTOS_PER_CLASS} photos per new symbol | photos of the symbols"
    accuracies[row_name] = compute_accuracy(symbol_run, *render_symbols(TEST_PHOTOS_PER_SYMBOL, rng))
    return accuracies


def render_symbols(count_per_symbol: int, rng: np.random.Generator) -> tuple[list[bytes], np.ndarray]:
    """Return photos of `SYMBOLS`, and their labels."""
    labels = np.repeat(SYMBOLS, count_per_symbol)
    return drawings.render_photos([drawings.draw_symbol(label, rng) for label in labels], rng), labels


def train_from_run(initial_run: RunResult, data_root: str, seed: int) -> RunResult:
    return fit([f"init={initial_run.folder}", "data=custom", f"data.root={data_root}", f"seed={seed}"], quiet=True)


def compute_accuracy(run: RunResult, photos: list[bytes], labels: np.ndarray) -> float:
    """A photo in which no character is found counts as an error."""
    correct_count = 0
    for photo, label in zip(photos, labels, strict=True):
        with suppress(UserError):
            correct_count += classify(run, photo).label == str(label)
    return correct_count / len(labels)


def main(run_count: int) -> None:
    submission_labels = write_kaggle_directory()
    percentages = defaultdict(list)
    for seed in range(run_count):
        for row_name, accuracy in measure_accuracies(seed, submission_labels).items():
            percentages[row_name].append(100 * accuracy)
    print("\n### Custom data\n\n| Training data | Evaluated on | Accuracy, % |\n|---|---|---|")
    for row_name, values in percentages.items():
        print(f"| {row_name} | {format_median_range(values)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]))
