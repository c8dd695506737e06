"""The figures of `evaluate --report`, as matplotlib figures that a notebook displays."""

import io
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from mnist_torch.data.ingest.pipeline import SPLIT_TITLES
from mnist_torch.errors import UserError
from mnist_torch.inference.evaluation import EvaluationResult
from mnist_torch.models.classifier import Classifier
from mnist_torch.visualization.curves import History, plot_learning_curves
from mnist_torch.visualization.image_grids import draw_confusion_matrix, draw_errors, draw_first_layer

IMAGE_DPI = 128  # a power of two, so that a size in pixels survives the conversion to inches exactly


def plot_curves(history: History) -> Figure:
    return _enable_display(plot_learning_curves(history))


def plot_confusion_matrix(evaluation: EvaluationResult) -> Figure:
    return _convert_to_figure(draw_confusion_matrix(evaluation.result, evaluation.trained_model.classes))


def plot_errors(evaluation: EvaluationResult) -> Figure:
    model, split_title = evaluation.trained_model, SPLIT_TITLES[evaluation.split]
    grid = draw_errors(evaluation.images, evaluation.result, model.classes, model.temperature, split_title)
    return _convert_to_figure(grid)


def plot_weights(model: Classifier) -> Figure:
    grid = draw_first_layer(model)
    if grid is None:
        raise UserError(
            "plot_weights: expected a first layer that is a convolution or a linear layer on the pixels, got a first "
            f"parameter of shape {tuple(next(model.parameters()).shape)}"
        )
    return _convert_to_figure(grid)


def _convert_to_figure(image: Image.Image) -> Figure:
    """Return a figure that `image` fills, pixel for pixel."""
    figure = Figure(figsize=(image.width / IMAGE_DPI, image.height / IMAGE_DPI), dpi=IMAGE_DPI)
    figure.set_layout_engine("none")  # whatever the user's rcParams select
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(np.asarray(image.convert("RGB")), aspect="auto")
    axes.set_axis_off()
    return _enable_display(figure)


def _enable_display(figure: Figure) -> Figure:
    """Add IPython's display hook, because IPython has no formatter for figures until pyplot loads a backend.

    The figure is not registered with pyplot, which would display it a second time at the end of the cell.
    """
    figure._repr_png_ = partial(_encode_png, figure)  # type: ignore[attr-defined]
    return figure


def _encode_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()
