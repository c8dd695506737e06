import numpy as np
import pytest

from mnist_torch.config.schema import DataConfig
from mnist_torch.data.loading import load_datasets
from mnist_torch.data.registry import EMNIST_SPLITS
from tests.helpers.data_formats import assert_arrays_equal
from tests.helpers.datasets import IDX_FILE_NAMES, load_mnist_subset, write_idx_dataset

UNPREFIXED_NAMES = [name.replace("t10k", "test") for name in IDX_FILE_NAMES]


def write_emnist_split(directory, split):
    images, labels, test_images, test_labels = load_mnist_subset()
    first_label = int(split == "letters")
    arrays = [images.swapaxes(1, 2), labels + first_label, test_images.swapaxes(1, 2), test_labels + first_label]
    write_idx_dataset(directory, arrays, [f"emnist-{split}-{name}" for name in UNPREFIXED_NAMES])


def add_metadata_columns(labels):
    return np.column_stack([labels, np.full((len(labels), 7), 2578)]).astype(np.int32)


@pytest.mark.parametrize("split", EMNIST_SPLITS)
def test_emnist_with_any_split_is_upright_with_zero_based_labels(tmp_path, split):
    for stored_split in {split, "balanced", "letters"}:
        write_emnist_split(tmp_path, stored_split)
    datasets = load_datasets(DataConfig(name="emnist", split=split, root=str(tmp_path)))
    assert_arrays_equal(datasets, load_mnist_subset())


def test_qmnist_takes_class_from_first_label_column(tmp_path):
    images, labels, test_images, test_labels = load_mnist_subset()
    arrays = [images, add_metadata_columns(labels), test_images, add_metadata_columns(test_labels)]
    names = [f"qmnist-{name.replace('idx1-ubyte', 'idx2-int')}.gz" for name in UNPREFIXED_NAMES]
    write_idx_dataset(tmp_path, arrays, names, compressed=True)
    assert_arrays_equal(load_datasets(DataConfig(name="qmnist", root=str(tmp_path))), load_mnist_subset())
