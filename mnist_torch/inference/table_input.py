"""Reading the rows of a table or an array for `predict`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mnist_torch.config.schema import DataConfig
from mnist_torch.data.image_dataset import DetectionSource, HandwritingDetection
from mnist_torch.data.ingest.discovery import scan_directory
from mnist_torch.data.ingest.emnist_layout import normalize_emnist_layout
from mnist_torch.data.ingest.orientation import (
    INHERITED_DESCRIPTION,
    TRANSPOSED_DESCRIPTION,
    detect_transposition,
    transpose_images,
)
from mnist_torch.data.ingest.preprocessing import ImagePreprocessor
from mnist_torch.data.ingest.raw_split import EncodedImages
from mnist_torch.data.ingest.sample_axis import align_with_image_size
from mnist_torch.data.ingest.split_detection import detect_splits
from mnist_torch.errors import DataOptionError, UserError
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.utils.console import print_warning

DEFAULT_ID_NAME = "ImageId"  # as in Kaggle's submission files, where it counts from 1


class TableImages(NamedTuple):
    images: np.ndarray  # uint8 (N, H, W)
    id_name: str
    ids: list[str]


def read_table_images(path: Path, trained_model: TrainedModel, config: DataConfig) -> TableImages:
    """Read images as a dataset is read, rather than preprocess them as photos are.

    Returns:
        The images, with the table's own id column or else the row numbers.

    Raises:
        UserError: If the file cannot be read, any row is unusable, or the images do not match the model.
    """
    spec = trained_model.input_spec
    detection = HandwritingDetection(spec.style.is_handwriting, "", DetectionSource.MODEL)
    try:
        [split] = detect_splits(scan_directory(path), config, test_only=True, require_labels=False).splits.values()
        if not len(split):
            raise UserError(f"{split.origin} holds no images")
        if split.has_renamed_header:
            raise UserError(
                f"{split.origin} line 1 is a row of pixels that pandas took for the header and renamed (0, 0.1, 0.2), "
                "so the later rows may be misnumbered. Restore the line, or delete it."
            )
        if split.labels is None:
            split = align_with_image_size(split, config.image_size or spec.size)
        preprocessor = ImagePreprocessor(config, spec, detection, spec.style.has_symbols)
        upright = normalize_emnist_layout(split)
        preprocessed = preprocessor.preprocess([upright], np.zeros(len(split)))
    except DataOptionError as error:
        raise UserError(error.format_with_flags()) from None
    [images] = preprocessed.images
    if len(images) < len(split):
        raise UserError(
            f"{preprocessed.warnings[0]}. Every row must be readable, or the later ones would be misnumbered"
        )
    if images.shape[1:] != spec.size:
        raise UserError(f"{trained_model.path} takes images of {spec.size} pixels, and {path} has {images.shape[1:]}")
    if spec.is_transposed is not None and upright is split and not isinstance(split.images, EncodedImages):
        detected = detect_transposition(images, None, spec.classes, spec.style)
        if spec.is_transposed if detected is None else detected:
            images = transpose_images(images)
            preprocessed.descriptions.append(TRANSPOSED_DESCRIPTION if detected else INHERITED_DESCRIPTION)
    label_description = "its labels are ignored" if split.labels is not None else split.description
    descriptions = [f"{split.origin}: {len(images):,} images", *preprocessed.descriptions, label_description]
    print_warning(", ".join(filter(None, descriptions)))
    for warning in split.warnings:
        print_warning(warning)
    if not split.id_columns and isinstance(split.images, EncodedImages) and split.images.names:
        return TableImages(images, "path", [Path(name).relative_to(path).as_posix() for name in split.images.names])
    for name, ids in split.id_columns.items():
        if name:
            return TableImages(images, name, ids.tolist())
    return TableImages(images, DEFAULT_ID_NAME, [str(row) for row in range(1, len(images) + 1)])
