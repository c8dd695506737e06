"""Building a model and a training step directly, without `fit`."""

import numpy as np
import torch

from mnist_torch.config.compose import compose_request
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model
from mnist_torch.training.components import UserComponents
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.training.step_builder import build_step

DIGIT_CLASSES = list("0123456789")
PIXEL_MEAN, PIXEL_STD = 0.13, 0.31


def build_seeded_model(*overrides):
    """Return the untrained model for 28x28 digits that `overrides` select, initialized with seed 0."""
    return _build_seeded_model(compose_request(overrides).config)


def build_train_step(dataset, *overrides, model=None, device="cpu"):
    """Return a step that trains on all of `dataset`. `model` defaults to the one that `overrides` select."""
    config = compose_request(overrides).config
    if model is None:
        model = _build_seeded_model(config, PIXEL_MEAN, PIXEL_STD)
    model.to(device)
    schedule = BatchSchedule(config, dataset.to(device), np.arange(len(dataset)))
    return build_step(model, schedule, UserComponents())


def _build_seeded_model(config, mean=0.0, std=1.0):
    torch.manual_seed(0)
    return build_model(ModelSpec(config.model, (28, 28), DIGIT_CLASSES, mean, std))
