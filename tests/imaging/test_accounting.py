"""Foreground that a stage rejects is either recovered, harmless, or makes the prediction not sure."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from scipy import ndimage

from mnist_torch import classify
from mnist_torch.imaging.filters import dilate_mask
from mnist_torch.visualization.preview import UNEXPLAINED_COLOR
from tests.helpers.drawings import enlarge_digit, make_grayscale_image
from tests.helpers.processes import run_cli_ok
from tests.helpers.text_pages import draw_strokes, load_clear_digits

PAPER, PEN = 0.7, 0.1


def draw_digit(page, digit, top, left, intensity=PEN, side=84):
    images, labels = load_clear_digits()
    mask = enlarge_digit(images[labels == digit][0], side).clip(0, 1)
    region = page[top:, left:][: len(mask), : mask.shape[1]]
    region += mask * (intensity - region)


def create_page(digits=(7, 2, 0)):
    page = np.full((400, 600), PAPER, np.float32)
    for index, digit in enumerate(digits):
        draw_digit(page, digit, 170, 150 + 70 * index)
    return page


def draw_stroke(page, points, intensity=PEN, width=5):
    mask = Image.new("F", page.shape[::-1])
    ImageDraw.Draw(mask).line(points, 1, width, "curve")
    page += np.asarray(mask) * (intensity - page)


def get_unexplained_reasons(prediction):
    return {region.reason for region in prediction.rejected_regions if region.is_unexplained}


def test_classify_clean_page_is_sure(trained_cnn):
    prediction = classify(trained_cnn, create_page())
    assert (prediction.text, prediction.sure, get_unexplained_reasons(prediction)) == ("720", True, set())


@pytest.mark.parametrize("contrast", [0.12, 0.2, 0.3, 0.4])
def test_classify_faint_digit_in_line_is_read_once(trained_cnn, contrast):
    page = create_page()
    draw_digit(page, 3, 170, 360, PAPER - contrast * (PAPER - PEN))
    assert classify(trained_cnn, page).text == "7203"


@pytest.mark.parametrize(
    ("top", "left", "intensity", "side", "expected_reason"),
    [
        (338, 540, PEN, 84, "in no text line"),
        (60, 420, 0.58, 84, "faint"),
        (290, 420, PEN, 28, "in no text line"),
    ],
    ids=["at the border", "faint and apart", "small"],
)
def test_classify_rejected_digit_is_unexplained(trained_cnn, top, left, intensity, side, expected_reason):
    page = create_page()
    draw_digit(page, 3, top, left, intensity, side)
    prediction = classify(trained_cnn, page)
    assert (prediction.text, prediction.sure) == ("720", False)
    assert get_unexplained_reasons(prediction) == {expected_reason}


@pytest.mark.parametrize("digit", [1, 3])
def test_classify_digit_of_opposite_polarity_is_unexplained(trained_cnn, digit):
    page = create_page()
    draw_digit(page, digit, 170, 360, 1)
    prediction = classify(trained_cnn, page)
    assert (prediction.text, prediction.sure) == ("720", False)


def test_classify_digit_outside_page_is_unexplained(trained_cnn):
    page = np.full((400, 600), 0.4, np.float32)
    page[100:300, 100:400] = create_page()[100:300, 100:400]
    draw_digit(page, 3, 170, 470, 0)
    prediction = classify(trained_cnn, page)
    assert (prediction.text, get_unexplained_reasons(prediction)) == ("720", {"background"})


def test_classify_digit_under_narrow_shadow_is_read_or_not_sure(trained_cnn):
    page = create_page((7, 2, 0, 3, 4))
    page[:, 285:345] *= 0.3
    prediction = classify(trained_cnn, page)
    assert prediction.text == "72034" or not prediction.sure


def test_classify_crease_and_underline_leave_prediction_sure(trained_cnn):
    page = create_page()
    draw_stroke(page, [(450, 60), (470, 330)], 0.58)
    draw_stroke(page, [(140, 260), (360, 262)])
    prediction = classify(trained_cnn, page)
    assert (prediction.text, prediction.sure) == ("720", True)
    assert len(prediction.rejected_regions) == 2


@pytest.mark.parametrize("left", [380, 588])
def test_classify_page_edge_beside_number_is_not_one(trained_cnn, left):
    page = create_page()
    draw_stroke(page, [(left, 125), (left + 4, 285)], 0.35, 4)
    assert classify(trained_cnn, page).text == "720"


def test_classify_faint_stroke_completes_eight(trained_cnn):
    page = np.full((300, 300), PAPER, np.float32)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 20)
    for center_y in (110, 180):
        draw_stroke(page, [(150 - 35 * np.cos(angle), center_y + 35 * np.sin(angle)) for angle in angles], 0.57)
    for center_y in (110, 180):
        draw_stroke(page, [(150 + 35 * np.cos(angle), center_y + 35 * np.sin(angle)) for angle in angles])
    assert classify(trained_cnn, page).text == "8"


@pytest.mark.parametrize("patch_intensity", [0.5, 0.8])
def test_classify_digit_on_gray_patch_in_white_canvas_is_sure(trained_cnn, patch_intensity):
    page = np.ones((200, 300), np.float32)
    page[40:160, 100:220] = patch_intensity
    draw_digit(page, 3, 70, 135)
    prediction = classify(trained_cnn, page)
    assert (prediction.text, prediction.sure) == ("3", True)
    np.testing.assert_allclose(prediction.characters[0].box[:2], (135, 70), atol=3)


@pytest.mark.parametrize("shape", ["zigzag", "loops"])
def test_classify_periodic_scribble_is_not_sure(trained_cnn, shape):
    steps = np.arange(0, 6.01, 0.5 if shape == "zigzag" else 0.04)
    x = 0.55 * steps + (shape == "loops") * 0.35 * np.sin(2 * np.pi * steps)
    mask, _ = draw_strokes([np.stack([x, 0.5 + 0.5 * np.cos(2 * np.pi * steps)], 1)], 5)
    assert not classify(trained_cnn, 1 - np.pad(mask, 50)).sure


def test_classify_small_digit_beside_large_one_is_read_or_not_sure(trained_cnn):
    page = np.full((400, 600), PAPER, np.float32)
    draw_digit(page, 3, 100, 200, side=280)
    draw_digit(page, 6, 170, 150)
    prediction = classify(trained_cnn, page)
    assert prediction.text == "63" or not prediction.sure


def test_predict_preview_outlines_unexplained_region(cnn_run):
    page = create_page()
    for name, expected in (("clean.png", False), ("extra.png", True)):
        make_grayscale_image(page).save(name)
        run_cli_ok("predict", cnn_run.folder, name, "--preview", "preview.png")
        assert (np.asarray(Image.open("preview.png")) == UNEXPLAINED_COLOR).all(2).any() == expected
        draw_digit(page, 3, 338, 540)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)), st.integers(0, 6))
def test_dilate_mask_any_mask_matches_scipy(mask, radius):
    np.testing.assert_array_equal(dilate_mask(mask, radius), ndimage.maximum_filter(mask, 2 * radius + 1))
