import numpy as np
import pytest

from mnist_torch import fit, load_model
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.loading import load_datasets
from mnist_torch.data.registry import DATASET_SPECS
from mnist_torch.inference.evaluation import evaluate
from tests.helpers.datasets import load_mnist_arrays, load_mnist_subset, write_idx_dataset


def test_fingerprints_of_images_differing_in_one_pixel_are_distinct():
    images = np.concatenate([np.eye(784, dtype=np.uint8) * intensity for intensity in (1, 128, 255)])
    dataset = ImageDataset(images.reshape(-1, 28, 28), np.zeros(len(images), np.int64), DATASET_SPECS["custom"])
    assert len(set(dataset.fingerprints)) == len(images)


def test_fingerprint_of_first_mnist_image_is_stable():
    assert load_datasets(DataConfig()).train.fingerprints[0] == 2045961966326847597  # checkpoints store these


def test_title_of_unknown_content_read_as_mnist_is_custom(tmp_path, capsys):
    root = write_idx_dataset(tmp_path / "mirrored", [array[..., ::-1] for array in load_mnist_subset()])
    result = fit([f"data.root={root}", "trainer.epochs=1"])
    assert "name=custom" in capsys.readouterr().out
    assert evaluate(load_model(result.folder)).data_title == "custom"


@pytest.mark.slow
def test_title_of_mnist_content_read_as_custom_is_mnist(tmp_path, capsys):
    root = write_idx_dataset(tmp_path / "complete", load_mnist_arrays())
    result = fit(["data=custom", f"data.root={root}", "trainer.epochs=0.1"])
    assert "name=mnist" in capsys.readouterr().out
    assert evaluate(load_model(result.folder)).data_title == "mnist"
