"""Detecting labels in a format that is not read, which the directories of the images would otherwise replace."""

import re
from contextlib import suppress
from pathlib import Path

from mnist_torch.data.ingest.discovery import DirectoryScan
from mnist_torch.data.ingest.file_names import is_label_name
from mnist_torch.data.ingest.file_signatures import WORKBOOK_SUFFIXES, check_file_signature
from mnist_torch.errors import UserError

JSON_SUFFIXES = (".json", ".jsonl")
SEARCHED_BYTES = 2**20
MIN_LISTED_IMAGE_COUNT = 10
LABEL_KEY_PATTERN = re.compile(r'"(label|class|category|target)\w*"\s*:', re.IGNORECASE)


def reject_unsupported_label_files(scan: DirectoryScan) -> None:
    """Raise a `UserError` if a workbook or a JSON file beside the images evidently holds their labels."""
    image_names = {name for names in scan.image_names.values() for name in names}
    for path in scan.unrecognized_files if image_names else ():
        if path.suffix.lower() in WORKBOOK_SUFFIXES and is_label_name(path.name):
            check_file_signature(path)
        if path.suffix.lower() in JSON_SUFFIXES and _has_image_labels(path, image_names):
            raise UserError(
                f"{path} labels the image files: expected CSV or TSV, got JSON. Convert it to a table of file names "
                "and labels, or remove it to use the directories as classes."
            )


def _has_image_labels(path: Path, image_names: set[str]) -> bool:
    text = ""
    with suppress(OSError), path.open("rb") as file:
        text = file.read(SEARCHED_BYTES).decode(errors="replace")
    listed_names = image_names.intersection(re.split(r'["/\\]', text))
    has_labels = is_label_name(path.name) or bool(LABEL_KEY_PATTERN.search(text))
    return has_labels and len(listed_names) >= MIN_LISTED_IMAGE_COUNT
