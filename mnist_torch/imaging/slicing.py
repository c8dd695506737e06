"""Over-segmentation of a component that may be several touching characters.

The cuts are straight, with the slant of typical writing. A minimum-intensity path is worse: where two digits lie
against each other, it passes through one of them.
"""

import numpy as np
from scipy import ndimage

from mnist_torch.imaging.components import Component

SLICE_WIDTH = 0.1  # relative to the line's height
MIN_SLICE_PIXELS = 1.5
SLANT = 0.18


def slice_component(component: Component, line_height: float) -> list[Component]:
    """Return the slices from left to right."""
    rows, columns = np.nonzero(component.pixels)
    total_intensity = component.pixels[rows, columns].sum()
    positions = columns + SLANT * rows
    labels = np.zeros(component.pixels.shape, int)
    labels[rows, columns] = (positions - positions.min()) // max(SLICE_WIDTH * line_height, MIN_SLICE_PIXELS) + 1
    slices = []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box:
            pixels = component.pixels[box] * (labels[box] == label)
            weight = component.weight * pixels.sum() / total_intensity
            slices.append(Component(component.top + box[0].start, component.left + box[1].start, pixels, weight))
    return slices
