"""The entry point of the data pipeline: choose a reader for `data.root` or for in-memory data, and cache the result."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from mnist_torch.config.schema import READER_OPTION_KEYS, DataConfig
from mnist_torch.data.image_dataset import DatasetPair, ImageDataset, LoadReport
from mnist_torch.data.ingest.dataset_identity import check_dataset_identity
from mnist_torch.data.ingest.discovery import DirectoryScan, get_file_signature, scan_directory
from mnist_torch.data.ingest.idx_discovery import IdxFilePair, find_idx_files, has_standard_idx_files
from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.ingest.pipeline import build_datasets
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.ingest.split_detection import detect_splits
from mnist_torch.data.readers.idx_pair import read_idx_pair
from mnist_torch.data.readers.in_memory import read_in_memory_split
from mnist_torch.data.registry import DATASET_SPECS, DatasetSpec, get_dataset_spec
from mnist_torch.data.snapshot import is_snapshot, read_snapshot
from mnist_torch.errors import DataOptionError, UserError
from mnist_torch.utils.paths import expand_user_path

Datasets = dict[str, ImageDataset]  # by split: train, test
_cache: dict[object, Datasets] = {}  # the last result, for the next job of a sweep


@dataclass(frozen=True)
class InMemoryData:
    """The `data` and `test` arguments of `fit`. Each is None, `(images, labels)` or a torch Dataset."""

    train: Any = None
    test: Any = None
    cache_key: object = field(default_factory=object)  # unique, as the caller may modify the arrays between calls


def load_datasets(
    config: DataConfig,
    input_spec: InputSpec | None = None,
    is_name_explicit: bool = True,
    in_memory: InMemoryData | None = None,
) -> DatasetPair:
    """Load the training and test datasets.

    Args:
        config: The `data` settings.
        input_spec: The requirements of an existing model that the data is for.
        is_name_explicit: Whether the user chose `config.name`. If not, data in another format is read as custom.
        in_memory: Data that replaces the files of `config`.

    Raises:
        UserError: If the data is missing, malformed, ambiguous or inconsistent.
    """
    if in_memory and in_memory.train is not None:
        spec = get_dataset_spec(config.name, config.split) if is_name_explicit else DATASET_SPECS["custom"]
        read = partial(_read_in_memory, in_memory, spec, config, input_spec)
        datasets = _read_cached(read, config, in_memory.cache_key, spec, input_spec)
    else:
        datasets = _read_files(config, input_spec, is_name_explicit, ("train", "test"))
    train, test = datasets["train"], datasets.get("test")
    if in_memory and in_memory.train is None and in_memory.test is not None:
        test = _read_in_memory_test(in_memory.test, train)
    _check_class_count(train)
    check_dataset_identity([train, test] if test else [train])
    return DatasetPair(train, test)


def load_split(config: DataConfig, input_spec: InputSpec | None, train: bool) -> ImageDataset | None:
    """Load only the training split, or only the test split. Return None if the data has no such split."""
    split = "train" if train else "test"
    return _read_files(config, input_spec, True, (split,)).get(split)


def _read_files(
    config: DataConfig, input_spec: InputSpec | None, is_name_explicit: bool, splits: tuple[str, ...]
) -> Datasets:
    spec, root = get_dataset_spec(config.name, config.split), config.root
    prefers_idx = not spec.is_custom or bool(input_spec and input_spec.uses_idx_reader)
    signature: object
    if is_snapshot(root):
        signature = get_file_signature(str(root))
        read = partial(_read_snapshot, Path(str(root)), spec, config, input_spec)
    elif root is None or (prefers_idx and has_standard_idx_files(spec, root)):
        files = {split: find_idx_files(spec, root, split == "train") for split in splits}
        signature = tuple(get_file_signature(path) for pair in files.values() for path in pair)
        read = partial(_read_standard_idx, files, spec, config, input_spec)
    else:
        spec = spec if is_name_explicit else DATASET_SPECS["custom"]
        scan = scan_directory(expand_user_path(root, "data.root"))
        signature = scan.compute_signature()
        read = partial(_read_detected_files, scan, splits, spec, config, input_spec)
    return _read_cached(read, config, root, signature, splits, spec, input_spec)


def _read_cached(read: Callable[[], Datasets], config: DataConfig, *identity: object) -> Datasets:
    key = (*identity, *(str(getattr(config, name)) for name in READER_OPTION_KEYS))
    datasets = _cache.get(key)
    if datasets is None:
        _cache.clear()  # first, so that two datasets are never in memory together
        datasets = _cache[key] = read()
    return datasets


def _read_snapshot(path: Path, spec: DatasetSpec, config: DataConfig, input_spec: InputSpec | None) -> Datasets:
    return build_datasets(read_snapshot(path), spec, _to_uint8_config(config), input_spec)


def _read_standard_idx(
    files: dict[str, IdxFilePair], spec: DatasetSpec, config: DataConfig, input_spec: InputSpec | None
) -> Datasets:
    splits, stored = {}, {}
    for name, pair in files.items():
        images, labels = read_idx_pair(spec, pair)
        image_origin, label_origin = str(pair.images), str(pair.labels)
        report = LoadReport(image_origin=image_origin, label_origin=label_origin)
        stored[name] = ImageDataset(images, labels, spec, report=report)
        classes = tuple(stored[name].classes)
        splits[name] = RawSplit(image_origin, images, labels, classes, label_origin=label_origin, is_canonical=True)
    # Check the files as they are stored: adapting them to `input_spec` changes their checksums.
    if "train" in stored:
        _check_class_count(stored["train"])
    check_dataset_identity(list(stored.values()), expected=spec)
    return build_datasets(splits, spec, _to_uint8_config(config), input_spec)


def _read_detected_files(
    scan: DirectoryScan, splits: tuple[str, ...], spec: DatasetSpec, config: DataConfig, input_spec: InputSpec | None
) -> Datasets:
    test_only = splits == ("test",)
    if input_spec and input_spec.legacy_checksums and not input_spec.is_fine_tuning:
        # A run of reader version 1 reads its own files as it did then. Its checksums identify them.
        with suppress(UserError):
            detected = detect_splits(scan_directory(scan.root, is_legacy=True), config, test_only, is_legacy=True)
            legacy_spec = replace(input_spec, uses_legacy_rules=True)
            datasets = build_datasets(detected.splits, spec, config, legacy_spec, detected.unused_descriptions)
            if next(iter(datasets.values())).checksum in input_spec.legacy_checksums:
                return datasets
    detected = detect_splits(scan, config, test_only)
    try:
        return build_datasets(detected.splits, spec, config, input_spec, detected.unused_descriptions)
    except UserError as error:
        if not detected.unused_descriptions:
            raise
        # The files that were left out may be the cause, and no summary is printed that would name them.
        fragments = error.args if isinstance(error, DataOptionError) else [str(error)]
        raise DataOptionError(*fragments, f" ({'; '.join(detected.unused_descriptions)})") from None


def _read_in_memory(
    data: InMemoryData, spec: DatasetSpec, config: DataConfig, input_spec: InputSpec | None
) -> Datasets:
    splits = {"train": read_in_memory_split(data.train, "data=")}
    if data.test is not None:
        splits["test"] = read_in_memory_split(data.test, "test=")
    return build_datasets(splits, spec, config, input_spec)


def _read_in_memory_test(data: Any, train: ImageDataset) -> ImageDataset:
    input_spec = InputSpec(
        train.image_size,
        tuple(train.classes),
        train.style,
        train.report.pixel_range,
        is_transposed=train.report.is_transposed,
    )
    test = build_datasets({"test": read_in_memory_split(data, "test=")}, train.spec, DataConfig(), input_spec)["test"]
    if test.image_size != train.image_size:
        raise UserError(f"test=: expected images of {train.image_size} pixels, as in training, got {test.image_size}")
    return test


def _check_class_count(train: ImageDataset) -> None:
    if (train.targets == train.targets[0]).all():
        label = train.classes[train.targets[0]]
        unused = "".join(f"; {description}" for description in train.report.unused_descriptions)
        raise UserError(f"{train.report.label_origin}: expected at least 2 classes, got 1 ({label!r}){unused}")


def _to_uint8_config(config: DataConfig) -> DataConfig:
    """These sources store shaped uint8 images, so their size and pixel range are not inferred."""
    return replace(config, size=None, pixel_range=[0, 255])
