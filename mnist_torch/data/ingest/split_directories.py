"""Distinguishing a split's directory, such as `train`, from a class directory with a similar name."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from mnist_torch.data.ingest.class_matching import parse_class_number
from mnist_torch.data.ingest.file_names import list_other_words, parse_split_name
from mnist_torch.errors import UserError


def find_split_roots(root: Path, directories: Collection[Path], is_legacy: bool = False) -> dict[Path, Path]:
    """Map each directory of images to the directory of its split, or to `root` if it is in none.

    Args:
        root: The value of `data.root`.
        directories: Those that directly contain images.
        is_legacy: Whether every directory with a split's word in its name is a split.

    Raises:
        UserError: If a directory may be either a class or an unlabeled test split.
    """
    children = defaultdict[Path, set[Path]](set)
    for directory in directories:
        while directory != root:
            children[directory.parent].add(directory)
            directory = directory.parent

    split_roots, pending = {}, [(root, root)]
    while pending:
        directory, split_root = pending.pop()
        split_roots[directory] = split_root
        subdirectories = sorted(children.get(directory, ()))
        named = [child for child in subdirectories if split_root == root and parse_split_name([child.name])]
        if named and not is_legacy and _are_classes(named, subdirectories, children):
            named = []
        pending += [(child, child if child in named else split_root) for child in subdirectories]
    return {directory: split_roots[directory] for directory in directories}


def _are_classes(named: list[Path], siblings: list[Path], parents: Collection[Path]) -> bool:
    """A labeled split has subdirectories. The names of splits differ only in the split's word."""
    if any(directory in parents for directory in named):
        return False
    others = [directory for directory in siblings if directory not in named]
    other_words = {tuple(list_other_words(directory.name)) for directory in named}
    if not others:
        return len(other_words) > 1
    if all(len(directory.name) == 1 or parse_class_number(directory.name) is not None for directory in others):
        return False
    if all(directory in parents for directory in others):
        return False
    may_be_test_split = len(named) == 1 and other_words == {()} and parse_split_name([named[0].name]) == "test"
    if may_be_test_split and len(others) > 1:
        raise UserError(
            f"{named[0]} may be a class beside {others[0].name} and {others[1].name}, or an unlabeled test split. "
            f"Move all class directories into {named[0].parent / 'train'}."
        )
    return True
