"""Recognizing files that are not in the format that their name suggests, or in one that is not supported."""

from contextlib import suppress
from pathlib import Path

from mnist_torch.errors import UserError
from mnist_torch.imaging.io import LFS_POINTER_CAUSE, LFS_POINTER_SIGNATURE

SIGNATURE_BYTES = 256
WORKBOOK_CAUSE = "is an Excel or OpenDocument workbook: save it as CSV UTF-8"
WEB_PAGE_CAUSE = "is a web page, not data: download it again"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
CAUSES_BY_SIGNATURE = {  # in lower case
    LFS_POINTER_SIGNATURE: LFS_POINTER_CAUSE,
    b"<!doctype html": WEB_PAGE_CAUSE,
    b"<html": WEB_PAGE_CAUSE,
    b"\xd0\xcf\x11\xe0": WORKBOOK_CAUSE,
    b"matlab ": "is a MATLAB file: load it with scipy.io.loadmat and pass the arrays to fit(data=(images, labels))",
    b"\x89hdf": "is an HDF5 file: load it with h5py and pass the arrays to fit(data=(images, labels))",
}
WORKBOOK_MEMBERS = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/", b"mimetypeapplication/vnd.oasis")
ZIP_MAGIC, ZIP_HEADER_BYTES = b"PK\x03\x04", 30


def check_file_signature(path: Path) -> None:
    """Reject a file whose first bytes or suffix identify it as something other than readable data.

    Raises:
        UserError: If it is a Git LFS pointer, a web page, a workbook, or a MATLAB or HDF5 file.
    """
    start = b""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    for signature, cause in CAUSES_BY_SIGNATURE.items():
        if text.startswith(signature):
            raise UserError(f"{path} {cause}")
    has_workbook_member = start.startswith(ZIP_MAGIC) and start.startswith(WORKBOOK_MEMBERS, ZIP_HEADER_BYTES)
    if has_workbook_member or path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise UserError(f"{path} {WORKBOOK_CAUSE}")
