"""NumPy's `.npy` and `.npz` files."""

import zipfile
from pathlib import Path

import numpy as np

from mnist_torch.data.ingest.file_signatures import check_file_signature
from mnist_torch.data.ingest.limits import check_dataset_size
from mnist_torch.errors import UserError, get_first_line


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays by key. The single array of a `.npy` file has an empty key.

    Raises:
        UserError: If the file is damaged, holds pickled objects or is over the size limit.
    """
    check_file_signature(path)
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".npy":
                check_dataset_size(path, 0, path.stat().st_size)
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {"": content}
            check_dataset_size(path, 0, max((member.file_size for member in content.zip.infolist()), default=0))
            return {key: array for key, array in content.items() if isinstance(array, np.ndarray)}
    except UserError:
        raise
    except Exception as error:  # a damaged archive raises many types, and NumPy has none of its own for pickles
        mentions_pickle = "pickle" in str(error)
        if mentions_pickle and (zipfile.is_zipfile(path) or "Object arrays" in str(error)):
            raise UserError(
                f"{path} holds pickled objects, and reading data never runs code. Save it again with plain arrays, "
                "such as labels.astype(str), or load it yourself and pass the arrays to fit(data=...)"
            ) from None
        cause = "it is not a NumPy file" if mentions_pickle else get_first_line(error)
        raise UserError(f"{path} is truncated or damaged: {cause}") from None
