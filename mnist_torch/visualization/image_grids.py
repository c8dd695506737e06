"""Grids of samples, errors and weights, and the confusion matrix.

They use Pillow because every run draws them, and matplotlib takes 0.7 s to import.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.errors import escape_control_characters
from mnist_torch.metrics import ClassificationResult
from mnist_torch.models.classifier import Classifier
from mnist_torch.models.dense import Dense

TEXT_COLOR, BACKGROUND_COLOR = "#1e1e1e", "white"
RED, BLUE = (190, 40, 40), (25, 85, 165)

# Sizes are in pixels.
TILE_SIZE = 112
MARGIN = 16
TITLE_HEIGHT = 52
LINE_HEIGHT = 19
CAPTION_GAP = 4  # at least, between the captions of adjacent tiles
LINE_SPACING = 1.25  # relative to the font size
MAX_UNIT_COUNT = 64
UNIT_COLUMN_COUNT = 10

MAX_MATRIX_SIZE = 1900
MIN_CELL_SIZE, MAX_CELL_SIZE = 2, 56
MIN_LABELED_CELL_SIZE = 24  # text in a smaller cell is illegible
MAX_COUNT_FONT_SIZE = 16
MAX_CARD_CLASS_COUNT = 10
CARD_CELL_WIDTH, CARD_CELL_HEIGHT, CARD_COUNT_FONT_SIZE = 32, 14, 11
MAX_ERROR_INTENSITY = 0.85
DARK_CELL_INTENSITY = 0.6  # above it, a cell's count is drawn in the background color


@dataclass(frozen=True)
class Layout:
    """The sizes of a figure's parts, in pixels, and the shape of a grid of samples."""

    tile_size: int
    unit_tile_size: int  # of a first-layer unit
    margin: int
    title_height: int
    line_height: int
    title_font_size: int
    caption_font_size: int
    column_count: int
    row_count: int


PAGE_LAYOUT = Layout(
    tile_size=TILE_SIZE,
    unit_tile_size=84,
    margin=MARGIN,
    title_height=TITLE_HEIGHT,
    line_height=LINE_HEIGHT,
    title_font_size=20,
    caption_font_size=15,
    column_count=8,
    row_count=3,
)
# TensorBoard scales an image to a card of about 380 by 205 pixels. A figure of that size keeps its text legible.
CARD_LAYOUT = Layout(
    tile_size=56,
    unit_tile_size=28,
    margin=6,
    title_height=22,
    line_height=14,
    title_font_size=13,
    caption_font_size=13,
    column_count=6,
    row_count=2,
)


def draw_samples(dataset: ImageDataset, indices: np.ndarray, layout: Layout = PAGE_LAYOUT) -> Image.Image:
    """Return a grid of the first samples at `indices`, captioned with their classes."""
    selected = torch.from_numpy(indices[: layout.column_count * layout.row_count].astype(np.int64))
    images, labels = dataset.data[selected].cpu().numpy(), dataset.targets[selected].tolist()
    tiles = [enlarge_image(Image.fromarray(image), layout.tile_size) for image in images]
    captions = [[dataset.classes[label]] for label in labels]
    return make_image_grid("Training samples", tiles, captions, layout.column_count, layout)


def draw_errors(
    images: torch.Tensor,
    result: ClassificationResult,
    classes: list[str],
    temperature: float | None,
    split: str = "test",
    layout: Layout = PAGE_LAYOUT,
) -> Image.Image:
    """Return a grid of the most confident misclassifications.

    Args:
        images: The uint8 images that were classified, (N, H, W).
        result: The model's logits and the labels for `images`.
        classes: The class names.
        temperature: The model's calibration temperature, if it has one.
        split: The split's name, for the title.
        layout: `PAGE_LAYOUT`, or `CARD_LAYOUT`, which omits the probabilities.
    """
    error_indices = (result.predictions != result.labels).nonzero()[:, 0]
    # Transposed, so that the softmax over a few classes is vectorized across the samples.
    logits = result.logits[error_indices].T.contiguous().double()
    confidences = (logits / (temperature or 1)).softmax(0).amax(0)
    confidences, order = confidences.topk(min(len(error_indices), layout.column_count * layout.row_count))
    indices = error_indices[order]
    tiles = [enlarge_image(Image.fromarray(image), layout.tile_size) for image in images[indices].cpu().numpy()]
    captions = []
    columns = (result.labels[indices].tolist(), result.predictions[indices].tolist(), confidences.tolist())
    for label, prediction, confidence in zip(*columns, strict=True):
        probability = f"p = {confidence:.1%}" if layout == PAGE_LAYOUT else ""
        captions.append([f"true: {classes[label]}", f"pred: {classes[prediction]}", probability])
    title = f"The most confident of {len(error_indices):,} errors on {len(images):,} {split} images"
    return make_image_grid(title, tiles, captions, layout.column_count, layout)


def draw_first_layer(model: Classifier, layout: Layout = PAGE_LAYOUT) -> Image.Image | None:
    """Return a grid of the first layer's units, each in the shape of its input: the image, or a convolution's patch.

    Returns:
        None if the model's first parameter has neither shape.
    """
    weights = next(model.parameters()).detach()
    height, width = model.spec.image_size
    if weights.ndim == 2 and weights.shape[1] == height * width:
        weights = weights.reshape(-1, 1, height, width)
    if weights.ndim != 4:
        return None
    units = weights[:MAX_UNIT_COUNT, 0].cpu()
    units = units / units.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(units.dtype).tiny)
    colored_units = _apply_diverging_colormap(units.numpy())
    tiles = [enlarge_image(Image.fromarray(unit), layout.unit_tile_size) for unit in colored_units]
    has_unit_per_class = isinstance(model.net, Dense) and len(model.net.layers) == 1
    captions = [[name] for name in model.spec.classes] if has_unit_per_class else [[] for _ in tiles]
    title = "First-layer weights: blue is positive, red negative"
    return make_image_grid(title, tiles, captions, column_count=UNIT_COLUMN_COUNT, layout=layout)


def draw_confusion_matrix(
    result: ClassificationResult, classes: list[str], layout: Layout = PAGE_LAYOUT
) -> Image.Image:
    """Return the confusion matrix, with a row for each true class. Correct counts are blue, and errors red.

    A matrix of more than `MAX_CARD_CLASS_COUNT` classes does not fit a card, and always has `PAGE_LAYOUT`.
    """
    if layout == CARD_LAYOUT and len(classes) <= MAX_CARD_CLASS_COUNT:
        cell_width, cell_height, font_size = CARD_CELL_WIDTH, CARD_CELL_HEIGHT, CARD_COUNT_FONT_SIZE
    else:
        layout = PAGE_LAYOUT
        cell_width = cell_height = max(MIN_CELL_SIZE, min(MAX_CELL_SIZE, MAX_MATRIX_SIZE // len(classes)))
        font_size = min(MAX_COUNT_FONT_SIZE, cell_width // 3 + 2)
    width, height = cell_width * len(classes), cell_height * len(classes)
    margin, label_gap = layout.margin, layout.margin // 2
    y_axis_title = _render_text("true class", layout.caption_font_size).rotate(90, expand=True)
    x_axis_title = _render_text("predicted class", layout.caption_font_size)
    axis_title_size = x_axis_title.height + margin
    row_labels = [_render_text(name, font_size + 1) for name in classes]
    label_width = max(label.width for label in row_labels)
    column_labels = row_labels
    if label_width >= cell_width:
        column_labels = [label.rotate(90, expand=True) for label in row_labels]

    left, top = axis_title_size + label_width + margin, layout.title_height
    right, bottom = left + width, top + height
    footer_height = label_gap + max(label.height for label in column_labels) + axis_title_size
    title = f"Confusion matrix: {result.accuracy:.2%} correct"
    canvas = _create_canvas(title, right + margin, height + footer_height, layout)

    counts = result.confusion_matrix
    intensities = _compute_cell_intensities(counts)
    cells = Image.fromarray(_apply_diverging_colormap(intensities))
    canvas.paste(cells.resize((width, height), Image.Resampling.NEAREST), (left, top))
    ImageDraw.Draw(canvas).rectangle((left - 1, top - 1, right, bottom), outline="silver")
    if cell_width >= MIN_LABELED_CELL_SIZE:
        x_centers = range(left + cell_width // 2, right, cell_width)
        y_centers = range(top + cell_height // 2, bottom, cell_height)
        for row, column in np.argwhere(counts).tolist():
            color = BACKGROUND_COLOR if abs(intensities[row, column]) > DARK_CELL_INTENSITY else TEXT_COLOR
            count_text = _render_text(str(counts[row, column]), font_size)
            _draw_text(canvas, count_text, x_centers[column], y_centers[row], color)
        for label, center in zip(row_labels, y_centers, strict=True):
            _draw_text(canvas, label, left - label_gap - label.width // 2, center)
        for label, center in zip(column_labels, x_centers, strict=True):
            _draw_text(canvas, label, center, bottom + label_gap + label.height // 2)

    _draw_text(canvas, y_axis_title, axis_title_size // 2, top + height // 2)
    _draw_text(canvas, x_axis_title, left + width // 2, canvas.height - axis_title_size // 2)
    return canvas


def make_image_grid(
    title: str,
    tiles: Sequence[Image.Image],
    captions: Sequence[Sequence[str]],
    column_count: int = 8,
    layout: Layout = PAGE_LAYOUT,
) -> Image.Image:
    """Return `tiles` arranged in row-major order under a title.

    Args:
        title: The text above the grid.
        tiles: The images. The grid has the mode of the first one.
        captions: The lines of text under each tile. Empty lines are skipped, and a long line is cropped on the left.
        column_count: The number of tiles in a row.
        layout: The margins and the font sizes.
    """
    margin, line_height = layout.margin, layout.line_height
    captions = [list(filter(None, lines)) for lines in captions]
    tile_height = max((tile.height for tile in tiles), default=0)
    cell_width = max((tile.width for tile in tiles), default=0) + margin
    cell_height = tile_height + line_height * max(map(len, captions), default=0) + margin
    grid_width = margin + cell_width * min(column_count, len(tiles))
    grid_height = cell_height * math.ceil(len(tiles) / column_count)
    mode = tiles[0].mode if tiles else "L"  # a grayscale grid is saved three times as fast as an RGB one
    canvas = _create_canvas(title, grid_width, grid_height, layout, mode)

    for index, (tile, lines) in enumerate(zip(tiles, captions, strict=False)):
        row, column = divmod(index, column_count)
        left, top = margin + column * cell_width, layout.title_height + row * cell_height
        canvas.paste(tile, (left, top))
        for line_index, line in enumerate(lines):
            text = _render_caption(line, cell_width - CAPTION_GAP, layout.caption_font_size)
            center_y = top + tile_height + margin // 4 + line_height // 2 + line_index * line_height
            _draw_text(canvas, text, left + tile.width // 2, center_y)
    return canvas


def enlarge_image(image: Image.Image, size: int = TILE_SIZE) -> Image.Image:
    """Return `image` with its longer side scaled to `size` pixels, by nearest-neighbor interpolation."""
    new_size = [max(1, length * size // max(image.size)) for length in image.size]
    return image.resize(new_size, Image.Resampling.NEAREST)


def _compute_cell_intensities(counts: np.ndarray) -> np.ndarray:
    """Errors are negative and have their own scale, because on the diagonal's scale they would all be white."""
    correct_counts = np.diag(np.diag(counts))
    error_counts = counts - correct_counts
    correct_intensities = correct_counts / max(correct_counts.max(), 1)
    error_intensities = MAX_ERROR_INTENSITY * np.sqrt(error_counts / max(error_counts.max(), 1))
    return correct_intensities - error_intensities


def _apply_diverging_colormap(values: np.ndarray) -> np.ndarray:
    """Map -1 to red, 0 to white and 1 to blue, as uint8 in a new last dimension."""
    colors = np.where(values[..., None] > 0, BLUE, RED)
    return (255 + np.abs(values[..., None]) * (colors - 255)).astype(np.uint8)


def _create_canvas(title: str, width: int, body_height: int, layout: Layout, mode: str = "RGB") -> Image.Image:
    title_text = _render_text(title, layout.title_font_size)
    size = (max(width, title_text.width + 2 * layout.margin), layout.title_height + body_height)
    canvas = Image.new(mode, size, BACKGROUND_COLOR)
    _draw_text(canvas, title_text, canvas.width // 2, layout.title_height // 2)
    return canvas


def _draw_text(canvas: Image.Image, mask: Image.Image, center_x: int, center_y: int, color: str = TEXT_COLOR) -> None:
    canvas.paste(color, (center_x - mask.width // 2, center_y - mask.height // 2), mask)


def _render_caption(line: str, max_width: int, font_size: int) -> Image.Image:
    mask = _render_text(escape_control_characters(line), font_size)
    return mask.crop((max(0, mask.width - max_width), 0, mask.width, mask.height))


@lru_cache(maxsize=1024)
def _render_text(text: str, font_size: int) -> Image.Image:
    """Return a mask of the text. It is cached because rendering dominates a grid's cost, and labels repeat."""
    font = _load_font(font_size)
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 1, round(font_size * LINE_SPACING)))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
