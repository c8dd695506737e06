"""Splitting a dataset into training and validation samples, and the pixel statistics of the training samples."""

from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image

from mnist_torch.config.schema import DataConfig
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.provenance import UNTRAINED, DataProvenance, SampleRole
from mnist_torch.errors import validate_option

DEFAULT_VAL_SIZE = 5000  # or a tenth of a smaller dataset
MAX_TEST_OVERLAP = 0.01  # the fraction of test images that may be training images without a warning
SORTED_LABEL_CHANGE_RATIO = 0.25  # labels count as sorted if they change this rarely, relative to a shuffled order
HISTOGRAM_BLOCK_PIXELS = 2**20


class NoValidationReason(Enum):
    """Why a run has no validation samples although `data.val_size` is not 0."""

    UNKNOWN_PROVENANCE = "the images that the initial model has trained on are unknown"
    ALL_SEEN = "the initial model has trained on all the images"
    TOO_FEW = "too few images can be held out"


@dataclass(frozen=True)
class DataSplits:
    """The samples of one run. Training and validation are indices into one dataset, so splitting copies no image."""

    dataset: ImageDataset
    train_indices: np.ndarray
    val_indices: np.ndarray
    test: ImageDataset | None
    warnings: tuple[str, ...] = ()
    no_validation_reason: NoValidationReason | None = None

    @classmethod
    def from_provenance(cls, dataset: ImageDataset, test: ImageDataset | None, provenance: DataProvenance) -> Self:
        """Restore the splits of a stored run."""
        return cls(
            dataset, provenance.get_indices(SampleRole.TRAIN), provenance.get_indices(SampleRole.VALIDATION), test
        )

    @property
    def pixel_statistics(self) -> tuple[float, float]:
        """The mean and standard deviation of the training samples' pixels in [0, 1]."""
        return _compute_cached_statistics(self.dataset, self.train_indices.tobytes())

    def build_provenance(self, config: DataConfig, initial: DataProvenance) -> DataProvenance:
        """Return the provenance of a model that is trained on these splits, starting from one with `initial`."""
        dataset = self.dataset
        roles = np.zeros(len(dataset), np.uint8)
        roles[self.train_indices], roles[self.val_indices] = SampleRole.TRAIN, SampleRole.VALIDATION
        trained_on = torch.from_numpy(dataset.fingerprints[roles == SampleRole.TRAIN])
        if initial.trained_on is not None and len(initial.trained_on):
            trained_on = torch.cat([initial.trained_on, trained_on]).unique()
        return DataProvenance(
            name=config.name,
            split=config.split,
            root=config.root,
            val_size=len(self.val_indices),
            checksums=[dataset.checksum, self.test.checksum if self.test else None],
            style=dataset.style,
            pixel_range=dataset.report.pixel_range,
            is_transposed=dataset.report.is_transposed,
            roles=torch.from_numpy(roles),
            trained_on=None if initial.trained_on is None else trained_on,
            validated_on=torch.from_numpy(dataset.fingerprints[roles == SampleRole.VALIDATION]),
        )


class _SplitOptions(NamedTuple):
    """The settings of `DataConfig` that a split depends on. Unlike it, they are always hashable."""

    val_size: int | None
    train_size: int | None
    folds: int | None
    fold: int
    shuffle: bool


class _ValidationChoice(NamedTuple):
    indices: np.ndarray
    warnings: tuple[str, ...] = ()
    no_validation_reason: NoValidationReason | None = None


def split_dataset(
    dataset: ImageDataset, test: ImageDataset | None, config: DataConfig, initial: DataProvenance = UNTRAINED
) -> DataSplits:
    """Choose the training and validation samples. The choice does not depend on the seed.

    No validation image, nor a duplicate of one, is trained on by this run or has been by the initial model.

    Args:
        dataset: The samples to split.
        test: The test dataset, which is only checked for overlap.
        config: Supplies `val_size`, `train_size`, `folds`, `fold` and `shuffle`.
        initial: The provenance of the model that the run starts from.

    Raises:
        UserError: If a requested size exceeds the number of samples.
    """
    options = _SplitOptions(config.val_size, config.train_size, config.folds, config.fold, config.shuffle)
    if initial is UNTRAINED:
        return _split_for_new_model(dataset, test, options)
    return _compute_splits(dataset, test, options, initial)


@lru_cache(maxsize=1)  # for the next job of a sweep
def _split_for_new_model(dataset: ImageDataset, test: ImageDataset | None, options: _SplitOptions) -> DataSplits:
    return _compute_splits(dataset, test, options, UNTRAINED)


def _compute_splits(
    dataset: ImageDataset, test: ImageDataset | None, options: _SplitOptions, initial: DataProvenance
) -> DataSplits:
    total, labels, fingerprints = len(dataset), dataset.targets.numpy(), dataset.fingerprints
    expected_size = f"under the {total:,} training images"
    validate_option((options.val_size or 0) < total, "data.val_size", options.val_size, expected_size)
    order, distinct = _compute_orders(dataset)
    validate_option((options.folds or 0) <= len(distinct), "data.folds", options.folds, "at most the number of images")

    val_indices, warnings, no_validation_reason = _select_validation(dataset, options, initial)
    remaining = order[~np.isin(fingerprints, fingerprints[val_indices])[order]]
    if duplicate_count := total - len(val_indices) - len(remaining):
        warnings += (f"{duplicate_count:,} duplicates of validation images are excluded from training",)
    if options.train_size:
        expected_size = f"at most {len(remaining):,}, as validation takes {total - len(remaining):,}"
        validate_option(options.train_size <= len(remaining), "data.train_size", options.train_size, expected_size)
        first_of_class = np.unique(labels[remaining], return_index=True)[1]
        remaining = np.concatenate([remaining[first_of_class], np.delete(remaining, first_of_class)])
    train_indices = np.sort(remaining[: options.train_size])
    warnings += _list_warnings(dataset, train_indices, test, options.shuffle)
    return DataSplits(dataset, train_indices, np.sort(val_indices), test, warnings, no_validation_reason)


@lru_cache(maxsize=1)
def compute_default_split(dataset: ImageDataset, val_size: int | None, train_size: int | None = None) -> DataSplits:
    """Return what `split_dataset` gives a new model on a dataset with no duplicates and no rare class."""
    order = _compute_orders(dataset)[0]
    if val_size is None:
        val_size = min(DEFAULT_VAL_SIZE, len(order) // 10)
    return DataSplits(dataset, np.sort(order[val_size:][:train_size]), np.sort(order[:val_size]), None)


def _select_validation(dataset: ImageDataset, options: _SplitOptions, initial: DataProvenance) -> _ValidationChoice:
    """Use the validation split that came with the data, unless a size or folds are set."""
    fingerprints, predefined_count = dataset.fingerprints, dataset.predefined_val_count
    if predefined_count and options.val_size is None and not options.folds:
        predefined = np.arange(len(dataset) - predefined_count, len(dataset))
        choice = _select_unseen(predefined, fingerprints, options._replace(val_size=predefined_count), initial)
        usable = np.union1d(choice.indices, np.flatnonzero(~np.isin(fingerprints, fingerprints[choice.indices])))
    else:
        usable = _compute_orders(dataset)[1]
        choice = _select_unseen(usable, fingerprints, options, initial)
        if predefined_count:
            warning = "data.val_size or data.folds is set, so the validation split is merged with the training split"
            choice = choice._replace(warnings=(*choice.warnings, warning))
    indices = _keep_one_per_class(choice.indices, usable, dataset.targets.numpy())
    if len(choice.indices) and not len(indices):
        return _ValidationChoice(indices, no_validation_reason=NoValidationReason.TOO_FEW)
    return choice._replace(indices=indices)


def _select_unseen(
    candidates: np.ndarray, fingerprints: np.ndarray, options: _SplitOptions, initial: DataProvenance
) -> _ValidationChoice:
    """Select among `candidates` that the initial model has not trained on, preferring those it was validated on."""
    if options.val_size == 0:
        return _ValidationChoice(candidates[:0])
    if initial.trained_on is None or initial.validated_on is None:
        return _ValidationChoice(candidates[:0], no_validation_reason=NoValidationReason.UNKNOWN_PROVENANCE)
    if options.folds:
        candidates = np.array_split(candidates, options.folds)[options.fold]
    unseen = candidates[~np.isin(fingerprints[candidates], initial.trained_on.numpy())]
    was_validated = np.isin(fingerprints[unseen], initial.validated_on.numpy())
    reused, new = unseen[was_validated], unseen[~was_validated]

    default_size = min(DEFAULT_VAL_SIZE, len(reused) + len(new) // 10)
    if 2 * len(reused) >= default_size:  # the same validation samples make the two runs comparable
        default_size = len(reused)
    size = len(candidates) if options.folds else options.val_size or default_size
    indices = np.concatenate([reused, new])[:size]
    if not len(indices):
        reason = NoValidationReason.TOO_FEW if len(unseen) else NoValidationReason.ALL_SEEN
        return _ValidationChoice(indices, no_validation_reason=reason)
    if len(indices) < size:
        has_seen_samples = len(unseen) < len(candidates)
        cause = "the initial model has trained on the rest" if has_seen_samples else "the rest are duplicates"
        return _ValidationChoice(indices, (f"only {len(indices):,} validation images: {cause}",))
    return _ValidationChoice(indices)


def _keep_one_per_class(val_indices: np.ndarray, usable: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return one sample to training for each class whose `usable` samples would all be held out."""
    counts = np.bincount(labels[usable])
    for label in np.flatnonzero(np.bincount(labels[val_indices], minlength=len(counts)) == counts):
        val_indices = np.delete(val_indices, np.flatnonzero(labels[val_indices] == label)[-1:])
    return val_indices


def _list_warnings(
    dataset: ImageDataset, train_indices: np.ndarray, test: ImageDataset | None, shuffle: bool
) -> tuple[str, ...]:
    warnings, labels = [], dataset.targets.numpy()[train_indices]
    shuffled_change_count = (len(labels) - 1) * (1 - ((np.bincount(labels) / len(labels)) ** 2).sum())
    if not shuffle and np.count_nonzero(np.diff(labels)) < SORTED_LABEL_CHANGE_RATIO * shuffled_change_count:
        warnings.append(
            "the images are sorted by class and data.shuffle is false, so the model sees one class at a time and "
            "its training accuracy is an overestimate. Set data.shuffle=true"
        )
    if test:
        overlap = np.isin(test.fingerprints, dataset.fingerprints[train_indices]).sum()
        if overlap > MAX_TEST_OVERLAP * len(test):
            warnings.append(
                f"{overlap:,} of the {len(test):,} test images are training images, so the score is an overestimate"
            )
    return tuple(warnings)


@lru_cache(maxsize=1)  # for the next job of a sweep
def _compute_orders(dataset: ImageDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return all indices in stratified order, and the same without duplicate images."""
    order = compute_stratified_order(dataset.targets.numpy())
    first_occurrences = np.unique(dataset.fingerprints[order], return_index=True)[1]
    return order, order[np.sort(first_occurrences)]


@lru_cache(maxsize=1)
def _compute_cached_statistics(dataset: ImageDataset, indices: bytes) -> tuple[float, float]:
    return compute_pixel_statistics(dataset.data.numpy(), np.frombuffer(indices, np.intp))


def compute_stratified_order(labels: np.ndarray) -> np.ndarray:
    """Return a fixed permutation in which every contiguous range has the classes in proportion."""
    # RandomState's stream is frozen across NumPy versions, so the validation samples never change.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled].astype(np.int16), kind="stable")]
    positions = np.concatenate([(np.arange(count) + 0.5) / count for count in np.bincount(labels) if count])
    return by_class[np.argsort(positions, kind="stable")]


def compute_pixel_statistics(images: np.ndarray, indices: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation in [0, 1] of `images[indices]`, exactly and with no float copy."""
    blocks = np.array_split(indices, 1 + len(indices) * images[0].size // HISTOGRAM_BLOCK_PIXELS)
    counts = np.sum([Image.fromarray(images[block].reshape(1, -1)).histogram() for block in blocks], axis=0)
    intensities = np.arange(256) / 255
    mean = np.average(intensities, weights=counts)
    return float(mean), float(np.sqrt(np.average((intensities - mean) ** 2, weights=counts)))
