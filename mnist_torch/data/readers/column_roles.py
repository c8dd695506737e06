"""Recognizing a table's header, and its label and id columns by their names."""

import re
from collections.abc import Sequence

import numpy as np

from mnist_torch.errors import DataOption, DataOptionError, join_options

LABEL_NAME_PATTERN = re.compile(
    r"(labels?|class(es)?|targets?|y|digit|character|letter|category)([ _]?(id|name))?", re.IGNORECASE
)
UNNAMED_PATTERN = re.compile(r"|unnamed: \d+", re.IGNORECASE)
ID_NAME_PATTERN = re.compile(
    r"(?i:(image|img|row|sample|file)?[ _-]?(u?u?id|ids|index|idx|key|file|file_?name|fname|(file_?)?path)s?)"
    r"|(?i:image|img|(image|img|file)[ _-]name|#)"
)
NUMBER_PATTERN = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
MAX_NUMBER_LENGTH = 63
MIN_PIXEL_COUNT = 9
MIN_PIXEL_COUNT_IN_LABEL_FILE = 64  # a narrower file that is named for labels has one-hot rows
MAX_UNNAMED_COLUMNS = 2  # beside the pixels: an index and a label
MAX_LABEL_EDGE_DISTANCE = 3  # a column further from both ends is a pixel, even if it is named y


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with a decimal point or a decimal comma."""
    return len(cell) <= MAX_NUMBER_LENGTH and bool(NUMBER_PATTERN.fullmatch(cell))


def is_id_name(name: str) -> bool:
    """Return whether a column's name or an array's key denotes identifiers of the samples."""
    return bool(ID_NAME_PATTERN.fullmatch(name))


def find_id_columns(header: Sequence[str] | None, cells: dict[int, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns that are named as ids, and then any others with no repeated value. "" is an unnamed one."""
    named, unique = {}, dict[str, np.ndarray]()
    for column, values in cells.items():
        name = header[column] if header and not UNNAMED_PATTERN.fullmatch(header[column]) else ""
        if is_id_name(name):
            named[name] = values
        elif len(values) > 1 and len(np.unique(values)) == len(values):
            unique.setdefault(name, values)
    return dict(sorted(named.items(), key=lambda item: item[0].lower() in ("index", "#"))) | unique


def has_header(rows: list[list[str]]) -> bool:
    """Return whether the first of `rows` is a header. A header may be numeric: pandas names columns 0, 1, 2, ..."""
    first = rows[0]
    if len(first) < MIN_PIXEL_COUNT:
        if any(LABEL_NAME_PATTERN.fullmatch(cell) for cell in first):
            return True
        if len(first) > 1 and (not first[0] or any(map(is_id_name, first[:-1]))):
            return True
        if len(first) > 2 and first == [str(column) for column in range(len(first))]:
            return True
        return len(rows) > 1 and not is_number(first[-1]) and all(is_number(row[-1]) for row in rows[1:])
    middle = first[MAX_UNNAMED_COLUMNS:-MAX_UNNAMED_COLUMNS]
    if sum(map(is_number, middle)) < len(middle) / 2:
        return True
    if middle[0].isdecimal() and middle == [str(int(middle[0]) + offset) for offset in range(len(middle))]:
        return True
    # No image has all pixels distinct where another repeats most of its values.
    return len(set(middle)) == len(middle) and len(set(rows[-1])) < len(middle) / 2


def find_label_column(origin: str, names: Sequence[str], label: str | None, near_edge: bool = True) -> int | None:
    """Return the column that `data.label` names, or by default the one with a conventional name for labels.

    With `near_edge`, a conventional name counts only at either end of `names`.

    Raises:
        UserError: If `label` names no column, or several have a conventional name.
    """
    if label is not None:
        if label not in (*names, "first", "last"):
            raise create_missing_column_error(origin, names, label)
        return names.index(label) if label in names else None
    columns = [
        column
        for column, name in enumerate(names)
        if LABEL_NAME_PATTERN.fullmatch(name)
        and (not near_edge or min(column, len(names) - 1 - column) <= MAX_LABEL_EDGE_DISTANCE)
    ]
    if len(columns) > 1:
        options = join_options(DataOption("label", names[column]) for column in columns)
        raise DataOptionError(f"{origin} has several label columns: choose ", *options)
    return columns[0] if columns else None


def create_missing_column_error(origin: str, names: Sequence[str], label: str) -> DataOptionError:
    """Return the error for a value of `data.label` that is not among `names`."""
    listed = [*names[:3], "...", *names[-2:]] if len(names) > 6 else names
    choices = f", or one of {', '.join(listed)}" if any(names) else ", as it has no header"
    return DataOptionError(DataOption("label", label), f": {origin} has no such column. Use first or last{choices}")


def parse_numbers(cells: np.ndarray) -> np.ndarray:
    """Return the cells as floats, with NaN for text."""
    distinct, inverse = np.unique(cells, return_inverse=True)
    values = [float(cell.replace(",", ".")) if is_number(cell) else np.nan for cell in distinct.tolist()]
    return np.array(values)[inverse]
