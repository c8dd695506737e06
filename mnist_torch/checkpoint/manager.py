"""Saving and loading `last.pt` and `best.pt`, whose format docs/runs.md specifies."""

import time
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from torch import Tensor

from mnist_torch.checkpoint.torch_file import SUPPORTED_MODELS_HINT, read_torch_file, write_torch_file
from mnist_torch.data.snapshot import SNAPSHOT_FILE_NAME, is_snapshot
from mnist_torch.errors import UserError
from mnist_torch.migration import migrate_checkpoint
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.utils.console import print_warning

FORMAT_VERSION = 1
MIN_TRAIN_TO_SAVE_TIME_RATIO = 10  # saves are skipped while they would take over a tenth of the run's time
REQUIRED_KEYS = {"format", "model", "blueprint", "temperature", "step", "data", "config", "choices", "overrides"}


class RunMetadata(TypedDict):
    """The keys of a checkpoint that are constant during a run."""

    blueprint: dict[str, Any]  # ModelSpec
    data: dict[str, Any]  # DataProvenance
    config: dict[str, Any]
    choices: dict[str, str | None]  # of each config group
    overrides: list[str]
    code: dict[str, str]  # the name and hash of each user component
    init_checksum: str | None  # of the initial weights, if they were pretrained


class TrainerSnapshot(TypedDict):
    """The keys of a checkpoint that change during a run."""

    step: int
    model: dict[str, Tensor]
    trial: Tensor | None  # a custom model's probe logits
    training: NotRequired[dict[str, Any]]  # only in last.pt


class Checkpoint(RunMetadata, TrainerSnapshot):
    format: int
    temperature: float | None


class CheckpointManager:
    """Writes a run's `last.pt`, `best.pt` and `history.csv`.

    `last.pt` is written first and also holds the best model and the history, so a run that is killed between two
    writes loses nothing: the next save restores the other two files.

    Args:
        directory: The run directory.
        metadata: Stored in both checkpoints.
    """

    def __init__(self, directory: RunDirectory, metadata: RunMetadata) -> None:
        self.directory, self.metadata = directory, {"format": FORMAT_VERSION, **metadata}
        self._saved_step: int | None = None
        self._saved_best_step: int | None = None
        self._next_save_time = 0.0

    def is_save_due(self) -> bool:
        """Return whether enough time has passed, relative to how long the last save took."""
        return time.perf_counter() >= self._next_save_time

    def save(self, snapshot: TrainerSnapshot) -> None:
        """Save the result of `Trainer.state_dict`, unless that step is saved already."""
        if snapshot["step"] == self._saved_step:
            return
        start_time, progress = time.perf_counter(), snapshot["training"]["progress"]
        best = progress["best"]
        validation = best if best and best["step"] == snapshot["step"] else {"temperature": progress["temperature"]}
        write_torch_file(self.directory.last_checkpoint_path, {**self.metadata, **validation, **snapshot})
        if best and best["step"] != self._saved_best_step:
            write_torch_file(self.directory.best_checkpoint_path, self.metadata | best)
            self._saved_best_step = best["step"]
        if progress["history"]:
            try:
                self.directory.write_history(progress["history"])
            except UserError as error:  # on Windows, while a spreadsheet has the file open
                if not self.directory.history_path.exists():
                    raise
                print_warning(f"{error}; last.pt has the missing rows")
        self._saved_step, end_time = snapshot["step"], time.perf_counter()
        self._next_save_time = end_time + MIN_TRAIN_TO_SAVE_TIME_RATIO * (end_time - start_time)


def load_checkpoint(path: Path) -> Checkpoint:
    """Read, validate and migrate a checkpoint.

    Raises:
        UserError: If the file is damaged, is not a checkpoint, or has a newer format.
    """
    return parse_checkpoint(path, read_torch_file(path))


def parse_checkpoint(path: Path, content: Any) -> Checkpoint:
    """Validate and migrate what `read_torch_file(path)` returned."""
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path} has the newer format {version}, and this version reads {FORMAT_VERSION}: upgrade mnist_torch"
        )
    if not isinstance(version, int) or not content.keys() >= REQUIRED_KEYS:
        raise UserError(f"{path} is not a mnist_torch checkpoint. {SUPPORTED_MODELS_HINT}")
    checkpoint = cast(Checkpoint, migrate_checkpoint(content))
    snapshot_path = path.absolute().with_name(SNAPSHOT_FILE_NAME)
    if is_snapshot(checkpoint["data"]["root"]) and snapshot_path.exists():  # the run directory may have moved
        checkpoint["data"]["root"] = checkpoint["config"]["data"]["root"] = str(snapshot_path)
    return checkpoint
