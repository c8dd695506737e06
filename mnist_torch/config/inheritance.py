"""The config of a run that starts from a stored run: `resume=` and `init=`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mnist_torch.config.adjustments import list_adjustments
from mnist_torch.config.compose import CONFIG_GROUPS, RunRequest, compose_request
from mnist_torch.config.overrides import flatten_config, format_override, get_override_key, is_within_key
from mnist_torch.config.schema import READER_OPTION_KEYS, parse_config
from mnist_torch.config.search_path import INLINE_MODEL_CHOICE, list_file_keys
from mnist_torch.errors import UserError

RESUME_MUTABLE_KEYS = ("resume", "trainer.device", "data.root", "model._target_")
# Mutable only while no step is saved, so that a run that ran out of memory can be resumed.
UNSTARTED_RUN_MUTABLE_KEYS = ("trainer.batch_size",)
# The `model` keys in which another preset may differ from the model of `init=`.
NON_STRUCTURAL_KEYS = frozenset({"normalize", "crop", "fixed_first", "dropout", "init"})
INHERITED_REASON = "inherited from init="


@dataclass(frozen=True)
class StoredRun:
    """The stored values of the model that `init=` names.

    Attributes:
        model_settings: The `model` section that its network was built from.
        preset: Its choice in the `model` group, if known.
        data_name: The name of the dataset that it was trained on.
        data_split: The variant of that dataset, such as EMNIST's "letters".
        data_root: The path of that dataset.
        config: The settings of its run, or None for a weights file.
        overrides: The overrides of its run.
    """

    model_settings: dict[str, Any]
    preset: str | None
    data_name: str
    data_split: str | None
    data_root: str | None
    config: Mapping[str, Any] | None
    overrides: Sequence[str]


def inherit_resume_config(request: RunRequest, checkpoint: Mapping[str, Any]) -> RunRequest:
    """Replace the config with the stored one, except for the `RESUME_MUTABLE_KEYS` that the user set.

    Args:
        request: The composed request.
        checkpoint: The migrated checkpoint. Its `config`, `choices`, `overrides` and `step` are read.

    Returns:
        The request with the stored config, choices and overrides.

    Raises:
        UserError: If the user set any other key to a value that differs from the stored one.
    """
    stored_request = replace(
        request,
        config=parse_config(checkpoint["config"]),
        choices=checkpoint["choices"],
        overrides=checkpoint["overrides"],
        inherited_keys=request.inherited_keys | {"data"},  # in-memory data is read as the stored dataset was
        adjustments=(),  # they applied to the config that is discarded
    )
    mutable_keys: tuple[str, ...] = RESUME_MUTABLE_KEYS
    if not checkpoint["step"]:
        mutable_keys += UNSTARTED_RUN_MUTABLE_KEYS
    _validate_resume_overrides(request, stored_request, mutable_keys)

    requested_values = _flatten_request(request)
    changes = {}
    for key in mutable_keys:
        if key in request.explicit_keys and requested_values.get(key) is not None:
            changes[key] = requested_values[key]
    return stored_request.replace_values(changes)


def inherit_fine_tune_config(request: RunRequest, stored_run: StoredRun, has_in_memory_data: bool) -> RunRequest:
    """Inherit the stored architecture, and the preset, dataset and augmentation unless the user selected others.

    Args:
        request: The composed request.
        stored_run: The stored values of the model that `init=` names.
        has_in_memory_data: Whether the training images are passed to `fit` as `data=`.

    Returns:
        The request, with an adjustment for each inherited value that differs.

    Raises:
        UserError: If the requested model contradicts the stored architecture.
    """
    selected_keys = _list_selected_keys(request)
    uses_stored_dataset = selected_keys.isdisjoint({"data", "data.name"})
    preset = _get_model_preset(request, stored_run)

    defaults = {}
    if "model" not in selected_keys and request.choices["model"] != INLINE_MODEL_CHOICE:
        defaults["model"] = preset
    if uses_stored_dataset:
        defaults["data"] = stored_run.data_name
        if stored_run.data_split:
            defaults["data.split"] = stored_run.data_split

    # Recomposition discards the `_target_` that `fit` derives from its `model` argument.
    target = {}
    if "_target_" in request.config.model and "_target_" in stored_run.model_settings:
        target["_target_"] = request.config.model["_target_"]
    request = _recompose_with_defaults(request, defaults)
    request = _inherit_model(request, stored_run.model_settings, preset, selected_keys, target)
    if uses_stored_dataset and "data.root" not in selected_keys and not has_in_memory_data:
        request = _inherit_data_source(request, stored_run, selected_keys)
    return _inherit_augmentation(request, stored_run, selected_keys)


def _flatten_request(request: RunRequest) -> dict[str, Any]:
    """Return the value of every dotted key and the choice of every group."""
    return flatten_config(request.config.to_dict()) | request.choices


def _validate_resume_overrides(request: RunRequest, stored_request: RunRequest, mutable_keys: Sequence[str]) -> None:
    stored_values = _flatten_request(stored_request)
    requested_values = _flatten_request(request)
    if "_target_" in stored_request.config.model and requested_values["model"] == "custom":
        requested_values["model"] = stored_values["model"]  # model=custom only supplies the network's class

    explicit_settings = request.explicit_keys.difference(CONFIG_GROUPS)
    for key in [*CONFIG_GROUPS, *stored_values, *requested_values]:
        is_explicit = key in request.explicit_keys or any(is_within_key(key, parent) for parent in explicit_settings)
        requested_value, stored_value = requested_values.get(key), stored_values.get(key)
        if is_explicit and key not in mutable_keys and requested_value != stored_value:
            raise UserError(
                f"{format_override(key, requested_value)} contradicts the run's {format_override(key, stored_value)}: "
                "a resumed run keeps its settings. To continue training with other settings, use init="
            )


def _list_selected_keys(request: RunRequest) -> frozenset[str]:
    """Return the explicit keys and those that the selected experiment sets."""
    experiment_path = request.search_path.find_config_file("experiment", request.choices["experiment"])
    if experiment_path is None:
        return request.explicit_keys
    return request.explicit_keys.union(list_file_keys(experiment_path, "experiment."))


def _get_model_preset(request: RunRequest, stored_run: StoredRun) -> str:
    """Return the stored `model` choice if its file exists, otherwise the default choice for the architecture."""
    if stored_run.preset and request.search_path.find_config_file("model", stored_run.preset):
        return stored_run.preset
    architecture = stored_run.model_settings.get("architecture")
    if architecture == "dense":
        return "mlp" if stored_run.model_settings["hidden"] else "softmax"
    return "cnn" if architecture == "cnn" else "custom"


def _recompose_with_defaults(request: RunRequest, defaults: dict[str, str]) -> RunRequest:
    """Compose again with `defaults` before the user's overrides, without making their keys explicit."""
    default_overrides = [f"{key}={value}" for key, value in defaults.items()]
    recomposed = compose_request([*default_overrides, *request.overrides], request.search_path)
    old_values, new_values = _flatten_request(request), _flatten_request(recomposed)
    adjustments = list_adjustments(
        {key: old_values.get(key) for key in defaults},
        {key: new_values.get(key) for key in defaults},
        INHERITED_REASON,
    )
    return replace(
        request, config=recomposed.config, choices=recomposed.choices, adjustments=adjustments + recomposed.adjustments
    )


def _inherit_model(
    request: RunRequest,
    model_settings: dict[str, Any],
    preset: str,
    selected_keys: frozenset[str],
    target: dict[str, Any],
) -> RunRequest:
    requested_model = request.config.model
    if "architecture" in model_settings and "model.dropout" in selected_keys and "dropout" in requested_model:
        model_settings = model_settings | {"dropout": requested_model["dropout"]}  # it has no weights, so may change
    _validate_fine_tune_model(request, model_settings, preset)
    return request.adjust({"model": model_settings | target}, INHERITED_REASON)


def _validate_fine_tune_model(request: RunRequest, stored_model: dict[str, Any], preset: str) -> None:
    requested_model = request.config.model
    differing_keys = [key for key, value in requested_model.items() if value != stored_model.get(key)]
    differing_keys = [key for key in differing_keys if key != "_target_"]
    for key in differing_keys:
        if f"model.{key}" in request.explicit_keys:
            requested = format_override(f"model.{key}", requested_model[key])
            stored = format_override(f"model.{key}", stored_model.get(key))
            raise UserError(f"{requested} contradicts init=, whose model has {stored}. Remove the override")

    choice = request.choices["model"]
    is_same_kind = ("_target_" in requested_model) == ("_target_" in stored_model)
    if choice == preset or (is_same_kind and NON_STRUCTURAL_KEYS.issuperset(differing_keys)):
        return
    is_from_experiment = request.choices["experiment"] and "model" not in request.explicit_keys
    origin = ", which the experiment selects," if is_from_experiment else ""
    raise UserError(f"model={choice}{origin} contradicts init=, which holds a model={preset}. Set model={preset}")


def _inherit_data_source(request: RunRequest, stored_run: StoredRun, selected_keys: frozenset[str]) -> RunRequest:
    changes = {"data.root": stored_run.data_root}
    if stored_run.config:
        for name in READER_OPTION_KEYS:
            if f"data.{name}" not in selected_keys:
                changes[f"data.{name}"] = stored_run.config["data"][name]
    request = request.adjust(changes, INHERITED_REASON)
    return replace(request, inherited_keys=request.inherited_keys | {"data"})


def _inherit_augmentation(request: RunRequest, stored_run: StoredRun, selected_keys: frozenset[str]) -> RunRequest:
    """Inherit the stored strengths if the dataset is the same, or if an override of the stored run set them."""
    was_explicit = any(get_override_key(override).startswith("data.augment") for override in stored_run.overrides)
    if was_explicit:
        request = replace(request, inherited_keys=request.inherited_keys | {"data.augment"})
    is_applicable = was_explicit or request.config.data.name == stored_run.data_name
    if not stored_run.config or "data.augment" in selected_keys or not is_applicable:
        return request
    strengths = flatten_config(stored_run.config["data"]["augment"], "data.augment.")
    changes = {key: strength for key, strength in strengths.items() if key not in selected_keys}
    return request.adjust(changes, INHERITED_REASON)
