"""Accuracy and latency on images rendered in the tests' conditions: `python -m bench.recognition MODEL`."""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from urllib.request import ProxyHandler, build_opener

import numpy as np

from bench.measurement import measure_seconds
from bench.tables import format_median_range
from mnist_torch import IdxDataset, UserError, classify, load_model
from mnist_torch.inference.classification import classify_batch
from mnist_torch.inference.trained_model import TrainedModel

drawings = import_module("tests.helpers.drawings")  # by name, because the tests are not type-checked

SINGLE_DIGIT_COUNT = 200
PAGE_COUNT = 40
BLANK_COUNT_PER_CONDITION = 50
TIMED_CALL_COUNT = 21


def recognize_text(model: TrainedModel, image: bytes) -> str:
    """Return the predicted label, or "" if no character is found."""
    try:
        return classify(model, image).label
    except UserError:
        return ""


def classify_digits(model: TrainedModel, digits: Sequence[np.ndarray] | np.ndarray) -> list[str]:
    """Return the labels of 28x28 images, without photo preprocessing."""
    return [prediction.label for prediction in classify_batch(model, np.asarray(digits))]


def format_digit_accuracy(predictions: list[str], labels: np.ndarray) -> str:
    return f"{100 * (labels[: len(predictions)] == predictions).mean():.1f}"


def format_page_accuracy(predictions: list[str], expected_texts: Sequence[str], digit_count: int) -> str:
    error_count = sum(map(drawings.compute_edit_distance, predictions, expected_texts))
    return f"{100 - 100 * error_count / digit_count:.1f}"


def print_accuracies(model: TrainedModel, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    pages, texts = zip(*(drawings.sample_numbers(images, labels, rng) for _ in range(PAGE_COUNT)), strict=True)
    digit_count = sum(len(text.replace("\n", "")) for text in texts)
    digits = images[:SINGLE_DIGIT_COUNT]
    print("\n### Image recognition\n")
    print(f"| accuracy, % | {SINGLE_DIGIT_COUNT} single digits | {digit_count} digits on {PAGE_COUNT} pages |")
    print("|---|---|---|")

    digit_accuracy = format_digit_accuracy(classify_digits(model, digits), labels)
    predictions = ["".join(classify_digits(model, np.concatenate(page))) for page in pages]
    print(f"| original MNIST images | {digit_accuracy} | {format_page_accuracy(predictions, texts, digit_count)} |")

    conditions = drawings.CONDITIONS | drawings.CLUTTER_CONDITIONS | drawings.MULTI_DIGIT_CONDITIONS
    for name, render in conditions.items():
        digit_accuracy = ""
        if name not in drawings.MULTI_DIGIT_CONDITIONS:
            predictions = [recognize_text(model, render(digit, rng)) for digit in digits]
            digit_accuracy = format_digit_accuracy(predictions, labels)
        predictions = [recognize_text(model, render(page, rng)) for page in pages]
        print(f"| {name} | {digit_accuracy} | {format_page_accuracy(predictions, texts, digit_count)} |", flush=True)


def print_blank_detection(model: TrainedModel, rng: np.random.Generator) -> None:
    predictions = []
    for render in drawings.BLANK_CONDITIONS.values():
        predictions += [recognize_text(model, render(rng)) for _ in range(BLANK_COUNT_PER_CONDITION)]
    print(f"\n{predictions.count('')} of {len(predictions)} blank pages are detected as blank.")


def print_latencies(model: TrainedModel, images: np.ndarray, rng: np.random.Generator) -> None:
    print("\n| | ms |\n|---|---|")
    page = drawings.render_digit_page(images, rng)
    photo = drawings.CONDITIONS["shadow"](images[0], rng)
    print_latency("classify(), one digit in 340x260", lambda: recognize_text(model, photo))
    print_latency("classify(), 100 digits in 12 megapixels", lambda: recognize_text(model, page))

    mask = drawings.pad_to_frame(drawings.compose_lines([list(images[:3])], rng, 160), (420, 560), (0.5, 0.5))
    drawing = drawings.encode_image(drawings.make_grayscale_image(1 - mask.clip(0, 1)).convert("RGBA"))
    command = [sys.executable, "-m", "mnist_torch.draw", str(model.path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            [url] = re.findall(r"http\S+", server.stdout.readline())
            opener = build_opener(ProxyHandler({}))  # the server is local
            print_latency("draw, one request with three digits", lambda: opener.open(f"{url}predict", drawing).read())
        finally:
            server.terminate()


def print_latency(name: str, function: Callable[[], object]) -> None:
    milliseconds = [1000 * measure_seconds(function) for _ in range(TIMED_CALL_COUNT)]
    print(f"| {name} | {format_median_range(milliseconds, decimal_count=0)} |", flush=True)


def main(model_path: str) -> None:
    model, test_set = load_model(model_path), IdxDataset(train=False)
    images, labels = test_set.data.numpy(), test_set.targets.numpy().astype(str)
    rng = np.random.default_rng(0)
    print_accuracies(model, images, labels, rng)
    print_blank_detection(model, rng)
    print_latencies(model, images, rng)


if __name__ == "__main__":
    main(sys.argv[1])
