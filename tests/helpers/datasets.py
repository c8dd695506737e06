"""MNIST subsets, and writers for each dataset format."""

import functools
import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

import mnist_torch

IDX_TYPE_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IDX_FILE_NAMES = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
]


@functools.cache
def load_mnist_arrays():
    """Return the training images (N, 28, 28), training labels, test images and test labels. Do not modify them."""
    (train_images, train_labels), (test_images, test_labels) = mnist_torch.load_mnist(normalize=False, flatten=False)
    return train_images[:, 0], train_labels, test_images[:, 0], test_labels


def load_mnist_subset(train_count=1000, test_count=300, offset=0):
    """Return a list of copies, ordered as in `load_mnist_arrays`. The training samples start at index `offset`."""
    train_images, train_labels, test_images, test_labels = load_mnist_arrays()
    train, test = slice(offset, offset + train_count), slice(test_count)
    return [train_images[train].copy(), train_labels[train].copy(), test_images[test].copy(), test_labels[test].copy()]


def encode_one_hot(labels, class_count=10):
    return np.eye(class_count)[labels]


def encode_idx(array):
    header = struct.pack(f">xxBB{array.ndim}I", IDX_TYPE_CODES[array.dtype.str[1:]], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx_dataset(directory, arrays=None, names=IDX_FILE_NAMES, compressed=False):
    """Write one IDX file for each array, by default those of `load_mnist_subset()`, and return `directory`."""
    for name, array in zip(names, arrays or load_mnist_subset(), strict=True):
        _write_file(directory / name, encode_idx(array), compressed)
    return directory


def write_table(path, *columns, header=None, delimiter=",", line_ending="\n", number_format="{}"):
    """Write a delimited text file and return `path`. Each of `columns` is one column, or a batch of images."""
    blocks = [np.asarray(column, object).reshape(len(column), -1) for column in columns]
    lines = [delimiter.join(header)] if header else []
    for row in np.hstack(blocks).tolist():
        lines.append(delimiter.join(cell if isinstance(cell, str) else number_format.format(cell) for cell in row))
    text = "".join(line + line_ending for line in lines)
    _write_file(Path(path), text.encode(), compressed=str(path).endswith(".gz"))
    return path


def write_image_folder(directory, images, labels, suffix="png"):
    """Write one subdirectory for each class and return `directory`. An image is an array, or a file's bytes."""
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path(directory, str(label), f"{index}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            Image.fromarray(image).save(path)
    return directory


def load_custom_datasets(root, **options):
    """Return the training and test datasets that `data=custom` reads from `root`."""
    from mnist_torch.config.schema import DataConfig
    from mnist_torch.data.loading import load_datasets

    return load_datasets(DataConfig("custom", root=str(root), **options))


def _write_file(path, content, compressed):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if compressed else content)
