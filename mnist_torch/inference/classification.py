"""`classify`: running the imaging pipeline and a trained model on users' images."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mnist_torch.errors import UserError
from mnist_torch.imaging.components import NoCharacterFoundError
from mnist_torch.imaging.image_analysis import ImageAnalyzer, PreprocessedImage
from mnist_torch.imaging.io import ImageInput
from mnist_torch.imaging.normalization import normalize_glyph
from mnist_torch.imaging.page_layout import PageLayout
from mnist_torch.imaging.parallel import CHUNK_SIZE, map_in_parallel
from mnist_torch.imaging.recognition import recognize_page
from mnist_torch.imaging.scoring import CharacterCandidate, ScoringRequest, ScoringTask, gather_tasks, run_task
from mnist_torch.inference.loading import load_model
from mnist_torch.inference.page_prediction import build_page_prediction
from mnist_torch.inference.prediction import CONFIDENCE_THRESHOLD, CharacterPrediction, Prediction, find_top_two
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.models.classifier import Classifier

if TYPE_CHECKING:
    from mnist_torch.training.result import RunResult

DEFAULT_TEMPERATURE = 0.4  # typical of a model trained with label smoothing


def classify(
    model: "TrainedModel | RunResult | Classifier | str | os.PathLike[str]", picture: ImageInput
) -> Prediction:
    """Read the characters in an image, or classify it if the model was not trained on handwriting.

    Args:
        model: The result of `fit` or `load_model`, its `.model`, or a path that `load_model` accepts.
        picture: A path, a file's bytes, a Pillow image or an array.

    Raises:
        UserError: If the image is unreadable or blank.
    """
    trained_model = (
        load_model(model) if isinstance(model, str | os.PathLike) else getattr(model, "trained_model", model)
    )
    if not isinstance(trained_model, TrainedModel):
        raise UserError(
            f"classify: expected what fit or load_model returns, or a model's path, got a {type(model).__name__}"
        )
    [outcome] = classify_preprocessed(trained_model, [_create_analyzer(trained_model).analyze_image(picture)])
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def classify_files(
    trained_model: TrainedModel, paths: Sequence[Path], thumbnail_sides: Sequence[int]
) -> Iterator[tuple[PreprocessedImage, Prediction | UserError]]:
    """Yield each file's image with its prediction or error, in order. Files are preprocessed in parallel."""
    with closing(map_in_parallel(_create_analyzer(trained_model).analyze_image, paths, thumbnail_sides)) as images:
        for chunk in batched(images, CHUNK_SIZE):
            yield from zip(chunk, classify_preprocessed(trained_model, chunk), strict=True)


def classify_preprocessed(
    trained_model: TrainedModel, images: Sequence[PreprocessedImage]
) -> list[Prediction | UserError]:
    """Return each image's prediction or error. The model runs on batches that span the images."""
    spec, classes = trained_model.input_spec, trained_model.classes
    rejects_fragments = bool(trained_model.config and trained_model.config["data"]["augment"]["drawn"])
    reads_punctuation = not spec.style.has_symbols and all(len(name) == 1 and name.isdigit() for name in classes)

    def read_page(page: PageLayout, size: tuple[int, int]) -> ScoringTask[Prediction | UserError]:
        try:
            result = yield from recognize_page(page, rejects_fragments, reads_punctuation)
        except NoCharacterFoundError as error:
            return error
        return build_page_prediction(result, page, size, spec, classes)

    def score_requests(requests: list[ScoringRequest]) -> list[CharacterCandidate]:
        inputs = [normalize_glyph(component.pixels, spec.size, spec.style, slope) for component, slope in requests]
        probabilities = trained_model.compute_upright_probabilities(np.stack(inputs).clip(0, 1))
        calibrated = _calibrate_probabilities(trained_model, probabilities)
        components = [request.component for request in requests]
        return list(map(CharacterCandidate, components, inputs, probabilities, calibrated))

    inputs = {image: image.content for image in images if isinstance(image.content, np.ndarray)}
    tasks = {image: read_page(image.content, image.size) for image in images if isinstance(image.content, PageLayout)}
    outcomes = dict(zip(tasks, run_task(gather_tasks(tasks.values()), score_requests), strict=True))
    predictions = classify_batch(trained_model, list(inputs.values()), [image.size for image in inputs])
    outcomes.update(zip(inputs, predictions, strict=True))
    return [image.content if isinstance(image.content, UserError) else outcomes[image] for image in images]


def classify_batch(
    trained_model: TrainedModel,
    images: Sequence[np.ndarray] | np.ndarray,
    sizes: Sequence[tuple[int, int]] | None = None,
) -> list[Prediction]:
    """Classify images that have the model's size and style. `sizes` are those of the originals, for the boxes."""
    if not len(images):
        return []
    batch = images if isinstance(images, np.ndarray) else np.stack(images, dtype=np.float32).clip(0, 1)
    classes, probabilities = trained_model.classes, trained_model.compute_upright_probabilities(batch)
    top_classes = find_top_two(probabilities)
    confidences = np.take_along_axis(probabilities, top_classes, 1).tolist()
    are_sure = (_calibrate_probabilities(trained_model, probabilities).max(1) >= CONFIDENCE_THRESHOLD).tolist()
    sizes = sizes or [trained_model.model.spec.image_size[::-1]] * len(batch)
    predictions = []
    for index, (top, confidence, sure) in enumerate(zip(top_classes.tolist(), confidences, are_sure, strict=True)):
        label, box = classes[top[0]], (0, 0, *sizes[index])
        character = CharacterPrediction(label, confidence[0], box, sure, batch[index], probabilities[index])
        predictions.append(Prediction(label, label, confidence[0], classes[top[-1]], confidence[-1], sure, [character]))
    return predictions


def _create_analyzer(trained_model: TrainedModel) -> ImageAnalyzer:
    spec = trained_model.input_spec
    return ImageAnalyzer(spec.size, spec.style, spec.high_depth_range)


def _calibrate_probabilities(trained_model: TrainedModel, probabilities: np.ndarray) -> np.ndarray:
    """Label smoothing makes a model underconfident, so one with no fitted temperature gets the default."""
    if trained_model.temperature or not trained_model.config.get("trainer", {}).get("label_smoothing"):
        return probabilities
    sharpened = probabilities ** (1 / DEFAULT_TEMPERATURE)
    return sharpened / sharpened.sum(1, keepdims=True)
