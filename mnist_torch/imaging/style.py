"""`ImageStyle`: the appearance of a dataset's images, which an input image is normalized to."""

from dataclasses import dataclass

MNIST_STROKE_WIDTH = 0.11


@dataclass(frozen=True)
class ImageStyle:
    """The defaults are MNIST's."""

    is_handwriting: bool = True
    extent: float | None = 20 / 28  # the subject's size as a fraction of the frame; None if unknown
    is_centered_by_mass: bool = True  # or by bounding box
    stroke_width: float = MNIST_STROKE_WIDTH  # as a fraction of the character's longer side
    has_symbols: bool = False  # whether a character may be flat, or have distant components, as = does
    background: float | None = 0  # the intensity of the corners, if almost all images share one

    @property
    def has_dark_foreground(self) -> bool:
        return self.is_handwriting and (self.background or 0) > 0.5


MNIST_STYLE = ImageStyle()
PHOTO_STYLE = ImageStyle(is_handwriting=False, extent=None, background=None)
