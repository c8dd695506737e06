"""A parser for the IDX file format, which docs/idx.md specifies."""

import math
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from isal import igzip, isal_zlib

from mnist_torch.data.ingest.limits import MAX_BYTES
from mnist_torch.errors import UserError

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_DIMENSIONS = 32
CHUNK_BYTES = 2**20
GZIP_MAGIC = b"\x1f\x8b"
NON_IDX_SIGNATURES = {
    b"<": "is a web page, not data: download it again",
    b"version https://git-lfs": "is a Git LFS pointer, not data: run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive: extract it first",
    GZIP_MAGIC: "is gzipped twice: decompress it once",
}


def read_idx(path: Path) -> np.ndarray:
    """Read an IDX file. Gzip compression is detected from the content, not from the name.

    Returns:
        An array of the stored shape and type, in native byte order.

    Raises:
        UserError: If the file is unreadable, malformed or over the size limit.
    """
    try:
        with path.open("rb") as file:
            is_compressed = file.peek(2).startswith(GZIP_MAGIC)
            return _parse_stream(cast(BinaryIO, igzip.IGzipFile(fileobj=file)) if is_compressed else file)
    except UserError as error:
        raise UserError(f"{path} {error}") from None
    except EOFError:
        raise UserError(f"{path} is truncated: its gzip stream ends early") from None
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise UserError(f"{path} has a broken gzip stream: {error}") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None


def is_idx(path: Path) -> bool:
    """Recognize an IDX file by its name, so that a damaged one gets a specific error, or else by its magic number."""
    if re.search(r"idx\d|ubyte|\.idx", path.name.lower()):
        return True
    with suppress(OSError, EOFError, isal_zlib.error), path.open("rb") as file:  # type: ignore[arg-type]
        magic = (igzip.IGzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file).read(4)
        return len(magic) == 4 and not any(magic[:2]) and magic[2] in DTYPES and 1 <= magic[3] <= 4
    return False


def _parse_stream(stream: BinaryIO) -> np.ndarray:
    dtype, shape = _read_header(stream)
    expected_bytes = math.prod(shape) * dtype.itemsize
    if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
        raise UserError(f"has a header that declares shape {shape}, over the limit of {MAX_BYTES // 2**30} GiB")

    # Untouched pages of `empty` are not committed, so a wrong header costs only as much memory as the file's content.
    content = np.empty(expected_bytes, np.uint8)
    read_bytes = 0
    while chunk := stream.read(min(CHUNK_BYTES, expected_bytes - read_bytes)):
        content[read_bytes : read_bytes + len(chunk)] = np.frombuffer(chunk, np.uint8)
        read_bytes += len(chunk)
    if read_bytes < expected_bytes:
        raise UserError(f"is truncated: expected {expected_bytes:,} bytes after its header, got {read_bytes:,}")
    if stream.read(1):
        raise UserError(f"holds more than the {expected_bytes:,} bytes of values that its header declares")
    return content.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read_header(stream: BinaryIO) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    if not magic:
        raise UserError("is empty")
    if any(magic[:2]):
        start = (magic + stream.read(256)).lstrip(b"\xef\xbb\xbf \t\r\n")
        causes = (cause for signature, cause in NON_IDX_SIGNATURES.items() if start.startswith(signature))
        raise UserError(next(causes, "is not an IDX file: it does not begin with two zero bytes"))
    try:
        type_code, dimensions = struct.unpack(">xxBB", magic)
        if type_code not in DTYPES or dimensions > MAX_DIMENSIONS:
            raise UserError(f"is not an IDX file: it declares type {type_code:#04x} and {dimensions} dimensions")
        return np.dtype(DTYPES[type_code]), struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
    except struct.error:
        raise UserError("is truncated inside its header") from None
