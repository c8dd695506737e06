import numpy as np
import pytest

from mnist_torch import UserError
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.loading import load_datasets
from tests.helpers.datasets import IDX_FILE_NAMES, load_mnist_subset, write_idx_dataset


@pytest.mark.parametrize(
    ("file_index", "corrupt_array", "expected_message"),
    [
        (0, lambda images: load_mnist_subset()[1], "swapped"),
        (1, lambda labels: load_mnist_subset()[0], "expected one integer label"),
        (1, lambda labels: labels[:-1], "999 labels"),
        (1, lambda labels: labels + 1, "label 10 .* outside the classes 0 to 9"),
        (3, lambda labels: labels.astype(np.int8) - 1, "label -1"),
        (1, lambda labels: labels.astype(np.float32), "float32"),
        (0, lambda images: images.astype(np.float32), "expected uint8"),
        (2, lambda images: images[:, :20], "expected 28x28 images, as in training, got 20x28"),
        (2, lambda images: images[:0], "no images"),
    ],
)
def test_idx_pair_with_invalid_array_reports_file_and_cause(tmp_path, file_index, corrupt_array, expected_message):
    arrays = load_mnist_subset()
    arrays[file_index] = corrupt_array(arrays[file_index])
    write_idx_dataset(tmp_path, arrays)
    with pytest.raises(UserError, match=f"{IDX_FILE_NAMES[file_index]}:? .*{expected_message}"):
        load_datasets(DataConfig(root=str(tmp_path)))
