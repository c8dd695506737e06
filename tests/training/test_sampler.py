"""`BatchSchedule`: the indices and augmentation parameters of each step."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import IdxDataset
from mnist_torch.config.compose import compose_request
from mnist_torch.training.sampler import BatchSchedule


@pytest.fixture(scope="module")
def dataset():
    return IdxDataset(train=False)


@pytest.fixture(scope="module")
def default_config():
    return compose_request([]).config


@given(sample_count=st.integers(1, 40), batch_size=st.integers(1, 50), resume_step=st.integers(1, 11))
def test_batches_are_full_and_each_epoch_is_a_permutation(
    dataset, default_config, sample_count, batch_size, resume_step
):
    config = replace(default_config, trainer=replace(default_config.trainer, batch_size=batch_size))
    train_indices = np.arange(sample_count) * 2
    schedule = BatchSchedule(config, dataset, train_indices)
    indices = schedule.get_indices(0, 12)[0].numpy()
    assert indices.shape == (12, min(batch_size, sample_count))
    epoch_count = indices.size // sample_count
    for epoch in indices.ravel()[: epoch_count * sample_count].reshape(-1, sample_count):
        assert sorted(epoch) == list(train_indices)

    resumed = BatchSchedule(config, dataset, train_indices)
    np.testing.assert_array_equal(resumed.get_indices(resume_step, 12)[0], indices[resume_step:])
    np.testing.assert_array_equal(
        resumed.get_augmentation_parameters(resume_step, 12), schedule.get_augmentation_parameters(0, 12)[resume_step:]
    )


@pytest.mark.parametrize(("fraction", "augmented_step_count"), [(0, 10), (0.3, 7), (1, 0)])
def test_undistorted_disables_augmentation_for_the_last_steps(dataset, fraction, augmented_step_count):
    overrides = ["trainer.epochs=0.1", "trainer.batch_size=100", "data.augment={rotate:10,bend:0.02}"]
    config = compose_request([*overrides, f"trainer.undistorted={fraction}"]).config
    schedule = BatchSchedule(config, dataset, np.arange(len(dataset)))
    images, labels = dataset.get_batch(torch.arange(100))
    chunks = [schedule.get_augmentation_parameters(0, 8), schedule.get_augmentation_parameters(8, 10)]
    is_augmented = [
        not torch.allclose(schedule.augmenter(images, labels, parameters), images, atol=1e-4)
        for parameters in torch.from_numpy(np.concatenate(chunks))
    ]
    assert is_augmented == [True] * augmented_step_count + [False] * (10 - augmented_step_count)
