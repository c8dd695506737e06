"""`data.augment.drawn`: the synthetic samples appended to each batch, and the datasets for which it is disabled."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import UserError, fit
from mnist_torch.data.provenance import SampleRole
from mnist_torch.data.synthetic import generate_synthetic_images
from mnist_torch.runs.directory import RunDirectory
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.runs import TINY_CNN

SHORT_RUN = [*TINY_CNN, "trainer.epochs=1", "trainer.min_steps=0"]


def generate_samples(count, seed):
    images, labels, *_ = load_mnist_subset(max(count, 2))
    rng = np.random.default_rng(seed)
    return generate_synthetic_images(count, torch.tensor(images), torch.tensor(labels).long(), rng)


def read_synthetic_fraction(result):
    return RunDirectory(result.folder).read_config()["data"]["augment"]["drawn"]


@pytest.mark.slow
@given(count=st.integers(1, 40), seed=st.integers(0, 1000))
def test_synthetic_images_are_not_blank_and_have_one_hot_or_uniform_targets(count, seed):
    images, targets = generate_samples(count, seed)
    assert (images.shape[1:], len(images)) == ((1, 28, 28), len(targets))
    assert 0 <= images.min() <= images.max() <= 1.001
    assert (images.sum((1, 2, 3)) > 3).all()
    assert ((targets.amax(1) == 1) | (targets == 0.1).all(1)).all()


@pytest.mark.slow
def test_synthetic_labels_agree_with_a_model_trained_without_them():
    images, targets = generate_samples(2000, 0)
    is_digit = targets.amax(1) == 1
    predictions = fit(["experiment=cnn_fast"]).probabilities(images[is_digit].clamp(0, 1)).argmax(1)
    assert (predictions == targets[is_digit].argmax(1).numpy()).mean() > 0.8


def test_synthetic_images_use_no_validation_image(run_fit, monkeypatch):
    source_images = set()

    def record_source_images(count, real_images, real_labels, rng):
        source_images.update(image.numpy().tobytes() for image in real_images)
        return generate_synthetic_images(count, real_images, real_labels, rng)

    monkeypatch.setattr("mnist_torch.training.sampler.generate_synthetic_images", record_source_images)
    val_indices = run_fit(*SHORT_RUN).trained_model.provenance.get_indices(SampleRole.VALIDATION)
    val_images = {image.tobytes() for image in load_mnist_subset()[0][val_indices]}
    assert source_images
    assert val_images
    assert not val_images & source_images


def test_synthetic_samples_are_enabled_for_mnist_digits():
    images, labels, *_ = load_mnist_subset(500)
    assert read_synthetic_fraction(fit(SHORT_RUN, data=(images, labels))) > 0


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda images, labels: (images, (labels + 3) % 10), id="permuted_labels"),
        pytest.param(lambda images, labels: (255 - images, labels), id="inverted"),
        pytest.param(lambda images, labels: (images, labels % 5), id="five_classes"),
        pytest.param(lambda images, labels: (images[:, 2:-2], labels), id="cropped"),
    ],
)
@pytest.mark.slow
def test_synthetic_samples_on_other_data_are_disabled_and_raise_if_requested(transform):
    data = transform(*load_mnist_subset(500)[:2])
    assert read_synthetic_fraction(fit([*SHORT_RUN, "data.augment.rotate=3"], data=data)) == 0
    with pytest.raises(UserError, match=r"data\.augment\.drawn requires the digits 0 to 9"):
        fit([*SHORT_RUN, "data.augment.drawn=0.1"], data=data)


@pytest.mark.slow
def test_synthetic_samples_with_a_custom_loss_are_disabled(run_fit):
    """A custom loss receives class indices, which cannot represent a uniform target."""
    result = run_fit(*SHORT_RUN, loss=lambda logits, labels: F.nll_loss(logits.log_softmax(1), labels))
    assert read_synthetic_fraction(result) == 0
