"""The `data` and `test` arguments of `fit`: a pair of arrays, or a torch Dataset."""

import re
import sys
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset, Subset

from mnist_torch.data.dataset import IdxDataset
from mnist_torch.data.ingest.arrays import to_numpy
from mnist_torch.data.ingest.labels import flatten_labels
from mnist_torch.data.ingest.limits import MAX_CLASS_COUNT
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.errors import UserError

DETERMINISM_CHECK_COUNT = 20  # samples that are read twice to detect a random transform


def read_in_memory_split(data: Any, argument: str) -> RawSplit:
    """Read `data`. Integer labels are class indices, including any gaps, so that an `argmax` returns them.

    Args:
        data: `(images, labels)` as arrays or tensors, or a Dataset of `(image, label)`.
        argument: The argument's name, for messages.

    Raises:
        UserError: If `data` has another form, or a Dataset has a random transform.
    """
    classes: tuple[str, ...] = ()
    if isinstance(data, Dataset):
        images, labels = _read_dataset(data, argument)
        # torchvision names MNIST's classes "0 - zero" and so on.
        stored_names = getattr(_unwrap_subset(data), "classes", ())
        classes = tuple(re.sub(r"^(\d) - [a-z]+$", r"\1", str(name)) for name in stored_names)
    elif isinstance(data, tuple | list) and len(data) == 2:
        images, labels = data
    else:
        raise UserError(f"{argument}: expected (images, labels) or a torch Dataset, got a {type(data).__name__}")
    images = to_numpy(images, f"the images of {argument}")
    if images.ndim < 2:
        raise UserError(f"the images of {argument}: expected shape (N, H, W), got {images.shape}")
    labels = flatten_labels(to_numpy(labels, f"the labels of {argument}"), argument)
    if labels.dtype.kind not in "biuf":
        return RawSplit(argument, images, labels)
    if classes:
        return RawSplit(argument, images, labels, classes)
    indices = labels[(labels != -1) & ~np.isnan(labels)]  # the others mean unlabeled
    if len(indices):
        is_signed_binary = (indices == 1).all() and (labels == -1).any()
        if is_signed_binary or not 0 <= indices.min() <= indices.max() < MAX_CLASS_COUNT:
            raise UserError(
                f"the labels of {argument}: expected class indices from 0 to {MAX_CLASS_COUNT - 1}, "
                f"got {np.nanmin(labels)} to {np.nanmax(labels)}"
            )
        classes = tuple(map(str, range(int(indices.max()) + 1)))
    return RawSplit(argument, images, labels, classes, has_index_labels=True)


def _read_dataset(dataset: Any, argument: str) -> tuple[Any, Any]:
    base = _unwrap_subset(dataset)
    transforms = _flatten_transforms(getattr(base, "transform", None))
    # A final Normalize is undone: the model normalizes its input itself, in training and in prediction.
    normalize = transforms.pop() if transforms and _is_torchvision_transform(transforms[-1], "Normalize") else None
    if _has_raw_tensors(base) and all(_is_torchvision_transform(transform, "ToTensor") for transform in transforms):
        indices = _get_base_indices(dataset)
        return base.data[indices], base.targets[indices]

    is_iterable = isinstance(dataset, IterableDataset)
    samples = list(dataset) if is_iterable else [dataset[index] for index in range(len(dataset))]
    if not all(isinstance(sample, tuple | list) and len(sample) == 2 for sample in samples):
        raise UserError(f"{argument} must yield pairs of (image, label)")
    images = [to_numpy(image, argument) for image, _ in samples]
    for index, image in enumerate([] if is_iterable else images[:DETERMINISM_CHECK_COUNT]):
        if (to_numpy(dataset[index][0], argument) != image).any():
            raise UserError(f"{argument} has a random transform, but is read only once. Use data.augment instead")
    pixels = to_numpy(images, f"the images of {argument}")
    if normalize:
        mean, std = (np.asarray(values, np.float32).reshape(-1, 1, 1) for values in (normalize.mean, normalize.std))
        pixels = pixels * std + mean  # for each channel
    return pixels, [to_numpy(label, argument) for _, label in samples]


def _has_raw_tensors(dataset: Any) -> bool:
    """Return whether `data` and `targets` hold what indexing yields. Reading them is 100 times faster."""
    getitem = type(dataset).__getitem__
    torchvision_datasets = sys.modules.get("torchvision.datasets")  # importing it would take seconds
    if torchvision_datasets is not None and getitem is torchvision_datasets.MNIST.__getitem__:
        return not dataset.target_transform
    return getitem is IdxDataset.__getitem__


def _unwrap_subset(dataset: Any) -> Any:
    return _unwrap_subset(dataset.dataset) if type(dataset) is Subset else dataset


def _get_base_indices(dataset: Any) -> np.ndarray:
    if type(dataset) is Subset:
        return _get_base_indices(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    return np.arange(len(dataset))


def _flatten_transforms(transform: Any) -> list[Any]:
    if _is_torchvision_transform(transform, "Compose"):
        return [leaf for child in transform.transforms for leaf in _flatten_transforms(child)]
    return [transform] if transform else []


def _is_torchvision_transform(transform: Any, class_name: str) -> bool:
    """Match both the v1 and the v2 class, without importing torchvision."""
    return type(transform).__name__ == class_name and type(transform).__module__.startswith("torchvision.")
