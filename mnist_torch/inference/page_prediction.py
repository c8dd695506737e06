"""Converting what the imaging pipeline read on a page to a `Prediction`, in the input image's coordinates."""

import math

import numpy as np

from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.imaging.components import Component
from mnist_torch.imaging.normalization import normalize_glyph
from mnist_torch.imaging.page_layout import PageLayout
from mnist_torch.imaging.punctuation import Mark
from mnist_torch.imaging.recognition import PageResult
from mnist_torch.imaging.scoring import CharacterCandidate
from mnist_torch.imaging.spacing import find_spaces
from mnist_torch.inference.prediction import (
    AMBIGUITY_PENALTY,
    CONFIDENCE_THRESHOLD,
    Box,
    CharacterPrediction,
    Prediction,
    RejectedRegion,
    build_prediction,
)


def build_page_prediction(
    result: PageResult, page: PageLayout, image_size: tuple[int, int], spec: InputSpec, classes: list[str]
) -> Prediction:
    """Return the prediction for `result`. `image_size` is the width and height of the input image."""
    scale_x, scale_y = image_size[0] / page.image_shape[1], image_size[1] / page.image_shape[0]

    def get_box(component: Component) -> Box:
        top, left = component.top + page.origin[0], component.left + page.origin[1]
        right, bottom = left + component.width, top + component.height
        return round(left * scale_x), round(top * scale_y), round(right * scale_x), round(bottom * scale_y)

    def convert_item(item: CharacterCandidate | Mark, follows_space: bool) -> CharacterPrediction:
        if isinstance(item, Mark):
            label, confidence, sure = item.label, item.probability, item.probability >= CONFIDENCE_THRESHOLD
            pixels, probabilities = (
                normalize_glyph(item.component.pixels, spec.size, spec.style),
                np.zeros(len(classes), np.float32),
            )
        else:
            pixels, probabilities = item.pixels, item.probabilities
            is_ambiguous = item.component in result.ambiguous
            label = classes[probabilities.argmax()]
            confidence = float(probabilities.max()) * (AMBIGUITY_PENALTY if is_ambiguous else 1)
            sure = bool(item.calibrated_probabilities.max() >= CONFIDENCE_THRESHOLD) and not is_ambiguous
        box = get_box(item.component)
        return CharacterPrediction(label, confidence, box, sure, pixels, probabilities, follows_space)

    lines = []
    for line in result.lines:
        spaces = find_spaces([item.component for item in line.items], line.height)
        lines.append(list(map(convert_item, line.items, spaces)))
    regions = [
        RejectedRegion(get_box(component), str(reason), component in result.unexplained)
        for component, reason in result.rejections
    ]
    regions += [
        RejectedRegion(get_box(mark.component), f"may be {mark.label}", True) for mark in result.improbable_marks
    ]
    layout_probability = math.prod(1 - mark.probability for mark in result.improbable_marks)
    if result.unexplained or not page.is_page:
        layout_probability *= AMBIGUITY_PENALTY
    return build_prediction(lines, classes, regions, layout_probability)
