"""Converting the images of all splits, from arrays or files, to the uint8 pixels that a model sees."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mnist_torch.config.schema import MAX_IMAGE_SIDE, DataConfig
from mnist_torch.data.image_dataset import HandwritingDetection
from mnist_torch.data.ingest.arrays import (
    DIM_FRACTION,
    MAX_LOW_DEPTH_VALUE,
    UINT8_RANGE,
    UNIT_RANGE,
    WHITE_LEVELS,
    ImageSize,
    PixelRange,
    convert_to_uint8,
    create_dim_pixels_error,
    infer_verified_range,
    reshape_images,
    resolve_pixel_ranges,
)
from mnist_torch.data.ingest.handwriting_detection import (
    detect_handwriting,
    detect_handwriting_in_photos,
    sample_indices,
)
from mnist_torch.data.ingest.image_decoding import ImageSample, decode_images, find_high_depth_range, sample_images
from mnist_torch.data.ingest.input_spec import UINT16_RANGE, InputSpec, adapt_to_input_spec
from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit
from mnist_torch.errors import UserError
from mnist_torch.imaging.stroke_statistics import StrokeStatistics, estimate_style
from mnist_torch.imaging.style import MNIST_STYLE, PHOTO_STYLE, ImageStyle

DEFAULT_IMAGE_SIZE = (28, 28)
MAX_NORMALIZED_SIDE = 64  # larger images of handwriting are photos, scans or drawings
MIN_NORMALIZED_FRACTION = 0.8
GRAYSCALE_DESCRIPTION = "color converted to grayscale"


@dataclass(frozen=True)
class PreprocessedSplits:
    images: list[np.ndarray]  # uint8 (N, H, W) for each split
    indices: list[np.ndarray]  # for each split, the samples that were kept
    style: ImageStyle
    detection: HandwritingDetection
    pixel_range: PixelRange | None  # unless it is evidently 0 to 1 or 0 to 255
    descriptions: list[str]  # of what was found and done, for the dataset summary
    warnings: list[str]


class _DecodingPlan(NamedTuple):
    size: ImageSize
    style: ImageStyle
    preprocess_all: bool  # or only the images of another size


@dataclass(frozen=True)
class ImagePreprocessor:
    """Chooses the preprocessing from the first split, and applies it to all.

    Attributes:
        config: Supplies `size` and `pixel_range`.
        input_spec: The requirements of an existing model.
        detection: Whether the images are handwriting, if that is known in advance.
        has_symbols: Whether the classes include characters other than digits.
    """

    config: DataConfig
    input_spec: InputSpec | None
    detection: HandwritingDetection | None
    has_symbols: bool = False

    def preprocess(self, splits: list[RawSplit], labels: np.ndarray) -> PreprocessedSplits:
        """Preprocess `splits`, the first of which has the class indices `labels`."""
        if isinstance(splits[0].images, EncodedImages):
            return self._preprocess_files(splits, labels)
        return self._preprocess_arrays(splits, labels, self.detection, self._explicit_range)

    @property
    def _prior(self) -> bool | None:
        return self.input_spec.style.is_handwriting if self.input_spec else None

    @property
    def _explicit_range(self) -> PixelRange | None:
        return (self.config.pixel_range[0], self.config.pixel_range[1]) if self.config.pixel_range else None

    @property
    def _model_range(self) -> PixelRange | None:
        return self.input_spec.pixel_range if self.input_spec else None

    @property
    def _is_legacy(self) -> bool:
        return bool(self.input_spec and self.input_spec.uses_legacy_rules)

    def _preprocess_files(self, splits: list[RawSplit], labels: np.ndarray) -> PreprocessedSplits:
        found_range = None if self._is_legacy else find_high_depth_range(splits, self._model_range)
        found_range = found_range and (self._explicit_range or found_range)
        high_depth_range = None if self._is_legacy else found_range or UINT16_RANGE
        sample = sample_images(splits[0], high_depth_range)
        detection, plan = self._choose_preprocessing(sample, labels)
        if plan.preprocess_all and detection.is_handwriting:  # as in `predict`, which normalizes each photo's contrast
            found_range = high_depth_range = None
        preprocess = partial(_preprocess_file, style=plan.style, size=plan.size)
        decoded = [
            decode_images(split, plan.size, preprocess, plan.preprocess_all, high_depth_range) for split in splits
        ]
        images, indices = [result.images for result in decoded], [result.indices for result in decoded]
        warnings = [warning for result in decoded for warning in result.warnings]
        color = [GRAYSCALE_DESCRIPTION] if sample.has_color else []
        if found_range:
            color.append(f"reduced to 8 bits from {found_range[0]:g} to {found_range[1]:g}")
        if plan.preprocess_all:
            method = "preprocessed as predict preprocesses a photo" if detection.is_handwriting else "scaled to fit"
            descriptions = [f"{_format_size(plan.size)}, from images that are {method}", *color]
            return PreprocessedSplits(images, indices, plan.style, detection, found_range, descriptions, warnings)
        arrays = [RawSplit(split.origin, array) for split, array in zip(splits, images, strict=True)]
        pixel_range = UINT8_RANGE if found_range else self._choose_file_range(images[0], detection)
        result = self._preprocess_arrays(arrays, labels[indices[0]], detection, pixel_range)
        return replace(
            result,
            indices=indices,
            pixel_range=found_range or (None if result.pixel_range == UINT8_RANGE else result.pixel_range),
            descriptions=[*result.descriptions, *color],
            warnings=warnings,
        )

    def _choose_file_range(self, images: np.ndarray, detection: HandwritingDetection) -> PixelRange | None:
        """White is 255 in an 8-bit file. Only handwriting, whose contrast `predict` normalizes, may have less."""
        if self._explicit_range or self._is_legacy:
            return self._explicit_range
        has_verified_range = not self.input_spec or self.input_spec.has_verified_range
        may_be_low_depth = (detection.is_handwriting and has_verified_range) or images.max() <= MAX_LOW_DEPTH_VALUE
        pixel_range = infer_verified_range(images, self._model_range) if may_be_low_depth else None
        return UINT8_RANGE if pixel_range in (None, UINT8_RANGE) else None

    def _preprocess_arrays(
        self,
        splits: list[RawSplit],
        labels: np.ndarray,
        detection: HandwritingDetection | None,
        explicit_range: PixelRange | None,
    ) -> PreprocessedSplits:
        images, pixel_range, descriptions = self._convert_arrays(splits, explicit_range)
        sampled = sample_indices(len(images[0]))
        sample = images[0][sampled]
        detection = detection or detect_handwriting(sample, labels[sampled], self._prior)
        style, spec = estimate_style(sample, detection.is_handwriting), self.input_spec
        if spec and spec.style.is_handwriting and style.is_handwriting:
            adapted = [adapt_to_input_spec(array, style, spec) for array in images]
            images, change = [array for array, _ in adapted], adapted[0][1]
            descriptions += [change] if change else []
            was_rescaled = images[0].shape[1:] != sample.shape[1:]
            style = spec.style if was_rescaled else estimate_style(images[0][sampled], is_handwriting=True)
        indices = [np.arange(len(split)) for split in splits]
        style = replace(style, has_symbols=self.has_symbols)
        return PreprocessedSplits(images, indices, style, detection, pixel_range, descriptions, [])

    def _convert_arrays(
        self, splits: list[RawSplit], explicit_range: PixelRange | None
    ) -> tuple[list[np.ndarray], PixelRange | None, list[str]]:
        """Return uint8 images for each split, the pixel range to record, and descriptions."""
        spec, shaped = self.input_spec, list[np.ndarray]()
        for split in splits:
            assert isinstance(split.images, np.ndarray)
            size = self.config.image_size
            if size is None and spec and split.images.shape[1:] == (spec.size[0] * spec.size[1],):
                size = spec.size
            shaped.append(reshape_images(split.images, f"the images of {split.origin}", size))
            actual, expected = _format_size(shaped[-1].shape[1:3]), _format_size(shaped[0].shape[1:3])
            if actual != expected:
                raise UserError(f"{split.origin}: expected {expected} images, as in training, got {actual}")
        splits = [replace(split, images=images) for split, images in zip(splits, shaped, strict=True)]
        ranges = resolve_pixel_ranges(splits, explicit_range, self._model_range, self._is_legacy)
        black, white = ranges[0]
        is_standard = ranges[0] in (UINT8_RANGE, UNIT_RANGE)
        reason = ""
        is_new_range = not explicit_range and ranges[0] != self._model_range
        if spec and not spec.has_verified_range and is_new_range and white in WHITE_LEVELS:
            raise create_dim_pixels_error(splits[0].origin, white, 255)
        if not explicit_range and not is_standard:
            reason = " (as in training)" if ranges[0] == self._model_range else " (the range that occurs)"
        descriptions = [_format_size(shaped[0].shape[1:3]), f"pixels from {black:g} to {white:g}{reason}"]
        for split, (split_black, split_white) in zip(splits, ranges, strict=True):
            if (split_black, split_white) != ranges[0]:
                descriptions.append(f"{split_black:g} to {split_white:g} in {split.origin}")
        if shaped[0].ndim == 4:
            descriptions.append(GRAYSCALE_DESCRIPTION)
        converted = [
            images if split.is_canonical else convert_to_uint8(images, pixel_range)
            for split, images, pixel_range in zip(splits, shaped, ranges, strict=True)
        ]
        is_evident = is_standard and (splits[0].is_canonical or shaped[0].max() > DIM_FRACTION * white)
        return converted, None if is_evident else ranges[0], descriptions

    def _choose_preprocessing(
        self, sample: ImageSample, labels: np.ndarray
    ) -> tuple[HandwritingDetection, _DecodingPlan]:
        size, spec, requested_size = sample.common_size, self.input_spec, self.config.image_size
        images, indices = sample.stack_common_size() if size else (np.zeros((1, 1, 1), np.uint8), [])
        statistics = StrokeStatistics(images) if size and max(size) <= MAX_NORMALIZED_SIDE else None
        if statistics and not statistics.has_clean_background:
            statistics = None
        detection = self.detection
        if detection is None and statistics:
            detection = detect_handwriting(images, labels[indices], self._prior)
        elif detection is None:
            detection = detect_handwriting_in_photos(sample.images, self._prior)

        if size and requested_size in (None, size):
            if detection.is_handwriting:
                is_usable = statistics is not None and self._is_normalized(statistics, size)
            else:
                is_usable = max(size) <= MAX_IMAGE_SIDE and (spec is None or size == spec.size)
            if is_usable:
                return detection, _DecodingPlan(size, estimate_style(images, detection.is_handwriting), False)

        style = MNIST_STYLE if detection.is_handwriting else PHOTO_STYLE
        if spec and spec.style.is_handwriting == detection.is_handwriting:
            style = spec.style
        size = spec.size if spec else requested_size or DEFAULT_IMAGE_SIZE
        return detection, _DecodingPlan(size, replace(style, has_symbols=self.has_symbols), True)

    def _is_normalized(self, statistics: StrokeStatistics, size: ImageSize) -> bool:
        """With a model, the images must match its style, or `predict` would preprocess them differently."""
        if not len(statistics.foreground):
            return False
        spec = self.input_spec
        style = spec.style if spec and spec.style.is_handwriting and size == spec.size else statistics.estimate_style()
        return bool(statistics.match_style(style).mean() > MIN_NORMALIZED_FRACTION)


def _preprocess_file(image: np.ndarray, style: ImageStyle, size: ImageSize) -> np.ndarray:
    from mnist_torch.imaging.preprocessing import preprocess_image  # imports SciPy, which few datasets need

    return preprocess_image(image, style, size)


def _format_size(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))
