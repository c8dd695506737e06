"""Atomic file writes, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from mnist_torch.errors import WriteError

REPLACE_ATTEMPT_COUNT = 20
REPLACE_RETRY_SECONDS = 0.1


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a crash or a full disk leaves the previous version intact.

    Raises:
        WriteError: If the file cannot be written.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace_with_retries(temporary_path, path)
    except OSError as error:
        raise WriteError(f"could not write {path}: {error.strerror}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def _replace_with_retries(source: Path, destination: Path) -> Path:
    """Windows cannot replace a file while a reader or a virus scanner has it open."""
    for _ in range(REPLACE_ATTEMPT_COUNT - 1):
        try:
            return source.replace(destination)
        except PermissionError:
            time.sleep(REPLACE_RETRY_SECONDS)
    return source.replace(destination)


def encode_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Return a UTF-8 CSV file in which no cell is a spreadsheet formula."""
    text = io.StringIO()
    # With this line terminator, a cell that contains a carriage return is quoted and cannot start a new row.
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(header)
    writer.writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _escape_formula(cell: object) -> object:
    """A spreadsheet would evaluate a class or file name such as =1+1."""
    if not isinstance(cell, str) or re.fullmatch(r"-\d+([.,]\d+)*", cell):  # a negative number is not a formula
        return cell
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r]", cell) else cell
