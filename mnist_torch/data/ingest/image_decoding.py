"""Decoding the image files of a split into one array, one file at a time."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mnist_torch.data.ingest.arrays import UINT8_RANGE, UNIT_RANGE, ImageSize, PixelRange, convert_to_uint8
from mnist_torch.data.ingest.handwriting_detection import PHOTO_SAMPLE_SIZE, sample_indices
from mnist_torch.data.ingest.limits import check_dataset_size
from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit
from mnist_torch.errors import UserError
from mnist_torch.imaging.io import is_color_image, is_high_depth_image, load_grayscale, read_high_depth_extrema
from mnist_torch.imaging.parallel import map_collecting_errors
from mnist_torch.utils.console import create_progress_bar

MAX_SAMPLE_PIXELS = 2**22
MIN_COMMON_SIZE_FRACTION = 0.9
MAX_FAST_PNG_BYTES = 2**20
MAX_LISTED_SKIPPED_FILES = 10
DEPTH_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class ImageSample:
    """Some decoded images of a split, from which the preprocessing of all is chosen."""

    images: list[np.ndarray]  # grayscale, in [0, 1]
    indices: list[int]
    has_color: bool

    @cached_property
    def common_size(self) -> ImageSize | None:
        """The size that almost all of the images have, if there is one."""
        [(shape, count)] = Counter(image.shape for image in self.images).most_common(1)
        return (shape[0], shape[1]) if count >= MIN_COMMON_SIZE_FRACTION * len(self.images) else None

    def stack_common_size(self) -> tuple[np.ndarray, list[int]]:
        """Return the images of the common size as uint8 (N, H, W), and their indices in the split."""
        positions = [position for position, image in enumerate(self.images) if image.shape == self.common_size]
        images = np.stack([_quantize_image(self.images[position]) for position in positions])
        return images, [self.indices[position] for position in positions]


class DecodedImages(NamedTuple):
    images: np.ndarray  # uint8 (N, H, W)
    indices: np.ndarray  # of the files that could be decoded
    warnings: list[str]  # about the others


def find_high_depth_range(splits: Sequence[RawSplit], model_range: PixelRange | None) -> PixelRange | None:
    """Return one range for all files of over 8 bits, or None if a sample of the first split has none.

    It is `model_range` if they fit that, and otherwise the range of the fewest bits that hold their values.
    """
    files = [file for split in splits if isinstance(split.images, EncodedImages) for file in split.images.files]
    if not any(is_high_depth_image(files[index]) for index in sample_indices(len(splits[0]))[:DEPTH_SAMPLE_SIZE]):
        return None
    extrema = np.array(list(filter(None, map(read_high_depth_extrema, files))) or [UINT8_RANGE])
    low, high = min(float(extrema.min()), 0), float(extrema.max())
    if not math.isfinite(low + high):
        raise UserError(f"{splits[0].origin}: expected finite pixels, got {low} to {high}")
    if model_range and model_range[0] <= low and high <= model_range[1]:
        return model_range
    if low < 0:
        return low, max(high, 0)
    return UNIT_RANGE if high <= 1 else (0, max(255, 2 ** math.ceil(high).bit_length() - 1))


def sample_images(split: RawSplit, high_depth_range: PixelRange | None = None) -> ImageSample:
    """Decode a fixed random subset of the split's files.

    Raises:
        UserError: If none of them can be decoded.
    """
    assert isinstance(split.images, EncodedImages)
    images, indices, has_color = list[np.ndarray](), list[int](), False
    pixel_count, last_error = 0, "it holds none"
    for index in sample_indices(len(split)):
        if pixel_count > MAX_SAMPLE_PIXELS and len(indices) >= PHOTO_SAMPLE_SIZE:
            break
        try:
            images.append(load_grayscale(split.images.files[index], high_depth_range).pixels)
        except UserError as error:
            last_error = f"{split.locate_sample(index)} {error}"
            continue
        indices.append(index)
        pixel_count += images[-1].size
        has_color = has_color or is_color_image(split.images.files[index])
    if not indices:
        raise UserError(f"no image of {split.origin} can be read: {last_error}")
    return ImageSample(images, indices, has_color)


def decode_images(
    split: RawSplit,
    size: ImageSize,
    preprocess: Callable[[np.ndarray], np.ndarray],
    preprocess_all: bool,
    high_depth_range: PixelRange | None = None,
) -> DecodedImages:
    """Decode every file of a split, skipping those that fail.

    Args:
        split: A split of `EncodedImages`.
        size: The size of the result.
        preprocess: Converts a grayscale image to `size`.
        preprocess_all: Whether to preprocess every image, or only those of another size.
        high_depth_range: Black and white in a file of over 8 bits.

    Raises:
        UserError: If no file can be used, or the result would be over the size limit.
    """
    assert isinstance(split.images, EncodedImages)
    check_dataset_size(split.origin, len(split), len(split) * size[0] * size[1])
    files, images = split.images.files, np.empty((len(split), *size), np.uint8)
    fast_decoder = None if preprocess_all else _FastPngDecoder(size)

    def decode_file(index: int) -> None:
        image = load_grayscale(files[index], high_depth_range).pixels
        images[index] = _quantize_image(preprocess(image) if preprocess_all or image.shape != size else image)

    remaining, skipped = [], dict[int, str]()
    with create_progress_bar(len(split), " images", "reading") as progress_bar:
        for index, file in enumerate(files):
            if fast_decoder and fast_decoder.decode_into(file, images[index]):
                progress_bar.update()
            else:
                remaining.append(index)
        errors = map_collecting_errors(decode_file, remaining, use_threads=preprocess_all)
        for index, error in zip(remaining, errors, strict=True):
            progress_bar.update()
            if error:
                skipped[index] = f"skipped {split.locate_sample(index)}: {error}"
    if len(skipped) == len(split):
        raise UserError(f"no image of {split.origin} can be used; {skipped[0]}")
    warnings = list(skipped.values())[:MAX_LISTED_SKIPPED_FILES]
    if len(skipped) > len(warnings):
        warnings.append(f"skipped {len(skipped) - len(warnings):,} more images of {split.origin}")
    indices = np.delete(np.arange(len(split)), list(skipped))
    return DecodedImages(images[indices] if skipped else images, indices, warnings)


class _FastPngDecoder:
    """Decodes 8-bit PNGs of one size with libpng, in a fifth of the time that Pillow takes to open one.

    libpng writes into a preallocated array, and so rejects any other size, depth or transparency.
    """

    def __init__(self, size: ImageSize) -> None:
        from imagecodecs import png_decode

        self.png_decode = png_decode
        self.color_buffer = np.empty((*size, 3), np.uint8)
        self.expects_gray = True  # as the previous file was

    def decode_into(self, file: str | bytes, output: np.ndarray) -> bool:
        with suppress(OSError):
            if isinstance(file, str) and file[-3:].lower() == "png":
                with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
                    file = stream.read(MAX_FAST_PNG_BYTES)
        # EXIF or XMP metadata may specify a rotation, which Pillow applies.
        if isinstance(file, str) or not file.startswith(b"\x89PNG") or b"eXIf" in file or b"TXt" in file:
            return False
        for _ in range(2):
            with suppress(ValueError, RuntimeError):
                self.png_decode(file, out=output if self.expects_gray else self.color_buffer)
                if not self.expects_gray:
                    output[:] = convert_to_uint8(self.color_buffer[None], UINT8_RANGE)
                return True
            self.expects_gray = not self.expects_gray
        return False


def _quantize_image(image: np.ndarray) -> np.ndarray:
    return (image * 255).round().astype(np.uint8)
