"""CSV and TSV files with one image in each row. They are parsed in blocks, as uint8 for as long as the values allow."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from isal import igzip, isal_zlib

from mnist_torch.data.idx import GZIP_MAGIC
from mnist_torch.data.ingest.file_names import File
from mnist_torch.data.ingest.file_signatures import check_file_signature
from mnist_torch.data.ingest.limits import MAX_IMAGE_COUNT, check_dataset_size
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.readers.column_layout import ColumnLayout
from mnist_torch.data.readers.column_roles import (
    MIN_PIXEL_COUNT,
    MIN_PIXEL_COUNT_IN_LABEL_FILE,
    has_header,
    is_number,
    parse_numbers,
)
from mnist_torch.data.readers.text_table import TextTable
from mnist_torch.errors import UserError, get_first_line
from mnist_torch.utils.console import create_progress_bar

Line = tuple[int, str]  # its number from 1, and its text
# Each delimiter's count is divided by its weight, because commas and spaces also occur inside cells.
DELIMITER_WEIGHTS = {",": 2, ";": 1, "\t": 1, "|": 1, " ": 20}
MAX_LINE_LENGTH = 2**23  # fits 512x512 pixels as np.savetxt writes them
CHUNK_CHARACTERS = 2**17
SNIFFED_LINE_COUNT = 20
BLOCK_CELLS = 2**18
MIN_WIDTH_FOR_TITLE = 5
MAX_COUNT_LINE_WIDTH = 4  # as in `60000 28 28 10`
# After this many bytes the total size is extrapolated, with a margin, so that an oversized file fails early.
MIN_BYTES_FOR_ESTIMATE, ESTIMATE_MARGIN = 2**22, 0.8


class _TableStart(NamedTuple):
    delimiter: str
    lines: list[Line]  # the first lines after any title
    rows: list[list[str]]  # their cells
    count_lines: list[Line]  # short numeric lines before them


def read_table(file: File, label: str | None, size: tuple[int, int] | None) -> RawSplit:
    """Read a table of images, which may be gzipped or inside a zip archive. One with no pixels gives an empty split.

    Args:
        file: The table.
        label: The value of `data.label`.
        size: The value of `data.size`.

    Raises:
        UserError: If the file is damaged, malformed, ambiguous or over a limit.
    """
    with _open_table(file) as (raw, lines):
        total_bytes = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
        with create_progress_bar(total_bytes, "B", file.name) as progress_bar:

            def report_progress(row_count: int, pixel_bytes: int) -> None:
                progress_bar.update(raw.tell() - progress_bar.n)
                scale = max(1, ESTIMATE_MARGIN * total_bytes / raw.tell()) if raw.tell() > MIN_BYTES_FOR_ESTIMATE else 1
                check_dataset_size(file, scale * row_count, scale * pixel_bytes)

            return _parse_table(str(file), lines, label, size, report_progress)


def read_text_table(
    file: File, is_required: bool = True, max_width: int = MIN_PIXEL_COUNT_IN_LABEL_FILE, is_legacy: bool = False
) -> TextTable | None:
    """Read all cells of a table as text, or return None if it has `max_width` columns or more.

    Args:
        file: The table.
        is_required: Whether an unreadable file is an error. Otherwise it gives None.
        max_width: The number of columns from which the table holds images.
        is_legacy: Whether spaces separate cells even if the lines may be class names.

    Raises:
        UserError: If a required file is damaged, malformed or over a limit.
    """
    with suppress(*(() if is_required else (UserError,))), _open_table(file) as (_, lines):
        start = _sniff_table(str(file), lines)
        if max(map(len, start.rows)) >= max_width:
            return None
        all_lines = [*start.lines, *islice(lines, MAX_IMAGE_COUNT + 1)]
        check_dataset_size(file, len(all_lines) - 1, 0)
        rows = [_split_cells(line, start.delimiter) or [""] for _, line in all_lines]
        if start.delimiter == " " and not is_legacy and not _are_columns(rows):
            rows = [[line.strip().strip('"')] for _, line in all_lines]
        return _build_text_table(str(file), rows, [number for number, _ in all_lines])
    return None


@contextmanager
def _open_table(file: File) -> Iterator[tuple[IO[bytes], Iterator[Line]]]:
    if isinstance(file, Path):
        check_file_signature(file)
    try:
        with file.open("rb") as raw:
            stream: Any = igzip.IGzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw  # type: ignore[attr-defined]
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                yield raw, _iter_lines(file, text)
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text: save it as CSV UTF-8") from None
    except (OSError, EOFError, RuntimeError, csv.Error, zipfile.BadZipFile, isal_zlib.error, zlib.error) as error:  # type: ignore[misc]
        raise UserError(f"{file} is damaged or cannot be read: {get_first_line(error)}") from None


def _are_columns(rows: list[list[str]]) -> bool:
    """Lines that were split at spaces are one-hot rows or start with an id. Otherwise each is a name: `upper a`."""
    if len(set(map(len, rows[1:]))) > 1:
        return False
    return len({row[0] for row in rows[1:]}) == len(rows) - 1 or all(is_number(cell) for cell in rows[-1])


def _build_text_table(origin: str, rows: list[list[str]], line_numbers: list[int]) -> TextTable:
    header = None
    if has_header(rows[:SNIFFED_LINE_COUNT]):
        header, rows, line_numbers = rows[0], rows[1:], line_numbers[1:]
    if not rows:
        raise UserError(f"{origin} has a header and no rows")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    if header:
        header = ["", *header] if width == len(header) + 1 else header  # R writes no name for its index column
        width = len(header)
    for number, row in zip(line_numbers, rows, strict=True):
        if len(row) > width:
            raise UserError(f"{origin} line {number} has {len(row):,} values, where the table has {width:,} columns")
        row += [""] * (width - len(row))
    return TextTable(origin, header, np.array(rows), np.array(line_numbers))


def _iter_lines(file: File, text: IO[str]) -> Iterator[Line]:
    """Yield the non-blank lines. Decoding and splitting a chunk at a time is three times as fast as `readline`."""
    first_number, blank_characters = 1, "".join(DELIMITER_WEIGHTS) + '"'
    while chunk := text.read(CHUNK_CHARACTERS):
        lines = (chunk + text.readline(MAX_LINE_LENGTH)).removesuffix("\n").split("\n")
        if len(lines[-1]) >= MAX_LINE_LENGTH:
            last_number = first_number + len(lines) - 1
            raise UserError(f"{file} line {last_number} is over the limit of {MAX_LINE_LENGTH:,} characters")
        for number, line in enumerate(lines, first_number):
            if line.strip(blank_characters) or line == '""':  # pandas writes this for a null in a single column
                yield number, line
        first_number += len(lines)


def _sniff_table(origin: str, lines: Iterator[Line]) -> _TableStart:
    first_lines, count_lines = list(islice(lines, SNIFFED_LINE_COUNT)), []
    if not first_lines:
        raise UserError(f"{origin} is empty")
    counts = Counter("".join(line for _, line in first_lines))
    delimiter = max(DELIMITER_WEIGHTS, key=lambda candidate: counts[candidate] / DELIMITER_WEIGHTS[candidate])
    rows = [_split_cells(line, delimiter) for _, line in first_lines]
    width = max(map(len, rows))
    while len(rows) > 1:
        if width >= MIN_PIXEL_COUNT_IN_LABEL_FILE and _parse_counts(first_lines[0][1]):
            count_lines.append(first_lines[0])
        elif not _is_title_row(rows[0], width):
            break
        del first_lines[0], rows[0]
    return _TableStart(delimiter, first_lines, rows, count_lines)


def _parse_table(
    origin: str,
    lines: Iterator[Line],
    label: str | None,
    size: tuple[int, int] | None,
    report_progress: Callable[[int, int], None],
) -> RawSplit:
    delimiter, first_lines, rows, count_lines = _sniff_table(origin, lines)
    header, width = None, max(map(len, rows))
    if has_header(rows):
        header = rows.pop(0)
        del first_lines[0]
    if not rows:
        raise UserError(f"{origin} has a header and no rows")
    if width < MIN_PIXEL_COUNT:
        return RawSplit(origin)
    if not header and _is_renamed_row(rows[0], rows[1:]):
        raise UserError(
            f"{origin} line {first_lines[0][0]}: expected integers, as in the other lines, got "
            f"{', '.join(rows[0][:4])} and so on. pandas renames a row like this when it takes it for the header. "
            "Restore the line, or delete it."
        )
    layout = ColumnLayout(origin, header, rows, label, size)
    if not layout.numeric_columns:
        return RawSplit(origin)

    parser, lines = _RowParser(origin, delimiter, layout), chain(first_lines, lines)
    blocks, line_numbers, row_count, pixel_bytes = [], [], 0, 0
    while block := list(islice(lines, max(1, BLOCK_CELLS // width))):
        blocks.append(parser.parse(block))
        line_numbers.append(np.array([number for number, _ in block]))
        row_count += len(block)
        pixel_bytes += blocks[-1]["pixels"].nbytes
        report_progress(row_count, pixel_bytes)
    split = layout.build_split(blocks, np.concatenate(line_numbers))
    if header and _is_renamed_row(header, rows):
        split = replace(split.append_description("skipping a first row that pandas renamed"), has_renamed_header=True)
    return _verify_count_lines(split, count_lines) if count_lines else split


def _parse_counts(line: str) -> list[int]:
    cells = re.findall(r"[^\s,;|]+", line)
    return list(map(int, cells)) if len(cells) <= MAX_COUNT_LINE_WIDTH and all(map(str.isdecimal, cells)) else []


def _verify_count_lines(split: RawSplit, count_lines: list[Line]) -> RawSplit:
    """Some files start with their dimensions. One of those must be the number of rows."""
    counts = [count for _, line in count_lines for count in _parse_counts(line)]
    if len(split) not in counts:
        raise UserError(
            f"{split.origin} starts with {len(count_lines)} count line(s): expected the row count {len(split)} in "
            f"them, got {', '.join(map(str, counts))}. Delete those lines if the file is complete."
        )
    return split.append_description(f"skipping {len(count_lines)} count line(s) at the top")


def _is_renamed_row(row: list[str], other_rows: list[list[str]]) -> bool:
    """pandas takes the first row of a headerless file for names, and makes them unique: 0, 0.1, 0.2 and so on."""

    def count_fractions(cells: list[str]) -> int:
        return int(np.count_nonzero(np.nan_to_num(parse_numbers(np.array(cells)), posinf=0, neginf=0) % 1))

    return bool(other_rows) and 2 * count_fractions(row) > len(row) and not any(map(count_fractions, other_rows))


def _is_title_row(cells: list[str], table_width: int) -> bool:
    """Recognize a title or a comment: a short row that contains text."""
    is_short = table_width >= MIN_WIDTH_FOR_TITLE and sum(map(bool, cells)) < table_width / 2
    return is_short and not all(is_number(cell) for cell in cells if cell)


def _split_cells(line: str, delimiter: str) -> list[str]:
    cells = line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class _RowParser:
    """Parses blocks of lines into structured arrays with the fields before, pixels and after."""

    def __init__(self, origin: str, delimiter: str, layout: ColumnLayout) -> None:
        self.origin, self.delimiter, self.layout = origin, delimiter, layout
        self.pixel_dtypes = [np.uint8, np.float32]  # those that have not failed yet

    def parse(self, block: list[Line]) -> np.ndarray:
        for texts in self._iter_variants(block):
            for index, dtype in enumerate(self.pixel_dtypes):
                with suppress(ValueError):
                    rows = self._load_rows(texts, dtype)
                    self.pixel_dtypes = self.pixel_dtypes[index:]
                    return rows
        raise UserError(self._describe_error(block, texts))

    def _iter_variants(self, block: list[Line]) -> Iterator[list[str]]:
        """Yield the lines as they are, and then with slower normalizations that few files need."""
        delimiter, trailing_characters = self.delimiter, f"{self.delimiter} "
        texts = [line.rstrip(trailing_characters) for _, line in block]
        yield texts
        if self.layout.has_trailing_text_column:  # which may be empty
            texts = [text + delimiter * (self.layout.width - 1 - text.count(delimiter)) for text in texts]
        if delimiter != ",":  # decimal commas
            texts = [re.sub(r"(?<=\d),(?=\d)", ".", text) for text in texts]
        yield [re.sub(rf'(?<={re.escape(delimiter)}) +"', '"', text) if '"' in text else text for text in texts]

    def _load_rows(self, texts: list[str], pixel_dtype: type) -> np.ndarray:
        pixels = self.layout.inner_pixel_columns
        dtype = [
            ("before", object, (pixels.start,)),
            ("pixels", pixel_dtype, (len(pixels),)),
            ("after", object, (self.layout.width - pixels.stop,)),
        ]
        delimiter = None if self.delimiter == " " else self.delimiter
        rows = np.loadtxt(texts, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        if len(rows) != len(texts):
            raise ValueError("an unclosed quotation mark joined two lines")
        return rows

    def _describe_error(self, block: list[Line], texts: list[str]) -> str:
        layout = self.layout
        min_width = layout.inner_pixel_columns.stop if layout.has_trailing_text_column else layout.width
        for (number, _), text in zip(block, texts, strict=True):
            cells, location = _split_cells(text, self.delimiter), f"{self.origin} line {number}"
            if text.count('"') % 2:
                return f"{location} has a quotation mark that is not closed"
            if not min_width <= len(cells) <= layout.width:
                return f"{location} has {len(cells):,} values, where the table has {layout.width:,} columns"
            for column in layout.inner_pixel_columns:
                if not is_number(cells[column]) or "," in cells[column]:
                    return f"{location} has {cells[column][:20]!r} in column {column + 1}, which is not a number"
        return f"{self.origin} has a row that cannot be read, between lines {block[0][0]} and {block[-1][0]}"
