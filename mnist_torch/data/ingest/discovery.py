"""Scanning `data.root` for data files and images."""

import os
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mnist_torch.data.ingest.file_names import (
    AMBIGUOUS_SUFFIXES,
    TRAIN_VAL_PATTERN,
    File,
    FileFormat,
    detect_format,
    get_uncompressed_suffix,
    parse_split_name,
)
from mnist_torch.data.ingest.file_signatures import check_file_signature
from mnist_torch.data.ingest.limits import MAX_DIRECTORY_COUNT, check_dataset_size
from mnist_torch.data.readers.column_roles import MIN_PIXEL_COUNT
from mnist_torch.data.readers.delimited import read_text_table
from mnist_torch.errors import DataOption, DataOptionError, UserError
from mnist_torch.imaging.io import IMAGE_SUFFIXES

MAX_SCAN_DEPTH = 6
MAX_LISTED_FILES = 6
MIN_IMAGE_COUNT = 20  # fewer images beside a data file are more likely to be plots
IGNORED_NAMES = ("__MACOSX", "__pycache__", "site-packages")


@dataclass(frozen=True)
class DirectoryScan:
    """The contents of `data.root`, which may also be a single file."""

    root: Path
    files: dict[FileFormat, list[File]]
    image_names: dict[Path, list[str]]  # by directory
    unrecognized_files: list[Path]
    image_root: Path  # `root`, or its parent if it is a table that may list the images beside it
    image_archives: tuple[Path, ...] = ()  # zip files, which `image_names` treats as directories

    @property
    def image_count(self) -> int:
        return sum(map(len, self.image_names.values()))

    def get_path_components(self, file: File) -> list[str]:
        """Return the names from below the root down to `file`. The root's own name carries no meaning."""
        if isinstance(file, zipfile.Path):
            return [*self.get_path_components(Path(str(file.root.filename))), *file.at.split("/")]
        return list(file.relative_to(self.root).parts)

    def compute_signature(self) -> int:
        """Return a hash that changes when any data file does."""
        paths = [str(file if isinstance(file, Path) else file.root.filename) for file in self._list_files()]
        paths += map(str, [*self.image_archives, *self.unrecognized_files] if self.image_names else ())
        for directory, names in self.image_names.items():
            paths += map(f"{directory}{os.sep}".__add__, names)
        return hash(tuple(map(get_file_signature, paths)))

    def describe_contents(self) -> str:
        """List the files by name, or count them by suffix if there are many."""
        entries = [file.name for file in [*self._list_files(), *self.unrecognized_files]]
        if len(entries) > MAX_LISTED_FILES:
            counts = Counter(Path(name).suffix for name in entries).most_common(MAX_LISTED_FILES - 1)
            entries = [f"{count:,} {suffix} files" for suffix, count in counts]
        if self.image_count:
            entries.append(f"{self.image_count:,} images")
        return ", ".join(entries) or "nothing"

    def _list_files(self) -> list[File]:
        return [file for files in self.files.values() for file in files]


def get_file_signature(path: str | Path) -> tuple[object, ...]:
    """Return values that change when the file does."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return (path,)
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def walk_directory(root: Path, max_depth: int, skip_non_data: bool = True) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory with the names of its files. Hidden entries are skipped.

    Args:
        root: The directory to start from.
        max_depth: The number of levels to descend.
        skip_non_data: Whether to also skip run directories, Office lock files and `IGNORED_NAMES`.

    Raises:
        UserError: If there are too many directories.
    """
    is_included = _is_data_entry if skip_non_data else _is_visible_entry
    for count, (directory, subdirectories, names) in enumerate(os.walk(root, followlinks=True)):
        if count > MAX_DIRECTORY_COUNT:
            message = f": {root} has over {MAX_DIRECTORY_COUNT:,} directories to search. Name one closer to the files"
            raise DataOptionError(DataOption("root"), message)
        is_skipped_run = skip_non_data and ".hydra" in subdirectories and count > 0
        if is_skipped_run or len(Path(directory).relative_to(root).parts) == max_depth:
            subdirectories.clear()
        subdirectories[:] = sorted(filter(is_included, subdirectories))
        if not is_skipped_run:
            yield Path(directory), list(filter(is_included, names))


def scan_directory(root: Path, is_legacy: bool = False) -> DirectoryScan:
    """Classify the files under `root`. With `is_legacy`, the images in zip archives are ignored.

    Raises:
        UserError: If `root` does not exist, is over a limit, or holds a damaged zip archive.
    """
    image_names: dict[Path, list[str]] = {}
    image_root = root
    if root.is_dir():
        image_names, paths = _list_directory(root)
    elif root.is_file():
        check_file_signature(root)
        paths = [root]
        if _may_list_images(root):
            image_root = root.parent
            image_names = _list_directory(image_root)[0]
    else:
        raise DataOptionError(DataOption("root"), f": {root} does not exist")

    files, unrecognized_files = defaultdict[FileFormat, list[File]](list), []
    for path in paths:
        file_format = _classify_file(path, is_root=path == root)
        members = _list_archive_tables(path) if path.suffix.lower() == ".zip" else [path]
        if file_format and members:
            files[file_format] += members
        else:
            unrecognized_files.append(path)
    unique_files = {key: _drop_compressed_copies(values) if root.is_dir() else values for key, values in files.items()}
    scan = DirectoryScan(root, unique_files, image_names, unrecognized_files, image_root)
    if is_legacy or scan.image_count >= MIN_IMAGE_COUNT:  # an extracted copy is preferred to its archive
        return scan
    return _add_archive_images(scan, [path for path in paths if path.suffix.lower() == ".zip"])


def _list_directory(root: Path) -> tuple[dict[Path, list[str]], list[Path]]:
    """Return the names of the images in each directory, and the other files."""
    image_names, paths, image_count = {}, [], 0
    for directory, names in walk_directory(root, MAX_SCAN_DEPTH):
        if images := [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]:
            image_names[directory] = images
            image_count += len(images)
            check_dataset_size(root, image_count, 0)
        paths += [directory / name for name in sorted(set(names).difference(images))]
    return image_names, paths


def _may_list_images(path: Path) -> bool:
    is_table = _classify_file(path, is_root=True) is FileFormat.TABLE and path.suffix.lower() != ".zip"
    return is_table and read_text_table(path, is_required=False, max_width=MIN_PIXEL_COUNT) is not None


def _add_archive_images(scan: DirectoryScan, archives: list[Path]) -> DirectoryScan:
    image_names, image_archives = defaultdict[Path, list[str]](list), []
    for path in archives:
        with _open_archive(path) as archive:
            names = [name for name in _list_members(archive) if name.lower().endswith(IMAGE_SUFFIXES)]
        check_dataset_size(path, len(names), 0)
        for name in names:
            *directories, file_name = name.split("/")
            image_names[path.joinpath(*directories)].append(file_name)
        if names:
            image_archives.append(path)
    return replace(scan, image_names=dict(image_names), image_archives=tuple(image_archives)) if image_names else scan


def _classify_file(path: Path, is_root: bool) -> FileFormat | None:
    file_format, suffix = detect_format(path), get_uncompressed_suffix(path)
    if file_format is None and is_root and suffix in (*AMBIGUOUS_SUFFIXES, ""):
        return FileFormat.TABLE
    if (
        file_format is None
        and suffix in AMBIGUOUS_SUFFIXES
        and (parse_split_name([path.name]) or TRAIN_VAL_PATTERN.search(path.name))
    ):
        return FileFormat.TABLE
    return file_format


def _open_archive(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        check_file_signature(path)
        raise UserError(f"{path} is truncated, damaged or not a zip archive") from None


def _list_members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if all(map(_is_data_entry, name.split("/")))]


def _list_archive_tables(path: Path) -> list[File]:
    archive = _open_archive(path)
    members = (zipfile.Path(archive, name) for name in _list_members(archive))
    return [member for member in members if detect_format(member)]


def _drop_compressed_copies(files: list[File]) -> list[File]:
    """Of a compressed file and its extracted copy, keep the copy, which reads faster."""
    ordered = sorted(files, key=lambda file: (not isinstance(file, Path), file.suffix.lower() == ".gz", str(file)))
    return list({_get_content_key(file): file for file in reversed(ordered)}.values())[::-1]


def _get_content_key(file: File) -> tuple[Path, str]:
    """Return the same key for `a.csv`, `a.csv.gz`, `a.csv/a.csv` and `a.zip/a.csv`."""

    def normalize_name(name: str) -> str:
        return re.sub(r"\.(gz|zip)$|[-._]", "", name.lower())

    directory = Path(str(file)).parent
    is_wrapper = normalize_name(directory.name) == normalize_name(file.name) or directory.suffix.lower() == ".zip"
    return directory.parent if is_wrapper else directory, normalize_name(file.name)


def _is_visible_entry(name: str) -> bool:
    return not name.startswith(".")


def _is_data_entry(name: str) -> bool:
    return _is_visible_entry(name) and not name.startswith("~$") and name not in IGNORED_NAMES
