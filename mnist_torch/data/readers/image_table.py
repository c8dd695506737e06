"""Image files whose labels are in a table of file names or ids."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mnist_torch.data.ingest.discovery import DirectoryScan
from mnist_torch.data.ingest.file_names import (
    AMBIGUOUS_SUFFIXES,
    FileFormat,
    is_label_name,
    list_other_words,
    parse_split_name,
)
from mnist_torch.data.ingest.label_pairing import normalize_id
from mnist_torch.data.ingest.labels import is_one_hot
from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit
from mnist_torch.data.readers.column_roles import is_id_name, parse_numbers
from mnist_torch.data.readers.delimited import read_text_table
from mnist_torch.data.readers.text_table import TextTable
from mnist_torch.errors import DataOption, DataOptionError, UserError

MIN_LISTED_IMAGE_COUNT = 20  # for a table that also has many rows with no image
MAX_NAMED_EXAMPLES = 3
SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition", "usage")
DEFAULT_ID_NAME = "id"


@dataclass(frozen=True)
class _Listing:
    """A table, and the image that each of its rows names."""

    table: TextTable
    split: str | None  # according to its name
    file_column: int
    paths: list[str | None]


class _ImageIndex:
    """Looks up image files by name, with or without their directories and extension."""

    def __init__(self, scan: DirectoryScan) -> None:
        self.paths_by_key = defaultdict[str, list[str]](list)
        self.directory_splits = {}
        for directory, names in scan.image_names.items():
            prefix = str(directory) + os.sep
            self.directory_splits[str(directory)] = _parse_directory_split(scan.image_root, directory)
            for name in sorted(names):
                self.paths_by_key[normalize_id(name)].append(prefix + name)

    def count_matches(self, cells: np.ndarray) -> int:
        """Return the number of distinct cells that name an image."""
        return sum(normalize_id(_split_path(cell)[-1]) in self.paths_by_key for cell in set(cells.tolist()))

    def get_split(self, path: str) -> str | None:
        return self.directory_splits[path.rpartition(os.sep)[0]]

    def find_path(self, table: TextTable, row: int, column: int, split: str | None) -> str | None:
        """Return the image that a row names. Of several with that name, the rest of the row or the table decides."""
        cell = str(table.cells[row, column])
        *directories, name = _split_path(cell)
        paths = self.paths_by_key.get(normalize_id(name), [])
        if directories:
            paths = _filter_by_directories(paths, directories)
        elif split == "test" and split in self.directory_splits.values():  # train/1.png is not a missing test/1.png
            paths = [path for path in paths if self.get_split(path) == split]
        elif split == "train":
            paths = [path for path in paths if self.get_split(path) != "test"]
        if len(paths) < 2:
            return paths[0] if paths else None
        table_directory = Path(table.origin).parent
        for is_preferred in (
            lambda path: name in (Path(path).name, Path(path).stem),
            lambda path: Path(path).parent == table_directory.joinpath(*directories),
            lambda path: Path(path).parent.name in table.cells[row],
            lambda path: self.get_split(path) == (split or "train"),
        ):
            paths = list(filter(is_preferred, paths)) or paths
        if len(paths) > 1:
            raise UserError(
                f"{table.origin} line {table.line_numbers[row]}: {cell} may be {paths[0]} or {paths[1]}. "
                "Include the directory and the extension."
            )
        return paths[0]


def read_image_tables(scan: DirectoryScan, label: str | None, require_labels: bool) -> dict[str | None, RawSplit]:
    """Return the images that the scanned tables list, by split, or nothing if no table labels any.

    Args:
        scan: The files.
        label: The value of `data.label`.
        require_labels: Whether tables without labels are of no use.

    Raises:
        UserError: If a row may name several images, or several columns may hold the labels.
    """
    if not scan.image_names or not (FileFormat.TABLE in scan.files or scan.unrecognized_files):
        return {}
    index = _ImageIndex(scan)
    listings = sorted(_iter_listings(scan, index, require_labels), key=lambda listing: listing.split != "train")
    parts = defaultdict[str | None, list[RawSplit]](list)
    first_names: list[str] = []
    for listing in listings:
        content = RawSplit(listing.table.origin, line_numbers=listing.table.line_numbers)
        if require_labels:
            content = _read_labels(listing, content, label, first_names)
            first_names = first_names or listing.table.names
        for name, part in _divide_by_split(listing, content, index, use_rows=require_labels):
            parts[name].append(part)
    splits = {name: _concatenate_parts(split_parts) for name, split_parts in parts.items()}
    if require_labels and all(split.labels is None for split in splits.values()):
        if error := next((split.label_error for split in splits.values() if split.label_error), None):
            raise error
        return {}
    if require_labels and scan.root.is_dir() and (unlisted := _list_unlisted_images(index, listings)):
        warning = f"{len(unlisted):,} image(s) have no row and are excluded: {_format_examples(unlisted)}"
        splits = {name: replace(split, warnings=(*split.warnings, warning)) for name, split in splits.items()}
    return splits


def _iter_listings(scan: DirectoryScan, index: _ImageIndex, require_labels: bool) -> Iterator[_Listing]:
    text_files = [path for path in scan.unrecognized_files if path.suffix.lower() in AMBIGUOUS_SUFFIXES]
    for file in [*scan.files.get(FileFormat.TABLE, ()), *text_files]:
        is_submission = "submission" in file.name.lower()  # its labels are placeholders
        table = None if is_submission and require_labels else read_text_table(file, is_required=False)
        if table is None:
            continue
        counts = [index.count_matches(column) for column in table.cells.T]
        # A row number may match as many images as the file name does.
        scores = [(count, not cell.isdecimal()) for count, cell in zip(counts, table.cells[-1], strict=True)]
        column = scores.index(max(scores))
        if 2 * counts[column] < len(table.cells) and counts[column] < max(MIN_LISTED_IMAGE_COUNT, scan.image_count / 2):
            continue
        components = [file.name] if file == scan.root else scan.get_path_components(file)
        split = "test" if is_submission else parse_split_name(components)
        paths = [index.find_path(table, row, column, split) for row in range(len(table.cells))]
        if table.header is None and paths[0] is None and not any(map(str.isdigit, table.cells[0, column])):
            table = TextTable(table.origin, table.cells[0].tolist(), table.cells[1:], table.line_numbers[1:])
            del paths[0]
        if any(paths):
            yield _Listing(table, split, column, paths)


def _read_labels(listing: _Listing, content: RawSplit, label: str | None, first_names: list[str]) -> RawSplit:
    """`first_names` are the columns of the training table. Another table with only some of them has no labels."""
    table, names = listing.table, listing.table.names
    others = [column for column in range(len(names)) if column != listing.file_column]
    candidates = [
        column
        for column in others
        if not is_id_name(names[column])
        and names[column].lower() not in SPLIT_COLUMN_NAMES
        and (names[column] or not table.header)
    ]
    try:
        column = table.find_label_column(label, others if label in names else candidates)
    except DataOptionError as error:
        return replace(content, label_error=error)
    if column is None and candidates and not set(names) < set(first_names):
        numbers = parse_numbers(table.cells[:, candidates].ravel()).reshape(len(table.cells), -1)
        if len(candidates) > 1 and is_one_hot(numbers):
            classes = tuple(names[column] for column in candidates) if table.header else ()
            return replace(content, labels=numbers.argmax(1), classes=classes, description="one-hot labels")
        column = _infer_label_column(listing, candidates)
    if column is None:
        return content
    description = f"labels from column {names[column]!r}" if names[column] else f"labels from column {column + 1}"
    return replace(content, labels=table.cells[:, column], description=description)


def _infer_label_column(listing: _Listing, candidates: list[int]) -> int | None:
    """Choose among columns with no conventional name. Return None if the table is only metadata."""
    table = listing.table
    rows = [row for row, path in enumerate(listing.paths) if path]
    directories = [path.rpartition(os.sep)[0] for path in listing.paths if path]
    directory_count = len(set(directories))
    for column in candidates:
        cells = table.cells[rows, column].tolist()
        if 1 < directory_count == len(set(cells)) == len(set(zip(directories, cells, strict=True))):
            return column  # it agrees with the directories
    is_named_for_labels = listing.split or is_label_name(Path(table.origin).name)
    if len(candidates) == 1 and (is_named_for_labels or directory_count == 1):
        return candidates[0]
    if len(candidates) > 1 and not is_named_for_labels and directory_count > 1:
        return None
    fragments = table.create_ambiguity_error(candidates).args
    raise DataOptionError(*fragments, ", or remove the table to use directories as classes" * (directory_count > 1))


def _divide_by_split(
    listing: _Listing, content: RawSplit, index: _ImageIndex, use_rows: bool
) -> Iterator[tuple[str | None, RawSplit]]:
    """With `use_rows`, a table that is not named for a split has one in a column or in its images' directories."""
    table = listing.table
    names = [name.lower() for name in table.names]
    split_column = next((names.index(name) for name in SPLIT_COLUMN_NAMES if name in names), None)
    rows_by_split, missing = defaultdict[str | None, list[int]](list), []
    for row, path in enumerate(listing.paths):
        if path is None:
            missing.append(f"{table.cells[row, listing.file_column]} (line {table.line_numbers[row]})")
        elif use_rows and split_column is not None:
            rows_by_split[parse_split_name([table.cells[row, split_column]]) or listing.split].append(row)
        else:
            rows_by_split[listing.split or (index.get_split(path) if use_rows else None)].append(row)
    warnings = [f"{len(missing):,} row(s) of {table.origin} have no image: {_format_examples(missing)}"]
    content = replace(
        content,
        images=EncodedImages([path or "" for path in listing.paths]),
        id_columns={table.names[listing.file_column] or DEFAULT_ID_NAME: table.cells[:, listing.file_column]},
        warnings=tuple(warnings) if missing else (),
    )
    for split, rows in rows_by_split.items():
        yield split, content.select_samples(np.array(rows))


def _concatenate_parts(parts: list[RawSplit]) -> RawSplit:
    parts = [part for part in parts if part.labels is not None] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    files = [file for part in parts if isinstance(part.images, EncodedImages) for file in part.images.files]
    if len(set(files)) < len(files) or len({part.classes for part in parts}) > 1:
        message = f"{parts[0].origin} and {parts[1].origin} both label the images. Set "
        raise DataOptionError(message, DataOption("root"), " to one of them")
    return replace(
        parts[0],
        origin=f"{parts[0].origin} and {len(parts) - 1} more",
        images=EncodedImages(files),
        labels=np.concatenate([np.asarray(part.labels) for part in parts]),
        line_numbers=np.concatenate([np.asarray(part.line_numbers) for part in parts]),
        stored_indices=None,
        id_columns={},
        warnings=tuple(warning for part in parts for warning in part.warnings),
    )


def _list_unlisted_images(index: _ImageIndex, listings: list[_Listing]) -> list[str]:
    listed = {path for listing in listings for path in listing.paths}
    return sorted(path for paths in index.paths_by_key.values() for path in paths if path not in listed)


def _parse_directory_split(root: Path, directory: Path) -> str | None:
    names = [name for name in directory.relative_to(root).parts if not list_other_words(name)]
    return parse_split_name(names[::-1])


def _split_path(text: str) -> list[str]:
    return [name for name in text.replace("\\", "/").split("/") if name not in ("", ".", "..")] or [""]


def _filter_by_directories(paths: list[str], directories: list[str]) -> list[str]:
    """Keep the paths that end in the most of `directories`. A table may hold absolute paths of another machine."""
    for start in range(len(directories)):
        suffix = directories[start:]
        if matches := [path for path in paths if _split_path(path)[:-1][-len(suffix) :] == suffix]:
            return matches
    return []


def _format_examples(examples: list[str]) -> str:
    return ", ".join(examples[:MAX_NAMED_EXAMPLES]) + (", ..." if len(examples) > MAX_NAMED_EXAMPLES else "")
