"""Image files in one directory for each class, at any depth inside it."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit, get_class_sort_key
from mnist_torch.errors import DataOption, DataOptionError

UNLABELED_DIRECTORY_PATTERN = re.compile("images?|imgs?|test|unlabel|unknown", re.IGNORECASE)


def read_image_folder(root: Path, image_names: dict[Path, list[str]]) -> RawSplit:
    """List the images of one split, labeled by directory.

    Args:
        root: The split's directory.
        image_names: The image files of each directory under `root` that has any.

    Raises:
        UserError: If two levels of directories could each be the classes.
    """
    subdirectories = [directory for directory in image_names if directory != root]
    parent = Path(os.path.commonpath(subdirectories)) if len(subdirectories) > 1 else root
    directories_by_class = defaultdict(list)
    for directory in sorted(set(image_names) - {parent, root}):
        directories_by_class[directory.relative_to(parent).parts[0]].append(directory)
    class_count = len(directories_by_class)
    if not class_count or (class_count == 1 and UNLABELED_DIRECTORY_PATTERN.search(subdirectories[0].name)):
        paths = [str(directory / name) for directory, names in image_names.items() for name in names]
        return RawSplit(str(root), EncodedImages(paths))
    _reject_ambiguous_levels(parent, directories_by_class)

    files, labels = list[str](), list[str]()
    for class_name in sorted(directories_by_class, key=get_class_sort_key):
        for directory in directories_by_class[class_name]:
            prefix = f"{directory}{os.sep}"
            names = sorted(image_names[directory], key=lambda name: (len(name), name))  # 2.png before 10.png
            files += [prefix + name for name in names]
        labels += [class_name] * (len(files) - len(labels))
    description = "a directory for each class"
    if unclassified_count := sum(len(image_names.get(directory, ())) for directory in {parent, root}):
        description += f", excluding {unclassified_count:,} image(s) that are in none"
    return RawSplit(str(parent), EncodedImages(files), np.array(labels), description=description)


def _reject_ambiguous_levels(parent: Path, directories_by_class: dict[str, list[Path]]) -> None:
    """In writer/digit/image.png, either level could be the class."""
    if len(directories_by_class) < 2:
        return
    if any(parent / name in directories for name, directories in directories_by_class.items()):
        return
    inner_names = [{directory.name for directory in directories} for directories in directories_by_class.values()]
    if len(set.intersection(*inner_names)) > 1:
        raise DataOptionError(
            f"{parent} has directories ({', '.join(list(directories_by_class)[:3])}) with the same subdirectories, so "
            "either level could be the classes. Set ",
            DataOption("root"),
            " to a directory with one subdirectory for each class",
        )
