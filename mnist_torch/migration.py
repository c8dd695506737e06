"""Upgrading stored configs, checkpoints and metrics to the current layout.

All handling of earlier versions is here, and is applied once, where a file is read. A missing key is given the value
that it had in effect when the file was written.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

DENSE_DEFAULTS: dict[str, Any] = {"dropout": 0.0, "init": "default"}
MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "dense": DENSE_DEFAULTS,
    "cnn": {"pools": [], "average": False, "crop": 0, "fixed_first": False} | DENSE_DEFAULTS,
}
SECTION_DEFAULTS: dict[str, dict[str, Any]] = {
    "trainer": {
        "undistorted": 0.0,
        "hold": 0.0,
        "keep_last": False,
        "keep_statistics": False,
        "favour_hard": None,
        "precision": "float32",
        "grad_clip_norm": None,
        "ema_decay": None,
        "class_weights": None,
        "auto_adjust": True,
    },
    "optimizer": {"adamw_share": None},
    "data": {"folds": None, "fold": 0, "label": None, "size": None, "pixel_range": None},
}
PROVENANCE_DEFAULTS: dict[str, Any] = {
    "name": "mnist",
    "split": None,
    "root": None,
    "val_size": 0,
    "reader_version": 1,
    "is_transposed": False,
    "checksums": None,
    "background": 0,
    "framing": None,
    "pixel_range": None,
    "roles": None,
    "trained_on": None,
    "validated_on": None,
    "uses_idx_reader": False,
}
# Before 0.3.0, a null `data.val_size` meant this many samples, or a tenth of a smaller dataset.
LEGACY_VAL_SIZE = 5000
LEGACY_LARGE_TEST_SIZE = 10_000


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config with the settings that were added since."""
    sections = {name: defaults | config.get(name, {}) for name, defaults in SECTION_DEFAULTS.items()}
    data = sections["data"]
    data.setdefault("handwriting", data.get("name") not in ("custom", "fashion"))
    if isinstance(data.get("augment"), dict):
        data["augment"] = data["augment"] | {"drawn": data["augment"].get("drawn", 0.0)}
    return {"name": None} | config | sections | {"model": _migrate_model_settings(config["model"])}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a format-1 checkpoint with the keys that were added since."""
    migrated: dict[str, Any] = {"code": {}, "init_checksum": None, "trial": None} | checkpoint
    migrated["config"] = migrate_config(checkpoint["config"])
    migrated["data"] = migrate_provenance(checkpoint["data"])
    spec = {"mean": 0.0, "std": 1.0, "new_head": False} | checkpoint["blueprint"]
    if "settings" in spec:
        spec["settings"] = _migrate_model_settings(spec["settings"])
    migrated["blueprint"] = spec
    if "training" in checkpoint:
        migrated["training"] = _migrate_training_state(checkpoint["training"], migrated["config"])
    return migrated


def migrate_provenance(data: dict[str, Any]) -> dict[str, Any]:
    """Return the `data` entry of a checkpoint or of an exported `.npz` with the keys that were added since."""
    data = PROVENANCE_DEFAULTS | data
    if data["name"] == "custom" and data["framing"] is None:  # before 0.4.0, custom data was IDX, read as stored
        data |= {"uses_idx_reader": True, "pixel_range": data["pixel_range"] or [0, 255]}
    return data


def migrate_metrics(
    metrics: Any, flat_config: Mapping[str, Any], read_history: Callable[[], Sequence[Mapping[str, Any]]]
) -> Any:
    """Return the content of a metrics.json with the keys that were added since.

    Args:
        metrics: The stored metrics.
        flat_config: The run's migrated config, by dotted key.
        read_history: Returns the rows of history.csv. Called only if the validation size must be derived.
    """
    added_keys = ("train_examples", "val_checksum", "init_checksum", "lr")
    migrated = dict.fromkeys(added_keys) | {"code": {}} | metrics
    if "val_examples" not in metrics:
        migrated["val_examples"] = _derive_val_size(metrics, flat_config, read_history)
    return migrated


def _migrate_model_settings(settings: dict[str, Any]) -> dict[str, Any]:
    defaults = MODEL_DEFAULTS.get(str(settings.get("architecture")), {})
    return settings | {key: value for key, value in defaults.items() if key not in settings}


def _migrate_training_state(training: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    # A run that started before 0.3.0 has no `paced`, or has it false.
    training = {"hard": None, "validates_every_epoch": not training.get("paced", False)} | training
    training.setdefault("selection_rule", "last" if config["trainer"]["keep_last"] else "most_accurate")
    if "param_groups" in training["optimizer"]:  # a torch.optim.Optimizer
        training["optimizer"] = {"attributes": {}} | training["optimizer"]
    progress = {"temperature": None, "is_stopped": False} | training["progress"]
    if progress["best"]:
        progress["best"] = {"trial": None} | progress["best"]
    return training | {"progress": progress}


def _derive_val_size(
    metrics: Mapping[str, Any], config: Mapping[str, Any], read_history: Callable[[], Sequence[Mapping[str, Any]]]
) -> int | None:
    if config["data.val_size"] is not None:
        return int(config["data.val_size"])
    last_row = read_history()[-1]
    if config["data.train_size"] is None and last_row["epoch"] < last_row["step"]:
        train_size = round(last_row["step"] * config["trainer.batch_size"] / last_row["epoch"])
        return min(LEGACY_VAL_SIZE, train_size // 9)
    return LEGACY_VAL_SIZE if metrics["test_examples"] >= LEGACY_LARGE_TEST_SIZE else None
