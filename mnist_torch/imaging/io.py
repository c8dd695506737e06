"""Decoding any supported image to upright grayscale in [0, 1]."""

import io
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from mnist_torch.errors import UserError
from mnist_torch.utils.paths import expand_user_path

ImageInput = str | os.PathLike[str] | bytes | Image.Image | ArrayLike
ValueRange = tuple[float, float]  # the values of black and of white

MAX_PIXELS = 256_000_000  # phone cameras reach 200 million
MAX_WORKING_SIDE = 1024
MIN_DRAFT_SIDE = 0.75 * MAX_WORKING_SIDE
UNIFORM_INTENSITY_RANGE = 0.05
# Not all of Pillow's formats: some of its decoders start external programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
IMAGE_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".avif",
    ".heic", ".heif",
)  # fmt: skip
HIGH_DEPTH_MODES = ("I", "F")  # prefixes of Pillow's modes with over 8 bits, which convert("L") would clip
LFS_POINTER_SIGNATURE = b"version https://git-lfs"
LFS_POINTER_CAUSE = "is a Git LFS pointer, not data: run `git lfs pull`"
_PILLOW_LIMIT_LOCK = threading.Lock()


class GrayscaleImage(NamedTuple):
    pixels: np.ndarray  # float32, at most MAX_WORKING_SIDE a side
    size: tuple[int, int]  # of the upright original: width, height


def list_image_files(path: Path) -> list[Path]:
    """Return the visible image files under a directory, or else `[path]`."""
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix.lower() in IMAGE_SUFFIXES and not file.is_dir())
    return sorted(file for file in files if not any(name.startswith(".") for name in file.relative_to(path).parts))


def load_grayscale(source: ImageInput, high_depth_range: ValueRange | None = None) -> GrayscaleImage:
    """Decode a path, a file's bytes, a Pillow image or an array, applying its EXIF rotation and alpha channel.

    Args:
        source: The image.
        high_depth_range: Black and white, if a file or a Pillow image has over 8 bits. By default its own maximum.

    Raises:
        UserError: If it is unreadable or too large. The message follows the file's name.
    """
    if isinstance(source, str | os.PathLike | bytes):
        return _load_file(source if isinstance(source, bytes) else expand_user_path(source), high_depth_range)
    image = source if isinstance(source, Image.Image) else _convert_array(np.asarray(source))
    return _convert_to_grayscale(image, high_depth_range)


def is_color_image(file: str | bytes) -> bool:
    """Return whether the file has a color mode. An unreadable file has none."""
    with suppress(Exception), _open_file(file) as image:
        return Image.getmodebase(image.mode) != "L"
    return False


def is_high_depth_image(file: str | bytes) -> bool:
    """Return whether the file is grayscale with over 8 bits. An unreadable file is not."""
    with suppress(Exception), _open_file(file) as image:
        return image.mode.startswith(HIGH_DEPTH_MODES)
    return False


def read_high_depth_extrema(file: str | bytes) -> ValueRange | None:
    """Return the minimum and maximum of a file with over 8 bits, or None for any other or unreadable file."""
    with suppress(Exception), _open_file(file) as image:
        if image.mode.startswith(HIGH_DEPTH_MODES):
            values = np.asarray(image)
            return float(np.nanmin(values)), float(np.nanmax(values))
    return None


def _load_file(file: Path | bytes, high_depth_range: ValueRange | None) -> GrayscaleImage:
    try:
        try:
            return _decode_file(file, high_depth_range)
        except Image.DecompressionBombError:
            with _raise_pillow_limit():
                return _decode_file(file, high_depth_range)
    except Image.DecompressionBombError:
        raise UserError(f"is too large; the limit is {MAX_PIXELS // 10**6} megapixels") from None
    except UserError:
        raise
    except Image.UnidentifiedImageError:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            if stream.read(len(LFS_POINTER_SIGNATURE)) == LFS_POINTER_SIGNATURE:
                raise UserError(LFS_POINTER_CAUSE) from None
        raise UserError(f"cannot be read as an image: not one of {', '.join(FORMATS)}, HEIC") from None
    except Exception as error:  # each decoder raises its own types
        raise UserError(f"cannot be read as an image: {getattr(error, 'strerror', None) or error}") from None


def _open_file(file: str | Path | bytes) -> Image.Image:
    source = io.BytesIO(file) if isinstance(file, bytes) else file
    with suppress(Image.UnidentifiedImageError):
        return Image.open(source, formats=FORMATS)
    from pillow_heif import register_heif_opener  # takes 30 ms

    register_heif_opener()
    return Image.open(source, formats=["HEIF"])


def _decode_file(file: Path | bytes, high_depth_range: ValueRange | None) -> GrayscaleImage:
    with _open_file(file) as image:
        _check_size(*image.size)
        # `draft` decodes a JPEG directly at 1/2, 1/4 or 1/8 of its size, which is many times faster.
        full_size, scale = image.size, MIN_DRAFT_SIDE / max(image.size)
        image.draft("L", (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        return _convert_to_grayscale(image, high_depth_range, full_size)


@contextmanager
def _raise_pillow_limit() -> Iterator[None]:
    """Pillow's process-wide limit is below what some phones produce. It is raised for one image at a time."""
    with _PILLOW_LIMIT_LOCK:
        previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise UserError(f"has {width}x{height} pixels; the limit is {MAX_PIXELS // 10**6} megapixels")


def _convert_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)  # from torch's channels-first order
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not has_image_shape or not array.size or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise UserError(f"expected an image of finite numbers (H, W), (H, W, 3) or (H, W, 4), got shape {array.shape}")
    return Image.fromarray(array if array.dtype == np.uint8 else _scale_to_uint8(array))


def _scale_to_uint8(values: np.ndarray, value_range: ValueRange | None = None) -> np.ndarray:
    """By default white is 1, 255, or the maximum if that is greater."""
    is_unit_float = values.dtype.kind == "f" and values.max() <= 1
    values = values.astype(np.float32)
    if value_range and not (is_unit_float and value_range[1] >= 255):
        black, white = value_range
        return ((values - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
    values -= min(values.min(), 0)
    maximum = values.max()
    return (values * (255 / (1 if maximum <= 1 else max(maximum, 255)))).round().astype(np.uint8)


def _convert_to_grayscale(
    stored: Image.Image, high_depth_range: ValueRange | None, full_size: tuple[int, int] | None = None
) -> GrayscaleImage:
    _check_size(*stored.size)
    (width, height), stored_size = full_size or stored.size, stored.size
    image = ImageOps.exif_transpose(stored)
    upright_size = (width, height) if image.size == stored_size else (height, width)
    if image.mode.startswith(HIGH_DEPTH_MODES):
        image = Image.fromarray(_scale_to_uint8(np.asarray(image), high_depth_range))
    image = image.convert("RGBA").convert("LA") if image.has_transparency_data else image.convert("L")
    if (scale := MAX_WORKING_SIDE / max(image.size)) < 1:
        image = image.resize([math.ceil(side * scale) for side in image.size], Image.Resampling.BOX, reducing_gap=1)
    pixels = np.asarray(image, np.float32) / 255
    return GrayscaleImage(_flatten_alpha(*pixels.transpose(2, 0, 1)) if pixels.ndim == 3 else pixels, upright_size)


def _flatten_alpha(gray: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if not alpha.any() or alpha.min() == 1:
        return gray * alpha
    is_opaque = alpha >= alpha.max() / 2
    median = float(np.median(gray[is_opaque]))
    # If the opaque region is the drawing, it needs a contrasting background. If it is the page, a matching one.
    is_drawing = is_opaque.mean() < 0.5 or np.ptp(gray[is_opaque]) < UNIFORM_INTENSITY_RANGE
    background = float(median < 0.5) if is_drawing else median
    return gray * alpha + background * (1 - alpha)
