"""Transforms, schedulers, losses and callbacks, as users pass them to `fit`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.optim import lr_scheduler


def apply_mixup(images, labels):
    weight, permutation = float(np.random.beta(0.4, 0.4)), torch.randperm(len(images), device=images.device)
    targets = F.one_hot(labels, 10).float()
    return images.lerp(images[permutation], weight), targets.lerp(targets[permutation], weight)


def build_step_scheduler(optimizer, total_steps):
    return lr_scheduler.StepLR(optimizer, 3, 0.5)


def build_one_cycle_scheduler(optimizer, total_steps):
    return lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=total_steps)


def build_plateau_scheduler(optimizer, total_steps):
    return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)


def compute_penalized_loss(logits, labels, model):
    return F.cross_entropy(logits, labels) + 0.01 * sum(parameter.square().sum() for parameter in model.parameters())


def log_weight_norm(row, model):
    return {"weight_norm": next(model.parameters()).norm()}


SETTINGS = ["trainer.grad_clip_norm=0.1", "trainer.ema_decay=0.8", "trainer.class_weights=[3,1,1,1,1,1,1,1,1,0.5]"]
COMPONENTS = {
    "transform": apply_mixup,
    "scheduler": build_one_cycle_scheduler,
    "loss": compute_penalized_loss,
    "callback": log_weight_norm,
}
EXTENSIONS = {  # (overrides, keyword arguments of fit) by name
    **{setting.partition("=")[0]: ([setting], {}) for setting in SETTINGS},
    **{argument: ([], {argument: component}) for argument, component in COMPONENTS.items()},
    "plateau_scheduler": ([], {"scheduler": build_plateau_scheduler}),
    "all_components": (SETTINGS[:2], COMPONENTS),  # loss= replaces trainer.class_weights
    "all_settings": (SETTINGS, {"transform": apply_mixup, "scheduler": build_step_scheduler}),
}
