"""The header that a run prints: the settings that have an effect, and the automatic adjustments."""

from collections.abc import Sequence
from typing import Any

from mnist_torch.config.adjustments import ConfigAdjustment
from mnist_torch.config.overrides import apply_overrides, flatten_config, format_override

SECTIONS = ("data", "model", "optimizer", "trainer")
LABEL_WIDTH = 10
DATASET_SUMMARY_KEYS = ("data.split", "data.root", "data.handwriting")  # printed before the header
GEOMETRIC_AUGMENTATIONS = ("rotate", "shear", "scale", "shift", "bend")
# Each of these enables a feature, which is off when the value is 0, false or [].
OPTIONAL_TRAINER_KEYS = ("warmup", "hold", "label_smoothing", "undistorted", "keep_last", "keep_statistics", "compile")
OPTIONAL_MODEL_KEYS = ("dropout", "crop", "fixed_first", "average", "kernels", "strides", "pools")


def format_header(
    settings: dict[str, Any],
    adjustments: Sequence[ConfigAdjustment],
    dataset_title: str,
    parameter_count: int,
    step: int,
    total_steps: int,
) -> list[str]:
    """Return the header's lines: one for each config section, one for each adjustment, and one for the run.

    Args:
        settings: The nested config, with the values that the data, the optimizer or the machine determine filled in.
        adjustments: The settings that were changed automatically.
        dataset_title: The name to print as `data.name`.
        parameter_count: The number of trainable parameters.
        step: The step after which training resumes, or 0 for a new run.
        total_steps: The planned number of steps.
    """
    omitted_keys = {*DATASET_SUMMARY_KEYS, *_find_inactive_keys(settings, total_steps)}
    strengths = {name: strength for name, strength in settings["data"]["augment"].items() if strength}
    display_values = {
        "data.name": dataset_title,
        "data.augment": strengths or False,
        "trainer.epochs": str(settings["trainer"]["epochs"]).removesuffix(".0"),
    }
    displayed_settings = apply_overrides(settings, display_values)

    lines = []
    for section in SECTIONS:
        overrides = []
        for key, value in flatten_config(displayed_settings[section]).items():
            if value is not None and f"{section}.{key}" not in omitted_keys:
                overrides.append(format_override(key, value))
        lines.append(_format_line(section, " ".join(overrides)))
    lines.extend(_format_line("adjusted", str(adjustment)) for adjustment in adjustments)

    run_summary = f"seed={settings['seed']}, {parameter_count:,} parameters, {total_steps:,} steps"
    if settings["name"] is not None:
        run_summary = f"name={settings['name']}, {run_summary}"
    if step:
        run_summary += f", resuming after step {step:,}"
    return [*lines, _format_line("run", run_summary)]


def _format_line(label: str, text: str) -> str:
    return f"{label:<{LABEL_WIDTH}} {text}"


def _find_inactive_keys(settings: dict[str, Any], total_steps: int) -> set[str]:
    """Return the dotted keys of features that are off, and of settings that another setting makes irrelevant."""
    data, model, trainer = settings["data"], settings["model"], settings["trainer"]
    is_dense = model.get("architecture") == "dense"
    is_inactive = {
        "data.fold": not data["folds"],
        "model.activation": is_dense and not model["hidden"],
        "trainer.min_steps": not trainer["min_steps"]
        or (trainer["min_steps"] < total_steps and not trainer["patience"]),
        "trainer.warmup": trainer["schedule"] == "constant",
        "trainer.hold": trainer["schedule"] == "constant" or trainer["hold"] <= trainer["warmup"],
        "trainer.undistorted": not any(data["augment"][name] for name in GEOMETRIC_AUGMENTATIONS),
        "trainer.keep_last": not data["val_size"],
        "trainer.keep_statistics": is_dense,  # it has no batch norm
        "trainer.precision": trainer["precision"] == "float32",
        "trainer.auto_adjust": trainer["auto_adjust"],
        "trainer.cuda_graph": not trainer["device"].startswith("cuda"),
    }
    keys = {key for key, inactive in is_inactive.items() if inactive}
    keys.update(f"trainer.{key}" for key in OPTIONAL_TRAINER_KEYS if not trainer[key])
    if model.get("architecture") in ("dense", "cnn"):  # the arguments of any other model have unknown meanings
        keys.update(f"model.{key}" for key in OPTIONAL_MODEL_KEYS if not model.get(key))
        if model.get("init") == "default":
            keys.add("model.init")
    return keys
