"""What a trained model requires of its input, and adapting handwriting of another size or polarity to that."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mnist_torch.data.ingest.arrays import ImageSize, PixelRange
from mnist_torch.errors import UserError
from mnist_torch.imaging.style import ImageStyle

UINT16_RANGE = (0, 2**16 - 1)


@dataclass(frozen=True)
class InputSpec:
    """The properties of a model's training data that new data is converted to."""

    size: ImageSize
    classes: tuple[str, ...]
    style: ImageStyle
    pixel_range: PixelRange | None = None  # unless it is 0 to 1 or 0 to 255
    uses_idx_reader: bool = False  # see DataProvenance
    is_fine_tuning: bool = False  # the new data may then have other classes and another style
    is_transposed: bool | None = None  # whether the training files were column-major; None if that is unknown
    has_verified_range: bool = True  # reader version 1 may have trained on pixels from 0 to 31 as if they were to 255
    legacy_checksums: tuple[int | None, ...] = ()  # of its datasets, if they were read by reader version 1
    uses_legacy_rules: bool = False  # set while the files are read as that version did

    @property
    def high_depth_range(self) -> PixelRange | None:
        """Black and white in an image file of over 8 bits. None scales each file by its own maximum."""
        if self.style.is_handwriting or self.legacy_checksums:
            return None
        is_low_depth = self.pixel_range and 1 < self.pixel_range[1] < 255
        return UINT16_RANGE if is_low_depth else self.pixel_range or UINT16_RANGE


def adapt_to_input_spec(images: np.ndarray, style: ImageStyle, spec: InputSpec) -> tuple[np.ndarray, str]:
    """Convert uint8 handwriting (N, H, W) in `style` to `spec`. Return it, and a description of any change."""
    if images.shape[1:] == spec.size:
        if style.has_dark_foreground == spec.style.has_dark_foreground:
            return images, ""
        return 255 - images, "inverted to match the model"

    from mnist_torch.imaging.normalization import normalize_glyph  # imports SciPy, which takes 0.3 s

    adapted = np.full((len(images), *spec.size), round(255 * (spec.style.background or 0)), np.uint8)
    background, sign = np.float32(255 * (style.background or 0)), -1 if style.has_dark_foreground else 1
    for image, output in zip(images, adapted, strict=True):
        foreground = np.maximum((image - background) * sign, 0)
        with suppress(UserError):  # a blank image stays blank
            output[:] = (normalize_glyph(foreground / max(foreground.max(), 1), spec.size, spec.style) * 255).round()
    return adapted, f"rescaled to {spec.size[0]}x{spec.size[1]} to match the model"
