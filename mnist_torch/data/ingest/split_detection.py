"""Assigning the files under `data.root` to the train, val and test splits."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NoReturn, cast

import numpy as np

from mnist_torch.config.schema import DataConfig
from mnist_torch.data.idx import read_idx
from mnist_torch.data.ingest.discovery import MIN_IMAGE_COUNT, DirectoryScan
from mnist_torch.data.ingest.file_names import (
    SPLIT_PATTERNS,
    File,
    FileFormat,
    is_label_name,
    list_other_words,
    parse_split_name,
    parse_split_names,
)
from mnist_torch.data.ingest.file_signatures import check_file_signature
from mnist_torch.data.ingest.label_pairing import SplitCandidate, pair_images_with_labels
from mnist_torch.data.ingest.labels import is_one_hot
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.ingest.split_directories import find_split_roots
from mnist_torch.data.ingest.unsupported_labels import reject_unsupported_label_files
from mnist_torch.data.readers.column_roles import is_id_name
from mnist_torch.data.readers.delimited import read_table, read_text_table
from mnist_torch.data.readers.image_folder import read_image_folder
from mnist_torch.data.readers.image_table import read_image_tables
from mnist_torch.data.readers.npz import read_arrays
from mnist_torch.data.readers.parquet import check_shards_complete, read_parquet
from mnist_torch.data.readers.text_table import build_label_split
from mnist_torch.data.readers.zip_archive import read_archived_images
from mnist_torch.errors import DataOption, DataOptionError, UserError

MAX_LISTED_FILES = 5
ONE_HOT_SAMPLE_SIZE = 100
SUPPORTED_FORMATS = "CSV, TSV, .npz, .npy, IDX, Parquet, or images in a directory for each class"


class DetectedSplits(NamedTuple):
    splits: dict[str, RawSplit]
    unused_descriptions: list[str]


def detect_splits(
    scan: DirectoryScan,
    config: DataConfig,
    test_only: bool = False,
    require_labels: bool = True,
    is_legacy: bool = False,
) -> DetectedSplits:
    """Read the preferred format among the scanned files.

    Args:
        scan: The files.
        config: Supplies `label`, `size` and `split`.
        test_only: Whether to read only the test split. Data whose name has no split is then the test split, and
            otherwise the training split.
        require_labels: Whether splits without labels are left out.
        is_legacy: Whether to apply the rules of reader version 1.

    Raises:
        UserError: If there is no usable data, or the assignment is ambiguous.
    """
    main = "test" if test_only else "train"
    listed = {} if is_legacy else read_image_tables(scan, config.label, require_labels)
    for file_format in _rank_formats(scan, has_image_tables=bool(listed)):
        reader = _SplitReader(scan, config, main, require_labels, is_legacy)
        if file_format is FileFormat.IMAGES and listed:
            candidates = [SplitCandidate(name, "", split) for name, split in listed.items()]
        else:
            candidates = list(reader.read_candidates(file_format))
        if any(candidate.content.images is not None for candidate in candidates):
            break
    else:
        _raise_no_data_error(scan)

    splits = pair_images_with_labels(candidates, config.label, use_ids=not is_legacy)
    if None in splits and main not in splits:
        splits[main] = splits.pop(None)
    if main not in splits and len(splits) == 1:
        [only] = splits.values()
        # `data.root` cannot name a pair of files more closely than by their directory.
        if not scan.root.is_dir() or not require_labels or only.label_origin:
            splits = {main: only}
    _validate_main_split(scan, splits, main, require_labels)

    usable = {
        name: read_archived_images(splits[name], scan.image_archives)
        for name in ([main] if test_only else SPLIT_PATTERNS)
        if name in splits and (splits[name].labels is not None or not require_labels)
    }
    unused = _describe_unread_files(scan, file_format, reader.ignored_files, listed)
    for name, split in splits.items():
        if name not in usable and not test_only:
            unused.append(f"{split.origin} is not used" + (", as it has no labels" if split.labels is None else ""))
    return DetectedSplits(usable, unused)


def _has_class_directories(scan: DirectoryScan) -> bool:
    return scan.image_root == scan.root and len(scan.image_names) > 1 and scan.image_count >= MIN_IMAGE_COUNT


def _rank_formats(scan: DirectoryScan, has_image_tables: bool) -> list[FileFormat]:
    """Prefer files that are named for a split, then class directories: files beside those are often weights."""
    present = [file_format for file_format in FileFormat if file_format in scan.files]
    named = [
        file_format
        for file_format in present
        if any(parse_split_name(scan.get_path_components(file)) for file in scan.files[file_format])
    ]
    class_directories = [FileFormat.IMAGES] if _has_class_directories(scan) else []
    ranked = list(dict.fromkeys([*named, *class_directories, *present, FileFormat.IMAGES]))
    if has_image_tables and FileFormat.TABLE in ranked:
        ranked.insert(ranked.index(FileFormat.TABLE), FileFormat.IMAGES)
    return ranked


def _raise_no_data_error(scan: DirectoryScan) -> NoReturn:
    for path in scan.unrecognized_files:
        check_file_signature(path)
    contents = scan.describe_contents() if scan.root.is_dir() else "no images in a supported format"
    has_archive = any(file.suffix in (".zip", ".tar") for file in scan.unrecognized_files)
    raise UserError(
        f"{scan.root} holds {contents}: expected {SUPPORTED_FORMATS}.{' Extract any archive first.' * has_archive} "
        "For any other format, load it yourself and pass the arrays to fit(data=(images, labels))"
    )


def _validate_main_split(
    scan: DirectoryScan, splits: dict[str | None, RawSplit], main: str, require_labels: bool
) -> None:
    if main not in splits:
        origins = ", ".join(split.origin for split in splits.values())
        message = f"{scan.root} has no {main} split, only {origins}. To use that, set "
        raise DataOptionError(message, DataOption("root"), " to it")
    if splits[main].labels is None and (label_error := splits[main].label_error):
        raise label_error
    if require_labels and splits[main].labels is None:
        raise DataOptionError(
            f"{splits[main].origin} has images but no labels. Image files need a directory for each class or a table "
            "of file names and labels, a table needs a label column (",
            DataOption("label"),
            "), and an array needs a label file beside it, in the directory that ",
            DataOption("root"),
            " names",
        )


def _describe_unread_files(
    scan: DirectoryScan, used_format: FileFormat, ignored_files: list[File], listed: dict[str | None, RawSplit]
) -> list[str]:
    unread = list(map(str, ignored_files))
    for file_format in FileFormat:
        if file_format is not used_format:
            unread += map(str, scan.files.get(file_format, ()))
    if listed and used_format is FileFormat.IMAGES:
        unread = [path for path in unread if not any(split.origin.startswith(path) for split in listed.values())]
    if _has_class_directories(scan) and used_format is not FileFormat.IMAGES:
        unread.append(f"the images in {len(scan.image_names):,} directories")
    if not unread:
        return []
    return [f"not read: {', '.join(unread[-MAX_LISTED_FILES:])}{' and more' * (len(unread) > MAX_LISTED_FILES)}"]


class _SplitReader:
    """Reads the files of one format, and records which of them it ignores."""

    def __init__(
        self, scan: DirectoryScan, config: DataConfig, main_split: str, require_labels: bool, is_legacy: bool
    ) -> None:
        self.scan, self.config, self.main_split = scan, config, main_split
        self.require_labels, self.is_legacy = require_labels, is_legacy
        self.ignored_files: list[File] = []

    def read_candidates(self, file_format: FileFormat) -> Iterator[SplitCandidate]:
        if file_format is FileFormat.IMAGES:
            return self._read_image_directories()
        files = self.scan.files[file_format]
        files = [file for file in files if f"-{self.config.split}-" in file.name] or files  # one variant of EMNIST
        splits = self._assign_splits(files)
        if file_format is FileFormat.PARQUET:
            return self._read_parquet_shards(splits)
        if file_format is FileFormat.TABLE:
            return self._read_tables(splits)
        return self._read_arrays(splits, file_format)

    def _assign_splits(self, files: list[File]) -> dict[File, str | None]:
        """If a file is named for the main split, files with no split in their name are not data."""
        names = parse_split_names(list(map(self.scan.get_path_components, files)), self.is_legacy)
        splits = dict(zip(files, names, strict=True))
        if self.main_split not in splits.values():
            return splits
        self.ignored_files = [file for file, split in splits.items() if split is None and "submission" not in file.name]
        required = ["test"] if self.main_split == "test" else list(SPLIT_PATTERNS)
        return {file: split for file, split in splits.items() if split in required}

    def _read_image_directories(self) -> Iterator[SplitCandidate]:
        root, by_split_root = self.scan.root, defaultdict[File, dict[Path, list[str]]](dict)
        if root != self.scan.image_root:
            return
        if self.require_labels and not self.is_legacy:
            reject_unsupported_label_files(self.scan)
        for directory, split_root in find_split_roots(root, self.scan.image_names, self.is_legacy).items():
            by_split_root[split_root][directory] = self.scan.image_names[directory]
        splits = self._assign_splits(list(by_split_root))
        if root in self.ignored_files:  # name what is left out of it
            ignored = {_find_ignored_ancestor(directory, list(splits)) for directory in by_split_root[root]}
            self.ignored_files = [*sorted(ignored)]
        for path, split in splits.items():
            yield SplitCandidate(split, "", read_image_folder(cast(Path, path), by_split_root[path]))

    def _read_parquet_shards(self, splits: dict[File, str | None]) -> Iterator[SplitCandidate]:
        shards = defaultdict(list)
        for file, split in splits.items():
            shards[split, re.sub(r"-?\d+(-of-\d+.*)?\.parquet$", "", str(file))].append(cast(Path, file))
        for (split, _), paths in shards.items():
            if self.scan.root.is_dir() and not self.is_legacy:
                check_shards_complete(paths)
            yield SplitCandidate(split, "", read_parquet(paths, self.config.label))

    def _read_tables(self, splits: dict[File, str | None]) -> Iterator[SplitCandidate]:
        label, training_table = self.config.label, None
        for file, split in sorted(splits.items(), key=lambda item: item[1] != "train"):
            # Only the name distinguishes a label file from a submission file.
            if is_label_name(file.name) and (text_table := read_text_table(file, is_legacy=self.is_legacy)):
                yield SplitCandidate(split, file.name, build_label_split(text_table, None if self.is_legacy else label))
                continue
            table = read_table(file, label, self.config.image_size)
            if split == "train":
                training_table = table
            elif training_table and table.label_name in training_table.ignored_columns:
                table = replace(table, labels=None, description="")  # its only other column is not the label
            yield SplitCandidate(split, file.name, table)

    def _read_arrays(self, splits: dict[File, str | None], file_format: FileFormat) -> Iterator[SplitCandidate]:
        for file, file_split in splits.items():
            path = cast(Path, file)
            arrays = read_arrays(path) if file_format is FileFormat.NUMPY else {"": read_idx(path)}
            arrays = {key: array for key, array in arrays.items() if array.ndim}
            key_splits = dict(zip(arrays, parse_split_names([[key] for key in arrays], self.is_legacy), strict=True))
            id_keys = [key for key in arrays if _is_id_array(key, arrays[key]) and key != self.config.label]
            for key, array in arrays.items():
                if key in id_keys:
                    continue
                may_be_image = len(arrays) == 1 and not self.require_labels
                content = RawSplit(str(path), array) if may_be_image else _wrap_array(path, key, array)
                id_columns = {
                    id_key: arrays[id_key].astype(str)
                    for id_key in id_keys
                    if key_splits[id_key] == key_splits[key] and len(arrays[id_key]) == len(content)
                }
                content = replace(content, id_columns=id_columns)
                yield SplitCandidate(key_splits[key] or file_split, key or path.name, content)


def _find_ignored_ancestor(directory: Path, split_roots: list[File]) -> Path:
    """Return the highest directory that contains `directory` and no split."""
    used = {parent for split_root in split_roots for parent in Path(str(split_root)).parents}
    while directory not in used and directory.parent not in used and directory != directory.parent:
        directory = directory.parent
    return directory


def _is_id_array(key: str, array: np.ndarray) -> bool:
    name = "_".join(list_other_words(key))
    return array.ndim == 1 and is_id_name(name) and len(np.unique(array)) == len(array)


def _wrap_array(path: Path, key: str, array: np.ndarray) -> RawSplit:
    origin = f"{path}[{key}]" if key else str(path)
    is_labels = array.ndim == 1
    if array.ndim == 2:
        has_label_name = is_label_name(key or path.name)
        if has_label_name and not is_one_hot(array) and (len(array) == 1 or is_one_hot(array.T)):
            array = array.T  # one label in each column
        is_labels = array.shape[1] == 1 or is_one_hot(array[:ONE_HOT_SAMPLE_SIZE]) or has_label_name
    return RawSplit(origin, labels=array) if is_labels else RawSplit(origin, array)
