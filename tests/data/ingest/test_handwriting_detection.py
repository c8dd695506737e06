import numpy as np
import pytest
from scipy import ndimage

from mnist_torch import fit, load_model
from tests.helpers.data_formats import generate_textures, get_enabled_augmentations, resize_digits, write_npz
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset
from tests.helpers.runs import TINY_CNN


def shift_independently_of_class(images, labels):
    return [np.roll(np.pad(image, 6), (index % 11 - 5, index % 7 - 3), (0, 1)) for index, image in enumerate(images)]


def shift_by_class(images, labels):
    """Reverse the images, so that only the position predicts the label."""
    return [np.roll(image, int(label) % 4 - 2, 1) for image, label in zip(images[::-1], labels, strict=True)]


def draw_rotated_bars(images, labels):
    vertical_bar = np.pad(np.full((20, 2), 255, np.uint8), [(4, 4), (13, 13)])
    return np.stack([ndimage.rotate(vertical_bar, 9 * int(label), reshape=False, order=1) for label in labels])


def fill_shapes(images, labels):
    return ndimage.grey_closing(ndimage.maximum_filter(images, (1, 5, 5)), (1, 7, 7))


# Each function maps MNIST images and labels to other images.
HANDWRITING_TRANSFORMS = {
    "unchanged": lambda images, labels: images,
    "inverted": lambda images, labels: 255 - images,
    "16x16 without margin": lambda images, labels: resize_digits(images, 16),
    "blurred": lambda images, labels: ndimage.gaussian_filter(resize_digits(images, 16), (0, 0.7, 0.7)),
    "8x8": lambda images, labels: resize_digits(images, 8, margin=3),
    "off center": shift_independently_of_class,
}
NON_HANDWRITING_TRANSFORMS = {
    "position is class": shift_by_class,
    "angle is class": draw_rotated_bars,
    "solid shapes": fill_shapes,
    "textures": lambda images, labels: generate_textures(len(images), 28, np.random.default_rng(0)),
}
TRANSFORMS = HANDWRITING_TRANSFORMS | NON_HANDWRITING_TRANSFORMS


def write_transformed_dataset(style):
    images, labels, *_ = load_mnist_subset(200)
    return write_npz(TRANSFORMS[style](images, labels), labels)


@pytest.mark.parametrize("style", TRANSFORMS)
def test_detect_handwriting_accepts_only_pen_strokes(style):
    dataset = load_custom_datasets(write_transformed_dataset(style)).train
    assert dataset.style.is_handwriting == (style in HANDWRITING_TRANSFORMS)


@pytest.mark.slow
@pytest.mark.parametrize("style", TRANSFORMS)
def test_fit_augments_only_handwriting_unless_overridden(style, capsys):
    is_handwriting = style in HANDWRITING_TRANSFORMS
    overrides = ["data=custom", f"data.root={write_transformed_dataset(style)}", "model=mlp", "trainer.epochs=1"]
    inverse_override = f"data.handwriting={not is_handwriting}"
    for extra_overrides, expected in [([], is_handwriting), ([inverse_override], not is_handwriting)]:
        parent = fit([*overrides, *extra_overrides])
        assert ("not handwriting" not in capsys.readouterr().out) == expected
        child = fit([f"init={parent.folder}", "trainer.epochs=1"])
        for result in (parent, child):
            assert load_model(result.folder).provenance.style.is_handwriting == expected
            assert bool(get_enabled_augmentations(result)) == expected
        capsys.readouterr()

    result = fit([*overrides, "data.handwriting=false", "data.augment.shear=3"])
    assert get_enabled_augmentations(result) == {"shear"}


@pytest.mark.parametrize("has_straight_ones", [True, False])
def test_fit_enables_hooks_only_if_class_1_is_straight(has_straight_ones):
    images, labels, *_ = load_mnist_subset(100)
    result = fit([*TINY_CNN, "trainer.epochs=1"], data=(images, labels if has_straight_ones else 9 - labels))
    assert ("hooks" in get_enabled_augmentations(result)) == has_straight_ones
