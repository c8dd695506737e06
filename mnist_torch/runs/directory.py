"""The files of a run directory, and the lock that gives one process write access to them."""

import csv
import io
import json
import os
import pickle
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml

from mnist_torch.errors import UserError
from mnist_torch.runs.lock import acquire_run_lock
from mnist_torch.runs.records import HistoryRow, RunMetrics
from mnist_torch.utils.console import print_error
from mnist_torch.utils.files import write_atomically

EVENT_FILE_PATTERN = "events.out.tfevents.*"
# Matches only the names that `EventFileWriter` creates: other programs append a host name to the timestamp.
LABELED_EVENT_FILE_PATTERN = "*/events.out.tfevents.*[0-9]." + "[0-9]" * 6
HISTORY_COLUMNS = tuple(HistoryRow.__annotations__)  # a callback may add further ones
ERROR_FILE_PREFIX = b"mnist_torch: "  # an error.txt without it belongs to the user, and is never modified


class RunDirectory:
    """The paths of one run's files, with their readers and writers.

    Args:
        path: The directory, which need not exist yet.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_path = path / ".hydra" / "config.yaml"
        self.overrides_path = path / ".hydra" / "overrides.yaml"
        self.last_checkpoint_path = path / "last.pt"  # written first: the run can be resumed once it exists
        self.best_checkpoint_path = path / "best.pt"
        self.history_path = path / "history.csv"
        self.metrics_path = path / "metrics.json"  # written last: the run is finished once it exists
        self.error_path = path / "error.txt"
        self.lock_path = path / ".mnist_torch.lock"

    def has_run(self) -> bool:
        """Return whether the directory contains a run, finished or not."""
        checkpoint_paths = (self.last_checkpoint_path, self.best_checkpoint_path)
        record_paths = (self.config_path, self.history_path, self.metrics_path)
        return any(path.exists() for path in (*checkpoint_paths, *record_paths))

    def check_unused(self) -> None:
        """Raise `UserError` if a new run would overwrite an existing one."""
        if self.has_run():
            raise UserError(f"{self.path} already contains a run. Continue it with resume=, or change hydra.run.dir")

    @contextmanager
    def acquire_lock(self, is_new_run: bool) -> Iterator[None]:
        """Create the directory and hold its lock, which does not outlive a killed process.

        Args:
            is_new_run: Whether to reject a directory that already contains a run.

        Raises:
            UserError: If another run holds the lock, or if `is_new_run` and the directory contains a run.
        """
        if is_new_run:
            self.check_unused()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = acquire_run_lock(self.lock_path)
        try:
            with lock:
                if is_new_run:
                    self.check_unused()  # another process may have completed a run since the first check
                yield
        finally:
            with suppress(OSError):  # after the release, because Windows cannot remove an open file
                if not self.has_run():
                    self.lock_path.unlink()

    @contextmanager
    def record_errors(self) -> Iterator[None]:
        """Remove a previous attempt's error.txt, and write a new one if the block raises an exception."""
        if self._can_replace_error_file():
            self.error_path.unlink(missing_ok=True)
        try:
            yield
        except Exception as error:
            self._write_error(_format_error(error), error)
            raise

    def report_failed_job(self, error: Exception, job_index: int, overrides: Sequence[str]) -> str:
        """Print the error of a sweep job, and write error.txt if the job failed before it created its run.

        Returns:
            The printed message, which includes `job_index` and `overrides`.
        """
        message = f"{_format_error(error)} (job {job_index}: {' '.join(overrides)})"
        print_error(message)
        if not self.has_run():
            self.path.mkdir(parents=True, exist_ok=True)
            self._write_error(message, error)
        return message

    def remove_if_empty(self) -> None:
        """Remove the directory unless it has any entries."""
        with suppress(OSError):
            self.path.rmdir()

    def write_config(self, config: Mapping[str, Any], overrides: list[str]) -> None:
        """Write .hydra/overrides.yaml and .hydra/config.yaml."""
        self.config_path.parent.mkdir(exist_ok=True)
        write_atomically(self.overrides_path, _dump_yaml(pickle.dumps(overrides)))
        sections = (_dump_yaml(pickle.dumps({key: value})) for key, value in config.items())
        write_atomically(self.config_path, b"".join(sections))

    def write_history(self, rows: Sequence[HistoryRow]) -> None:
        """Write history.csv, with a column for each key of any row. `rows` must not be empty."""
        columns = list(dict.fromkeys(key for row in rows for key in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.history_path, text.getvalue().encode())

    def write_metrics(self, metrics: RunMetrics) -> None:
        """Write metrics.json, which marks the run as finished."""
        write_atomically(self.metrics_path, json.dumps(metrics, indent=2).encode() + b"\n")

    def read_error(self) -> str:
        """Return the message in error.txt, without the traceback that follows it."""
        text = self.error_path.read_bytes().removeprefix(ERROR_FILE_PREFIX).decode(errors="replace")
        return text.strip().partition("\n\n")[0]

    def read_config(self) -> dict[str, Any]:
        """Return .hydra/config.yaml as stored, without migration."""
        return yaml.safe_load(self.config_path.read_bytes())

    def read_overrides(self) -> list[str]:
        """Return the overrides that started the run."""
        return yaml.safe_load(self.overrides_path.read_bytes())

    def read_history(self) -> list[HistoryRow]:
        """Return the rows of history.csv, with None for an empty cell. An empty cell of a callback is omitted."""
        with self.history_path.open(encoding="utf-8-sig", newline="") as file:
            return [_parse_history_row(cells) for cells in csv.DictReader(file)]

    def read_metrics(self) -> RunMetrics:
        """Return metrics.json as stored, without migration."""
        return json.loads(self.metrics_path.read_bytes())

    def get_event_directory(self, label: str = "") -> Path:
        """Return the directory of the event files, whose path TensorBoard shows as the run's name.

        Args:
            label: The subdirectory to use if there are no event files yet, such as a sweep job's `lr=0.06,seed=0`.
        """
        for event_file in (*self.path.glob(EVENT_FILE_PATTERN), *self.path.glob(LABELED_EVENT_FILE_PATTERN)):
            is_nested_run = event_file.parent != self.path and RunDirectory(event_file.parent).has_run()
            if not is_nested_run:
                return event_file.parent
        return self.path / label

    def get_start_time_key(self) -> str:
        """Return a key that sorts runs by the time of their latest start or resumption.

        The key is the newest event file's name, which contains a timestamp. Unlike an mtime, it survives a copy.
        """
        return max((path.name for path in self.get_event_directory().glob(EVENT_FILE_PATTERN)), default="")

    def _write_error(self, message: str, error: Exception) -> None:
        text = f"{message}\n\n{''.join(traceback.format_exception(error))}"
        with suppress(UserError):  # the original error may be that the directory is not writable
            if self._can_replace_error_file():
                write_atomically(self.error_path, ERROR_FILE_PREFIX + text.encode(errors="replace"))

    def _can_replace_error_file(self) -> bool:
        return not self.error_path.exists() or self.error_path.read_bytes().startswith(ERROR_FILE_PREFIX)


def find_run_directories(directories: Sequence[Path]) -> Iterator[RunDirectory]:
    """Yield each run and each failed job once, searching recursively and skipping hidden directories.

    Raises:
        UserError: If one of `directories` is not a directory.
    """
    visited_paths = set()
    for directory in directories:
        if not directory.is_dir():
            raise UserError(f"{directory} is not a directory")
        for path, subdirectories, _ in os.walk(directory):
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            run = RunDirectory(Path(path))
            if (run.has_run() or run.error_path.exists()) and run.path.resolve() not in visited_paths:
                visited_paths.add(run.path.resolve())
                yield run


def _format_error(error: Exception) -> str:
    """The message of an unexpected exception, such as a `KeyError`, is meaningless without its type."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def _parse_history_row(cells: dict[str, str]) -> HistoryRow:
    row = {column: float(text) if text else None for column, text in cells.items() if text or column in HISTORY_COLUMNS}
    row["step"] = int(cells["step"])
    return cast(HistoryRow, row)


@lru_cache(maxsize=32)  # the jobs of a sweep share most sections, and PyYAML takes milliseconds for each
def _dump_yaml(pickled_content: bytes) -> bytes:
    return yaml.safe_dump(pickle.loads(pickled_content), sort_keys=False, allow_unicode=True, encoding="utf-8")
