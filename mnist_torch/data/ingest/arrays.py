"""Converting arrays of any supported shape and value range to uint8 grayscale images (N, H, W)."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from PIL import Image

from mnist_torch.config.schema import MAX_IMAGE_SIDE
from mnist_torch.data.ingest.limits import check_dataset_size
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.errors import DataOption, DataOptionError, UserError, get_first_line, join_options

PixelRange = tuple[float, float]  # the values of black and of white
ImageSize = tuple[int, int]  # height, width
UINT8_RANGE, UNIT_RANGE, SIGNED_UNIT_RANGE = (0, 255), (0, 1), (-1, 1)
RANGE_TOLERANCE = 1e-3  # the overshoot, relative to the range, that resizing or undoing a normalization may leave
MAX_LOW_DEPTH_VALUE = 16  # integer pixels up to this value are scaled by their maximum, as in scikit-learn's digits
DIM_FRACTION = 0.51  # images whose maximum is under this fraction of white are not taken to have that range
WHITE_LEVELS = (31, 32, 63, 64, 99, 100, 127, 128)  # of fewer bits, or of percentages
MIN_SATURATION, MIN_SATURATED_FRACTION = 0.85, 0.5  # a maximum is white if this many images come this close to it
MIN_INDEPENDENT_COUNT = 20  # a smaller validation or test split may be dim by chance
MIN_FRACTIONAL_UINT8_VALUE = 32  # non-integer pixels must exceed this to be read as 0 to 255
MAX_SIGNED_UNIT_MINIMUM = -0.9
MAX_OUTLIER_FRACTION = 0.1  # with fewer images out of range, the error names the first of them
BLOCK_PIXELS = 2**20


def to_numpy(values: Any, name: str) -> np.ndarray:
    """Convert a tensor or an array-like. `name` describes it in an error."""
    try:
        if isinstance(values, torch.Tensor):
            return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} do not form an array: expected one size for all ({get_first_line(error)})") from None


def reshape_images(values: Any, name: str, size: ImageSize | None = None) -> np.ndarray:
    """Return a batch of images as (N, H, W), or in color as (N, H, W, 3).

    Args:
        values: Flat, grayscale, channels-first or channels-last images.
        name: Describes them in an error.
        size: The required size. By default any, and flat images are square.

    Raises:
        UserError: If the shape or type is not that of images, or is over a limit.
    """
    images = to_numpy(values, name)
    shape = images.shape
    if images.ndim == 2:
        flat_size = size or (math.isqrt(shape[1]),) * 2
        if math.prod(flat_size) == shape[1]:
            images = images.reshape(len(images), *flat_size)
    elif images.ndim == 4 and {1, 3, 4} & {shape[1], shape[3]}:
        if shape[1] == 1 or shape[3] not in (1, 3, 4):
            images = np.moveaxis(images, 1, 3)
        if images.shape[3] == 1:
            images = images[..., 0]
    is_batch = images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (3, 4))
    if not is_batch or (size and images.shape[1:3] != size) or not all(images.shape[1:]):
        _raise_shape_error(name, shape, size)
    if max(images.shape[1:]) > MAX_IMAGE_SIDE:
        raise UserError(
            f"{name} have {images.shape[1:3]} pixels, over the limit of {MAX_IMAGE_SIDE} a side. "
            "The first axis must index the images"
        )
    if images.dtype.kind not in "biuf":
        raise UserError(f"{name}: expected numbers, got {images.dtype}")
    if images.ndim == 4 and images.shape[3] == 4 and images.size and (images[..., 3] != images.max()).any():
        raise UserError(f"{name} have a fourth channel that varies. Keep either the colors or the alpha channel")
    check_dataset_size(name, len(images), images.size)
    return images[..., :3] if images.ndim == 4 else images


def _raise_shape_error(name: str, shape: tuple[int, ...], size: ImageSize | None) -> NoReturn:
    height, width = size or "HW"
    pixel_count = math.prod(size) if size else "a square number"
    expected = f"(N, {height}, {width}), (N, 1, {height}, {width}) or (N, {pixel_count})"
    message = f"{name}: expected shape {expected}, got {shape}"
    if size:
        raise UserError(message)
    raise DataOptionError(f"{message}. For other flat images set ", DataOption("size", ["H", "W"]))


def infer_pixel_range(images: np.ndarray, model_range: PixelRange | None = None) -> PixelRange | None:
    """Return 0 to 1, `model_range` (that of a model's training data) or 0 to 255, whichever the images fit first."""
    low, high = (float(images.min()), float(images.max())) if images.size else UINT8_RANGE
    if images.dtype == np.uint8 and model_range and model_range[1] > 255:
        model_range = None
    if _is_within(low, high, UNIT_RANGE):
        is_low_depth = model_range and model_range[0] == 0 and model_range[1] < 255 and _is_integral(images)
        if not is_low_depth:
            return UNIT_RANGE
    if model_range and _is_within(low, high, model_range):
        return model_range
    if _is_within(low, high, UINT8_RANGE) and (high > MIN_FRACTIONAL_UINT8_VALUE or _is_integral(images)):
        return UINT8_RANGE
    return None


def resolve_pixel_ranges(
    splits: Sequence[RawSplit],
    explicit_range: PixelRange | None,
    model_range: PixelRange | None,
    is_legacy: bool = False,
) -> list[PixelRange]:
    """Return each split's range. The first split determines it, unless that is 0 to 1 or 0 to 255.

    Args:
        splits: Of arrays with a sample axis.
        explicit_range: The value of `data.pixel_range`.
        model_range: That of a model's training data, unless it is standard.
        is_legacy: Whether images that fit a range are taken to have it, however dim they are.

    Raises:
        UserError: If no range can be inferred, or a pixel lies outside it.
    """
    if explicit_range:
        return [_validate_range(split, explicit_range) for split in splits]
    infer_range = infer_pixel_range if is_legacy else infer_verified_range
    arrays = [np.asarray(split.images) for split in splits]
    first_range = _validate_range(splits[0], infer_range(arrays[0], model_range))
    if first_range in (UINT8_RANGE, UNIT_RANGE):
        ranges = [first_range]
        for split, images in zip(splits[1:], arrays[1:], strict=True):
            is_independent = len(images) >= MIN_INDEPENDENT_COUNT
            split_range = infer_range(images, None) if is_independent else infer_pixel_range(images)
            is_dim = is_independent and infer_pixel_range(images) is not None
            ranges.append(_validate_range(split, split_range or (None if is_dim else first_range)))
        return ranges
    if first_range[0] == 0 and first_range[1] < MAX_LOW_DEPTH_VALUE:  # the training split may lack the last level
        highest = max(float(images.max()) for images in arrays)
        first_range = (0, highest) if first_range[1] < highest <= MAX_LOW_DEPTH_VALUE else first_range
    return [_validate_range(split, first_range) for split in splits]


def infer_verified_range(images: np.ndarray, model_range: PixelRange | None) -> PixelRange | None:
    """Return the range that the images both fit and fill, or None if their white level cannot be determined."""
    low, high = float(images.min()), float(images.max())
    pixel_range = infer_pixel_range(images, model_range)
    if not pixel_range:
        is_signed = _is_within(low, high, SIGNED_UNIT_RANGE) and low < MAX_SIGNED_UNIT_MINIMUM
        if is_signed:
            return SIGNED_UNIT_RANGE
    else:
        black, white = pixel_range
        is_known = pixel_range == model_range and (white <= MAX_LOW_DEPTH_VALUE or white == 255)
        if is_known or high == black or high - black > DIM_FRACTION * (white - black):
            return pixel_range
    if low < 0 or not math.isfinite(high):
        return None
    if high <= MAX_LOW_DEPTH_VALUE and _is_integral(images):
        return 0, high
    maxima = images.max(tuple(range(1, images.ndim)))
    is_saturated = (maxima >= MIN_SATURATION * high).mean() >= MIN_SATURATED_FRACTION
    if high in WHITE_LEVELS and is_saturated:
        return 0, high
    return infer_verified_range(images, None) if model_range and pixel_range == model_range else None


def create_dim_pixels_error(origin: str, maximum: float, standard_white: float) -> DataOptionError:
    """Return the error for images whose white level may be their `maximum` or `standard_white`."""
    options = [DataOption("pixel_range", [0, f"{white:.6g}"]) for white in (maximum, standard_white)]
    message = f"{origin}: pixels reach only {maximum:.4g}, so white may be that or {standard_white:g}. Set "
    return DataOptionError(message, *join_options(options))


def convert_to_uint8(images: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Return uint8 grayscale images in new memory, as the caller may modify the original."""
    black, white = pixel_range
    converted = np.empty(images.shape[:3], np.uint8)
    for block_slice in _iter_blocks(images):
        block = images[block_slice]
        if pixel_range != UINT8_RANGE or block.dtype != np.uint8:
            block = ((block.astype(np.float32) - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
        if block.ndim == 4:  # through Pillow, so that an array and an image file of it give the same pixels
            block = np.asarray(Image.fromarray(block.reshape(1, -1, 3)).convert("L")).reshape(block.shape[:3])
        converted[block_slice] = block
    return converted


def _validate_range(split: RawSplit, pixel_range: PixelRange | None) -> PixelRange:
    images = np.asarray(split.images)
    low, high = float(images.min()), float(images.max())
    if pixel_range and _is_within(low, high, pixel_range):
        return pixel_range
    axes = tuple(range(1, images.ndim))
    lows, highs = images.min(axes), images.max(axes)

    def describe_first(mask: np.ndarray) -> str:
        index = int(mask.argmax())
        return f"{split.locate_sample(index)} has pixels from {lows[index]:.6g} to {highs[index]:.6g}"

    if not math.isfinite(low + high):
        raise UserError(f"{describe_first(~np.isfinite(lows) | ~np.isfinite(highs))}: expected finite numbers")
    black, white = pixel_range or UINT8_RANGE
    is_outlier = ~_is_within(lows, highs, (black, white))
    option = DataOption("pixel_range", [f"{low:.6g}", f"{high:.6g}"])
    if is_outlier.any() and (pixel_range or is_outlier.mean() < MAX_OUTLIER_FRACTION):
        raise DataOptionError(f"{describe_first(is_outlier)}, outside {black:g} to {white:g}. Fix it, or set ", option)
    if standard_range := infer_pixel_range(images):
        raise create_dim_pixels_error(split.origin, high, standard_range[1])
    raise DataOptionError(
        f"{split.origin}: pixels from {low:.4g} to {high:.4g} match no standard range. "
        "Set the values of black and white, such as ",
        option,
    )


def _is_within(low: Any, high: Any, pixel_range: PixelRange) -> Any:
    tolerance = RANGE_TOLERANCE * (pixel_range[1] - pixel_range[0])
    return (low >= pixel_range[0] - tolerance) & (high <= pixel_range[1] + tolerance)


def _is_integral(images: np.ndarray) -> bool:
    return images.dtype.kind != "f" or all((images[block] % 1 == 0).all() for block in _iter_blocks(images))


def _iter_blocks(images: np.ndarray) -> Iterator[slice]:
    block_size = max(1, BLOCK_PIXELS // math.prod(images.shape[1:]))
    return (slice(start, start + block_size) for start in range(0, len(images), block_size))
