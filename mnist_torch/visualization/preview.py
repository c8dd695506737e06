"""`predict --preview`: each image with a box around each character, beside the model's inputs."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from mnist_torch.inference.prediction import CharacterPrediction, Prediction, RejectedRegion
from mnist_torch.visualization.image_grids import BLUE, RED, TILE_SIZE, enlarge_image, make_image_grid

MAX_IMAGES, MAX_TABLE_ROWS = 1000, 100
TITLE = "Each image, and the model's input. Red: not sure. Orange: unexplained. Green: ignored"
SIGNATURE = "mnist_torch preview"
LARGE_TILE_SIZE, MAX_LARGE_TILES = 3 * TILE_SIZE, 100  # for images of several characters
TILE_COLOR, TILE_GAP = (200, 200, 200), 4
UNEXPLAINED_COLOR, IGNORED_COLOR = (230, 110, 0), (120, 170, 120)
REASON_HEIGHT = 12
MAX_LABEL_LENGTH = 40


class PreviewEntry(NamedTuple):
    name: str
    thumbnail: Image.Image
    size: tuple[int, int]  # of the input image
    prediction: Prediction | None


def build_row_entry(name: str, prediction: Prediction) -> PreviewEntry:
    """Return the entry of a table's row, whose image is the model's input."""
    image = _to_pillow(prediction.pixels)
    return PreviewEntry(name, image, image.size, prediction)


def is_preview_file(path: Path) -> bool:
    """Return whether `save_preview` wrote the file. `--preview *.png` must not overwrite the user's first image."""
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(256)


def save_preview(entries: Sequence[PreviewEntry], path: Path) -> None:
    """Save the entries as one PNG grid."""
    has_details = any(entry.prediction and _has_details(entry.prediction) for entry in entries)
    side, column_count = (LARGE_TILE_SIZE, 2) if has_details and len(entries) <= MAX_LARGE_TILES else (TILE_SIZE, 5)
    tiles = [_draw_tile(entry, side) for entry in entries]
    captions = [[entry.name, _format_caption(entry.prediction)] for entry in entries]
    metadata = PngInfo()
    metadata.add_text("Software", SIGNATURE)
    path.parent.mkdir(parents=True, exist_ok=True)
    grid = make_image_grid(TITLE, tiles, captions, column_count)
    grid.save(path, pnginfo=metadata)


def _has_details(prediction: Prediction) -> bool:
    return len(prediction.characters) > 1 or any(region.is_unexplained for region in prediction.rejected_regions)


def _format_caption(prediction: Prediction | None) -> str:
    if not prediction:
        return "no digit found"
    label = prediction.text.replace("\n", " / ")
    if len(label) > MAX_LABEL_LENGTH:
        label = f"{label[:MAX_LABEL_LENGTH]}..."
    return f"{label} ({prediction.confidence:.1%})" + ("" if prediction.sure else ", not sure")


def _draw_tile(entry: PreviewEntry, side: int) -> Image.Image:
    tile, scale = Image.new("RGB", (2 * side + TILE_GAP, side), TILE_COLOR), side / max(entry.size)
    image = entry.thumbnail.resize([max(1, round(length * scale)) for length in entry.size]).convert("RGB")
    characters = entry.prediction.characters if entry.prediction else []
    for region in entry.prediction.rejected_regions if entry.prediction else []:
        _draw_rejected_region(ImageDraw.Draw(image), region, scale, has_caption=side == LARGE_TILE_SIZE)
    for character in characters:
        ImageDraw.Draw(image).rectangle([edge * scale for edge in character.box], outline=_get_color(character))
    tile.paste(image, ((side - image.width) // 2, (side - image.height) // 2))

    column_count = math.ceil(math.sqrt(len(characters)))
    for index, character in enumerate(characters):
        cell_size = max(side // column_count, 3)
        left, top = side + TILE_GAP + index % column_count * cell_size, index // column_count * cell_size
        tile.paste(_get_color(character), (left, top, left + cell_size, top + cell_size))
        tile.paste(enlarge_image(_to_pillow(character.pixels), cell_size - 2), (left + 1, top + 1))
    return tile


def _draw_rejected_region(draw: ImageDraw.ImageDraw, region: RejectedRegion, scale: float, has_caption: bool) -> None:
    left, top, right, bottom = (edge * scale for edge in region.box)
    draw.rectangle((left, top, right, bottom), outline=UNEXPLAINED_COLOR if region.is_unexplained else IGNORED_COLOR)
    if has_caption and region.is_unexplained:
        draw.text((left, max(top - REASON_HEIGHT, 0)), region.reason, UNEXPLAINED_COLOR)


def _get_color(character: CharacterPrediction) -> tuple[int, int, int]:
    return BLUE if character.sure else RED


def _to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else (pixels * 255).round().astype(np.uint8))
