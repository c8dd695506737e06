"""`data.augment.hooks`: adds the upstroke, and sometimes the foot, of a European 1.

Almost every 1 in MNIST is a single stroke, so a model that is trained without this reads a long upstroke as a 7.
"""

import math

import torch
from torch import Tensor

HOOK_PARAMETER_COUNT = 4  # uniform in [0, 1): selection, angle, length, foot
FOOT_PROBABILITY = 0.25
# Angles are measured from the vertical. Lengths are in coordinates in which the image is 2 wide.
MIN_ANGLE, ANGLE_RANGE = math.radians(20), math.radians(32)  # relative to the stem
MAX_ANGLE = math.radians(62)  # a flatter hook would make a 7
MIN_LENGTH, LENGTH_RANGE = 0.35, 0.7
MIN_HALF_FOOT, HALF_FOOT_RANGE = 0.2, 0.25
RADIUS_PER_INTENSITY, MIN_RADIUS, MAX_RADIUS = 1.3, 0.05, 0.11  # the stroke's radius, from the mean intensity
END_WEIGHT_EXPONENT = 12
PIXELS_PER_UNIT = 14


class HookStrokeTransform:
    """Draws hooks onto a random subset of the 1s, with fixed shapes and no host synchronization.

    Args:
        probability: The fraction of 1s to modify.
        basis: The values of x, y and 1 at each pixel, of shape (3, H W).
        label: The class index of 1.
    """

    def __init__(self, probability: float, basis: Tensor, label: int) -> None:
        self.probability, self.label = probability, label
        self.x, self.y, ones = basis
        # Exponential row weights move the centroid to the top or the bottom end of the stroke.
        top, bottom = (-END_WEIGHT_EXPONENT * self.y).exp(), (END_WEIGHT_EXPONENT * self.y).exp()
        self.moments = (torch.stack([top, bottom, ones])[:, None] * basis).flatten(0, 1).T

    def __call__(self, images: Tensor, labels: Tensor, parameters: Tensor, batch_count: int) -> tuple[Tensor, Tensor]:
        """Return the modified images, and the resulting shift (N, 2) of each centroid."""
        # Counting the 1s would synchronize, so each batch has slots for about three times the expected number.
        keys = torch.where(labels == self.label, parameters[:, 0], 1).view(batch_count, -1)
        batch_size = keys.shape[1]
        keys, indices = keys.topk(math.ceil(batch_size * self.probability / 3), largest=False)
        batch_starts = torch.arange(0, len(labels), batch_size, device=labels.device)
        keys, indices = keys.flatten(), (indices + batch_starts[:, None]).flatten()
        selected = images.flatten(1).index_select(0, indices)
        _, angle, length, foot = parameters.index_select(0, indices).unbind(1)

        top, bottom, centroid = self._compute_landmarks(selected)
        slant = torch.atan2(top[:, 0] - bottom[:, 0], bottom[:, 1] - top[:, 1])
        direction = slant + MIN_ANGLE + ANGLE_RANGE * angle
        hook = (MIN_LENGTH + LENGTH_RANGE * length)[:, None] * torch.stack([-direction.sin(), direction.cos()], 1)
        half_foot = torch.stack([MIN_HALF_FOOT + HALF_FOOT_RANGE * angle, torch.zeros_like(angle)], 1)

        has_hook = (keys < self.probability) & (direction < MAX_ANGLE)
        radius = (selected.mean(1) * RADIUS_PER_INTENSITY).clamp(MIN_RADIUS, MAX_RADIUS)
        radii = radius * torch.stack([has_hook, has_hook & (foot < FOOT_PROBABILITY)])
        starts, extents = torch.stack([top, bottom - half_foot]), torch.stack([hook, 2 * half_foot])
        selected = torch.maximum(selected, self._rasterize_segments(starts, extents, radii).amax(0))

        shift = (self._compute_landmarks(selected)[2] - centroid) * has_hook[:, None]
        images = images.flatten(1).index_copy(0, indices, selected).view_as(images)
        return images, shift.new_zeros(len(labels), 2).index_copy_(0, indices, shift)

    def _compute_landmarks(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return each flat image's top end, bottom end and centroid, as (x, y)."""
        moments = (images @ self.moments).view(-1, 3, 3)
        return (moments[..., :2] / moments[..., 2:].clamp(min=1e-12)).unbind(1)

    def _rasterize_segments(self, start: Tensor, extent: Tensor, radius: Tensor) -> Tensor:
        """Draw each segment from `start` to `start + extent`, antialiased over one pixel."""
        x, y, radius = self.x - start[..., :1], self.y - start[..., 1:], radius[..., None]
        dx, dy = extent.split(1, -1)
        projection = ((x * dx + y * dy) / (dx * dx + dy * dy)).clamp(0, 1)
        distance = torch.hypot(x - projection * dx, y - projection * dy)
        return ((radius - distance) * PIXELS_PER_UNIT + 0.5).clamp(0, 1) * (radius > 0)
