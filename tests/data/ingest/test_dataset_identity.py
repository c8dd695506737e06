import zlib
from dataclasses import replace

import numpy as np
import pytest

from mnist_torch import IdxDataset, UserError, fit
from mnist_torch.data.registry import DATASET_SPECS
from tests.helpers.data_formats import make_fashion_arrays
from tests.helpers.datasets import IDX_FILE_NAMES, load_mnist_arrays, load_mnist_subset, write_idx_dataset


def test_idx_dataset_with_files_of_another_dataset_names_that_dataset(tmp_path):
    with pytest.raises(UserError, match="use data=fashion"):
        IdxDataset(write_idx_dataset(tmp_path / "a", make_fashion_arrays()))
    with pytest.raises(UserError, match="use data=kmnist"):
        IdxDataset(write_idx_dataset(tmp_path / "KMNIST/raw", load_mnist_subset(offset=50)))
    with pytest.raises(UserError, match="use data=mnist"):
        IdxDataset(write_idx_dataset(tmp_path / "b"), name="fashion")


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["mnist", "custom"])
@pytest.mark.parametrize("replaced_indices", [(2, 3), (2,), (3,)], ids=["test split", "test images", "test labels"])
def test_fit_with_files_of_two_known_datasets_raises(tmp_path, monkeypatch, dataset_name, replaced_indices):
    arrays = list(load_mnist_arrays())
    mock_fashion = {2: 255 - arrays[2], 3: 9 - arrays[3]}
    content_crcs = (zlib.crc32(mock_fashion[2]), zlib.crc32(mock_fashion[3].astype(np.int64)))
    monkeypatch.setitem(DATASET_SPECS, "fashion", replace(DATASET_SPECS["fashion"], content_crcs=content_crcs))
    for index in replaced_indices:
        arrays[index] = mock_fashion[index]
    root = write_idx_dataset(tmp_path, arrays)
    with pytest.raises(UserError, match=f"{IDX_FILE_NAMES[replaced_indices[-1]]} is fashion"):
        fit([f"data={dataset_name}", f"data.root={root}"])
