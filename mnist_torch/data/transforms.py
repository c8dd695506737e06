"""Batched random affine and elastic distortion.

Each output pixel is sampled from a position in the input. That position is a weighted sum of fixed basis fields: x, y
and 1 give an affine map, and low-frequency sine waves give an elastic one. An image's distortion is its weights.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mnist_torch.config.schema import AugmentConfig
from mnist_torch.data.hook_strokes import HOOK_PARAMETER_COUNT, HookStrokeTransform
from mnist_torch.data.image_dataset import ImageDataset

MAX_WAVE_NUMBER = 3  # half-periods across the image, in each direction
# Augmenting several batches at once amortizes the overhead of each operation, of which hook strokes need dozens.
# Without them a CPU is fastest on a block that fits its cache. A larger block would be freshly mapped on every call.
CPU_BLOCK_PIXELS = 2**19
MAX_BLOCK_PIXELS = 4_000_000


class BatchAugmenter:
    """Applies `data.augment` to batches on the dataset's device, with parameters that are sampled on the host.

    Args:
        config: The maximum strength of each distortion.
        dataset: Supplies the image size, style, classes and device.
    """

    def __init__(self, config: AugmentConfig, dataset: ImageDataset) -> None:
        self.config, self.image_size = config, dataset.image_size
        pixel_centers = ((torch.arange(side) * 2 + 1) / side - 1 for side in self.image_size)  # in [-1, 1]
        y, x = torch.meshgrid(*pixel_centers, indexing="ij")
        frequencies = [torch.pi / 2 * k for k in range(1, MAX_WAVE_NUMBER + 1)] if config.bend else []
        waves = [torch.sin(a * (x + 1)) * torch.sin(b * (y + 1)) for a in frequencies for b in frequencies]
        self.basis = torch.stack([x, y, torch.ones_like(x), *waves]).flatten(1).to(dataset.data.device)  # (K, H W)
        self.hook_transform = None
        if config.hooks and dataset.style.is_handwriting and "1" in dataset.classes:
            self.hook_transform = HookStrokeTransform(config.hooks, self.basis[:3], dataset.classes.index("1"))
        self.light_background = dataset.style.background if dataset.style.has_dark_foreground else None

    def sample_parameters(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return one row for each image: the basis weights of the source x, those of the source y, then its hook's."""

        def sample_uniform(limit: float, *shape: int) -> np.ndarray:
            return (rng.random((count, *shape), np.float32) * 2 - 1) * limit

        config, aspect = self.config, self.image_size[0] / self.image_size[1]
        angle = np.radians(sample_uniform(config.rotate))
        shear = np.tan(np.radians(sample_uniform(config.shear)))
        zoom_x, zoom_y = 1 + sample_uniform(config.scale, 2).T
        cos, sin = np.cos(angle), np.sin(angle)
        weights = np.empty((count, 2, len(self.basis)), np.float32)
        weights[:, 0, 0], weights[:, 0, 1] = cos / zoom_x, (shear * cos - sin) / zoom_x * aspect
        weights[:, 1, 0], weights[:, 1, 1] = sin / zoom_y / aspect, (shear * sin + cos) / zoom_y
        weights[:, :, 2] = sample_uniform(2 * config.shift, 2)  # the image is 2 wide in these coordinates
        weights[:, :, 3:] = sample_uniform(2 * config.bend, 2, len(self.basis) - 3)
        return np.hstack([weights.reshape(count, -1), rng.random((count, HOOK_PARAMETER_COUNT), np.float32)])

    def reset_to_identity(self, parameters: np.ndarray) -> None:
        """Remove the geometric distortion from `parameters` in place. Hook strokes are kept."""
        parameters[..., :-HOOK_PARAMETER_COUNT] = np.eye(2, len(self.basis)).ravel()

    def get_block_size(self, batch_size: int) -> int:
        """Return the number of batches to augment in one call."""
        pixel_count = CPU_BLOCK_PIXELS if self.basis.is_cpu and not self.hook_transform else MAX_BLOCK_PIXELS
        return max(1, pixel_count // (batch_size * self.basis.shape[1]))

    def __call__(self, images: Tensor, labels: Tensor, parameters: Tensor, batch_count: int = 1) -> Tensor:
        """Distort `images` (N, 1, H, W), which are `batch_count` batches, by one row of `parameters` each."""
        weights, hook_parameters = parameters[:, :-HOOK_PARAMETER_COUNT], parameters[:, -HOOK_PARAMETER_COUNT:]
        grid = (weights.reshape(-1, len(self.basis)) @ self.basis).view(-1, 2, *self.image_size)
        if self.light_background:  # `grid_sample` pads with 0, which must be the background
            images = self.light_background - images
        if self.hook_transform:
            images, centroid_shift = self.hook_transform(images, labels, hook_parameters, batch_count)
            grid += centroid_shift[..., None, None]
        images = F.grid_sample(images, grid.permute(0, 2, 3, 1), align_corners=False)
        return self.light_background - images if self.light_background else images
