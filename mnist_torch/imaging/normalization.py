"""Normalizing the size, stroke width and position of a subject to a model's frame."""

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from mnist_torch.imaging.components import NoCharacterFoundError
from mnist_torch.imaging.filters import CORNER_INDICES, estimate_quantile
from mnist_torch.imaging.stroke_statistics import FOREGROUND_THRESHOLD, measure_stroke_width
from mnist_torch.imaging.style import ImageStyle

MIN_RELATIVE_STROKE_WIDTH = 0.085 / 0.11  # thinner strokes are thickened to the style's width
MAX_IGNORED_SLOPE = 0.12
CHARACTER_ROTATION_RATIO = 0.8  # how far writers rotate their characters with a sloping line
CANVAS_SIDE = 60  # the size at which strokes are measured and thickened
# The intensities below which a border is trimmed.
SMALL_GLYPH_TRIM, GLYPH_TRIM, OBJECT_TRIM = 0.01, 0.2, 0.08
MIN_STROKE_INTENSITY, MIN_OBJECT_CONTRAST = 0.02, 0.1


def normalize_glyph(glyph: np.ndarray, size: tuple[int, int], style: ImageStyle, slope: float = 0) -> np.ndarray:
    """Normalize a character as MNIST's were: scale it to fit a box, keeping its aspect ratio, and center it.

    Args:
        glyph: Its foreground, in [0, 1].
        size: The frame's height and width.
        style: Supplies the box, the centering, the stroke width and the polarity.
        slope: The slope of its text line.

    Raises:
        NoCharacterFoundError: If `glyph` is blank.
    """
    if abs(slope) > MAX_IGNORED_SLOPE:
        degrees = CHARACTER_ROTATION_RATIO * np.degrees(np.arctan(slope))
        glyph = np.asarray(Image.fromarray(glyph).rotate(degrees, Image.Resampling.BILINEAR, expand=True))
    glyph = _trim_border(glyph, SMALL_GLYPH_TRIM if max(glyph.shape) <= min(size) else GLYPH_TRIM)
    # A one-pixel line measures two unless it is enlarged, and a large glyph is slow to measure.
    canvas = _resize_glyph(glyph, CANVAS_SIDE / max(glyph.shape))
    stroke_width = float(measure_stroke_width(canvas)) / CANVAS_SIDE
    if stroke_width < MIN_RELATIVE_STROKE_WIDTH * style.stroke_width:
        glyph = _thicken_strokes(canvas, (style.stroke_width - stroke_width) * CANVAS_SIDE / 2)
    glyph = _resize_glyph(glyph, (style.extent or 1) * min(size[0] / glyph.shape[0], size[1] / glyph.shape[1]))
    glyph = np.clip(glyph / glyph.max(), 0, 1)

    centers = ndimage.center_of_mass(glyph) if style.is_centered_by_mass else np.array(glyph.shape) / 2
    top, left = (
        int(np.clip(round(side / 2 - center), 0, side - length))
        for side, center, length in zip(size, centers, glyph.shape, strict=True)
    )
    frame = np.zeros(size, np.float32)
    frame[top : top + glyph.shape[0], left : left + glyph.shape[1]] = glyph
    background = style.background or 0
    return background + (float(not style.has_dark_foreground) - background) * frame


def normalize_object(image: np.ndarray, size: tuple[int, int], background: float | None, crop: bool) -> np.ndarray:
    """Fit an image that is not handwriting to `size`, keeping its shading.

    Args:
        image: Grayscale, in [0, 1].
        size: The frame's height and width.
        background: The intensity to shift the background to, if the model's images share one.
        crop: Whether to isolate the object on black and fill the frame with it, as in Fashion-MNIST.
    """
    corner = float(np.median(image[CORNER_INDICES]))
    if background is not None and abs(corner - background) > 0.5:
        image, corner = 1 - image, 1 - corner
    if crop and image.shape != size:
        contrast = max(image.max() - corner, MIN_OBJECT_CONTRAST)
        image, corner = _trim_border(np.clip((image - corner) / contrast, 0, 1), OBJECT_TRIM), 0
    elif background is not None and image.shape != size:
        image, corner = image + (background - corner), background
    padded = ImageOps.pad(Image.fromarray(image), size[::-1], Image.Resampling.LANCZOS, color=corner)  # type: ignore[arg-type]
    return np.clip(np.asarray(padded), 0, 1)


def _trim_border(foreground: np.ndarray, threshold: float) -> np.ndarray:
    boxes = ndimage.find_objects((foreground > threshold).view(np.uint8))
    if not boxes:
        raise NoCharacterFoundError
    return foreground[boxes[0]]


def _thicken_strokes(strokes: np.ndarray, radius: float) -> np.ndarray:
    full_intensity = estimate_quantile(strokes[strokes > MIN_STROKE_INTENSITY], 0.9)
    mask = np.pad(strokes > FOREGROUND_THRESHOLD * full_intensity, int(radius) + 1)
    thickened = np.clip(radius + 0.5 - ndimage.distance_transform_edt(~mask), 0, 1)
    return _trim_border(thickened.astype(np.float32), GLYPH_TRIM)


def _resize_glyph(glyph: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(1, round(side * scale)) for side in glyph.shape)
    return np.asarray(Image.fromarray(glyph).resize((width, height), Image.Resampling.HAMMING))
