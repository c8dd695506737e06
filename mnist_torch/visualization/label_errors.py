"""Likely label errors: the training samples whose label the model finds least probable."""

from typing import TypedDict

from PIL import Image

from mnist_torch.inference.evaluation import EvaluationResult
from mnist_torch.visualization.image_grids import enlarge_image, make_image_grid

LISTED_COUNT, DRAWN_COUNT = 1000, 32


class LabelError(TypedDict):
    """One row of wrong_labels.csv."""

    row: int  # from 0
    label: str
    predicted: str
    label_probability: float
    place: str  # the sample's location in the user's files


def find_label_errors(evaluation: EvaluationResult) -> list[LabelError]:
    """Rank the whole training dataset, including the validation samples."""
    result, model = evaluation.dataset_result, evaluation.trained_model
    log_probabilities = (result.logits.double() / (model.temperature or 1)).log_softmax(1)
    label_log_probabilities = log_probabilities.gather(1, result.labels[:, None])[:, 0]
    return [
        {
            "row": index,
            "label": model.classes[result.labels[index]],
            "predicted": model.classes[result.predictions[index]],
            "label_probability": label_log_probabilities[index].exp().item(),
            "place": evaluation.dataset.report.locate_sample(index),
        }
        for index in label_log_probabilities.argsort(stable=True)[:LISTED_COUNT].tolist()
    ]


def draw_label_errors(errors: list[LabelError], evaluation: EvaluationResult) -> Image.Image:
    """Draw the first of `errors` as a grid."""
    errors = errors[:DRAWN_COUNT]
    tiles = [enlarge_image(Image.fromarray(evaluation.dataset.data[error["row"]].numpy())) for error in errors]
    captions = [[f"row {error['row']}", f"label: {error['label']}", f"pred: {error['predicted']}"] for error in errors]
    return make_image_grid("The labels that are most likely to be wrong", tiles, captions)
