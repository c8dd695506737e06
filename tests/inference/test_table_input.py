from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mnist_torch import UserError
from mnist_torch.config.schema import DataConfig
from mnist_torch.inference.table_input import read_table_images
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, resize_digits
from tests.helpers.datasets import load_mnist_subset, write_image_folder, write_table


@pytest.mark.parametrize(
    ("name", "ids", "expected_name", "expected_ids"),
    [
        ("id", [7, 3, 0], "id", ["7", "3", "0"]),
        ("scan_id", ["007", "a", "b"], "scan_id", ["007", "a", "b"]),
        ("", [0, 1, 2], "ImageId", ["1", "2", "3"]),
    ],
)
def test_read_table_images_returns_named_id_column(trained_cnn, name, ids, expected_name, expected_ids):
    write_table("a.csv", ids, load_mnist_subset(3)[0], header=[name, *PIXEL_COLUMN_NAMES])
    assert read_table_images(Path("a.csv"), trained_cnn, DataConfig())[1:] == (expected_name, expected_ids)


def test_read_table_images_with_first_row_renamed_by_pandas_raises(trained_cnn):
    write_table("a.csv", load_mnist_subset(3)[0], header=["0", *(f"0.{index}" for index in range(1, 784))])
    with pytest.raises(UserError, match="line 1 is a row of pixels"):
        read_table_images(Path("a.csv"), trained_cnn, DataConfig())


def test_read_table_images_with_list_of_image_files_returns_its_ids(trained_cnn):
    images = load_mnist_subset(3)[0]
    write_image_folder(".", images, ["test"] * 3)
    write_table("sample_submission.csv", [2, 0, 1], [0] * 3, header=["id", "label"])
    table = read_table_images(Path("sample_submission.csv"), trained_cnn, DataConfig())
    np.testing.assert_array_equal(table.images, images[[2, 0, 1]])
    assert table.ids == ["2", "0", "1"]


@pytest.mark.parametrize(
    ("count", "arrange_images"),
    [
        (1, lambda images: images[0]),
        (1, lambda images: images.ravel()),
        (100, lambda images: images.reshape(100, -1).T),
        (784, lambda images: images.reshape(784, -1)),
        (784, lambda images: images.reshape(784, -1).T),
        (50, lambda images: np.moveaxis(images, 0, -1)),
        (50, lambda images: images.swapaxes(1, 2)),
    ],
    ids=["one image", "one flat image", "columns", "square rows", "square columns", "last axis", "column-major"],
)
def test_read_table_images_with_any_axis_order_returns_upright_images(trained_cnn, count, arrange_images):
    images = load_mnist_subset(count)[0]
    np.save("a.npy", arrange_images(images))
    np.testing.assert_array_equal(read_table_images(Path("a.npy"), trained_cnn, DataConfig()).images, images)


@pytest.mark.parametrize(
    ("side", "arrange_images", "expected_count"),
    [
        (64, lambda images: images[0], 1),
        (8, lambda images: images.reshape(64, -1), 64),
        (16, lambda images: images.reshape(64, -1).T, 64),
    ],
    ids=["one image", "rows", "columns"],
)
def test_read_table_images_of_other_size_finds_sample_axis(trained_cnn, side, arrange_images, expected_count):
    np.save("a.npy", arrange_images(resize_digits(load_mnist_subset(64)[0], side)))
    assert len(read_table_images(Path("a.npy"), trained_cnn, DataConfig()).images) == expected_count


def test_read_table_images_with_few_rows_uses_orientation_of_training_data(trained_cnn):
    model = replace(trained_cnn, provenance=replace(trained_cnn.provenance, is_transposed=True))
    images = load_mnist_subset(3)[0]
    np.save("a.npy", images.swapaxes(1, 2))
    np.testing.assert_array_equal(read_table_images(Path("a.npy"), model, DataConfig()).images, images)
