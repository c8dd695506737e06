"""Reading and writing `torch.save` files that hold only tensors and primitive values."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mnist_torch.errors import UserError
from mnist_torch.utils.device import copy_to_cpu
from mnist_torch.utils.files import write_atomically

ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # pickled first by torch.save before 1.6
LEGACY_HEADER_SIZE = 32
SUPPORTED_MODELS_HINT = "Pass a run directory, its best.pt, a .npz or .pkl of W1, b1, ..., or a state dict with --net"
STATE_DICT_HINT = "Save the network's state_dict() instead, and pass its class with --net"


def read_torch_file(path: Path) -> Any:
    """Load a file onto the CPU without running any code that it names.

    Raises:
        UserError: If the file is damaged, or holds anything but tensors and primitive values.
    """
    content = path.read_bytes()
    if content.startswith(ZIP_MAGIC) or not content:
        _validate_archive(path, content)
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        if LEGACY_MAGIC in content[:LEGACY_HEADER_SIZE]:
            raise UserError(
                f"{path} has torch's format from before 1.6, which this torch cannot load without running code from "
                "it. If you trust the file, convert it with torch.save(torch.load(OLD, weights_only=False), NEW)"
            ) from None
        if "Unsupported global" not in str(error):  # torch raises the same type for a damaged pickle
            raise UserError(f"{path} is not a mnist_torch checkpoint, or is damaged. {SUPPORTED_MODELS_HINT}") from None
        raise UserError(
            f"{path} is not a mnist_torch checkpoint: it holds more than tensors and primitive values, and loading a "
            f"model never runs code. {STATE_DICT_HINT}"
        ) from None


def write_torch_file(path: Path, content: Mapping[str, Any]) -> None:
    """Write atomically, such that a default `torch.load` reads the file on a machine with no GPU."""
    buffer = io.BytesIO()
    torch.save(copy_to_cpu(content, _to_primitive), buffer)
    write_atomically(path, buffer.getvalue())


def _validate_archive(path: Path, content: bytes) -> None:
    """`torch.load` does not verify the zip checksums."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = archive.namelist()
            is_compressed = any(member.compress_type for member in archive.infolist())  # torch never compresses
            is_damaged = not is_compressed and archive.testzip() is not None
    except Exception:
        is_damaged = True
    if is_damaged:
        raise UserError(f"{path} is truncated, damaged or not a checkpoint")
    if any(name.endswith("/constants.pkl") for name in names):
        raise UserError(f"{path} is a TorchScript program, and loading a model never runs code. {STATE_DICT_HINT}")
    if is_compressed or not any(name.endswith("/data.pkl") for name in names):
        raise UserError(f"{path} is a zip archive, but not one that torch.save wrote. {SUPPORTED_MODELS_HINT}")


def _to_primitive(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, int | float | str | bytes | torch.dtype | None):
        raise UserError(
            f"the model's or optimizer's state holds a {type(value).__name__}: expected tensors and primitive values"
        )
    return value
