import numpy as np
import pytest
import torch
from torch.utils.data import Dataset
from torchvision.transforms import Normalize

from mnist_torch import UserError
from mnist_torch.data.readers.in_memory import read_in_memory_split
from mnist_torch.imaging.io import load_grayscale
from tests.helpers.data_formats import generate_textures, load_sorted_subset, write_npz
from tests.helpers.datasets import load_custom_datasets, write_image_folder


def rescale_images(images, white):
    return (images / 255 * white).round().astype(np.uint8)


@pytest.mark.parametrize("white", [31, 63, 100, 127])
def test_pixel_range_with_saturated_low_depth_is_inferred(white):
    images, labels, test_images, test_labels = load_sorted_subset(40, 30)
    np.savez("a.npz", x_train=images, y_train=labels, x_test=rescale_images(test_images, white), y_test=test_labels)
    assert load_custom_datasets("a.npz").test.data.max() == 255
    dataset = load_custom_datasets(write_npz(rescale_images(images, white), labels, "b.npz")).train
    assert dataset.report.pixel_range == (0, white)
    np.testing.assert_allclose(dataset.data.int(), images, atol=255 / white)


@pytest.mark.parametrize(("scale", "expected_range"), [(0.2, "0,51"), (1 / 255 / 4, "0,0.25")])
def test_pixel_range_with_dim_pixels_requires_option(scale, expected_range):
    images, labels, *_ = load_sorted_subset()
    with pytest.raises(UserError, match=rf"data.pixel_range=\[{expected_range}\] or data.pixel_range"):
        load_custom_datasets(write_npz(images * scale, labels))


def test_pixel_range_when_explicit_for_dim_pixels_is_recorded():
    images, labels, *_ = load_sorted_subset()
    dataset = load_custom_datasets(write_npz(rescale_images(images, 31), labels), pixel_range=[0, 255]).train
    assert (dataset.data.max(), dataset.report.pixel_range) == (31, (0, 255))


def test_pixel_range_with_last_level_only_in_test_split_includes_it():
    images, labels, *_ = load_sorted_subset()
    np.savez("a", x_train=rescale_images(images, 15), y_train=labels, x_test=rescale_images(images, 16), y_test=labels)
    assert load_custom_datasets("a.npz").train.report.pixel_range == (0, 16)


@pytest.mark.parametrize("white", [4095, 65535])
def test_pixel_range_of_16_bit_files_preserves_relative_brightness(white):
    brightness = np.repeat([0.25, 1], 10)[:, None, None]
    images = generate_textures(20, 16, np.random.default_rng(0)) * brightness
    write_image_folder("set", (images / 255 * white).astype(np.uint16), np.repeat(["dark", "light"], 10))
    dataset = load_custom_datasets("set").train
    np.testing.assert_allclose(dataset.data.int(), images, atol=1)
    np.testing.assert_allclose(
        load_grayscale("set/dark/0.png", dataset.report.pixel_range).pixels * 255, images[0], atol=1
    )


def test_normalize_with_per_channel_statistics_is_undone_for_each():
    images = torch.rand(4, 3, 5, 5, generator=torch.Generator().manual_seed(0))

    class ColorDataset(Dataset):
        transform = Normalize((0.1, 0.5, 0.9), (0.2, 0.3, 0.4))

        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            return self.transform(images[index]), index % 2

    np.testing.assert_allclose(read_in_memory_split(ColorDataset(), "data=").images, images, atol=1e-6)
