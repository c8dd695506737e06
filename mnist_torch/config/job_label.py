"""The name of a run's event directory, which TensorBoard shows as the run's name."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from mnist_torch.config.overrides import get_override_key
from mnist_torch.config.paths import quote_path_overrides

# A label is a directory name, and Windows limits a whole path to 260 characters.
MAX_VALUE_LENGTH = 32
MAX_LABEL_BYTES = 120
MAX_CHARACTER_BYTES = 4  # in UTF-8
# TensorBoard's list of runs shows about 25 characters of each name.
KEY_ABBREVIATIONS = {"weight_decay": "wd", "batch_size": "batch", "label_smoothing": "smoothing"}
# The values of these keys identify them, as `sgd` and `relu` do.
SELF_DESCRIBING_KEYS = frozenset(
    {"name", "model", "data", "experiment", "optimizer", "optimizer.name", "model.activation", "trainer.schedule"}
)
_LONG_FLOAT_PATTERN = r"-?\d+\.\d{10,}(e-?\d+)?"


def format_job_label(job_overrides: Sequence[str], sweep_overrides: Sequence[str]) -> str:
    """Format a job's `name`, and the values that distinguish the job within its sweep.

    Args:
        job_overrides: The overrides of the job.
        sweep_overrides: The arguments of the sweep. Flags among them are ignored.

    Returns:
        A valid directory name, such as `sgd,lr=0.06,seed=0`.
    """
    constant_keys = _find_constant_keys(tuple(sweep_overrides))
    values = _parse_values(job_overrides)
    name = values.pop("name", "null")
    swept_keys = [key for key in values if key not in constant_keys]

    parts = [] if name == "null" else [name[:MAX_VALUE_LENGTH]]
    for key in swept_keys:
        value = _trim_value(values[key])
        is_self_describing = key in SELF_DESCRIBING_KEYS and value != "null"
        parts.append(value if is_self_describing else f"{_trim_key(key, swept_keys)}={value}")
    return _sanitize_label(",".join(parts))


def format_run_label(name: str | None, run_directory: Path) -> str:
    """Return the label of a run outside a sweep: its `name`, or "" if that is null or is in the directory's name."""
    label = _sanitize_label(name or "")
    return "" if f"_{label}_" in f"_{run_directory.name}_" else label


def find_labeled_keys(label: str, overrides: Sequence[str]) -> list[str]:
    """Return the keys of a job's swept overrides, from its label, which a resumed job still has.

    Returns:
        The keys other than `name`. The list is empty if `label` is not a job's, or may be truncated.
    """
    if len(label.encode(errors="replace")) > MAX_LABEL_BYTES - MAX_CHARACTER_BYTES:
        return []
    values = _parse_values(overrides)
    label = f"{label},".removeprefix(f"{_sanitize_label(values.pop('name', ''))},")
    keys = []
    for key, value in values.items():
        parts = [f"{name}={_trim_value(value)}" for name in (key, _trim_key(key, [key]))]
        if key in SELF_DESCRIBING_KEYS:
            parts.append(_trim_value(value))
        if any(f",{_sanitize_label(part)}," in f",{label}" for part in parts):
            keys.append(key)
    return keys


def _parse_values(overrides: Sequence[str]) -> dict[str, str]:
    return {get_override_key(override): override.partition("=")[2].strip("'\"") for override in overrides}


@lru_cache(maxsize=1)  # every job of a sweep has the same arguments
def _find_constant_keys(sweep_overrides: tuple[str, ...]) -> frozenset[str]:
    assignments = [argument for argument in sweep_overrides if "=" in argument and not argument.startswith("-")]
    overrides = OverridesParser.create().parse_overrides(quote_path_overrides(assignments, is_sweep=True))
    constant_overrides = [override for override in overrides if not override.is_sweep_override()]
    return frozenset(get_override_key(override.get_key_element()) for override in constant_overrides)


def _trim_key(key: str, swept_keys: list[str]) -> str:
    """Drop the section where the rest is unambiguous."""
    name = key.rpartition(".")[2]
    names = [swept_key.rpartition(".")[2] for swept_key in swept_keys]
    return KEY_ABBREVIATIONS.get(name, name) if names.count(name) == 1 and name != "name" else key


def _trim_value(value: str) -> str:
    """Round the 17-digit floats that a search samples. Keep the end of other values, where paths differ."""
    if re.fullmatch(_LONG_FLOAT_PATTERN, value):
        return f"{float(value):.3g}"
    return value[-MAX_VALUE_LENGTH:]


def _sanitize_label(label: str) -> str:
    """Return one path component. A leading dot would hide the directory, and Windows drops a trailing one."""
    label = re.sub(r"[^\w=,.+\[\]-]", "_", label)
    return label.encode()[:MAX_LABEL_BYTES].decode(errors="ignore").strip(".")
