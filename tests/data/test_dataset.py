import gzip
import hashlib

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from mnist_torch import IdxDataset, load_mnist
from mnist_torch.data.ingest.idx_discovery import BUNDLED_DIRECTORY
from tests.helpers.datasets import IDX_FILE_NAMES


@pytest.fixture(scope="module")
def torchvision_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("torchvision")
    (root / "MNIST/raw").mkdir(parents=True)
    for name in IDX_FILE_NAMES:
        (root / "MNIST/raw" / name).write_bytes(gzip.decompress((BUNDLED_DIRECTORY / f"{name}.gz").read_bytes()))
    return root


def test_bundled_archives_have_official_checksums():
    checksums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in BUNDLED_DIRECTORY.glob("*.gz")}
    assert checksums == dict(datasets.MNIST.resources)


@pytest.mark.slow
def test_idx_dataset_samples_equal_torchvision(torchvision_root):
    dataset, reference = IdxDataset(train=False), datasets.MNIST(torchvision_root, False, transforms.ToTensor())
    for (image, label), (expected_image, expected_label) in zip(dataset, reference, strict=True):
        assert torch.equal(image, expected_image)
        assert (image.dtype, type(label), label) == (torch.float32, int, expected_label)
    assert torch.equal(dataset[-1][0], reference[-1][0])
    assert torch.equal(IdxDataset().data, datasets.MNIST(torchvision_root).data)


@pytest.mark.filterwarnings("ignore:.*(worker|fork)")
@pytest.mark.parametrize("worker_count", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_idx_dataset_in_data_loader_with_transform_equals_torchvision(torchvision_root, worker_count):
    transform = transforms.Compose([transforms.Pad(2), transforms.ToTensor(), transforms.Normalize(0.13, 0.31)])
    loader = DataLoader(IdxDataset(None, False, transform), 64, num_workers=worker_count)
    reference_loader = DataLoader(datasets.MNIST(torchvision_root, False, transform), 64)
    torch.testing.assert_close(next(iter(loader)), next(iter(reference_loader)), rtol=0, atol=0)


def test_idx_dataset_after_modifying_sample_is_unchanged():
    dataset = IdxDataset(train=False)
    dataset[0][0].zero_()
    assert dataset[0][0].max() == 1


def test_load_mnist_by_default_returns_flat_normalized_arrays():
    (images, labels), (test_images, test_labels) = load_mnist()
    assert (images.shape, images.dtype, images.max()) == ((60000, 784), np.float32, 1)
    assert test_images.shape == (10000, 784)
    assert labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert test_labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_load_mnist_with_options_returns_uint8_images_and_one_hot_labels():
    (images, labels), _ = load_mnist(normalize=False, flatten=False, one_hot_label=True)
    assert (images.shape, images.dtype, images.max()) == ((60000, 1, 28, 28), np.uint8, 255)
    (_, class_indices), _ = load_mnist(normalize=False)
    np.testing.assert_array_equal(labels, np.eye(10)[class_indices])


def test_data_loader_with_subclass_calls_its_getitem():
    class ParityDataset(IdxDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, label % 2

    _, labels = next(iter(DataLoader(ParityDataset(train=False), batch_size=5)))
    assert labels.tolist() == [1, 0, 1, 0, 0]
