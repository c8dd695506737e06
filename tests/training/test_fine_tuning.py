"""`init=`: training from the weights, settings and data of an earlier run."""

import pytest
import torch

from mnist_torch import UserError, fit
from mnist_torch.data.provenance import SampleRole
from mnist_torch.runs.directory import RunDirectory
from tests.helpers.datasets import load_mnist_subset, write_idx_dataset
from tests.helpers.processes import REPOSITORY
from tests.helpers.runs import TINY_CNN, has_same_weights

LEGACY_CHECKPOINT = REPOSITORY / "tests/fixtures/format-1/best.pt"


def run_fine_tuning(initial_run, *overrides, epochs=1):
    return fit([f"init={initial_run.folder}", f"trainer.epochs={epochs}", *overrides])


def read_config(run):
    return RunDirectory(run.folder).read_config()


def get_indices(run, role):
    """The indices are comparable between runs whose datasets are prefixes of MNIST."""
    return set(run.trained_model.provenance.get_indices(role))


@pytest.fixture(scope="module")
def train_shared_run(small_dataset_overrides, tmp_path_factory):
    def train_model(*overrides):
        return fit([*small_dataset_overrides, f"hydra.run.dir={tmp_path_factory.mktemp('run')}", *overrides])

    return train_model


@pytest.fixture(scope="module")
def tiny_cnn_run(train_shared_run):
    return train_shared_run(*TINY_CNN, "trainer.epochs=3")


@pytest.fixture(scope="module")
def unaugmented_mlp_run(train_shared_run):
    return train_shared_run("model=mlp", "data.augment=false", "trainer.epochs=1")


@pytest.fixture(scope="module")
def run_without_validation(train_shared_run):
    return train_shared_run("data.val_size=0", "trainer.epochs=1")


@pytest.mark.slow
def test_init_inherits_weights_model_and_data(tiny_cnn_run):
    run = run_fine_tuning(tiny_cnn_run, "optimizer.lr=0", "trainer.device=cpu", epochs=0.1)
    assert run.test_examples == 300
    assert run.model.spec == tiny_cnn_run.model.spec
    assert all(map(torch.equal, tiny_cnn_run.model.parameters(), run.model.parameters()))


@pytest.mark.parametrize(
    ("override", "expected_error"),
    [
        ("model=mlp", "contradicts init="),
        ("model.hidden=[4]", "contradicts init="),
        ("model.widths=[8,16]", "depend on model=, so set it too"),
    ],
)
def test_init_conflicting_model_override_raises(tiny_cnn_run, override, expected_error):
    with pytest.raises(UserError, match=expected_error):
        fit([f"init={tiny_cnn_run.folder}", override])


@pytest.mark.slow
def test_init_experiment_is_accepted_only_with_same_model(softmax_run, run_fit):
    cnn_run = run_fit("model=cnn", "trainer.epochs=1")
    for initial_run in (softmax_run, cnn_run):
        with pytest.raises(UserError, match="model=cnn_small, which the experiment selects, contradicts init="):
            fit([f"init={initial_run.folder}", "experiment=cnn_fast"])
    assert read_config(run_fine_tuning(cnn_run, "experiment=tutorial"))["optimizer"]["name"] == "sgd"


@pytest.mark.slow
def test_init_extended_dataset_keeps_validation_samples(tmp_path):
    data_root = write_idx_dataset(tmp_path / "data", load_mnist_subset(500))
    first_run = fit(["data=custom", f"data.root={data_root}", "trainer.epochs=1"])

    write_idx_dataset(data_root, load_mnist_subset(550))
    second_run = run_fine_tuning(first_run)
    assert second_run.train_examples == 500
    assert get_indices(second_run, SampleRole.VALIDATION) == get_indices(first_run, SampleRole.VALIDATION)

    write_idx_dataset(data_root, load_mnist_subset(3000))
    third_run = run_fine_tuning(second_run)
    assert third_run.val_examples == 50 + 245  # the earlier ones, and 10% of the new samples
    assert get_indices(third_run, SampleRole.VALIDATION).isdisjoint(get_indices(second_run, SampleRole.TRAIN))


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides", [[], ["data.val_size=50"], ["data=custom", "data.root=reversed"], ["data.folds=2"]], ids=str
)
def test_init_without_unseen_samples_disables_validation(run_without_validation, tmp_path, capsys, overrides):
    write_idx_dataset(tmp_path / "reversed", [array[::-1] for array in load_mnist_subset()], compressed=True)
    run = run_without_validation
    for _ in range(2):
        run = run_fine_tuning(run, *overrides)
        assert (run.val_accuracy, run.val_examples) == (None, 0)
        assert "no validation: the initial model has trained on all" in capsys.readouterr().err


def test_init_val_size_is_limited_to_unseen_samples(softmax_run, capsys):
    run = run_fine_tuning(softmax_run, "data.val_size=30")
    assert run_fine_tuning(run, "data.val_size=300").val_examples == 30
    assert "only 30 validation images" in capsys.readouterr().err


@pytest.mark.slow
def test_init_legacy_checkpoint_reconstructs_training_samples(tmp_path):
    overrides = [f"init={LEGACY_CHECKPOINT}", "trainer.epochs=0.01"]
    assert fit([*overrides, "data.val_size=59000"]).val_examples == 60000 - 1280

    same_split_run = fit(["data.val_size=500", "data.train_size=1280", "trainer.epochs=0.01"])
    run = fit([*overrides, "data=custom", f"data.root={write_idx_dataset(tmp_path / 'data')}", "data.val_size=990"])
    assert get_indices(run, SampleRole.VALIDATION) == set(range(1000)) - get_indices(same_split_run, SampleRole.TRAIN)


@pytest.mark.slow
def test_init_harmful_training_keeps_initial_model(run_fit):
    initial_run = run_fit("model=mlp", "trainer.epochs=10")
    run = run_fine_tuning(initial_run, "optimizer.lr=30", epochs=2)
    assert run.best_step == 0
    assert (run.val_accuracy, run.test_accuracy) == (initial_run.val_accuracy, initial_run.test_accuracy)
    assert has_same_weights(run.folder / "best.pt", initial_run.folder / "best.pt")


@pytest.mark.slow
def test_init_harmful_training_with_keep_last_keeps_last_model(run_fit):
    initial_run = run_fit()
    run = run_fine_tuning(initial_run, "optimizer.lr=30", "trainer.keep_last=true", epochs=2)
    assert run.best_step == run.steps
    assert run.val_accuracy < initial_run.val_accuracy


@pytest.mark.parametrize(
    ("overrides", "expected_augmentations"),
    [
        ([], set()),
        (["data=custom", "{data_root_override}"], set()),
        (["data.augment.shear=3"], {"shear"}),
        (["data.augment=true"], {"rotate", "scale", "shift"}),
        (["experiment=mlp_best"], {"rotate", "shear", "scale", "shift", "bend"}),
    ],
)
def test_init_inherits_augmentation_unless_overridden(
    unaugmented_mlp_run, small_dataset_overrides, overrides, expected_augmentations
):
    overrides = [override.format(data_root_override=small_dataset_overrides[0]) for override in overrides]
    strengths = read_config(run_fine_tuning(unaugmented_mlp_run, *overrides))["data"]["augment"]
    assert {name for name, strength in strengths.items() if strength} == expected_augmentations
