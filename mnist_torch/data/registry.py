"""The datasets of the MNIST family."""

import re
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase, digits

from mnist_torch.errors import validate_option
from mnist_torch.imaging.style import MNIST_STYLE, PHOTO_STYLE, ImageStyle


@dataclass(frozen=True)
class DatasetSpec:
    """The file naming, classes and storage conventions of a dataset."""

    name: str
    classes: tuple[str, ...] | None  # None: taken from the labels
    split: str | None = None  # EMNIST's variant
    file_prefix: str = ""
    directory_names: tuple[str, ...] = ()  # common names of its directory, reduced to lower-case letters
    style: ImageStyle = MNIST_STYLE
    is_transposed: bool = False
    first_label: int = 0
    leading_labels: tuple[int, ...] = ()  # of the training split; distinguishes datasets with the same file names
    content_crcs: tuple[int, ...] = ()  # CRC-32 of the training images and labels, then of the test images and labels

    @property
    def title(self) -> str:
        return f"{self.name} ({self.split})" if self.split else self.name

    @property
    def is_custom(self) -> bool:
        return self.name == "custom"


DIGITS = tuple(digits)
CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
HIRAGANA = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")
MERGED_CASES = digits + ascii_uppercase + "abdefghnqrt"
EMNIST_SPLITS = {
    "balanced": MERGED_CASES,
    "byclass": digits + ascii_uppercase + ascii_lowercase,
    "bymerge": MERGED_CASES,
    "digits": digits,
    "letters": ascii_lowercase,
    "mnist": digits,
}
DATASET_SPECS = {
    "mnist": DatasetSpec(
        "mnist",
        DIGITS,
        directory_names=("mnist",),
        leading_labels=(5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5),
        content_crcs=(0xF3639B56, 0x87357E3E, 0xE4CA5F57, 0x091BDADE),
    ),
    "fashion": DatasetSpec(
        "fashion",
        CLOTHES,
        directory_names=("fashion", "fashionmnist"),
        style=ImageStyle(is_handwriting=False, extent=1),
        leading_labels=(9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9),
        content_crcs=(0xAE65DCCD, 0xAB93C456, 0x12728439, 0x573905E5),
    ),
    "kmnist": DatasetSpec(
        "kmnist",
        HIRAGANA,
        directory_names=("kmnist", "kuzushijimnist"),
        style=ImageStyle(extent=1, is_centered_by_mass=False),
    ),
    "qmnist": DatasetSpec("qmnist", DIGITS, file_prefix="qmnist-", directory_names=("qmnist",)),
    "custom": DatasetSpec("custom", None, style=PHOTO_STYLE),
}


def get_dataset_spec(name: str, split: str | None = None) -> DatasetSpec:
    """Return the spec for the values of `data.name` and `data.split`.

    Raises:
        UserError: If either is unknown, or a dataset other than EMNIST is given a split.
    """
    if name == "emnist":
        validate_option(split in EMNIST_SPLITS, "data.split", split, f"one of {', '.join(EMNIST_SPLITS)}")
        return DatasetSpec(
            name,
            tuple(EMNIST_SPLITS[str(split)]),
            split,
            file_prefix=f"emnist-{split}-",
            directory_names=("emnist",),
            style=ImageStyle(extent=24 / 28, is_centered_by_mass=False),
            is_transposed=True,
            first_label=1 if split == "letters" else 0,
        )
    validate_option(name in DATASET_SPECS, "data.name", name, f"one of emnist, {', '.join(DATASET_SPECS)}")
    validate_option(split is None, "data.split", split, "null, as only data=emnist has splits")
    return DATASET_SPECS[name]


def find_spec_by_file_name(file_name: str) -> DatasetSpec | None:
    """Recognize a file of EMNIST or QMNIST, whose storage conventions differ from MNIST's."""
    file_name = file_name.lower()
    if match := re.search(rf"\bemnist-({'|'.join(EMNIST_SPLITS)})-(train|test)\b", file_name):
        return get_dataset_spec("emnist", match[1])
    return DATASET_SPECS["qmnist"] if "qmnist-" in file_name and "-idx" in file_name else None
