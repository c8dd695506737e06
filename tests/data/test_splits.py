import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import fit, load_model
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.loading import load_datasets
from mnist_torch.data.provenance import UNTRAINED
from mnist_torch.data.registry import DATASET_SPECS
from mnist_torch.data.splits import compute_stratified_order, split_dataset
from mnist_torch.inference.evaluation import evaluate
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset
from tests.helpers.runs import has_same_weights, interrupt_at_step

# The image identifiers of one run, and its `data.val_size` or "folds".
RUN_STRATEGY = st.tuples(
    st.lists(st.integers(0, 150), min_size=6, max_size=200), st.sampled_from([None, 0, 1, 5, "folds"])
)


def load_splits(**options):
    config = DataConfig(**options)
    return split_dataset(*load_datasets(config), config)


def make_dataset(image_ids):
    """Return images that are equal exactly when their identifiers are, in classes of very different sizes."""
    images = np.array([[divmod(image_id, 256)] for image_id in image_ids], np.uint8)
    return ImageDataset(images, np.sqrt(image_ids).astype(np.int64) % 7, DATASET_SPECS["custom"])


def test_split_dataset_by_default_holds_out_fixed_stratified_samples():
    splits, labels = load_splits(), load_mnist_arrays()[1]
    assert sorted([*splits.train_indices, *splits.val_indices]) == list(range(60000))
    assert np.abs(np.bincount(labels[splits.val_indices]) - np.bincount(labels) / 12).max() < 1
    # Resumed runs, and comparisons with stored runs, depend on these indices.
    assert (len(splits.val_indices), splits.val_indices.sum()) == (5000, 150497053)


def test_split_dataset_with_train_size_keeps_validation_and_updates_statistics():
    splits = load_splits(train_size=200)
    np.testing.assert_array_equal(splits.val_indices, load_splits().val_indices)
    images = load_mnist_arrays()[0][splits.train_indices] / 255
    assert len(images) == 200
    assert splits.pixel_statistics == pytest.approx((images.mean(), images.std()))


def test_split_dataset_with_folds_validates_each_sample_once_and_stratified():
    folds, labels = [load_splits(folds=5, fold=fold) for fold in range(5)], load_mnist_arrays()[1]
    assert sorted(np.concatenate([fold.val_indices for fold in folds])) == list(range(60000))
    for fold in folds:
        assert len(fold.train_indices) == 48000
        assert np.abs(np.bincount(labels[fold.val_indices]) - np.bincount(labels) / 5).max() < 2


def test_split_dataset_with_small_dataset_holds_out_one_tenth(tmp_path):
    assert len(load_splits(root=str(write_idx_dataset(tmp_path))).val_indices) == 100


def test_split_dataset_with_train_size_keeps_rarest_class():
    dataset = make_dataset([1, *range(100, 121), *range(441, 484)])
    splits = split_dataset(dataset, None, DataConfig(train_size=3))
    assert set(dataset.targets[splits.train_indices].tolist()) == {0, 1, 3}


@given(st.lists(RUN_STRATEGY, min_size=1, max_size=4))
def test_split_dataset_across_fine_tuning_runs_never_validates_on_trained_samples(runs):
    provenance, trained_ids = UNTRAINED, set()
    for image_ids, val_size in runs:
        dataset, image_ids = make_dataset(image_ids), np.array(image_ids)
        config = DataConfig(folds=min(3, len(set(image_ids)))) if val_size == "folds" else DataConfig(val_size=val_size)
        splits = split_dataset(dataset, None, config, provenance)
        trained_ids |= set(image_ids[splits.train_indices])
        assert not trained_ids & set(image_ids[splits.val_indices])
        assert set(dataset.targets[splits.train_indices].tolist()) == set(dataset.targets.tolist())
        assert len(splits.val_indices) or val_size == 0 or splits.no_validation_reason is not None
        provenance = splits.build_provenance(config, provenance)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=200), st.floats(0, 1))
def test_stratified_order_with_any_prefix_has_classes_in_proportion(labels, fraction):
    labels = np.array(labels)
    order, prefix_length = compute_stratified_order(labels), int(fraction * len(labels))
    assert sorted(order) == list(range(len(labels)))
    expected_counts = np.bincount(labels, minlength=6) * prefix_length / len(labels)
    assert np.abs(np.bincount(labels[order[:prefix_length]], minlength=6) - expected_counts).max() < 2


def test_fit_with_too_few_samples_to_hold_out_warns_of_no_validation(capsys):
    images, labels, *_ = load_mnist_subset(6)
    assert fit(["trainer.epochs=1"], data=(images, labels)).val_accuracy is None
    assert "no validation" in capsys.readouterr().err


@pytest.mark.slow
def test_fit_with_predefined_validation_split_uses_it_and_resumes(monkeypatch):
    images, labels, val_images, val_labels = load_mnist_subset(200, 70)
    np.savez("a.npz", train_images=images, train_labels=labels, val_images=val_images, val_labels=val_labels)
    overrides = ["data=custom", "data.root=a.npz"]
    result = fit(overrides)
    assert (result.train_examples, result.val_examples, result.test_accuracy) == (200, 70, None)
    assert result.val_accuracy == (result.probabilities(val_images).argmax(1) == val_labels).mean()
    assert evaluate(load_model(result.folder), split="val").result.accuracy == result.val_accuracy
    assert fit([*overrides, "data.val_size=0", "trainer.epochs=1"]).train_examples == 270

    interrupt_at_step(monkeypatch, 50)
    with pytest.raises(KeyboardInterrupt):
        fit([*overrides, "hydra.run.dir=interrupted"])
    assert has_same_weights(fit(["resume=interrupted"]).folder / "last.pt", result.folder / "last.pt")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_sorted", "test_split", "overrides", "expected_warning"),
    [
        (False, "original", ["experiment=tutorial"], ""),
        (True, "original", [], ""),
        (True, "original", ["experiment=tutorial"], "sorted by class"),
        (False, "mislabeled", [], "far below"),
        (False, "training samples", [], "test images are training images"),
    ],
)
def test_fit_warns_only_for_misleading_order_or_test_split(
    tmp_path, capsys, is_sorted, test_split, overrides, expected_warning
):
    images, labels, test_images, test_labels = load_mnist_subset(6000)
    order = np.argsort(labels) if is_sorted else slice(None)
    test_arrays = {
        "original": (test_images, test_labels),
        "mislabeled": (test_images, 9 - test_labels),
        "training samples": (images[:300], labels[:300]),
    }[test_split]
    root = write_idx_dataset(tmp_path / "dataset", [images[order], labels[order], *test_arrays])
    fit([f"data.root={root}", "data=custom", *overrides])
    stderr = capsys.readouterr().err
    assert expected_warning in stderr
    assert bool(stderr) == bool(expected_warning)
