"""Image files are preprocessed alike in training, `evaluate` and `classify`."""

from pathlib import Path

import numpy as np
import pytest

from mnist_torch import classify, fit
from mnist_torch.inference.evaluation import evaluate
from tests.helpers.data_formats import (
    compute_classify_accuracy,
    generate_textures,
    get_enabled_augmentations,
    load_sorted_subset,
    resize_digits,
)
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_image_folder
from tests.helpers.drawings import render_photos
from tests.helpers.runs import has_same_weights, interrupt_at_step

QUANTIZATION_TOLERANCE = 0.51


@pytest.mark.slow
def test_preprocessing_of_handwriting_photos_matches_classify_and_resumes(monkeypatch):
    images, labels, *_ = load_sorted_subset(44)
    digit_photos = render_photos(images, np.random.default_rng(0))
    blank_photo = np.full((200, 300), 230, np.uint8)
    write_image_folder("set", [*digit_photos, blank_photo], [*labels, 9], "jpg")
    overrides = ["data=custom", "data.root=set"]
    result = fit(overrides)

    dataset = load_custom_datasets("set").train
    assert dataset.report.warnings == (f"skipped {Path('set/9/44.jpg')}: no digit found",)
    expected_images = np.stack([classify(result.trained_model, photo).pixels for photo in digit_photos])
    np.testing.assert_allclose(dataset.data, expected_images * 255, atol=QUANTIZATION_TOLERANCE)

    interrupt_at_step(monkeypatch, 50)
    with pytest.raises(KeyboardInterrupt):
        fit([*overrides, "hydra.run.dir=interrupted"])
    assert has_same_weights(fit(["resume=interrupted"]).folder / "last.pt", result.folder / "last.pt")


@pytest.mark.slow
def test_preprocessing_of_other_photos_only_scales():
    rng = np.random.default_rng(0)
    textures = [generate_textures(1, side, rng)[0] for side in range(100, 130)]
    write_image_folder("set", textures, [0] * 15 + [1] * 15)
    result = fit(["data=custom", "data.root=set", "data.size=20"])
    assert get_enabled_augmentations(result) == set()
    assert result.trained_model.input_spec.size == (20, 20)

    dataset = load_custom_datasets("set", size=[20, 20]).train
    expected_image = classify(result.trained_model, textures[0]).pixels
    np.testing.assert_allclose(dataset.data[0], expected_image * 255, atol=QUANTIZATION_TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("cropped_margin", [0, 4])
def test_preprocessing_of_small_images_gives_same_accuracy_in_evaluate_and_classify(trained_cnn, cropped_margin):
    *_, images, labels = load_mnist_subset(test_count=200)
    images = resize_digits(images, 28, cropped_margin)
    evaluation = evaluate(trained_cnn, write_image_folder("set", images, labels))
    expected_accuracy = compute_classify_accuracy(trained_cnn, images, labels)
    assert evaluation.result.accuracy == pytest.approx(expected_accuracy, abs=0.006)
    assert evaluation.result.accuracy > 0.96
    assert ("preprocessed" in evaluation.dataset.report.image_description) == bool(cropped_margin)
