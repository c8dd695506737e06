"""Converting an image of one subject to a model's input. Training and `predict` share this code."""

import numpy as np

from mnist_torch.imaging.background import Foreground, extract_foreground
from mnist_torch.imaging.components import find_components, merge_components
from mnist_torch.imaging.normalization import normalize_glyph, normalize_object
from mnist_torch.imaging.stroke_statistics import StrokeStatistics
from mnist_torch.imaging.style import ImageStyle
from mnist_torch.imaging.text_lines import find_main_character

MIN_NORMALIZED_CONTRAST = 0.8


def preprocess_image(image: np.ndarray, style: ImageStyle, size: tuple[int, int]) -> np.ndarray:
    """Convert a grayscale image in [0, 1] to `size` and `style`.

    Raises:
        UserError: If `style` is handwriting and the image has no character.
    """
    normalized = normalize_whole_image(image, style, size)
    return normalize_main_character(extract_foreground(image), style, size) if normalized is None else normalized


def normalize_whole_image(image: np.ndarray, style: ImageStyle, size: tuple[int, int]) -> np.ndarray | None:
    """Return the model's input, or None for handwriting whose characters have to be located first."""
    if not style.is_handwriting:
        return normalize_object(image, size, style.background, crop=style.extent is not None)
    if image.shape == size:
        statistics = StrokeStatistics(image[None] * 255)
        is_clean = statistics.has_clean_background and np.ptp(image) > MIN_NORMALIZED_CONTRAST
        if is_clean and statistics.match_style(style).all():
            return image if statistics.has_dark_foreground == style.has_dark_foreground else 1 - image
    return None


def normalize_main_character(foreground: Foreground, style: ImageStyle, size: tuple[int, int]) -> np.ndarray:
    """Return the model's input for the most prominent character."""
    components = find_main_character(find_components(foreground), foreground.intensity.shape, style.has_symbols)
    return normalize_glyph(merge_components(components).pixels, size, style)
