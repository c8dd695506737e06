"""Image files inside a zip archive, which are read without extracting it."""

import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mnist_torch.data.ingest.limits import check_dataset_size
from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit
from mnist_torch.errors import UserError, get_first_line


def read_archived_images(split: RawSplit, archives: Sequence[Path]) -> RawSplit:
    """Replace each path of `split` that leads into one of `archives` with the member's content.

    Raises:
        UserError: If an archive is encrypted or unreadable, or its images are over the size limit.
    """
    if not archives or not isinstance(split.images, EncodedImages):
        return split
    paths, contents = list(map(str, split.images.files)), dict[str, bytes]()
    for archive_path in archives:
        try:
            contents |= _read_members(archive_path, set(paths))
        except (OSError, RuntimeError, zipfile.BadZipFile) as error:
            raise UserError(f"{archive_path} cannot be read: {get_first_line(error)}") from None
    # A damaged member is empty, and so is skipped and named like any other corrupt image.
    return replace(split, images=EncodedImages([contents.get(path, b"") for path in paths], paths))


def _read_members(archive_path: Path, paths: set[str]) -> dict[str, bytes]:
    contents = {}
    with zipfile.ZipFile(archive_path) as archive:
        members = {str(archive_path.joinpath(*member.filename.split("/"))): member for member in archive.infolist()}
        members = {path: member for path, member in members.items() if path in paths}
        check_dataset_size(archive_path, len(members), sum(member.file_size for member in members.values()))
        for path, member in members.items():
            with suppress(zipfile.BadZipFile, zlib.error, EOFError):
                contents[path] = archive.read(member)
    return contents
