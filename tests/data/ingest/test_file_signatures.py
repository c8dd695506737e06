from pathlib import Path

import pytest

from mnist_torch import UserError
from tests.helpers.datasets import load_custom_datasets

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        *[(name, LFS_POINTER, "Git LFS pointer") for name in ("a.csv", "a.npz", "a.zip", "a.parquet", "7/a.png")],
        ("a.csv", b"\n<!DOCTYPE html>", "web page"),
        ("a.xlsx", b"", "workbook: save it as CSV"),
        ("a.csv", b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml", "workbook: save it as CSV"),
        ("a.mat", b"MATLAB 5.0 MAT-file", "MATLAB"),
    ],
)
def test_file_of_other_format_reports_that_format(file_name, content, expected_message):
    Path(file_name).parent.mkdir(exist_ok=True)
    Path(file_name).write_bytes(content)
    with pytest.raises(UserError, match=expected_message):
        load_custom_datasets(".")
