"""Excluding the samples whose label is -1, null or NaN, which mean unlabeled in every format."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mnist_torch.data.ingest.labels import NUMERIC_COLUMN_FRACTION, find_distinct_labels, locate_label
from mnist_torch.data.ingest.raw_split import RawSplit
from mnist_torch.data.readers.column_roles import is_number

MISSING_MARKERS = ("", "nan", "NaN", "null", "NULL", "n/a", "N/A", "#N/A", "<NA>")
NUMERIC_MISSING_MARKERS = ("?", "na", "n/a", "nan", "null", "none")  # in any case; among text these may be classes


def drop_unlabeled_samples(split: RawSplit, classes: Collection[str] | None) -> RawSplit:
    """Return the labeled samples of `split`, with a warning about any others.

    Args:
        split: The samples.
        classes: The class names if they are already known, in which case a marker that is one of them is a label.
    """
    if split.is_canonical:
        return split
    distinct, codes = find_distinct_labels(split)
    texts = [str(value) for value in distinct.tolist()]
    is_missing = _find_markers(texts, codes, classes)
    if not is_missing.any():
        return split
    code, missing_count = codes[is_missing[codes].argmax()], is_missing[codes].sum()
    warning = f"{locate_label(split, codes, code)} has no label" + (f" ({texts[code]})" if texts[code] else "")
    if missing_count > 1:
        warning += f", nor have {missing_count - 1:,} more images"
    labeled = split.select_samples(np.flatnonzero(~is_missing[codes]))
    return replace(
        labeled.append_description(f"excluding {missing_count:,} unlabeled"),
        warnings=(*split.warnings, f"{warning}. Unlabeled images are excluded"),
    )


def _find_markers(texts: list[str], codes: np.ndarray, classes: Collection[str] | None) -> np.ndarray:
    is_missing = np.isin(texts, MISSING_MARKERS)
    is_numeric_marker = np.isin(np.strings.lower(texts), NUMERIC_MISSING_MARKERS)
    numbers = np.array([float(text.replace(",", ".")) if is_number(text) else np.nan for text in texts])
    are_numbers = np.isfinite(numbers)[codes][~(is_missing | is_numeric_marker)[codes]]
    if len(are_numbers) and are_numbers.mean() > NUMERIC_COLUMN_FRACTION:
        is_missing |= is_numeric_marker
    is_minus_one = numbers == -1
    if classes is not None:
        return (is_missing | (is_minus_one & ("-1" not in classes))) & ~np.isin(texts, list(classes))
    # -1 is a class among other negative labels, and in the binary convention of -1 and 1.
    others = numbers[~is_missing & ~is_minus_one]
    is_class = (others < 0).any() or others.tolist() == [1]
    return is_missing if is_class else is_missing | is_minus_one
