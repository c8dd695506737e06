import numpy as np
import pytest
import torch

from mnist_torch import IdxDataset
from mnist_torch.config.compose import compose_request
from mnist_torch.config.schema import AugmentConfig
from mnist_torch.data.transforms import BatchAugmenter


@pytest.fixture(scope="module")
def dataset():
    return IdxDataset(train=False)


def augment_samples(dataset, config, count=1000):
    """Return the first `count` images, their labels and the augmented images."""
    augmenter = BatchAugmenter(config, dataset)
    images, labels = dataset.get_batch(torch.arange(count))
    parameters = augmenter.sample_parameters(count, np.random.default_rng(0))
    return images, labels, augmenter(images, labels, torch.from_numpy(parameters))


def compute_centroids(images):
    intensities, positions = images[:, 0], torch.arange(28.0)
    return torch.stack([intensities.sum(1) @ positions, intensities.sum(2) @ positions]) / intensities.sum((1, 2))


def test_augmenter_with_zero_strengths_is_identity(dataset):
    images, _, augmented = augment_samples(dataset, AugmentConfig())
    torch.testing.assert_close(augmented, images, atol=1e-5, rtol=0)


def test_augmenter_shift_is_fraction_of_image_side(dataset):
    images, _, augmented = augment_samples(dataset, AugmentConfig(shift=2 / 28))
    displacement = compute_centroids(augmented) - compute_centroids(images)
    assert (displacement.min(), displacement.max()) == pytest.approx((-2, 2), abs=0.05)


def test_augmenter_hooks_modify_fraction_of_ones_and_preserve_centroids(dataset):
    images, labels, augmented = augment_samples(dataset, AugmentConfig(hooks=0.5), count=5000)
    is_modified = (augmented - images).abs().amax((1, 2, 3)) > 0.01
    assert set(labels[is_modified].tolist()) == {1}
    assert 0.3 < is_modified.sum() / (labels == 1).sum() <= 0.5  # strongly slanted 1s are skipped
    displacement = compute_centroids(augmented) - compute_centroids(images)
    assert displacement[:, is_modified].abs().mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["model=mlp", "model=cnn", "experiment=mlp_best", "experiment=cnn_best"])
def test_augmenter_with_preset_preserves_class(dataset, cnn_run, preset):
    images, labels, augmented = augment_samples(dataset, compose_request([preset]).config.data.augment)
    assert (augmented - images).abs().mean() > 0.02
    with torch.no_grad():
        assert (cnn_run.model(augmented).argmax(1) == labels).float().mean() > 0.97
