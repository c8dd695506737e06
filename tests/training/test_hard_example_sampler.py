"""Hard example mining: `trainer.favour_hard`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import fit
from mnist_torch.training.hard_example_sampler import HardExampleSampler
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import read_scalars
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step

MINING_OVERRIDES = [*TINY_CNN, "trainer.batch_size=32", "trainer.epochs=4", "trainer.favour_hard=0.25"]


@pytest.fixture(scope="module")
def uninterrupted_directory(small_dataset_overrides, build_once):
    def train_model(directory):
        fit([*small_dataset_overrides, *MINING_OVERRIDES, f"hydra.run.dir={directory}"], quiet=True)

    return build_once("hard_example_mining", train_model)


@given(sample_count=st.integers(20, 200), hard_fraction=st.floats(0, 0.9), count=st.integers(1, 3))
def test_chunks_have_no_duplicates_and_cover_every_example(sample_count, hard_fraction, count):
    rng = np.random.default_rng(0)
    sampler = HardExampleSampler(torch.from_numpy(rng.permutation(sample_count) * 2), hard_fraction, 2 * sample_count)
    sampled_indices = set()
    for chunk_start in range(sample_count):
        indices, weights = sampler.sample_chunk(chunk_start, count, rng)
        sampler.record_losses(indices, torch.from_numpy(rng.random(count, np.float32)))
        assert len(set(indices.tolist())) == count == len(weights)
        assert weights.sum() > 0
        sampled_indices.update(indices.tolist())
    assert sampled_indices == set(range(0, 2 * sample_count, 2))


def test_hard_examples_are_oversampled_and_the_weights_remove_the_bias():
    rng, sample_count = np.random.default_rng(0), 20_000
    losses = rng.exponential(1, sample_count) * (rng.random(sample_count) < 0.1)
    sampler = HardExampleSampler(torch.arange(sample_count), 0, sample_count)
    sampler.record_losses(torch.arange(sample_count), torch.from_numpy(losses).float())
    sampler.seen_count = sample_count
    indices, weights = (tensor.numpy() for tensor in sampler.sample_chunk(0, 3000, rng))
    assert losses[indices].mean() > 4 * losses.mean()
    assert np.average(losses[indices], weights=weights) == pytest.approx(losses.mean(), rel=0.1)


@pytest.mark.slow
def test_training_metrics_with_mining_estimate_those_of_the_whole_dataset():
    """With lr=0 the model has one true loss and accuracy, however the examples are sampled."""
    images, labels, *_ = load_mnist_subset(10_000)
    initial = fit(["trainer.epochs=2"], data=(images, labels))
    overrides = [
        f"init={initial.folder}",
        "optimizer.lr=0",
        "trainer.epochs=3",
        "data.augment=false",
        "trainer.batch_size=100",
    ]
    uniform = fit([*overrides, "trainer.favour_hard=null"])
    mined = fit([*overrides, "trainer.favour_hard=0.5"])
    for actual, expected in zip(mined.history, uniform.history, strict=True):
        assert actual["train_accuracy"] == pytest.approx(expected["train_accuracy"], abs=0.015)
        assert actual["train_loss"] == pytest.approx(expected["train_loss"], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 9, 38, 77])
def test_run_with_mining_resumes_exactly_within_a_chunk(run_fit, uninterrupted_directory, monkeypatch, step):
    interrupt_at_step(monkeypatch, step)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*MINING_OVERRIDES)
    resumed = fit(["resume=run0"])
    assert has_same_weights(resumed.folder / "last.pt", uninterrupted_directory / "last.pt")
    assert read_scalars(resumed.folder, "train/loss") == read_scalars(uninterrupted_directory, "train/loss")


@pytest.mark.slow
def test_run_without_mining_has_different_weights(run_fit, uninterrupted_directory):
    uniform = run_fit(*MINING_OVERRIDES, "trainer.favour_hard=null")
    assert not has_same_weights(uniform.folder / "last.pt", uninterrupted_directory / "last.pt")
