import numpy as np
import pytest
import torch

from mnist_torch.inference.evaluation import evaluate
from mnist_torch.visualization.image_grids import (
    MARGIN,
    TITLE_HEIGHT,
    draw_confusion_matrix,
    draw_errors,
    draw_first_layer,
)
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import split_image_grid


@pytest.fixture(scope="module")
def classification_result(softmax_run):
    return evaluate(softmax_run.trained_model).result


def test_draw_errors_test_split_shows_the_most_confident_errors_first(softmax_run, classification_result):
    images, labels = load_mnist_subset()[2:]
    probabilities = softmax_run.probabilities(images)
    is_error = probabilities.argmax(1) != labels
    expected_indices = [index for index in np.argsort(-probabilities.max(1)) if is_error[index]][:24]
    temperature = softmax_run.trained_model.temperature
    grid = draw_errors(torch.from_numpy(images), classification_result, softmax_run.classes, temperature)
    tiles = split_image_grid(grid, tile_size=112, caption_line_count=3, column_count=8)
    np.testing.assert_array_equal([tile[::4, ::4] for tile in tiles], images[expected_indices])


def test_draw_first_layer_softmax_shows_positive_weights_in_blue(softmax_run):
    units = softmax_run.model.net.layers[0].weight.detach().view(10, 28, 28)
    tiles = split_image_grid(draw_first_layer(softmax_run.model), tile_size=84, caption_line_count=1, column_count=10)
    for tile, unit in zip(tiles, units, strict=True):
        red, _, blue = tile[::3, ::3].astype(int).transpose(2, 0, 1)
        assert np.corrcoef((blue - red).ravel(), unit.ravel())[0, 1] > 0.99


def test_draw_confusion_matrix_ten_classes_shows_errors_in_red(softmax_run, classification_result):
    images, labels = load_mnist_subset()[2:]
    predictions = softmax_run.probabilities(images).argmax(1)
    expected_signs = np.zeros((10, 10))
    expected_signs[labels, predictions] = np.where(labels == predictions, 1, -1)

    pixels = np.asarray(draw_confusion_matrix(classification_result, softmax_run.classes)).astype(int)
    cell_size, inset = 56, 2  # a cell's corner has no text
    top, left = TITLE_HEIGHT + inset, -MARGIN - 10 * cell_size + inset
    corners = pixels[top::cell_size, left::cell_size][:10, :10]
    np.testing.assert_array_equal(np.sign(corners[..., 2] - corners[..., 0]), expected_signs)
