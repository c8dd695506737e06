import numpy as np
import pytest

from mnist_torch import IdxDataset, fit
from mnist_torch.config.catalog import CONFIG_DIRECTORY
from mnist_torch.config.compose import compose_request
from mnist_torch.training.sampler import BatchSchedule
from mnist_torch.training.validation_schedule import ValidationSchedule
from tests.helpers.datasets import load_mnist_subset, write_idx_dataset


def list_presets(group):
    return [f"{group}={path.stem}" for path in sorted((CONFIG_DIRECTORY / group).iterdir())]


@pytest.fixture(scope="module")
def dataset():
    return IdxDataset(train=False)


@pytest.mark.slow
def test_mlp_few_hundred_samples_exceeds_85_percent(tmp_path):
    assert fit(["model=mlp", "data.train_size=500"]).test_accuracy > 0.85
    root = write_idx_dataset(tmp_path / "custom", load_mnist_subset(train_count=300, test_count=10000))
    assert fit(["model=mlp", "data=custom", f"data.root={root}", "trainer.patience=3"]).test_accuracy > 0.85


@pytest.mark.parametrize("preset", [*list_presets("model"), *list_presets("experiment")])
def test_schedule_small_dataset_has_enough_steps_and_few_validations(dataset, preset):
    schedule = BatchSchedule(compose_request([preset]).config, dataset, np.arange(135))
    assert schedule.total_steps >= {"experiment=cnn_fast": 75, "experiment=cnn_fast_gpu": 16}.get(preset, 300)
    assert 10 <= schedule.total_steps / ValidationSchedule(schedule).interval <= 40
