"""Readers for TensorBoard event files and for the image grids in them."""

import numpy as np
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from mnist_torch.visualization.image_grids import PAGE_LAYOUT


def load_events(directory):
    accumulator = EventAccumulator(str(directory), size_guidance={"tensors": 0})
    accumulator.Reload()
    return accumulator


def read_scalars(directory, tag):
    """Return the (step, value) pairs of `tag`."""
    return [(event.step, float(make_ndarray(event.tensor_proto))) for event in load_events(directory).Tensors(tag)]


def split_image_grid(grid, tile_size, caption_line_count, column_count, layout=PAGE_LAYOUT):
    """Yield the square tiles of an image grid as arrays, in row-major order."""
    pixels = np.asarray(grid)
    row_height = tile_size + caption_line_count * layout.line_height + layout.margin
    column_width = tile_size + layout.margin
    for top in range(layout.title_height, len(pixels) - tile_size, row_height):
        for left in range(layout.margin, column_count * column_width, column_width):
            yield pixels[top : top + tile_size, left : left + tile_size]
