"""Building `ImageDataset`s from `RawSplit`s, with the same validation and conventions for every format."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mnist_torch.config.schema import DataConfig
from mnist_torch.data.image_dataset import (
    DetectionSource,
    HandwritingDetection,
    ImageDataset,
    LoadReport,
    find_spec_by_content,
)
from mnist_torch.data.ingest.class_matching import match_labels
from mnist_torch.data.ingest.emnist_layout import normalize_emnist_layout
from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.ingest.labels import EncodedLabels, flatten_labels, infer_classes, parse_labels
from mnist_torch.data.ingest.missing_labels import drop_unlabeled_samples
from mnist_torch.data.ingest.orientation import (
    INHERITED_DESCRIPTION,
    TRANSPOSED_DESCRIPTION,
    detect_transposition,
    transpose_images,
)
from mnist_torch.data.ingest.preprocessing import DEFAULT_IMAGE_SIZE, ImagePreprocessor, PreprocessedSplits
from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit
from mnist_torch.data.ingest.sample_axis import align_with_labels
from mnist_torch.data.registry import DIGITS, DatasetSpec, find_spec_by_file_name
from mnist_torch.errors import UserError
from mnist_torch.imaging.style import ImageStyle

SPLIT_TITLES = {"train": "training", "val": "validation", "test": "test"}


def build_datasets(
    splits: dict[str, RawSplit],
    spec: DatasetSpec,
    config: DataConfig,
    input_spec: InputSpec | None,
    unused_descriptions: Sequence[str] = (),
) -> dict[str, ImageDataset]:
    """Validate and preprocess labeled splits.

    Args:
        splits: By name, in the order train, val, test. Either train is present, or test alone.
        spec: The dataset to read them as.
        config: The `data` settings.
        input_spec: The requirements of an existing model that the data is for.
        unused_descriptions: Lines for the dataset summary, about files that were not read.

    Returns:
        The datasets by name. A validation split is appended to the training dataset.

    Raises:
        UserError: If the images or labels are invalid, or the splits are inconsistent.
    """
    main = next(iter(splits))
    file_spec = find_spec_by_file_name(Path(splits[main].origin).name)
    if file_spec and spec.is_custom:
        spec = file_spec
    fixed_spec = input_spec if input_spec and not input_spec.is_fine_tuning else None
    is_legacy = bool(input_spec and input_spec.uses_legacy_rules)
    splits = {name: normalize_emnist_layout(_validate_lengths(split)) for name, split in splits.items()}
    splits, unlabeled_descriptions = _drop_unlabeled(
        splits, fixed_spec.classes if fixed_spec else spec.classes, is_legacy
    )
    unused_descriptions = [*unused_descriptions, *unlabeled_descriptions]

    parsed_labels = {name: parse_labels(split) for name, split in splits.items()}
    classes = _resolve_classes(splits, parsed_labels, spec, input_spec)
    has_declared_order = tuple(classes) in (spec.classes, splits[main].classes)
    labels = {}
    for name, split in splits.items():
        labels[name], description = match_labels(split, parsed_labels[name], classes, has_declared_order, is_legacy)
        splits[name] = split.append_description(description)

    has_symbols = fixed_spec.style.has_symbols if fixed_spec else not set(classes) <= set(DIGITS)
    preprocessor = ImagePreprocessor(config, input_spec, _get_known_detection(spec, config, fixed_spec), has_symbols)
    preprocessed = preprocessor.preprocess(list(splits.values()), labels[main])
    images = dict(zip(splits, preprocessed.images, strict=True))
    labels = {name: labels[name][indices] for name, indices in zip(splits, preprocessed.indices, strict=True)}
    is_transposed = None
    if file_spec or splits[main].is_canonical:  # stored by a known convention
        is_transposed = False if not spec.is_custom and DIGITS[0] in classes else None
    elif input_spec is None or input_spec.is_transposed is not None:
        inherited = fixed_spec.is_transposed if fixed_spec else None
        is_transposed = _orient_digits(splits, images, labels, classes, preprocessed.style, inherited)
    val_count = len(labels.get("val", ()))
    if val_count:
        images["train"] = np.concatenate([images["train"], images.pop("val")])
        labels["train"] = np.concatenate([labels["train"], labels.pop("val")])

    if spec.is_custom and not fixed_spec:
        spec, classes = _recognize_dataset(images[main], labels[main], spec, classes)
    style = preprocessed.style
    is_registered = spec.classes and not file_spec and images[main].shape[1:] == DEFAULT_IMAGE_SIZE
    if fixed_spec:
        style = fixed_spec.style
    elif is_registered and style.is_handwriting == spec.style.is_handwriting:
        style = replace(spec.style, background=style.background)

    datasets = {}
    for name in images:
        report = _build_report(name, splits, preprocessed, unused_descriptions)
        report = replace(report, is_transposed=is_transposed)
        datasets[name] = ImageDataset(
            images[name], labels[name], spec, classes, style, report, val_count if name == main else 0
        )
    return datasets


def _validate_lengths(split: RawSplit) -> RawSplit:
    if not len(split):
        raise UserError(f"{split.origin} is empty: it holds no images")
    labels = split.labels
    assert labels is not None
    if labels.ndim and len(labels) != len(split):
        split = align_with_labels(split, len(labels))
    if not labels.ndim or len(labels) != len(split):
        label_count = len(flatten_labels(labels, split.origin))
        raise UserError(f"{split.origin} has {len(split):,} images but {label_count:,} labels")
    return split


def _drop_unlabeled(
    splits: dict[str, RawSplit], classes: Sequence[str] | None, is_legacy: bool
) -> tuple[dict[str, RawSplit], list[str]]:
    """Return the splits without their unlabeled samples, and a description of each that has no other."""
    labeled_splits, descriptions = dict[str, RawSplit](), []
    for name, split in splits.items():
        if is_legacy and split.labels is not None and split.labels.dtype.kind == "O":
            split = replace(split, labels=split.labels.astype(str))  # null was the class "None"
        labeled = drop_unlabeled_samples(split, split.classes or classes)
        if len(labeled):
            labeled_splits[name] = labeled
            if classes is None and len(splits) > 1:
                classes = parse_labels(labeled).names
        elif labeled_splits:
            descriptions.append(f"{split.origin} is not used, as it has no labels")
        else:
            raise UserError(f"{split.label_origin or split.origin} has no labels: all are -1, null or NaN")
    return labeled_splits, descriptions


def _orient_digits(
    splits: dict[str, RawSplit],
    images: dict[str, np.ndarray],
    labels: dict[str, np.ndarray],
    classes: Sequence[str],
    style: ImageStyle,
    inherited: bool | None,
) -> bool | None:
    """Make column-major digits upright, in `images`, and describe that in `splits`.

    A split whose orientation cannot be determined has that of the first, and the first has `inherited`.

    Returns:
        Whether the first split was transposed. If that is unknown, None, and no split is changed.
    """
    results: list[bool] = []
    for name, split in splits.items():
        detected = detect_transposition(images[name], labels[name], classes, style)
        default = results[0] if results else inherited and not isinstance(split.images, EncodedImages)
        if detected is None and default is None:
            return None
        results.append(bool(default if detected is None else detected))
        if results[-1]:
            images[name] = transpose_images(images[name])
            splits[name] = split.append_description(TRANSPOSED_DESCRIPTION if detected else INHERITED_DESCRIPTION)
    return results[0]


def _resolve_classes(
    splits: dict[str, RawSplit], labels: dict[str, EncodedLabels], spec: DatasetSpec, input_spec: InputSpec | None
) -> list[str]:
    """Use the model's classes, unless it is fine-tuned on others. The test split adds none."""
    defining = [(splits[name], labels[name]) for name in splits if name != "test" or len(splits) == 1]
    if input_spec:
        names = {name for _, encoded in defining for name in encoded.names}
        if not input_spec.is_fine_tuning or (spec.classes is None and names <= set(input_spec.classes)):
            return list(input_spec.classes)
    return list(spec.classes or infer_classes(defining))


def _get_known_detection(
    spec: DatasetSpec, config: DataConfig, fixed_spec: InputSpec | None
) -> HandwritingDetection | None:
    if fixed_spec:
        return HandwritingDetection(fixed_spec.style.is_handwriting, "as the model's were", DetectionSource.MODEL)
    if config.handwriting is not None:
        return HandwritingDetection(config.handwriting, "as set", DetectionSource.CONFIG)
    if not spec.is_custom:
        return HandwritingDetection(spec.style.is_handwriting, f"read as {spec.title}", DetectionSource.REGISTRY)
    return None


def _recognize_dataset(
    images: np.ndarray, labels: np.ndarray, spec: DatasetSpec, classes: list[str]
) -> tuple[DatasetSpec, list[str]]:
    """Custom data that is exactly a registered dataset takes its name and class names."""
    known = find_spec_by_content(labels)
    if known and known.classes and tuple(classes) in (known.classes, DIGITS) and find_spec_by_content(images) is known:
        return known, list(known.classes)
    return spec, classes


def _build_report(
    name: str, splits: dict[str, RawSplit], preprocessed: PreprocessedSplits, unused_descriptions: Sequence[str]
) -> LoadReport:
    descriptions, sources = [], []
    for (split_name, split), indices in zip(splits.items(), preprocessed.indices, strict=True):
        skipped = f"{len(split) - len(indices):,} skipped" if len(indices) < len(split) else ""
        count = f"{split.origin}: {len(indices):,} {SPLIT_TITLES[split_name]} images"
        descriptions.append(", ".join(filter(None, [count, skipped, split.description])))
        if split_name == name or (name, split_name) == ("train", "val"):
            # Drop the stored array, which the report would otherwise keep in memory.
            sources.append((split if isinstance(split.images, EncodedImages) else replace(split, images=None), indices))
    return LoadReport(
        file_descriptions=(*descriptions, *unused_descriptions),
        image_description=", ".join(preprocessed.descriptions),
        handwriting=preprocessed.detection,
        warnings=(
            *dict.fromkeys(warning for split in splits.values() for warning in split.warnings),
            *preprocessed.warnings,
        ),
        pixel_range=preprocessed.pixel_range,
        unused_descriptions=tuple(unused_descriptions),
        image_origin=splits[name].origin,
        label_origin=splits[name].label_origin or splits[name].origin,
        locate_sample=partial(_locate_sample, sources),
    )


def _locate_sample(sources: list[tuple[RawSplit, np.ndarray]], index: int) -> str:
    for split, indices in sources:
        if index < len(indices):
            return split.locate_sample(indices[index])
        index -= len(indices)
    raise IndexError(index)
