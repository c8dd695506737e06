"""Measurements of small images with one subject each: whether they are pen strokes, and how they are framed."""

from dataclasses import replace

import numpy as np

from mnist_torch.imaging.style import MNIST_STROKE_WIDTH, MNIST_STYLE, PHOTO_STYLE, ImageStyle

FOREGROUND_THRESHOLD = 0.3  # relative to an image's maximum
BACKGROUND_TOLERANCE, MIN_UNIFORM_CORNER_FRACTION = 0.1, 0.9
MAX_CLEAN_BACKGROUND = 0.05  # from black or from white; the paper in a photo is further
# Stroke widths relative to the subject's longer side, and the filled fraction of its box.
# Digits of 8x8 pixels are within these limits, and most clothes are not.
THIN_STROKE_WIDTH, MAX_STROKE_WIDTH, MAX_BOX_FILL = 0.045, 0.155, 0.68
BLUR_WIDTH, MAX_SPECK_SIDE = 2.2, 4  # pixels
# Deviations from a style, as fractions of the frame. ROUNDING_PIXELS is added to both.
CENTER_TOLERANCE, EXTENT_TOLERANCE, ROUNDING_PIXELS = 0.02, 0.04, 0.6
MIN_RELATIVE_STROKE_WIDTH = 0.6
MIN_CLASS_SHIFT = 0.02  # as a fraction of the frame
MIN_POSITION_VARIANCE_RATIO, MIN_SIZE_VARIANCE_RATIO = 0.5, 0.8  # between classes, relative to the total
MIN_SAMPLES_PER_CLASS = 5  # with fewer, class means differ by sampling noise


def measure_stroke_width(foreground: np.ndarray) -> np.ndarray:
    """Return twice the area over the perimeter, in pixels, for each image of (..., H, W)."""
    padded = np.zeros((*foreground.shape[:-2], foreground.shape[-2] + 4, foreground.shape[-1] + 4), np.float32)
    padded[..., 2:-2, 2:-2] = foreground
    dy, dx = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return 4 * foreground.sum((-2, -1)) / np.sqrt(dy**2 + dx**2).sum((-2, -1))


def estimate_background(images: np.ndarray) -> float | None:
    """Return the intensity in [0, 1] of the uint8 images' corners, if almost all of them share one."""
    corners = images[:, [0, 0, -1, -1], [0, -1, 0, -1]] / 255
    median = float(np.median(corners))
    return median if (np.abs(corners - median) < BACKGROUND_TOLERANCE).mean() > MIN_UNIFORM_CORNER_FRACTION else None


def estimate_style(images: np.ndarray, is_handwriting: bool) -> ImageStyle:
    """Estimate the style of uint8 images (N, H, W)."""
    if is_handwriting:
        return StrokeStatistics(images).estimate_style()
    return replace(PHOTO_STYLE, background=estimate_background(images))


class StrokeStatistics:
    """The foreground of images (N, H, W) with values from 0 to 255. Blank images are left out of every result."""

    def __init__(self, images: np.ndarray) -> None:
        border = np.hstack([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]])
        # Bold writing may touch the border, so the background is the border's more common extreme.
        self.has_dark_foreground = bool(np.median(border) > (float(images.min()) + float(images.max())) / 2)
        self.background = float(np.quantile(border, 0.6 if self.has_dark_foreground else 0.4))
        is_background = np.abs(border - self.background) <= BACKGROUND_TOLERANCE * np.ptp(images)
        self.has_uniform_background = bool(is_background.mean() > 0.5)
        is_gray = MAX_CLEAN_BACKGROUND < self.background / 255 < 1 - MAX_CLEAN_BACKGROUND
        self.has_clean_background = self.has_uniform_background and not is_gray

        contrast = np.maximum(
            (images.astype(np.float32) - self.background) * (-1 if self.has_dark_foreground else 1), 0
        )
        maxima = contrast.max((1, 2), keepdims=True)
        self.has_foreground = maxima.ravel() > 0
        self.foreground = contrast[self.has_foreground] / maxima[self.has_foreground]
        self.image_size, mask = np.array(images.shape[1:]), self.foreground > FOREGROUND_THRESHOLD
        starts, stops = np.stack([_find_bounds(mask.any(axis)) for axis in (2, 1)], -1)
        self.box_sizes, self.box_centers = stops - starts, (starts + stops) / 2  # (N, 2) each
        self.coordinates = np.indices(images.shape[1:]).reshape(2, -1) + 0.5
        self.weights = (self.foreground / self.foreground.sum((1, 2), keepdims=True)).reshape(
            -1, self.coordinates.shape[1]
        )
        self.centroids = np.einsum("np,ap->na", self.weights, self.coordinates)

    @property
    def extents(self) -> np.ndarray:
        """Each subject's size as a fraction of the frame."""
        return (self.box_sizes / self.image_size).max(1)

    def detect_strokes(self) -> np.ndarray:
        """Return whether each subject is made of pen strokes."""
        silhouettes = np.minimum(self.foreground / FOREGROUND_THRESHOLD, 1)  # a shirt's pattern must add no perimeter
        widths = (measure_stroke_width(silhouettes) - BLUR_WIDTH) / self.box_sizes.max(1)
        fill = (self.foreground > FOREGROUND_THRESHOLD).sum((1, 2)) / self.box_sizes.prod(1)
        is_thin = (widths < THIN_STROKE_WIDTH) | (widths < MAX_STROKE_WIDTH) & (fill < MAX_BOX_FILL)
        return is_thin & (self.box_sizes.max(1) > MAX_SPECK_SIDE)

    def match_style(self, style: ImageStyle) -> np.ndarray:
        """Return whether each subject already has the position, size and stroke width of `style`."""
        rounding = ROUNDING_PIXELS / self.image_size.min()
        centers = self.centroids if style.is_centered_by_mass else self.box_centers
        is_centered = np.abs(centers / self.image_size - 0.5).max(1) < CENTER_TOLERANCE + rounding
        has_extent = np.abs(self.extents - (style.extent or 1)) < EXTENT_TOLERANCE + rounding
        min_widths = MIN_RELATIVE_STROKE_WIDTH * style.stroke_width * self.box_sizes.max(1)
        return is_centered & has_extent & (measure_stroke_width(self.foreground) > min_widths)

    def compute_axis_ratios(self) -> np.ndarray:
        """Return each subject's minor axis over its major axis, which is near 0 for a straight stroke."""
        second_moments = np.einsum("np,ap,bp->nab", self.weights, self.coordinates, self.coordinates)
        minor, major = np.linalg.eigvalsh(second_moments - self.centroids[:, None] * self.centroids[..., None]).T
        return np.sqrt(minor.clip(0) / major.clip(1e-6))

    def is_position_predictive(self, labels: np.ndarray) -> bool:
        """Return whether the subjects' position or size depends on their class."""
        labels = labels[self.has_foreground]
        # Centering by mass shifts the boxes by class, and the reverse, so both must differ.
        centroid_shift, centroid_ratio = _measure_class_separation(self.centroids / self.image_size, labels)
        box_shift, box_ratio = _measure_class_separation(self.box_centers / self.image_size, labels)
        is_shifted = min(centroid_shift, box_shift) > MIN_CLASS_SHIFT
        position_differs = is_shifted and max(centroid_ratio, box_ratio) > MIN_POSITION_VARIANCE_RATIO
        # The median ignores a single small class: many scripts have a character that is a dot.
        sizes = [self.extents[labels == label].mean() for label in np.unique(labels)]
        size_ratio = _measure_class_separation(self.extents[:, None], labels)[1]
        size_differs = (
            np.median(np.abs(sizes - np.median(sizes))) > 2 * MIN_CLASS_SHIFT and size_ratio > MIN_SIZE_VARIANCE_RATIO
        )
        return bool(position_differs or size_differs) and len(labels) >= MIN_SAMPLES_PER_CLASS * len(sizes)

    def estimate_style(self) -> ImageStyle:
        """Return the style, assuming that the images are handwriting."""
        if not len(self.foreground):
            return MNIST_STYLE
        stroke_width = float(np.median(measure_stroke_width(self.foreground) / self.box_sizes.max(1)))
        return ImageStyle(
            extent=float(np.median(self.extents)),
            is_centered_by_mass=float(self.centroids.std(0).mean()) < float(self.box_centers.std(0).mean()),
            stroke_width=min(stroke_width, MNIST_STROKE_WIDTH),
            background=self.background / 255,
        )


def _find_bounds(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return mask.argmax(1), mask.shape[1] - mask[:, ::-1].argmax(1)


def _measure_class_separation(values: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the between-class standard deviation of `values` (N, D), and its fraction of the total variance."""
    classes = np.unique(labels)
    within = sum(values[labels == label].var(0).sum() * (labels == label).sum() for label in classes)
    total = values.var(0, ddof=1).sum() if len(values) > len(classes) else 0
    between = max(0, total - within / max(1, len(values) - len(classes)))
    return between**0.5, between / total if total else 0
