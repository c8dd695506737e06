import pickle
from pathlib import Path

import numpy as np
import pytest

from mnist_torch import UserError
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset

MARKER_PATH = Path("unpickled")


class MarkerOnUnpickle:
    """Creates `MARKER_PATH` in the working directory if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (MARKER_PATH,)


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [("mnist.pkl.gz", r"holds mnist.pkl.gz.*fit\(data="), ("a.npy", "not a NumPy file")],
)
def test_pickle_file_is_rejected_without_unpickling(file_name, expected_message):
    Path(file_name).write_bytes(pickle.dumps(MarkerOnUnpickle()))
    with pytest.raises(UserError, match=expected_message):
        load_custom_datasets(".")
    assert not MARKER_PATH.exists()


def test_object_array_is_rejected_without_unpickling():
    np.savez("a.npz", x=load_mnist_subset(30)[0], y=np.array([MarkerOnUnpickle()] * 30))
    with pytest.raises(UserError, match="never runs code"):
        load_custom_datasets(".")
    assert not MARKER_PATH.exists()
