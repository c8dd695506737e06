"""`Prediction`: the result for one image, assembled from those of its characters."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

CONFIDENCE_THRESHOLD = 0.98  # for each character of a sure prediction
AMBIGUITY_PENALTY = 0.5  # the probability that an ambiguous cut, or a result that leaves foreground out, is correct
Box = tuple[int, ...]  # left, top, right, bottom


@dataclass(frozen=True)
class CharacterPrediction:
    label: str
    confidence: float
    box: Box  # in the pixels of the upright input image
    sure: bool
    pixels: np.ndarray = field(repr=False, compare=False)  # the model's input (H, W)
    probabilities: np.ndarray = field(repr=False, compare=False)  # (classes,); all 0 for punctuation
    follows_space: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class RejectedRegion:
    """Foreground that is not part of the label."""

    box: Box
    reason: str
    is_unexplained: bool  # whether it could be writing, which makes the prediction not sure


@dataclass(frozen=True)
class Prediction:
    """What `classify` returns.

    Attributes:
        label: Everything that the image shows, with a newline between lines.
        text: `label` with a space at each wide gap.
        confidence: The probability that every character is correct.
        runner_up: The second most likely label, which differs in one character.
        runner_up_confidence: Its probability.
        sure: Whether every character is above the confidence threshold and the characters explain the image.
        characters: In reading order, punctuation included.
        rejected_regions: The rest of the foreground.
    """

    label: str
    text: str
    confidence: float
    runner_up: str
    runner_up_confidence: float
    sure: bool
    characters: list[CharacterPrediction] = field(repr=False)
    rejected_regions: list[RejectedRegion] = field(repr=False, default_factory=list)

    @property
    def pixels(self) -> np.ndarray:
        """The model's inputs, side by side."""
        return np.hstack([character.pixels for character in self.characters])

    def to_dict(self, include_characters: bool = True) -> dict[str, Any]:
        """Return the keys of `predict --json`."""
        result: dict[str, Any] = {
            "label": self.label,
            "text": self.text,
            "confidence": self.confidence,
            "runner_up": self.runner_up,
            "runner_up_confidence": self.runner_up_confidence,
            "sure": self.sure,
        }
        if include_characters:
            result["characters"] = [
                {"label": character.label, "confidence": character.confidence, "box": character.box}
                for character in self.characters
            ]
        return result


def build_prediction(
    lines: list[list[CharacterPrediction]],
    classes: list[str],
    rejected_regions: list[RejectedRegion],
    layout_probability: float,
) -> Prediction:
    """Combine the characters of each text line.

    Args:
        lines: The characters of each line.
        classes: The model's class names.
        rejected_regions: The rest of the foreground.
        layout_probability: The probability that the characters are all that is written.
    """
    characters = [character for line in lines for character in line]
    separator = "" if all(len(name) == 1 for name in classes) else " "

    def format_label(replaced: CharacterPrediction | None = None, replacement: str = "") -> str:
        return "\n".join(
            separator.join(replacement if character is replaced else character.label for character in line)
            for line in lines
        )

    def format_text_line(line: list[CharacterPrediction]) -> str:
        return line[0].label + "".join((" " if item.follows_space else separator) + item.label for item in line[1:])

    probabilities = np.array([character.probabilities for character in characters], float)
    second_classes = find_top_two(probabilities)[:, -1]
    odds = probabilities[np.arange(len(characters)), second_classes] / probabilities.max(1).clip(1e-12)
    weakest = np.where(probabilities.any(1), odds, -1).argmax()
    confidence = math.prod(character.confidence for character in characters) * layout_probability
    return Prediction(
        label=format_label(),
        text="\n".join(map(format_text_line, lines)),
        confidence=confidence,
        runner_up=format_label(characters[weakest], classes[second_classes[weakest]]),
        runner_up_confidence=confidence * float(odds[weakest]),
        sure=layout_probability >= CONFIDENCE_THRESHOLD and all(character.sure for character in characters),
        characters=characters,
        rejected_regions=rejected_regions,
    )


def find_top_two(probabilities: np.ndarray) -> np.ndarray:
    """Return the indices of each row's two most likely classes."""
    return np.argsort(-probabilities, kind="stable")[:, :2]
