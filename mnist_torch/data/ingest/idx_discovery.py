"""Finding the IDX files of a registered dataset by their standard names, however they were extracted."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mnist_torch.data.download import download_dataset
from mnist_torch.data.ingest.discovery import walk_directory
from mnist_torch.data.registry import DATASET_SPECS, DatasetSpec
from mnist_torch.errors import DataOption, DataOptionError, UserError
from mnist_torch.utils.paths import expand_user_path

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "mnist"
MAX_IDX_DEPTH = 3  # reaches MNIST/raw/NAME/NAME
FILE_NAME_PATTERN = re.compile(
    r"(?P<prefix>.*?)(?P<split>train|t10k|test)[-_.](?P<content>images|labels)([-_.]idx\d?([-_.][a-z0-9]+?)?)?(\.gz)?"
)


class IdxFilePair(NamedTuple):
    images: Path
    labels: Path


class IdxLocation(NamedTuple):
    """Identifies one dataset. A directory may hold several with different prefixes."""

    directory: Path
    prefix: str


def find_idx_files(spec: DatasetSpec, root: str | os.PathLike[str] | None, train: bool) -> IdxFilePair:
    """Return the image and label files of one split.

    Args:
        spec: The dataset.
        root: The directory to search. By default the bundled MNIST, or the download cache.
        train: Whether to find the training split or the test split.

    Raises:
        UserError: If a file is missing, or `root` holds several datasets.
    """
    if root is not None:
        directory = expand_user_path(root, "data.root")
    elif spec.is_custom:
        raise DataOptionError("data=custom requires ", DataOption("root"), ", the file or directory with the data")
    else:
        directory = BUNDLED_DIRECTORY if spec.name == "mnist" else download_dataset(spec)
    if not directory.is_dir():
        raise DataOptionError(DataOption("root"), f": {directory} is not a directory")

    datasets = _group_idx_files(spec, directory)
    location = _select_location(spec, directory, list(datasets))
    split = "train" if train else "test"
    suffixes = {"images": "idx3-ubyte", "labels": "idx2-int" if spec.name == "qmnist" else "idx1-ubyte"}
    for content, suffix in suffixes.items():
        if (split, content) not in datasets[location]:
            name = f"{location.prefix}{split if train or location.prefix else 't10k'}-{content}-{suffix}"
            raise UserError(f"{name} is missing: searched for it, gzipped or not, in {location.directory} and below")
    return IdxFilePair(datasets[location][split, "images"], datasets[location][split, "labels"])


def has_standard_idx_files(spec: DatasetSpec, root: str) -> bool:
    """Return whether `root` is a directory with any of the dataset's standard file names."""
    directory = expand_user_path(root, "data.root")
    return directory.is_dir() and bool(_group_idx_files(spec, directory))


def find_spec_by_directory_name(path: Path) -> DatasetSpec | None:
    """Return the dataset that the nearest directory above `path` is named for, if any."""
    for directory in path.absolute().parents[:MAX_IDX_DEPTH]:
        for spec in DATASET_SPECS.values():
            if _is_named_for(directory.name, spec):
                return spec
    return None


def _group_idx_files(spec: DatasetSpec, root: Path) -> dict[IdxLocation, dict[tuple[str, str], Path]]:
    paths = []
    for directory, names in walk_directory(root, MAX_IDX_DEPTH, skip_non_data=False):
        paths += [directory / name for name in names if FILE_NAME_PATTERN.fullmatch(name.lower())]
    datasets: dict[IdxLocation, dict[tuple[str, str], Path]] = defaultdict(dict)
    # An extracted copy sorts before its archive and is preferred, as it reads faster.
    for path in sorted(paths, key=lambda path: (path.suffix.lower() == ".gz", path)):
        match = FILE_NAME_PATTERN.fullmatch(path.name.lower())
        if match and (spec.is_custom or match["prefix"] == spec.file_prefix):
            has_wrapper_directory = path.parent != root and FILE_NAME_PATTERN.fullmatch(path.parent.name.lower())
            location = IdxLocation(path.parents[1 if has_wrapper_directory else 0], match["prefix"])
            datasets[location].setdefault((match["split"].replace("t10k", "test"), match["content"]), path)
    return datasets


def _select_location(spec: DatasetSpec, root: Path, locations: list[IdxLocation]) -> IdxLocation:
    """Prefer a directory that is named for the dataset, and then the root itself."""
    named = [
        location
        for location in locations
        if any(_is_named_for(name, spec) for name in location.directory.relative_to(root).parts)
    ]
    in_root = [location for location in locations if location.directory == root]
    candidates = named or in_root or locations or [IdxLocation(root, spec.file_prefix)]
    if len(candidates) > 1:
        listed = ", ".join(str(directory / f"{prefix}*") for directory, prefix in candidates)
        raise DataOptionError(
            f"{root} holds several datasets ({listed}). Set ", DataOption("root"), " to a directory with only one"
        )
    return candidates[0]


def _is_named_for(directory_name: str, spec: DatasetSpec) -> bool:
    return re.sub("[^a-z]", "", directory_name.lower()) in spec.directory_names
