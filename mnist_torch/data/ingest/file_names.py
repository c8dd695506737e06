"""What a file's name says about its format, its split and whether it holds labels."""

import re
import zipfile
from enum import Enum
from pathlib import Path

from mnist_torch.data.idx import is_idx
from mnist_torch.imaging.io import IMAGE_SUFFIXES

File = Path | zipfile.Path

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
# In a directory, these are tables only if they are named for a split.
AMBIGUOUS_SUFFIXES = (".txt", ".dat", ".data", ".tra", ".tes", ".train", ".test")
UNSUPPORTED_SUFFIXES = (
    ".mat", ".h5", ".hdf5", ".pkl", ".pickle", ".p", ".pt", ".pth", ".xlsx", ".xls", ".ods", ".json", ".jsonl",
    ".arrow", ".feather", ".tfrecord", ".arff", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz",
)  # fmt: skip
SPLIT_PATTERNS = {
    "train": "train(ing)?|trn|tra",
    "val": "val(id(at(e|ing|ion))?)?|dev",
    "test": "test(ing)?|t10k|tst|tes",
}
SPLIT_AFFIX_PATTERN = "([xyt]|mnist|set|data|sample|im(a?ge?)?s?|labels?)?"  # as in xtrain and testlabels
_ANY_SPLIT_PATTERN = "|".join(SPLIT_PATTERNS.values())
SPLIT_WORD_PATTERN = re.compile(f"{SPLIT_AFFIX_PATTERN}({_ANY_SPLIT_PATTERN})?{SPLIT_AFFIX_PATTERN}")
TRAIN_VAL_PATTERN = re.compile(r"train(ing)?[\W_]*(and)?[\W_]*(val|dev)", re.IGNORECASE)
LEGACY_UNRECOGNIZED_PATTERN = re.compile("validat(e|ing)", re.IGNORECASE)  # by reader version 1
LABEL_WORD_PATTERN = re.compile(rf"t|({_ANY_SPLIT_PATTERN})?(y|labels?|lbls?|targets?)({_ANY_SPLIT_PATTERN})?")


class FileFormat(Enum):
    """In order of preference: of two copies of a dataset, the earlier format reads faster."""

    IDX = "idx"
    NUMPY = "numpy"
    PARQUET = "parquet"
    TABLE = "table"
    IMAGES = "images"


def parse_split_name(path_components: list[str]) -> str | None:
    """Return the split that the last component to mention one names: train, val or test."""
    for component in reversed(path_components):
        for word in reversed(_split_words(component)):
            for split, pattern in SPLIT_PATTERNS.items():
                if re.fullmatch(f"{SPLIT_AFFIX_PATTERN}({pattern}){SPLIT_AFFIX_PATTERN}", word):
                    return split
    return None


def parse_split_names(paths: list[list[str]], is_legacy: bool = False) -> list[str | None]:
    """Return the split of each path, given as components. `train_val` is train unless another path is."""
    if is_legacy:
        return [parse_split_name([LEGACY_UNRECOGNIZED_PATTERN.sub("", name) for name in path]) for path in paths]
    splits = list(map(parse_split_name, paths))
    is_combined = [any(map(TRAIN_VAL_PATTERN.search, path)) for path in paths]
    if "train" in splits:
        return splits
    return [
        "train" if combined and split != "test" else split for split, combined in zip(splits, is_combined, strict=True)
    ]


def list_other_words(name: str) -> list[str]:
    """Return the words of a name apart from splits and generic terms: `tube` of test_tube, and none of test_images."""
    words = _split_words(name.removesuffix(".zip"))
    return [word for word in words if not SPLIT_WORD_PATTERN.fullmatch(word)]


def is_label_name(name: str) -> bool:
    """Return whether a file name or an array key denotes labels, as y_train does."""
    return any(map(LABEL_WORD_PATTERN.fullmatch, _split_words(name)))


def is_sample_collection(path: Path) -> bool:
    """Return whether `path` is one file of many samples, rather than an image or a directory."""
    name = path.name.lower()
    if not path.is_file() or name.endswith(IMAGE_SUFFIXES):
        return False
    return name.removesuffix(".gz").endswith((*AMBIGUOUS_SUFFIXES, *UNSUPPORTED_SUFFIXES)) or bool(detect_format(path))


def detect_format(file: File) -> FileFormat | None:
    """Detect the format by name, or for IDX also by content. Only tables are read from inside a zip archive."""
    suffix = get_uncompressed_suffix(file)
    if suffix in TABLE_SUFFIXES or (isinstance(file, Path) and file.suffix.lower() == ".zip"):
        return FileFormat.TABLE
    if not isinstance(file, Path) or suffix in UNSUPPORTED_SUFFIXES:
        return None
    if file.suffix.lower() in (".npy", ".npz"):
        return FileFormat.NUMPY
    if file.suffix.lower() == ".parquet":
        return FileFormat.PARQUET
    return FileFormat.IDX if file.is_file() and is_idx(file) else None


def get_uncompressed_suffix(file: File) -> str:
    """Return the lower-case suffix that precedes any `.gz`."""
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _split_words(name: str) -> list[str]:
    return re.findall("t10k|[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
