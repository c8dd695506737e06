"""The summary of a loaded dataset that `train` and `evaluate` print."""

import os
from pathlib import Path

import numpy as np

from mnist_torch.data.image_dataset import DetectionSource, ImageDataset
from mnist_torch.data.ingest.idx_discovery import BUNDLED_DIRECTORY

MAX_LISTED_CLASSES = 62


def format_dataset_summary(dataset: ImageDataset, is_for_training: bool = True) -> list[str]:
    """Return lines that describe the files, the images, whether they are handwriting, and the class counts."""
    report, rows = dataset.report, []
    for index, description in enumerate(report.file_descriptions):
        description = description.replace(f"{BUNDLED_DIRECTORY}{os.sep}", "bundled ")
        rows.append(("" if index else "read", description.replace(f"{Path.cwd()}{os.sep}", "")))
    polarity = ", dark ink on light" if dataset.style.has_dark_foreground else ""
    rows.append(("images", report.image_description + polarity))
    if is_for_training and report.handwriting:
        is_handwriting = dataset.style.is_handwriting
        kind = f"{'handwriting' if is_handwriting else 'not handwriting'} ({report.handwriting.reason})"
        if dataset.spec.is_custom and report.handwriting.source is DetectionSource.IMAGES:
            kind += f"; data.handwriting={str(not is_handwriting).lower()} overrides this"
        rows.append(("kind", kind))
    rows.append(("classes", _format_class_counts(dataset)))
    return [f"{heading:<10} {text}" for heading, text in rows]


def _format_class_counts(dataset: ImageDataset) -> str:
    counts = np.bincount(dataset.targets.numpy(), minlength=len(dataset.classes))
    listed, omitted = counts[:MAX_LISTED_CLASSES], counts[MAX_LISTED_CLASSES:]
    entries = [f"{name}: {count:,}" for name, count in zip(dataset.classes, listed, strict=False)]
    if len(omitted):
        entries.append(f"and {len(omitted)} more with {omitted.min():,} to {omitted.max():,} each")
    return "  ".join(entries)
