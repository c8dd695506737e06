"""Deciding which columns of a table are pixels, which is the label, and which are ids."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.readers.column_roles import (
    MAX_UNNAMED_COLUMNS,
    UNNAMED_PATTERN,
    create_missing_column_error,
    find_id_columns,
    find_label_column,
    is_id_name,
    is_number,
    parse_numbers,
)
from mnist_torch.errors import DataOption, DataOptionError, UserError, join_options

MAX_DISTINCT_LABELS = 62  # a longer column of distinct integers is an index
MIN_CORRELATION_SAMPLES = 21
MAX_FRACTIONAL_LABELS = 0.1
MAX_ONE_HOT_COLUMNS = 128


class ColumnLayout:
    """The roles of a table's columns.

    The columns at either end are parsed as text, and assigned roles only when all their values are known: in a file
    that is sorted by class, the label column starts out as constant as a corner pixel.

    Args:
        origin: The file, for messages.
        header: The column names, if there are any.
        rows: The first rows.
        label: The value of `data.label`.
        size: The value of `data.size`.

    Attributes:
        numeric_columns: The pixels, with up to two unnamed columns beside them.
        inner_pixel_columns: The columns that are pixels under every interpretation.
        one_hot_columns: The labels, if they are one-hot.
    """

    def __init__(
        self,
        origin: str,
        header: list[str] | None,
        rows: list[list[str]],
        label: str | None,
        size: Sequence[int] | None,
    ) -> None:
        self.origin, self.header, self.requested_label = origin, header, label
        self.width = len(header) if header else Counter(map(len, rows)).most_common(1)[0][0]
        if header and all(len(row) > len(header) for row in rows):
            self._add_index_name(header, rows)
        self.label_column, self.label_error = None, None
        if label is None or label in (*(self.header or ()), "first", "last"):
            self.label_column = find_label_column(origin, self.header or [], label)
        else:  # an error only if this file's labels are required
            self.label_error = create_missing_column_error(origin, self.header or [], label)
        has_numbered_names = bool(header and re.search(r"\d", header[len(header) // 2]))
        self.numeric_columns = self._find_numeric_columns(rows, has_numbered_names)
        self.one_hot_columns = self._find_one_hot_columns(rows, size)
        if self.one_hot_columns:
            pixel_columns = [column for column in self.numeric_columns if column not in self.one_hot_columns]
            self.numeric_columns = range(pixel_columns[0], pixel_columns[-1] + 1)
        if self.label_column in self.numeric_columns:
            raise UserError(f"{origin} has its labels between its pixels. Move that column to the front")
        self.extra_count = self._count_extra_columns(size)
        start, stop = self.numeric_columns.start, self.numeric_columns.stop
        self.inner_pixel_columns = range(start + self.extra_count, stop - self.extra_count)
        self.has_trailing_text_column = stop < self.width

    def build_split(self, blocks: list[np.ndarray], line_numbers: np.ndarray) -> RawSplit:
        """Assemble parsed `blocks`, with fields before, pixels and after. The list is emptied to free its memory."""
        edge_cells = np.concatenate([np.hstack([block["before"], block["after"]]) for block in blocks]).astype(str)
        edge_columns = [column for column in range(self.width) if column not in self.inner_pixel_columns]
        cells = dict(zip(edge_columns, np.strings.strip(edge_cells).T, strict=True))
        pixel_columns, label_column = self._assign_roles(cells, blocks)
        images = self._assemble_pixels(pixel_columns, cells, blocks, line_numbers)
        used_columns = {label_column, *pixel_columns, *self.one_hot_columns}
        ignored = {column: values for column, values in cells.items() if column not in used_columns}
        split = RawSplit(
            self.origin,
            self._sort_pixel_columns(images, pixel_columns),
            line_numbers=line_numbers,
            id_columns=find_id_columns(self.header, ignored),
            ignored_columns=tuple(self.header[column] for column in ignored) if self.header else (),
            label_error=self.label_error,
        )
        if self.one_hot_columns:
            description = f"labels from {len(self.one_hot_columns)} one-hot columns"
            split = replace(split, labels=self._decode_one_hot(cells, line_numbers), description=description)
        elif label_column is not None and not self.label_error and not np.isin(cells[label_column], ("", "?")).all():
            split = replace(
                split,
                labels=cells[label_column],
                label_name=self.header[label_column] if self.header else None,
                description=f"labels from {self._describe_column(label_column)}",
            )
        unused = [self._describe_column(c) for c in ignored if not self.header or not is_id_name(self.header[c])]
        return split.append_description(f"ignoring {' and '.join(unused)}") if unused else split

    def _add_index_name(self, header: list[str], rows: list[list[str]]) -> None:
        """R writes no name for its index column. Otherwise the names cannot be assigned to the columns."""
        width = len(rows[0])
        if any(len(row) != len(header) + 1 for row in rows) or len({row[0] for row in rows}) < len(rows):
            raise UserError(
                f"{self.origin} has {len(header):,} names in its header but {width:,} values in its rows. "
                "Add the missing names, or delete the header."
            )
        self.header, self.width = ["", *header], width

    def _find_one_hot_columns(self, rows: list[list[str]], size: Sequence[int] | None) -> range:
        """Look for one-hot labels before or after the pixels, if there are too many columns for one label."""
        start, stop, count = self.numeric_columns.start, self.numeric_columns.stop, len(self.numeric_columns)
        pixel_counts = [math.prod(size)] if size else [side**2 for side in range(math.isqrt(count), 2, -1)]
        complete_rows = [row for row in rows if len(row) == self.width]
        if self.label_column is not None or not complete_rows or not pixel_counts or count - pixel_counts[0] < 2:
            return range(0)
        for class_count in (count - pixel_count for pixel_count in pixel_counts):
            if class_count > MAX_ONE_HOT_COLUMNS:
                break
            for columns in (range(stop - class_count, stop), range(start, start + class_count)):
                cells = np.array([row[columns.start : columns.stop] for row in complete_rows])
                if _find_one_hot_rows(parse_numbers(cells)).all():
                    return columns
        return range(0)

    def _decode_one_hot(self, cells: dict[int, np.ndarray], line_numbers: np.ndarray) -> np.ndarray:
        values = parse_numbers(np.column_stack([cells[column] for column in self.one_hot_columns]))
        is_valid = _find_one_hot_rows(values)
        if not is_valid.all():
            columns = f"columns {self.one_hot_columns.start + 1} to {self.one_hot_columns.stop}"
            raise UserError(f"{self.origin} line {line_numbers[is_valid.argmin()]}: expected one 1 in {columns}")
        return values.argmax(1)

    def _find_numeric_columns(self, rows: list[list[str]], has_numbered_names: bool) -> range:
        complete_rows = [row for row in rows if len(row) == self.width]

        def can_be_pixel(column: int) -> bool:
            name = self.header[column] if self.header else "0"
            is_text = 2 * sum(not is_number(row[column]) for row in complete_rows) > len(complete_rows)
            has_other_name = has_numbered_names and not re.search(r"\d", name)
            return not (column == self.label_column or is_text or has_other_name or self._is_named_as_id(column))

        start = next(filter(can_be_pixel, range(self.width)), self.width)
        last = next(filter(can_be_pixel, reversed(range(start, self.width))), start - 1)
        return range(start, last + 1)

    def _is_named_as_id(self, column: int) -> bool:
        return bool(self.header and (UNNAMED_PATTERN.fullmatch(self.header[column]) or is_id_name(self.header[column])))

    def _count_extra_columns(self, size: Sequence[int] | None) -> int:
        count = len(self.numeric_columns)
        extra_count = count - (math.prod(size) if size else math.isqrt(count) ** 2) if count else 0
        if 0 <= extra_count <= MAX_UNNAMED_COLUMNS:
            return extra_count
        expected = f"{size[0]}x{size[1]} images" if size else "square images"
        raise DataOptionError(
            f"{self.origin} has {count:,} columns of numbers: expected {expected}, with at most a label and an index "
            "beside them. Set their shape with ",
            DataOption("size", ["HEIGHT", "WIDTH"]),
            ", or load the file yourself and pass the arrays to fit(data=...)",
        )

    def _assemble_pixels(
        self, pixel_columns: range, cells: dict[int, np.ndarray], blocks: list[np.ndarray], line_numbers: np.ndarray
    ) -> np.ndarray:
        edges = {c: self._parse_pixel_column(cells[c], c, line_numbers) for c in pixel_columns if c in cells}
        fits_uint8 = all(np.isin(values, np.arange(256)).all() for values in edges.values())
        dtype = blocks[-1]["pixels"].dtype if fits_uint8 else np.float32
        images = np.empty((len(line_numbers), len(pixel_columns)), dtype)
        row, offset = 0, self.inner_pixel_columns.start - pixel_columns.start
        while blocks:
            block = blocks.pop(0)["pixels"]
            images[row : row + len(block), offset : offset + block.shape[1]] = block
            row += len(block)
        for column, values in edges.items():
            images[:, column - pixel_columns.start] = values
        return images

    def _sort_pixel_columns(self, images: np.ndarray, pixel_columns: range) -> np.ndarray:
        """Restore numeric order: sorting columns by name puts pixel10 before pixel2."""
        if not self.header:
            return images
        matches = [re.fullmatch(r"([^\d.]*)(\d{1,9})", self.header[column]) for column in pixel_columns]
        numbers = [int(match[2]) for match in matches if match and matches[0] and match[1] == matches[0][1]]
        span = max(numbers, default=0) - min(numbers, default=0) + 1
        is_permutation = len(set(numbers)) == len(pixel_columns) == span
        return images[:, np.argsort(numbers)] if is_permutation and numbers != sorted(numbers) else images

    def _assign_roles(self, cells: dict[int, np.ndarray], blocks: list[np.ndarray]) -> tuple[range, int | None]:
        """Return the pixel columns and the label column."""
        start, stop, extra_count = self.numeric_columns.start, self.numeric_columns.stop, self.extra_count
        candidates = [
            column
            for column in cells
            if column not in self.numeric_columns and not self._is_named_as_id(column) and not self.one_hot_columns
        ]
        if self.label_error:
            candidates = []
        is_positional = self.requested_label in ("first", "last") and self.label_column is None
        must_be_label = extra_count == 1 and is_positional and not candidates
        if extra_count and _is_index_column(cells[start]) and not must_be_label:
            start, extra_count = start + 1, extra_count - 1
        if extra_count > 1 or (extra_count and self.label_column is not None):
            raise DataOptionError(
                f"{self.origin} has {extra_count} column(s) too many for its images, and no name identifies them. "
                "Remove them, or set the images' shape with ",
                DataOption("size", ["HEIGHT", "WIDTH"]),
            )
        if extra_count:
            if is_positional:
                is_first = self.requested_label == "first"
            else:
                is_first = self._is_label_first(cells, blocks, start, stop)
            candidates = sorted([*candidates, start if is_first else stop - 1])
            start, stop = (start + 1, stop) if is_first else (start, stop - 1)
        if self.label_column is not None or not candidates:
            return range(start, stop), self.label_column
        if is_positional:
            return range(start, stop), candidates[0 if self.requested_label == "first" else -1]
        # A column in which no value repeats holds identifiers, such as file names.
        repeating = [column for column in candidates if len(set(cells[column])) < len(cells[column])]
        candidates = repeating or [column for column in candidates if not self._may_be_id(column, cells[column])]
        if not candidates:
            return range(start, stop), None
        if len(candidates) > 1:
            listed = " or ".join(map(self._describe_column, candidates))
            message = f"{self.origin} may have its labels in {listed}. Set "
            raise DataOptionError(message, DataOption("label"), " to its name, first or last")
        return range(start, stop), candidates[0]

    def _may_be_id(self, column: int, distinct_cells: np.ndarray) -> bool:
        has_id_suffix = self.header and re.search(r"([ _-](id|ID)|Id|[a-z]ID|name)$", self.header[column])
        return bool(has_id_suffix) or len(distinct_cells) > MAX_DISTINCT_LABELS

    def _is_label_first(self, cells: dict[int, np.ndarray], blocks: list[np.ndarray], start: int, stop: int) -> bool:
        """A pixel column resembles its neighbor, and a label column does not."""
        first = _compute_similarity(cells[start], np.concatenate([block["pixels"][:, 0] for block in blocks]))
        last = _compute_similarity(cells[stop - 1], np.concatenate([block["pixels"][:, -1] for block in blocks]))
        if min(first, last) < 0.5 < max(first, last) or min(first, last) < 1 == max(first, last):
            return first < last
        raise DataOptionError(
            f"{self.origin}: cannot determine whether the labels come before or after the pixels. Set ",
            *join_options([DataOption("label", "first"), DataOption("label", "last")]),
        )

    def _parse_pixel_column(self, cells: np.ndarray, column: int, line_numbers: np.ndarray) -> np.ndarray:
        values = parse_numbers(cells)
        if np.isnan(values).any():
            row = np.isnan(values).argmax()
            cell = f"{str(cells[row])[:20]!r} in column {column + 1}"
            raise UserError(f"{self.origin} line {line_numbers[row]} has {cell}, which is not a number")
        return values

    def _describe_column(self, column: int) -> str:
        if self.header and self.header[column]:
            return f"column {self.header[column]!r}"
        return {0: "the first column", self.width - 1: "the last column"}.get(column, f"column {column + 1}")


def _find_one_hot_rows(values: np.ndarray) -> np.ndarray:
    return np.isin(values, (0, 1)).all(1) & (values.sum(1) == 1)


def _is_index_column(cells: np.ndarray) -> bool:
    values = parse_numbers(cells)
    if len(np.unique(values)) < len(values) or not (values % 1 == 0).all():
        return False
    return len(values) > MAX_DISTINCT_LABELS or bool(len(values) > 2 and (np.diff(values) == 1).all())


def _compute_similarity(cells: np.ndarray, neighbor: np.ndarray) -> float:
    """Return the greater of the fraction of equal values and the correlation. Fractional values score 1."""
    values = parse_numbers(cells)
    is_finite = np.isfinite(values) & np.isfinite(neighbor)
    values, neighbor = values[is_finite], neighbor.astype(float)[is_finite]
    if not len(values):
        return 0.0
    if (values % 1 != 0).mean() > MAX_FRACTIONAL_LABELS:
        return 1.0
    has_variance = len(values) >= MIN_CORRELATION_SAMPLES and values.std() and neighbor.std()
    return max((values == neighbor).mean(), np.corrcoef(values, neighbor)[0, 1] if has_variance else 0)
