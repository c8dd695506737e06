"""Punctuation and spaces in a line of digits."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from mnist_torch import classify
from mnist_torch.imaging.components import Component
from mnist_torch.imaging.spacing import find_spaces
from mnist_torch.imaging.stroke_shapes import is_cross
from tests.helpers.datasets import load_mnist_arrays
from tests.helpers.drawings import enlarge_digit, make_grayscale_image
from tests.helpers.processes import run_cli_ok
from tests.helpers.text_pages import compose_text, load_clear_digits


def draw_text(text):
    return make_grayscale_image(1 - compose_text(text, *load_clear_digits(), np.random.default_rng(0)).clip(0, 1))


@pytest.mark.parametrize(
    "text", ["3.14", ".5", "-5", "-1", "+7", "1,250.50", "10:45", "12/03/2027", "2027-01-11", "(515) 298-1840", "12 34"]
)
def test_classify_punctuated_number_returns_its_text(trained_cnn, text):
    prediction = classify(trained_cnn, draw_text(text))
    assert prediction.text == text
    assert prediction.label == text.replace(" ", "")
    assert [character.label for character in prediction.characters] == list(prediction.label)


def test_classify_linear_model_returns_punctuation(softmax_run):
    label = classify(softmax_run, draw_text("-70.2")).label
    assert ["#" if character.isdigit() else character for character in label] == list("-##.#")


def test_classify_slanted_ones_are_not_slashes(trained_cnn):
    assert classify(trained_cnn, draw_text("2101712")).text == "2101712"


def test_classify_speck_at_baseline_is_not_period(trained_cnn):
    image = draw_text("7 2")
    ImageDraw.Draw(image).circle((image.width // 2, image.height - 54), 1, 0)
    assert classify(trained_cnn, image).label == "72"


def test_classify_detached_flag_of_five_is_not_dash(trained_cnn):
    image = Image.new("L", (300, 200), 255)
    five = [[(80, 55), (75, 95), (105, 95), (115, 120), (100, 145), (70, 140)], [(92, 58), (135, 56)]]
    for stroke in [*five, [(165, 55), (215, 55), (185, 145)]]:
        ImageDraw.Draw(image).line(stroke, 0, 5)
    assert classify(trained_cnn, image).text == "57"


def test_predict_wide_gap_is_in_text_but_not_in_label(cnn_run):
    draw_text("7.2 40").save("number.png")
    assert run_cli_ok("predict", cnn_run.folder, "number.png").startswith("number.png: 7.2 40 (")
    [record] = json.loads(run_cli_ok("predict", cnn_run.folder, "number.png", "--json"))
    assert (record["label"], record["text"]) == ("7.240", "7.2 40")
    assert "." in record["runner_up"]


def test_is_cross_mnist_fours_and_sevens_are_rejected():
    _, _, images, labels = load_mnist_arrays()
    digits = images[np.isin(labels, [4, 7])][:300]
    assert not any(is_cross(Component(0, 0, enlarge_digit(digit, 84), 1)) for digit in digits)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [([10, 50, 10], [0, 0, 1, 0]), ([45, 50, 40], [0, 0, 0, 0]), ([90, 90], [0, 1, 1]), ([30], [0, 0]), ([50], [0, 1])],
)
def test_find_spaces_gap_is_space_only_if_wider_than_the_others(gaps, expected):
    lefts = np.cumsum([0, *(gap + 30 for gap in gaps)])
    assert find_spaces([Component(0, left, np.ones((50, 30)), 1) for left in lefts], 50) == expected
