"""Each stage in isolation, on images that are simple enough for the expected result to be known exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from scipy import ndimage

from mnist_torch.imaging.background import extract_foreground
from mnist_torch.imaging.components import Component, find_components, merge_components
from mnist_torch.imaging.filters import apply_gray_closing
from mnist_torch.imaging.form_lines import remove_form_lines
from mnist_torch.imaging.page_detection import detect_page
from mnist_torch.imaging.ruled_lines import remove_ruled_lines
from mnist_torch.imaging.slicing import slice_component
from mnist_torch.imaging.text_lines import group_text_lines
from tests.helpers.datasets import load_mnist_arrays
from tests.helpers.drawings import enlarge_digit

SEVEN = [(130, 70), (170, 70), (145, 130)]


def draw_strokes(*strokes, shape=(200, 300)):
    """Return the mask of `strokes`, each of which is a list of (x, y) points."""
    image = Image.new("F", shape[::-1])
    for stroke in strokes:
        ImageDraw.Draw(image).line(stroke, fill=1, width=3)
    return np.asarray(image)


def make_box_stroke(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]


def load_test_digit(index, side):
    return enlarge_digit(load_mnist_arrays()[2][index], side)


def test_detect_page_bright_page_on_dark_surround_returns_its_mask():
    image = np.full((200, 300), 0.2, np.float32)
    image[40:160, 80:220] = 0.9
    page_mask = detect_page(image - 0.6 * draw_strokes(SEVEN))
    assert page_mask[50:150, 90:210].all()
    assert not page_mask[:40].any()
    assert not page_mask[:, 220:].any()


def test_detect_page_bold_white_digit_returns_none():
    assert detect_page(np.pad(load_test_digit(3, 160), 30)) is None


@pytest.mark.parametrize(("background", "foreground"), [(0.9, 0.1), (0.7, 0.6), (0.15, 0.9)])
def test_find_components_uneven_lighting_returns_stroke_boxes(background, foreground):
    mask = draw_strokes(SEVEN, [(210, 70), (205, 130)])
    lighting = np.linspace(0.6, 1, 300, dtype=np.float32)
    image = (background + mask * (foreground - background)) * lighting
    components = find_components(extract_foreground(image))
    boxes = sorted((component.left, component.top, component.right, component.bottom) for component in components)
    np.testing.assert_allclose(boxes, [(130, 70, 170, 130), (205, 70, 210, 130)], atol=4)


@pytest.mark.parametrize(
    "form_strokes",
    [
        pytest.param([make_box_stroke(110, 50, 190, 150)], id="box"),
        pytest.param([make_box_stroke(30, 50, 270, 150), make_box_stroke(110, 50, 190, 150)], id="table"),
        pytest.param([[(40, 132), (260, 132)]], id="underline"),
    ],
)
def test_remove_form_lines_digit_in_form_keeps_only_digit(form_strokes):
    digit_mask = draw_strokes(SEVEN) > 0
    actual = remove_form_lines(digit_mask | (draw_strokes(*form_strokes) > 0))
    assert (actual & digit_mask).sum() > 0.95 * digit_mask.sum()
    assert (actual & ~digit_mask).sum() < 0.2 * digit_mask.sum()


@pytest.mark.parametrize(
    "digit_strokes",
    [
        pytest.param([make_box_stroke(120, 50, 180, 150)], id="square 0"),
        pytest.param([[(120, 50), (180, 50), (120, 150), (200, 150)]], id="2 with a long base"),
        pytest.param([SEVEN, [(130, 100), (185, 100)]], id="crossed 7"),
    ],
)
def test_remove_form_lines_digit_with_straight_strokes_is_unchanged(digit_strokes):
    mask = draw_strokes(*digit_strokes) > 0
    assert np.array_equal(remove_form_lines(mask), mask)


def test_remove_ruled_lines_full_width_line_is_removed():
    intensity = draw_strokes(SEVEN, [(0, 131), (300, 131)])
    assert remove_ruled_lines(intensity, noise_floor=0.03)[:, :100].max() == 0


def test_remove_ruled_lines_tightly_cropped_digit_is_unchanged():
    intensity = draw_strokes([(0, 3), (79, 3), (30, 99)], shape=(100, 80))
    assert np.array_equal(remove_ruled_lines(intensity, noise_floor=0.03), intensity)


@given(line_lengths=st.lists(st.integers(3, 8), min_size=1, max_size=4), slope=st.floats(-0.3, 0.3), rng=st.randoms())
def test_group_text_lines_any_slope_returns_reading_order(line_lengths, slope, rng):
    expected = []
    components = []
    for row, length in enumerate(line_lengths):
        line = []
        for column in range(length):
            top = 200 + 70 * row + int(slope * 40 * column)
            line.append(Component(top, left=50 + 40 * column, pixels=np.eye(40, 25), weight=1))
        expected.append(line)
        components += line
    rng.shuffle(components)
    assert [line.components for line in group_text_lines(components, (700, 500), has_symbols=False)] == expected


@given(index=st.integers(0, 9000))
def test_slice_component_adjacent_digits_preserves_pixels_and_separates_digits(index):
    left = load_test_digit(index, 56).clip(0, 1)
    right = load_test_digit(index + 1, 56).clip(0, 1)
    merged = merge_components([Component(0, 0, left, 1), Component(0, left.shape[1] + 3, right, 1)])
    slice_sums = [segment.pixels.sum() for segment in slice_component(merged, line_height=40)]
    assert sum(slice_sums) == pytest.approx(merged.pixels.sum(), rel=1e-4)
    assert np.abs(np.cumsum(slice_sums) - left.sum()).min() < 0.15 * merged.pixels.sum()


@given(image=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=20)), radius=st.integers(1, 12))
def test_apply_gray_closing_any_image_matches_scipy(image, radius):
    padding = 2 * radius
    expected = ndimage.grey_closing(np.pad(image, padding, "edge"), 2 * radius + 1)
    assert np.array_equal(apply_gray_closing(image, radius), expected[padding:-padding, padding:-padding])
