"""A directory of runs as one model, which averages their calibrated probabilities."""

import math
import os
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from mnist_torch.checkpoint.manager import load_checkpoint
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.provenance import SampleRole
from mnist_torch.errors import UserError
from mnist_torch.inference.loading import load_from_checkpoint
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.models.classifier import Classifier, NetworkInterface
from mnist_torch.models.custom import ModelFactory
from mnist_torch.runs.directory import find_run_directories
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.paths import expand_user_path


class ProbabilityAverage(nn.Module):
    """Returns the logarithm of the members' mean calibrated probabilities."""

    def __init__(self, members: list[TrainedModel]) -> None:
        super().__init__()
        self.models = nn.ModuleList(member.model for member in members)
        self.temperatures = [member.temperature or 1 for member in members]

    def forward(self, images: Tensor) -> Tensor:
        log_probabilities = [
            (model(images) / temperature).log_softmax(1)
            for model, temperature in zip(self.models, self.temperatures, strict=True)
        ]
        return torch.stack(log_probabilities).logsumexp(0) - math.log(len(log_probabilities))


@dataclass(frozen=True)
class TrainedEnsemble(TrainedModel):
    members: list[TrainedModel] = field(repr=False, default_factory=list)

    def __post_init__(self) -> None:
        """Register no weights: each member has registered its own, with its own provenance."""
        self.model.trained_model = self

    def get_indices(self, role: SampleRole, dataset: ImageDataset) -> np.ndarray | None:
        """Return the samples that any member trained on, or that every member was validated on."""
        member_indices = []
        for member in self.members:
            indices = member.get_indices(role, dataset)
            if indices is None:
                return None
            member_indices.append(indices)
        return reduce(np.intersect1d if role is SampleRole.VALIDATION else np.union1d, member_indices)


def load_ensemble(directory: str | os.PathLike[str], factory: ModelFactory | None = None) -> TrainedModel:
    """Load every finished run under `directory`. `factory` is used for those with a custom network.

    Raises:
        UserError: If there is no finished run, or the runs classify different data.
    """
    path, members = expand_user_path(directory, "MODEL"), []
    for run in find_run_directories([path]):
        if not run.metrics_path.exists():
            print_warning(f"{run.path} has not finished, and is excluded")
            continue
        checkpoint = load_checkpoint(run.best_checkpoint_path)
        is_custom = "_target_" in checkpoint["config"]["model"]
        members.append(load_from_checkpoint(run.best_checkpoint_path, checkpoint, factory if is_custom else None))
    if not members:
        raise UserError(f"no finished run under {path}")
    if factory is not None and not any(member.model.spec.is_custom for member in members):
        raise UserError(f"--net: expected a run of a custom network under {path}, got none. Remove --net.")
    first = members[0]
    for member in members:
        if _get_task_key(member) != _get_task_key(first):
            raise UserError(f"{first.path} and {member.path} differ in their dataset, classes or image size")
    print_warning(f"averaging {len(members)} runs")
    settings = first.model.spec.settings | {"normalize": "none"}  # the members normalize
    spec = replace(first.model.spec, settings=settings)
    interface = NetworkInterface(bytes_per_image=max(member.model.bytes_per_image for member in members))
    model = Classifier(spec, ProbabilityAverage(members), interface).eval()
    temperature = 1.0 if all(member.temperature for member in members) else None
    return TrainedEnsemble(model, path, None, first.provenance, temperature, first.config, members=members)


def _get_task_key(member: TrainedModel) -> tuple[object, ...]:
    style = member.provenance.style
    return (
        member.provenance.spec,
        style.is_handwriting,
        style.has_dark_foreground,
        member.classes,
        member.model.spec.image_size,
    )
