"""Detecting whether a dataset is handwriting, from a sample of its images."""

import numpy as np

from mnist_torch.data.image_dataset import HandwritingDetection, ImageDataset
from mnist_torch.errors import UserError
from mnist_torch.imaging.stroke_statistics import StrokeStatistics
from mnist_torch.imaging.style import ImageStyle

SAMPLE_SIZE = 400
PHOTO_SAMPLE_SIZE = 24
# The fraction of images that must be pen strokes, by whether the model's training data was handwriting.
MIN_STROKE_FRACTION = {None: 0.7, True: 0.5, False: 0.8}
# Axis ratios: the spread of a shape across its main axis, relative to the spread along it.
MAX_RULED_LINE_AXIS_RATIO, MAX_STRAIGHT_ONE_AXIS_RATIO = 0.12, 0.35
MAX_RULED_LINE_FRACTION = 0.9


def sample_indices(count: int) -> np.ndarray:
    """Return a fixed random subset of `range(count)`."""
    return np.random.RandomState(0).permutation(count)[:SAMPLE_SIZE]


def detect_handwriting(images: np.ndarray, labels: np.ndarray, prior: bool | None) -> HandwritingDetection:
    """Classify small uint8 images (N, H, W). `prior` is the result for an existing model's training data."""
    statistics = StrokeStatistics(images)
    if not statistics.has_uniform_background or not len(statistics.foreground):
        return HandwritingDetection(False, "no plain background")
    has_few_strokes = statistics.detect_strokes().mean() < MIN_STROKE_FRACTION[prior]
    if has_few_strokes or _is_mostly_ruled_lines(statistics):
        return HandwritingDetection(False, "shapes, not pen strokes")
    if statistics.is_position_predictive(labels):
        return HandwritingDetection(False, "position or size predicts the class")
    return HandwritingDetection(True, "pen strokes on a plain background")


def detect_handwriting_in_photos(photos: list[np.ndarray], prior: bool | None) -> HandwritingDetection:
    """Classify grayscale photos or scans of any size."""
    if np.mean([_is_handwritten_photo(photo) for photo in photos[:PHOTO_SAMPLE_SIZE]]) >= MIN_STROKE_FRACTION[prior]:
        return HandwritingDetection(True, "pen strokes on paper")
    return HandwritingDetection(False, "not pen strokes on paper")


def has_straight_ones(dataset: ImageDataset) -> bool:
    """Return whether the class named 1, which may be any character, is a straight stroke that can take a hook."""
    if "1" not in dataset.classes:
        return False
    ones = dataset.data[(dataset.targets == dataset.classes.index("1")).nonzero()[:SAMPLE_SIZE, 0]].numpy()
    if not len(ones):
        return False
    axis_ratios = StrokeStatistics(ones).compute_axis_ratios()
    return bool(len(axis_ratios) and np.median(axis_ratios) < MAX_STRAIGHT_ONE_AXIS_RATIO)


def _is_mostly_ruled_lines(statistics: StrokeStatistics) -> bool:
    is_ruled_line = statistics.compute_axis_ratios() < MAX_RULED_LINE_AXIS_RATIO
    return bool(is_ruled_line.mean() > MAX_RULED_LINE_FRACTION)


def _is_handwritten_photo(photo: np.ndarray) -> bool:
    from mnist_torch.imaging.background import extract_foreground, is_mostly_background
    from mnist_torch.imaging.preprocessing import normalize_main_character

    try:
        foreground = extract_foreground(photo)
        character = normalize_main_character(foreground, ImageStyle(has_symbols=True), (28, 28))
    except UserError:
        return False
    is_stroke = StrokeStatistics((character[None] * 255).astype(np.uint8)).detect_strokes().all()
    return bool(is_stroke) and is_mostly_background(foreground)
