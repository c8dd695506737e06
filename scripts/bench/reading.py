"""How often rendered pages are read exactly, or wrongly yet sure: `python -m bench.reading MODEL [SET ...]`.

The digits are MNIST's test images. Each set has its own random stream, so that one can be run alone.
"""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from mnist_torch import IdxDataset, UserError, classify, load_model
from mnist_torch.inference.trained_model import TrainedModel

# By name, because the tests are not type-checked.
drawings = import_module("tests.helpers.drawings")
pages = import_module("tests.helpers.text_pages")

SEED, PAGE_COUNT = 3, 200


class Sample(NamedTuple):
    image: bytes
    text: str | None  # None if it shows no digits


class Outcome(NamedTuple):
    text: str
    sure: bool


Renderer = Callable[[np.ndarray, np.ndarray, np.random.Generator], tuple[bytes, str | None]]


def render_touching_digits(images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[bytes, str]:
    lines, text = drawings.sample_numbers(images, labels, rng, max_line_count=1)
    return drawings.MULTI_DIGIT_CONDITIONS["touching"](lines, rng), text


RENDERERS: dict[str, Renderer] = {
    **{name: partial(pages.render_format, name) for name in pages.TEXT_FORMATS},
    **{f"one digit {name}": partial(pages.render_altered_number, name) for name in pages.ALTERATIONS},
    "touching digits": render_touching_digits,
    "scribbles": lambda _images, _labels, rng: (pages.render_scribble(rng), None),
}


def generate_samples(name: str, images: np.ndarray, labels: np.ndarray, seed: int, count: int) -> Iterator[Sample]:
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    for _ in range(count):
        yield Sample(*RENDERERS[name](images, labels, rng))


def read_image(model: TrainedModel, image: bytes) -> Outcome:
    try:
        prediction = classify(model, image)
    except UserError:
        return Outcome("", False)
    return Outcome(prediction.text, prediction.sure)


def format_row(name: str, samples: list[Sample], outcomes: list[Outcome]) -> str:
    pairs = list(zip(samples, outcomes, strict=True))
    exact = np.mean([sample.text == outcome.text for sample, outcome in pairs])
    unsure = np.mean([not outcome.sure for outcome in outcomes])
    wrong_yet_sure = np.mean([outcome.sure and sample.text != outcome.text for sample, outcome in pairs])
    error_count = sum(drawings.compute_edit_distance(outcome.text, sample.text or "") for sample, outcome in pairs)
    character_count = sum(len(sample.text or "") for sample in samples)
    accuracy = f"{100 - 100 * error_count / character_count:.1f}" if character_count else ""
    return f"| {name} | {100 * exact:.1f} | {100 * unsure:.1f} | {100 * wrong_yet_sure:.1f} | {accuracy} |"


def main(model_path: str, *names: str) -> None:
    model, test_set = load_model(model_path), IdxDataset(train=False)
    images, labels = test_set.data.numpy(), test_set.targets.numpy()
    print(f"| % of {PAGE_COUNT} pages | exact | not sure | wrong yet sure | characters correct |")
    print("|---|---|---|---|---|")
    for name in names or RENDERERS:
        samples = list(generate_samples(name, images, labels, SEED, PAGE_COUNT))
        outcomes = [read_image(model, sample.image) for sample in samples]
        print(format_row(name, samples, outcomes), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
