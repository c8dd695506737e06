"""`classify`, on images of a single character."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw

from mnist_torch import UserError, classify, fit, load_model
from mnist_torch.inference.classification import classify_batch
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset
from tests.helpers.drawings import BLANK_CONDITIONS, CLUTTER_CONDITIONS, CONDITIONS

ALL_CONDITIONS = CONDITIONS | CLUTTER_CONDITIONS


def count_correct(predictions, labels):
    return sum(prediction.label == str(label) for prediction, label in zip(predictions, labels, strict=True))


def count_correct_without_preprocessing(trained_model, images, labels):
    return count_correct(classify_batch(trained_model, list(images / 255)), labels)


@pytest.mark.slow
@pytest.mark.parametrize("condition", ALL_CONDITIONS)
def test_classify_rendered_condition_matches_clean_accuracy(trained_cnn, condition):
    *_, images, labels = load_mnist_subset(test_count=100)
    render, rng = ALL_CONDITIONS[condition], np.random.default_rng(0)
    predictions = [classify(trained_cnn, render(image, rng)) for image in images]
    assert count_correct(predictions, labels) >= count_correct_without_preprocessing(trained_cnn, images, labels) - 3


@pytest.mark.slow
def test_classify_mnist_images_preserves_accuracy(trained_cnn):
    *_, images, labels = load_mnist_subset(test_count=2000)
    predictions = [classify(trained_cnn, image) for image in images]
    assert count_correct(predictions, labels) >= count_correct_without_preprocessing(trained_cnn, images, labels) - 4


@pytest.mark.slow
@pytest.mark.parametrize("condition", BLANK_CONDITIONS)
def test_classify_blank_page_raises(trained_cnn, condition):
    seed_count = 30 if condition == "desk edge" else 5  # the corner of a page occasionally resembles a 1
    for seed in range(seed_count):
        encoded_image = BLANK_CONDITIONS[condition](np.random.default_rng(seed))
        with pytest.raises(UserError, match="no digit found"):
            classify(trained_cnn, Image.open(io.BytesIO(encoded_image)))


@pytest.mark.parametrize(
    ("expected_label", "strokes"),
    [
        pytest.param("1", [[(55, 110), (120, 30), (118, 180)]], id="1 with upstroke"),
        pytest.param("1", [[(70, 75), (110, 30), (110, 175)], [(70, 175), (150, 175)]], id="1 with base"),
        pytest.param("7", [[(55, 35), (145, 32), (95, 180)], [(80, 108), (155, 104)]], id="7 with crossbar"),
        pytest.param("7", [[(50, 35), (145, 32), (95, 180)]], id="7 without crossbar"),
    ],
)
def test_classify_european_ones_and_sevens_are_distinguished(trained_cnn, expected_label, strokes):
    image = Image.new("L", (200, 210), 255)
    for stroke in strokes:
        ImageDraw.Draw(image).line(stroke, fill=0, width=5)
    assert classify(trained_cnn, image).label == expected_label


@pytest.mark.slow
def test_classify_batch_with_label_smoothing_is_calibrated(trained_cnn, cnn_run):
    images = load_mnist_arrays()[2] / 255
    confidences = [prediction.confidence for prediction in classify_batch(trained_cnn, list(images))]
    assert np.mean(confidences) == pytest.approx(cnn_run.test_accuracy, abs=0.005)
    uncalibrated = trained_cnn.model(torch.tensor(images[:500])[:, None].float()).softmax(1)
    assert uncalibrated.amax(1).mean() < 0.95


def test_classify_any_input_type_gives_same_pixels(trained_cnn, cnn_run):
    digit = load_mnist_arrays()[2][0]
    Image.fromarray(digit).save("seven.png")
    expected = classify(cnn_run.folder, "seven.png")
    assert expected.label == "7"
    inputs = {
        "Pillow": Image.fromarray(digit),
        "uint8": digit,
        "float": digit / 255,
        "int64": digit.astype(int),
        "uint16": digit.astype(np.uint16) * 257,
        "RGB": np.dstack([digit] * 3),
        "tensor": torch.tensor(digit / 255)[None],
        "inverted": 255 - digit,
    }
    for description, image in inputs.items():
        actual = classify(trained_cnn, image)
        np.testing.assert_allclose(actual.pixels, expected.pixels, atol=1e-6, err_msg=description)


@pytest.mark.slow
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=90)))
def test_classify_arbitrary_array_returns_prediction_or_no_digit_error(trained_cnn, image):
    try:
        is_valid_outcome = 0 < classify(trained_cnn, image).confidence <= 1
    except UserError as error:
        is_valid_outcome = str(error) == "no digit found"
    assert is_valid_outcome


def test_classify_non_handwriting_model_preprocesses_like_training_data(tmp_path):
    dataset = load_mnist_subset(offset=100)
    overrides = [f"data.root={write_idx_dataset(tmp_path / 'data', dataset)}", "data.handwriting=false"]
    custom_model = load_model(fit(["data=custom", *overrides, "trainer.epochs=1"]).folder)
    fashion_model = load_model(fit(["data=fashion", *overrides, "trainer.epochs=1"]).folder)
    test_image = dataset[2][0]

    dim_image = test_image // 2
    for model in (custom_model, fashion_model):
        for image in (dim_image, 255 - dim_image):
            np.testing.assert_allclose(classify(model, image).pixels, dim_image / 255, atol=1e-6)

    padded_image = 255 - np.pad(test_image, 100)  # only the Fashion-MNIST model crops to the object
    assert classify(fashion_model, padded_image).pixels.any(1).all()
    assert classify(custom_model, padded_image).pixels.any(1).mean() < 0.5
