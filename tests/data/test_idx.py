import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mnist_torch import UserError
from mnist_torch.data.idx import read_idx
from tests.helpers.datasets import IDX_TYPE_CODES, encode_idx

VALID_IDX = encode_idx(np.arange(6000).astype(np.uint8).reshape(60, 10, 10))
VALID_GZIP = gzip.compress(VALID_IDX, mtime=0)


@pytest.fixture(scope="module")
def parse_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("idx") / "input-file"

    def write_and_read(content):
        path.write_bytes(content)
        return read_idx(path)

    return write_and_read


@pytest.mark.parametrize("dtype", IDX_TYPE_CODES)
@given(data=st.data(), is_compressed=st.booleans())
def test_read_idx_with_any_type_and_shape_round_trips(parse_bytes, dtype, data, is_compressed):
    array = data.draw(arrays(dtype, array_shapes(min_dims=0, max_dims=4, min_side=0)))
    actual = parse_bytes(gzip.compress(encode_idx(array)) if is_compressed else encode_idx(array))
    np.testing.assert_array_equal(actual, array, strict=True)


def test_read_idx_decodes_values_as_big_endian(parse_bytes):
    assert parse_bytes(bytes.fromhex("00000b01 00000002 0102 fffe")).tolist() == [258, -2]


def test_read_idx_with_several_gzip_members_concatenates_them(parse_bytes):
    assert parse_bytes(gzip.compress(VALID_IDX[:100]) + gzip.compress(VALID_IDX[100:])).tobytes() == VALID_IDX[16:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>403</html>", "web page"),
        (b"\xef\xbb\xbf<html></html>", "web page"),
        (gzip.compress(b"<html></html>", mtime=0), "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"label,pixel0\n", "not an IDX file"),
        (b"\0\0\x07\x01\0\0\0\0", "not an IDX file"),
        (VALID_IDX[:3], "truncated"),
        (VALID_IDX[:10], "truncated"),
        (VALID_IDX[:-1], "truncated"),
        (VALID_IDX + b"\0", "more than"),
        (VALID_GZIP[:-30], "truncated"),
        (VALID_GZIP[:-8] + bytes(8), "broken gzip"),
        (VALID_GZIP[:10] + b"\xff" * 50, "broken gzip"),
        (struct.pack(">I3I", 0x803, 2**32 - 1, 28, 28), "over the limit of 4 GiB"),
        (struct.pack(">I3I", 0x803, 5_000_000, 28, 28) + bytes(784), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_idx_with_invalid_file_reports_path_and_cause(parse_bytes, content, cause):
    with pytest.raises(UserError, match=f"input-file .*{cause}"):
        parse_bytes(content)


def test_read_idx_with_oversized_archive_raises_in_bounded_memory(parse_bytes):
    oversized_archive = VALID_GZIP + gzip.compress(bytes(2**24)) * 200
    tracemalloc.start()
    with pytest.raises(UserError, match="more than"):
        parse_bytes(oversized_archive)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * 2**20


@given(st.integers(10, len(VALID_GZIP) - 1), st.integers(1, 255))
def test_read_idx_with_corrupt_archive_raises_or_returns_original_values(parse_bytes, position, xor_mask):
    damaged = bytearray(VALID_GZIP)
    damaged[position] ^= xor_mask
    try:
        actual = parse_bytes(damaged)
    except UserError:
        return
    assert actual.tobytes() == VALID_IDX[16:]
