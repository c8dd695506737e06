"""The records that a run stores. Their keys are the file format."""

from typing import TypedDict


class HistoryRow(TypedDict):
    """One row of history.csv, written at each validation."""

    step: int
    epoch: float
    train_loss: float  # the mean since the previous row, as is train_accuracy
    train_accuracy: float
    val_loss: float | None  # None without a validation split, as is val_accuracy
    val_accuracy: float | None
    lr: float
    train_seconds: float


class RunMetrics(TypedDict):
    """The content of metrics.json. `migrate_metrics` adds the keys that a stored file lacks."""

    test_accuracy: float | None  # None without a test split, as is test_loss
    test_loss: float | None
    test_examples: int
    val_accuracy: float | None
    steps: int
    best_step: int
    stopped_early: bool
    train_seconds: float
    device: str
    data_checksums: list[int | None]
    train_examples: int | None
    val_examples: int | None
    val_checksum: str | None
    init_checksum: str | None
    code: dict[str, str]  # the hash of each user component: model, optimizer, loss
    lr: float | None  # the peak learning rate
