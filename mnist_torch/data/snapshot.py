"""`fit-data.npz`: a run's copy of in-memory data, from which it can be resumed and evaluated."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.errors import UserError
from mnist_torch.utils.files import write_atomically

SNAPSHOT_FILE_NAME = "fit-data.npz"
_written_files: dict[tuple[object, ...], tuple[Path, int]] = {}  # by content: the path and its modification time


def is_snapshot(root: str | None) -> bool:
    """Return whether `data.root` names a snapshot."""
    return root is not None and Path(root).name == SNAPSHOT_FILE_NAME


def write_snapshot(path: Path, train: ImageDataset, test: ImageDataset | None) -> None:
    """Save the datasets. Runs of one process share identical snapshots by hard link, where the file system allows."""
    key = (train.checksum, test.checksum if test else None, train.predefined_val_count, *train.classes)
    with suppress(KeyError, OSError):
        existing_path, modification_time = _written_files[key]
        if existing_path.stat().st_mtime_ns == modification_time:
            path.hardlink_to(existing_path)
            return
    train_count = len(train) - train.predefined_val_count
    arrays: dict[str, Any] = {"x_train": train.data[:train_count], "y_train": train.targets[:train_count]}
    if train.predefined_val_count:
        arrays |= {"x_val": train.data[train_count:], "y_val": train.targets[train_count:]}
    if test:
        arrays |= {"x_test": test.data, "y_test": test.targets}
    content = io.BytesIO()
    np.savez(content, **arrays, classes=np.array(train.classes))
    write_atomically(path, content.getvalue())
    _written_files[key] = path, path.stat().st_mtime_ns


def read_snapshot(path: Path) -> dict[str, RawSplit]:
    """Return the stored splits by name.

    Raises:
        UserError: If the file is missing or damaged.
    """
    try:
        with np.load(path, allow_pickle=False) as arrays:
            classes = tuple(arrays["classes"].tolist())
            return {
                name: RawSplit(str(path), arrays[f"x_{name}"], arrays[f"y_{name}"], classes, is_canonical=True)
                for name in ("train", "val", "test")
                if name == "train" or f"x_{name}" in arrays
            }
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path}, a run's copy of its data, is missing or damaged") from None
