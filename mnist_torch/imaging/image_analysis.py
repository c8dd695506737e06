"""Everything that prediction does to an image before it needs the model. Worker processes run it without torch."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from mnist_torch.errors import UserError
from mnist_torch.imaging.io import ImageInput, ValueRange, load_grayscale
from mnist_torch.imaging.page_layout import PageLayout, analyze_page
from mnist_torch.imaging.preprocessing import normalize_whole_image
from mnist_torch.imaging.style import ImageStyle


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    size: tuple[int, int]  # of the input: width, height
    content: PageLayout | np.ndarray | UserError  # handwriting to segment, the model's input, or why there is neither
    thumbnail: Image.Image | None = None


@dataclass(frozen=True)
class ImageAnalyzer:
    """Holds what preprocessing needs to know about a model: the fields of its `InputSpec`."""

    size: tuple[int, int]
    style: ImageStyle
    high_depth_range: ValueRange | None

    def analyze_image(self, source: ImageInput, thumbnail_side: int = 0) -> PreprocessedImage:
        """Normalize the whole image, or else find its text lines. A `thumbnail_side` of 0 makes no thumbnail."""
        size, thumbnail = (0, 0), None
        try:
            pixels, size = load_grayscale(source, self.high_depth_range)
            if thumbnail_side:
                thumbnail = Image.fromarray((pixels * 255).round().astype(np.uint8))
                thumbnail.thumbnail((thumbnail_side, thumbnail_side))
            normalized = normalize_whole_image(pixels, self.style, self.size)
            content = analyze_page(pixels, self.style.has_symbols) if normalized is None else normalized
        except UserError as error:
            error.__context__ = None
            return PreprocessedImage(size, error.with_traceback(None), thumbnail)  # a traceback keeps the image alive
        return PreprocessedImage(size, content, thumbnail)
