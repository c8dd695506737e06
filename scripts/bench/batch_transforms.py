"""The batch transform that `fit` and the baselines both apply."""

import torch
import torch.nn.functional as F
from torch import Tensor

CLASS_COUNT = 10


def apply_mixup(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Blend each sample and its one-hot target with the next one's, by a uniformly random weight."""
    weight, targets = torch.rand(()), F.one_hot(labels, CLASS_COUNT).float()
    return images.lerp(images.roll(1, 0), weight), targets.lerp(targets.roll(1, 0), weight)
