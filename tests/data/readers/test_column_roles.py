import numpy as np
import pytest

from mnist_torch import UserError
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, assert_samples_equal, load_sorted_subset
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_table

# The columns of each table, by their key in `build_columns`, and its header.
TABLE_LAYOUTS = {
    "Kaggle": (["labels", "pixels"], ["label", *PIXEL_COLUMN_NAMES]),
    "index": (["index from 0", "labels", "pixels"], ["", "label", *PIXEL_COLUMN_NAMES]),
    "index without header": (["index from 1", "pixels", "labels"], None),
    "pandas default header": (["index from 0", "labels", "pixels"], ["", *map(str, range(785))]),
    "R": (["quoted index", "pixels", "labels"], [f'"V{index}"' for index in range(785)]),
    "OpenML": (["unit-range pixels", "labels"], [*PIXEL_COLUMN_NAMES, "class"]),
    "text column": (["font names", "labels", "pixels"], ["names", "labels", *PIXEL_COLUMN_NAMES]),
    "letters as header": (["pixels", "labels"], [*"azertyuiopqsdfgh" * 49, "class"]),
    "columns sorted by name": (["labels", "pixels sorted by name"], ["label", *sorted(PIXEL_COLUMN_NAMES)]),
}


def build_columns(images, labels):
    row_count = len(labels)
    return {
        "labels": labels,
        "pixels": images,
        "unit-range pixels": images / 255,
        "pixels sorted by name": images.reshape(row_count, -1)[:, np.argsort(PIXEL_COLUMN_NAMES)],
        "index from 0": np.arange(row_count),
        "index from 1": np.arange(row_count) + 1,
        "quoted index": [f'"{index}"' for index in range(row_count)],
        "font names": ["Arial"] * row_count,
    }


@pytest.mark.parametrize("layout", TABLE_LAYOUTS)
def test_column_layout_in_common_tables_finds_pixels_and_labels(layout):
    images, labels, *_ = load_sorted_subset()
    column_keys, header = TABLE_LAYOUTS[layout]
    columns = build_columns(images, labels)
    datasets = load_custom_datasets(write_table("a.csv", *(columns[key] for key in column_keys), header=header))
    assert_samples_equal(datasets.train, images, labels)
    assert datasets.test is None


@pytest.mark.parametrize("is_label_first", [True, False])
def test_column_layout_without_blank_border_finds_label_by_correlation(is_label_first):
    rng = np.random.default_rng(0)
    images = (rng.integers(200, size=(80, 1, 1)) + rng.integers(50, size=(80, 6, 6))).astype(np.uint8)
    labels = rng.integers(24, size=80)
    columns = (labels, images) if is_label_first else (images, labels)
    assert_samples_equal(load_custom_datasets(write_table("a.csv", *columns)).train, images, labels)


def test_column_layout_with_uncorrelated_pixels_requires_label_option():
    images, labels = np.random.default_rng(0).integers(256, size=(70, 4, 4)), load_mnist_subset(70)[1]
    root = write_table("a.csv", images, labels)
    with pytest.raises(UserError, match=r"data\.label=last"):
        load_custom_datasets(root)
    assert_samples_equal(load_custom_datasets(root, label="last").train, images, labels)


def test_column_layout_with_two_label_columns_requires_label_option():
    images, labels, *_ = load_mnist_subset(70)
    root = write_table("a.csv", labels, labels % 2, images, header=["digit", "class", *PIXEL_COLUMN_NAMES])
    with pytest.raises(UserError, match=r"data\.label=digit"):
        load_custom_datasets(root)
    assert_samples_equal(load_custom_datasets(root, label="digit").train, images, labels)


def test_column_layout_with_non_square_images_requires_size_option():
    images, labels, *_ = load_mnist_subset(70)
    root = write_table("a.csv", labels, images[:, :20])
    with pytest.raises(UserError, match=r"data\.size="):
        load_custom_datasets(root)
    assert_samples_equal(load_custom_datasets(root, size=[20, 28]).train, images[:, :20], labels)
