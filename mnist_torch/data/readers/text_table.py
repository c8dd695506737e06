"""Tables with a few columns of text: label files, and lists of image files."""

from dataclasses import dataclass

import numpy as np

from mnist_torch.data.ingest.labels import is_one_hot
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.readers.column_roles import find_id_columns, find_label_column, is_id_name, parse_numbers
from mnist_torch.errors import DataOption, DataOptionError, join_options


@dataclass(frozen=True)
class TextTable:
    origin: str
    header: list[str] | None
    cells: np.ndarray  # str (rows, columns)
    line_numbers: np.ndarray

    @property
    def names(self) -> list[str]:
        return self.header or [""] * self.cells.shape[1]

    def find_label_column(self, label: str | None, columns: list[int]) -> int | None:
        """Return the one of `columns` that `label`, the value of `data.label`, or a conventional name identifies."""
        if label in ("first", "last") and label not in self.names and columns:
            return columns[0 if label == "first" else -1]
        index = find_label_column(self.origin, [self.names[column] for column in columns], label, near_edge=False)
        return None if index is None else columns[index]

    def create_ambiguity_error(self, columns: list[int]) -> DataOptionError:
        """Return the error that asks which of `columns` holds the labels."""
        names = [self.names[column] for column in columns] if self.header else ["first", "last"]
        options = join_options(DataOption("label", name) for name in names)
        return DataOptionError(f"{self.origin}: cannot determine which column holds the labels. Set ", *options)


def build_label_split(table: TextTable, label: str | None) -> RawSplit:
    """Return the labels and the ids of a label file. `label` is the value of `data.label`.

    Raises:
        UserError: If several columns may hold the labels.
    """
    names, columns = table.names, list(range(table.cells.shape[1]))
    if label not in (*names, "first", "last"):
        label = None  # it may name the file instead
    candidates = [column for column in columns if not is_id_name(names[column])] or columns
    has_index = not names[0] and len(np.unique(table.cells[:, 0])) == len(table.cells)
    if has_index and len(candidates) > 1 and candidates[0] == 0:
        del candidates[0]
    label_column = table.find_label_column(label, columns if label in names else candidates)
    if label_column is None and len(candidates) == 1:
        label_column = candidates[0]

    if label_column is not None:
        labels, candidates = table.cells[:, label_column], [label_column]
    else:
        labels = parse_numbers(table.cells[:, candidates].ravel()).reshape(len(table.cells), -1)
        if not is_one_hot(labels):
            if table.header or len(columns) > 2:
                raise table.create_ambiguity_error(candidates)
            labels, candidates = table.cells[:, -1], columns[-1:]
    other_cells = {column: table.cells[:, column] for column in columns if column not in candidates}
    id_columns = find_id_columns(table.header, other_cells)
    return RawSplit(table.origin, None, labels, line_numbers=table.line_numbers, id_columns=id_columns)
