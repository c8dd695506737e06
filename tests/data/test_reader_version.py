"""A run of reader version 1 reads its own files as it did then."""

from pathlib import Path

import numpy as np
import pytest

from mnist_torch import UserError
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.loading import load_datasets
from mnist_torch.data.provenance import DataProvenance
from mnist_torch.data.registry import DATASET_SPECS, DIGITS
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, assert_samples_equal, load_sorted_subset, write_npz
from tests.helpers.datasets import write_image_folder, write_table

# Each function writes files, and returns the images and the labels that version 1 read from them.


def write_shuffled_ids(images, labels):
    ids = np.arange(len(labels))
    write_table("train_images.csv", ids, images, header=["id", *PIXEL_COLUMN_NAMES])
    write_table("train_labels.csv", ids[::-1], labels[::-1], header=["id", "label"])
    return images, labels[::-1]


def write_class_with_split_word(images, labels):
    names = np.repeat(["beaker", "flask", "test_tube"], [15, 15, 10])
    write_image_folder(".", images, names)
    return images[:30], names[:30]


def write_minus_one_labels(images, labels):
    labels = labels.astype(int) - 1
    write_npz(images, labels)
    return images, labels


def write_five_bit_pixels(images, labels):
    write_npz(images // 8, labels)
    return images // 8, labels


def write_column_major_images(images, labels):
    write_npz(images.swapaxes(1, 2), labels)
    return images.swapaxes(1, 2), labels


def write_unread_validate_file(images, labels):
    write_table("train.csv", labels, images)
    write_table("validate.csv", labels, images)
    return images, labels


def write_label_table(images, labels):
    names = np.repeat(["monday", "tuesday"], 20)
    write_image_folder(".", images, names)
    write_table("labels.csv", range(40), labels, header=["id", "label"])
    return images, names


def build_legacy_spec(images, labels):
    classes, indices = np.unique(labels.astype(str), return_inverse=True)
    checksum = ImageDataset(np.ascontiguousarray(images), indices, DATASET_SPECS["custom"]).checksum
    provenance = DataProvenance("custom", checksums=[checksum, None], reader_version=1)
    return provenance.build_input_spec((28, 28), classes.tolist())


@pytest.mark.parametrize(
    "write_files",
    [
        write_shuffled_ids,
        write_class_with_split_word,
        write_minus_one_labels,
        write_five_bit_pixels,
        write_column_major_images,
        write_unread_validate_file,
        write_label_table,
    ],
)
def test_load_datasets_for_legacy_run_reproduces_its_samples(write_files):
    images, labels = write_files(*load_sorted_subset()[:2])
    datasets = load_datasets(DataConfig("custom", root=str(Path())), build_legacy_spec(images, labels))
    assert_samples_equal(datasets.train, images, labels)


def test_load_datasets_for_legacy_run_reads_other_files_by_current_rules():
    images, labels, *_ = load_sorted_subset()
    spec = build_legacy_spec(images[:10], np.array(DIGITS))
    write_shuffled_ids(images, labels)
    assert_samples_equal(load_datasets(DataConfig("custom", root="."), spec).train, images, labels)
    with pytest.raises(UserError, match=r"data.pixel_range=\[0,31\]"):
        load_datasets(DataConfig("custom", root=write_npz(images // 8, labels)), spec)
