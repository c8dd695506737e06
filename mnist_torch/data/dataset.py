"""`IdxDataset`, a torch Dataset over raw IDX files, and `load_mnist`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.idx_discovery import find_idx_files
from mnist_torch.data.readers.idx_pair import read_idx_pair
from mnist_torch.data.registry import get_dataset_spec


class IdxDataset(ImageDataset, Dataset[tuple[Any, int]]):
    """One split of an MNIST-family dataset, held in memory as uint8.

    An item is `(image, label)`, where the image is a float32 tensor (1, H, W) in [0, 1] or the result of `transform`.

    Args:
        root: A directory with the IDX files. By default MNIST is read from the package, and another dataset is
            downloaded to the user's cache.
        train: Whether to read the training split or the test split.
        transform: Applied to each image, which it receives as a Pillow image.
        name: mnist, fashion, kmnist, qmnist, emnist or custom.
        split: EMNIST's variant, such as "balanced".

    Raises:
        UserError: If a file is missing or malformed, or belongs to another dataset.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        train: bool = True,
        transform: Callable[[Image.Image], Any] | None = None,
        *,
        name: str = "mnist",
        split: str | None = None,
    ) -> None:
        spec = get_dataset_spec(name, split)
        self.files, self.transform = find_idx_files(spec, root, train), transform
        super().__init__(*read_idx_pair(spec, self.files), spec)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._read_samples([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, int]]:
        """Read a whole batch at once, unless `__getitem__` is overridden. `DataLoader` calls this in its place."""
        if type(self).__getitem__ is IdxDataset.__getitem__:
            return self._read_samples(indices)
        return [self[index] for index in indices]

    def _read_samples(self, indices: Sequence[int]) -> list[tuple[Any, int]]:
        valid_indices = range(len(self))  # indexing it resolves negative indices and raises IndexError
        batch = torch.tensor([valid_indices[index] for index in indices], dtype=torch.int64)
        if self.transform is None:
            images: Sequence[Any] = self.get_batch(batch)[0].unbind()
        else:
            images = [self.transform(Image.fromarray(image)) for image in self.data[batch].numpy()]
        return list(zip(images, self.targets[batch].tolist(), strict=True))


def load_mnist(
    normalize: bool = True, flatten: bool = True, one_hot_label: bool = False
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Load MNIST as NumPy arrays, with the interface of the loader in *Deep Learning from Scratch*.

    Args:
        normalize: Whether to return float32 pixels in [0, 1] rather than uint8.
        flatten: Whether images have shape (N, 784) rather than (N, 1, 28, 28).
        one_hot_label: Whether labels have shape (N, 10) rather than (N,).

    Returns:
        `(x_train, t_train), (x_test, t_test)`.
    """

    def to_arrays(dataset: IdxDataset) -> tuple[np.ndarray, np.ndarray]:
        images, labels = dataset.data.numpy(), dataset.targets.numpy().astype(np.uint8)
        images = images.reshape(len(images), -1) if flatten else images[:, None]
        if normalize:
            images = images / np.float32(255)
        return images, np.eye(10)[labels] if one_hot_label else labels

    return to_arrays(IdxDataset(train=True)), to_arrays(IdxDataset(train=False))
