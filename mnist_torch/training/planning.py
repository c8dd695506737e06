"""From a request to a final config: choose between a new, a fine-tuned and a resumed run, and load its data."""

from dataclasses import dataclass, replace
from enum import Enum

from mnist_torch.checkpoint.manager import Checkpoint, load_checkpoint
from mnist_torch.config.compose import RunRequest
from mnist_torch.config.inheritance import StoredRun, inherit_fine_tune_config, inherit_resume_config
from mnist_torch.config.paths import make_absolute_path
from mnist_torch.data.image_dataset import DatasetPair
from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.loading import load_datasets
from mnist_torch.data.provenance import UNTRAINED
from mnist_torch.data.splits import split_dataset
from mnist_torch.errors import UserError
from mnist_torch.inference.loading import is_weights_file, load_from_checkpoint, load_model
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.models.cnn import trim_surplus_sizes
from mnist_torch.models.custom import ModelFactory
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.training.auto_config import resolve_auto_config
from mnist_torch.training.components import UserComponents, apply_components_to_config, resolve_model_factory
from mnist_torch.training.model_selection import unset_default_keep_last


class RunMode(Enum):
    NEW = "new"
    FINE_TUNE = "fine-tune"  # init=
    RESUME = "resume"  # resume=


@dataclass(frozen=True)
class RunPlan:
    mode: RunMode
    request: RunRequest  # its config is final after `load_run_data`
    model_factory: ModelFactory | None = None  # of a custom network
    initial_model: TrainedModel | None = None  # unless the mode is NEW
    checkpoint: Checkpoint | None = None  # if the mode is RESUME


def find_resumed_directory(request: RunRequest) -> RunDirectory | None:
    """Return the run to resume. `resume=auto` resumes the job's own directory if it can, as a requeued job needs.

    Raises:
        UserError: If `resume=` names a path with no `last.pt`.
    """
    resume = request.config.resume
    if resume is None:
        return None
    path = request.output_directory if resume == "auto" else make_absolute_path(resume)
    directory = RunDirectory(path.parent if path.name == "last.pt" else path)
    if directory.last_checkpoint_path.is_file():
        return directory
    if resume == "auto":
        return None
    raise UserError(f"resume={resume}: there is no last.pt there, so no run to continue")


def plan_run(request: RunRequest, components: UserComponents, resumed: RunDirectory | None) -> RunPlan:
    """Choose the mode, load the stored model that it starts from, and inherit that run's settings."""
    factory = resolve_model_factory(request, components)
    if resumed:
        path = resumed.last_checkpoint_path
        checkpoint = load_checkpoint(path)
        if "training" not in checkpoint:
            raise UserError(f"{path} holds a model but no training state. Start a new run from it with init=")
        request = inherit_resume_config(request, checkpoint)
        return RunPlan(RunMode.RESUME, request, factory, load_from_checkpoint(path, checkpoint, factory), checkpoint)
    if request.config.init is None:
        if trimmed := trim_surplus_sizes(request.config.model, request.explicit_keys):
            request = request.adjust(trimmed, "model.widths has fewer convolutions")
        return RunPlan(RunMode.NEW, request, factory)

    explicit = {key: value for key, value in request.config.model.items() if f"model.{key}" in request.explicit_keys}
    model = load_model(
        request.config.init,
        factory,
        normalize=explicit.get("normalize"),
        activation=explicit.get("activation") if is_weights_file(request.config.init) else None,
        data=lambda: _load_datasets(request, components).train,
    )
    data = model.provenance
    stored = StoredRun(
        model.model.spec.settings, model.preset, data.name, data.split, data.root, model.config, model.overrides
    )
    return RunPlan(
        RunMode.FINE_TUNE, inherit_fine_tune_config(request, stored, components.data is not None), factory, model
    )


def load_run_data(plan: RunPlan, components: UserComponents) -> tuple[RunPlan, DatasetPair]:
    """Load the datasets and apply the defaults that depend on them. A resumed run keeps its stored config."""
    input_spec = None
    if plan.initial_model:
        input_spec = replace(plan.initial_model.input_spec, is_fine_tuning=plan.mode is RunMode.FINE_TUNE)
    datasets = _load_datasets(plan.request, components, input_spec)
    if plan.mode is RunMode.RESUME:
        return plan, datasets
    request = apply_components_to_config(plan.request, components)
    return replace(plan, request=resolve_auto_config(request, datasets.train, plan.initial_model)), datasets


def resolve_run_config(request: RunRequest) -> RunRequest:
    """Return the request with the final config that training would use, for `--cfg job`."""
    components = UserComponents()
    plan = plan_run(request, components, find_resumed_directory(request))
    if plan.mode is RunMode.RESUME:
        return plan.request
    plan, datasets = load_run_data(plan, components)
    request, model = plan.request, plan.initial_model
    initial = model.resolve_provenance(datasets.train) if model else UNTRAINED
    val_count = len(split_dataset(*datasets, request.config.data, initial).val_indices)
    return replace(request, config=unset_default_keep_last(request, val_count))


def _load_datasets(request: RunRequest, components: UserComponents, input_spec: InputSpec | None = None) -> DatasetPair:
    is_name_explicit = not request.fixed_keys.isdisjoint({"data", "data.name"})
    return load_datasets(request.config.data, input_spec, is_name_explicit, components.in_memory_data)
