"""The whole pipeline, on images of several digits and on images that contain none."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw, ImageFont

from mnist_torch import UserError, classify, fit
from mnist_torch.visualization.image_grids import BLUE, RED
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset
from tests.helpers.drawings import (
    CLUTTER_CONDITIONS,
    CONDITIONS,
    EXIF_ORIENTATION_TAG,
    MULTI_DIGIT_CONDITIONS,
    compute_edit_distance,
    draw_symbol,
    enlarge_digit,
    make_grayscale_image,
    render_digit_page,
    sample_numbers,
)
from tests.helpers.processes import run_cli_ok

RENDERERS = CONDITIONS | CLUTTER_CONDITIONS | MULTI_DIGIT_CONDITIONS
DEFAULT_MIN_ACCURACY = 0.96
MIN_ACCURACIES = {"touching": 0.75, "thin ballpoint": 0.93, "faint pencil": 0.93, "paint": 0.93}


def load_test_split():
    """Return MNIST's test images and labels. The labels begin 7, 2, 1, 0, 4, 1."""
    return load_mnist_arrays()[2:]


def draw_test_digits(*index_lines):
    """Return an image with a line of dark test digits for each list of indices, and each digit's box."""
    images, _ = load_test_split()
    page = np.zeros((120 * len(index_lines) + 80, 600), np.float32)
    boxes = []
    for row, indices in enumerate(index_lines):
        for column, index in enumerate(indices):
            mask = enlarge_digit(images[index], 100).clip(0, 1)
            top, left = 50 + 120 * row, 50 + 90 * column
            bottom, right = top + mask.shape[0], left + mask.shape[1]
            page[top:bottom, left:right] = mask
            boxes.append((left, top, right, bottom))
    return make_grayscale_image(1 - page), boxes


def draw_letter(letter):
    image = Image.new("L", (260, 260), 255)
    ImageDraw.Draw(image).text((60, 30), letter, 0, ImageFont.load_default(160))
    return image


def has_color(pixels, color):
    return (pixels == color).all(axis=2).any()


@pytest.mark.slow
@pytest.mark.parametrize("condition", RENDERERS)
def test_classify_multiline_numbers_finds_all_lines_and_meets_min_accuracy(trained_cnn, condition):
    rng = np.random.default_rng(0)
    pages = [sample_numbers(*load_test_split(), rng) for _ in range(6)]
    error_count = digit_count = 0
    for lines, expected in pages:
        actual = classify(trained_cnn, RENDERERS[condition](lines, rng)).label
        assert actual.count("\n") == expected.count("\n")
        error_count += compute_edit_distance(actual, expected)
        digit_count += sum(map(len, lines))
    assert 1 - error_count / digit_count >= MIN_ACCURACIES.get(condition, DEFAULT_MIN_ACCURACY)


@pytest.mark.slow
def test_classify_page_of_100_digits_makes_under_4_errors(trained_cnn):
    images, labels = load_test_split()
    actual = classify(trained_cnn, render_digit_page(images, np.random.default_rng(0))).label
    assert list(map(len, actual.split("\n"))) == [10] * 10
    assert compute_edit_distance(actual, "".join(map(str, labels[:100]))) <= 3


def test_classify_large_exif_rotated_image_returns_upright_full_resolution_boxes(trained_cnn):
    image, boxes = draw_test_digits([0, 1, 2], [3, 4])
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    image.resize((3000, 1600)).rotate(90, expand=True).save("rotated.jpg", exif=exif)
    prediction = classify(trained_cnn, "rotated.jpg")
    assert prediction.label == "721\n04"
    np.testing.assert_allclose([character.box for character in prediction.characters], 5 * np.array(boxes), atol=15)


def test_predict_multiline_number_and_letter_appear_in_every_output(cnn_run):
    image, boxes = draw_test_digits([0, 1, 2], [3, 4])
    image.save("number.png")
    draw_letter("K").save("letter.png")
    command = ["predict", cnn_run.folder, "number.png", "letter.png"]

    number_line, letter_line = run_cli_ok(*command).splitlines()
    assert number_line.startswith("number.png: 721 / 04 (")
    assert "NOT SURE" not in number_line
    assert "NOT SURE" in letter_line

    number, letter = json.loads(run_cli_ok(*command, "--json", "--csv", "predictions.csv", "--preview", "preview.png"))
    characters = number["characters"]
    assert (number["label"], number["sure"], letter["sure"]) == ("721\n04", True, False)
    assert [character["label"] for character in characters] == list("72104")
    np.testing.assert_allclose([character["box"] for character in characters], boxes, atol=3)
    assert number["confidence"] == pytest.approx(np.prod([character["confidence"] for character in characters]))
    assert compute_edit_distance(number["runner_up"], number["label"]) == 1

    rows = list(csv.DictReader(io.StringIO(Path("predictions.csv").read_text())))
    assert rows[0]["label"] == "721\n04"
    assert [row["sure"] for row in rows] == ["True", "False"]

    number_tile, letter_tile = np.array_split(np.asarray(Image.open("preview.png")), 2, axis=1)
    assert (has_color(number_tile, BLUE), has_color(number_tile, RED)) == (True, False)
    assert (has_color(letter_tile, BLUE), has_color(letter_tile, RED)) == (False, True)


def test_classify_discarded_component_lowers_confidence(trained_cnn):
    image, _ = draw_test_digits([0, 1, 2])
    zigzag = [(280 + 8 * index, 80 + 16 * (index % 2)) for index in range(13)]
    ImageDraw.Draw(image).line(zigzag, 0, 5)
    prediction = json.loads(json.dumps(classify(trained_cnn, image).to_dict()))
    assert prediction["label"] == "721"
    assert prediction["sure"] is False
    assert prediction["confidence"] <= 0.5


def test_classify_blurred_digits_beside_sharp_zigzag_keeps_digits(trained_cnn):
    image, _ = draw_test_digits([0, 1, 2])
    zigzag = [(330 + 10 * index, 65 + 30 * (index % 2)) for index in range(16)]
    ImageDraw.Draw(image).line(zigzag, 0, 5)
    assert classify(trained_cnn, image).label == "721"


def test_classify_one_low_contrast_digit_keeps_it(trained_cnn):
    image, _ = draw_test_digits(range(5))
    mask = 1 - np.asarray(image) / 255
    mask[:, 135:225] *= 0.4
    assert classify(trained_cnn, make_grayscale_image(1 - mask)).label == "72104"


def test_classify_disconnected_strokes_merges_them(trained_cnn):
    image = Image.new("L", (300, 200), 255)
    five = [[(80, 55), (75, 95), (105, 95), (115, 120), (100, 145), (70, 140)], [(90, 52), (125, 48)]]
    four = [[(165, 50), (160, 105), (195, 105)], [(205, 50), (203, 150)]]
    for stroke in five + four:
        ImageDraw.Draw(image).line(stroke, 0, 5)
    assert classify(trained_cnn, image).label == "54"


@pytest.mark.slow
def test_classify_letters_are_rarely_sure(trained_cnn):
    assert sum(classify(trained_cnn, draw_letter(letter)).sure for letter in "ACEFHKLMNPRTUVWXYkmnw") <= 4


@pytest.mark.slow
def test_classify_smooth_noise_is_never_sure(trained_cnn):
    for seed in range(10):
        noise = np.random.default_rng(seed).integers(256, size=(12, 12), dtype=np.uint8)
        try:
            is_sure = classify(trained_cnn, Image.fromarray(noise).resize((300, 300))).sure
        except UserError:
            is_sure = False
        assert not is_sure


def test_classify_heic_path_or_bytes_returns_label(trained_cnn):
    image, _ = draw_test_digits([0, 1, 2])
    pillow_heif.from_pillow(image.convert("RGB")).save("photo.HEIC")
    assert classify(trained_cnn, "photo.HEIC").label == "721"
    assert classify(trained_cnn, Path("photo.HEIC").read_bytes()).label == "721"


def test_classify_result_model_or_run_directory_gives_same_prediction(cnn_run):
    image, _ = draw_test_digits([0, 1, 2])
    assert classify(cnn_run.model, image) == classify(cnn_run, image) == classify(cnn_run.folder, image)


def test_classify_bare_network_raises_user_error(cnn_run):
    image, _ = draw_test_digits([0, 1, 2])
    with pytest.raises(UserError, match="fit or load_model"):
        classify(cnn_run.model.net, image)


@pytest.mark.slow
@pytest.mark.parametrize("overrides", ["model=softmax", "experiment=cnn_fast data.val_size=0"])
def test_classify_low_confidence_model_neither_splits_nor_merges_separate_digits(overrides):
    result = fit(overrides.split())
    images, _ = load_test_split()
    rng = np.random.default_rng(0)
    labels = [classify(result, CONDITIONS["grey paper"](image, rng)).label for image in images[:100]]
    assert sum(len(label) == 1 for label in labels) >= 99
    line_image, _ = draw_test_digits(range(6))
    assert len(classify(result, line_image).label) == 6


@pytest.mark.slow
def test_classify_equation_with_flat_and_disconnected_symbols_returns_it():
    rng = np.random.default_rng(0)
    digit_images, digit_labels, *_ = load_mnist_subset(3000)
    symbol_labels = ["+", "-", "="] * 300
    symbol_images = [draw_symbol(label, rng) for label in symbol_labels]
    images = np.concatenate([digit_images, symbol_images])
    labels = [*map(str, digit_labels), *symbol_labels]
    result = fit(["model=cnn", "trainer.epochs=4"], data=(images, labels))

    test_images, _ = load_test_split()
    line = [test_images[0], draw_symbol("-", rng), test_images[1], draw_symbol("=", rng), test_images[15]]
    assert classify(result, CONDITIONS["grey paper"]([line], rng)).label == "7-2=5"
