"""Parquet files in Hugging Face's layout: a column of encoded images and a column of labels."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mnist_torch.data.ingest.file_signatures import check_file_signature
from mnist_torch.data.ingest.limits import check_dataset_size
from mnist_torch.data.ingest.raw_split import EncodedImages, RawSplit
from mnist_torch.data.readers.column_roles import create_missing_column_error, find_label_column, is_id_name
from mnist_torch.errors import DataOption, DataOptionError, UserError, get_first_line

SHARD_PATTERN = re.compile(r"(?P<index>\d{1,9})-of-(?P<count>\d{1,9})")
BINARY_TYPES = ("binary", "large_binary", "binary_view")


def check_shards_complete(shards: Sequence[Path]) -> None:
    """Require every shard of a split whose files are named like `train-00001-of-00003.parquet`.

    Raises:
        UserError: If one is missing, or the shards come from different exports.
    """
    matches = [match for path in shards if (match := SHARD_PATTERN.search(path.name))]
    if not matches:
        return
    first, indices = matches[0], {int(match["index"]) for match in matches}
    count = int(first["count"])
    if len(indices) < len(matches) or any(int(match["count"]) != count for match in matches):
        raise UserError(f"{shards[0].parent} mixes shards of different exports, such as {first.string}. Keep one set.")
    if len(indices) < count:
        start = 1 if count in indices else 0
        missing = next(index for index in range(start, start + count) if index not in indices)
        name = f"{missing:0{len(first['index'])}}-of-{first['count']}"
        raise DataOptionError(
            f"{shards[0]}: expected {count} shards, got {len(indices)}. Download shard {name}, or set ",
            DataOption("root"),
            " to one file to read only that",
        )


def read_parquet(shards: Sequence[Path], label: str | None) -> RawSplit:
    """Read the shards of one split. `label` is the value of `data.label`.

    Raises:
        UserError: If pyarrow is missing, a file is damaged, or the columns are ambiguous.
    """
    origin = str(shards[0]) + (f" and {len(shards) - 1} more" if len(shards) > 1 else "")
    for path in shards:
        check_file_signature(path)
    try:
        import pyarrow.parquet as parquet
    except ImportError:
        raise UserError(
            f'{origin} needs the parquet extra: pip install ".[parquet]" in a clone, or pip install pyarrow'
        ) from None
    try:
        row_groups = []
        for metadata in map(parquet.read_metadata, shards):
            row_groups += [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        row_count = sum(group.num_rows for group in row_groups)
        check_dataset_size(origin, row_count, sum(group.total_byte_size for group in row_groups))
        return _convert_table(origin, parquet.read_table(list(map(str, shards)), partitioning=None), label)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{origin} is truncated, damaged or not Parquet: {get_first_line(error)}") from None


def _convert_table(origin: str, table: Any, label: str | None) -> RawSplit:
    flat = table.flatten()  # Hugging Face's `image` becomes `image.bytes` and `image.path`
    image_columns = [field.name for field in flat.schema if str(field.type) in BINARY_TYPES]
    if len(image_columns) != 1:
        raise UserError(
            f"{origin}: expected one column of images among {', '.join(table.column_names[:8])}, got "
            f"{len(image_columns)}. Load it yourself and pass the arrays to fit(data=...)"
        )
    images = EncodedImages([content or b"" for content in flat[image_columns[0]].to_pylist()])
    other_columns = [name for name in table.column_names if name != image_columns[0].removesuffix(".bytes")]
    id_names = [name for name in other_columns if is_id_name(name) and name != label]
    id_columns = {name: np.array(table[name].to_pylist()).astype(str) for name in id_names}
    other_columns = [name for name in other_columns if name not in id_names]
    if not other_columns:
        return RawSplit(origin, images, id_columns=id_columns)
    if label not in (None, *other_columns, "first", "last"):
        error = create_missing_column_error(origin, other_columns, str(label))
        return RawSplit(origin, images, id_columns=id_columns, label_error=error)
    column = find_label_column(origin, other_columns, label)
    if column is None and len(other_columns) > 1:
        message = f"{origin} has the columns {', '.join(other_columns)}. Name the label column with "
        raise DataOptionError(message, DataOption("label", "NAME"))
    name = other_columns[column or 0]
    labels = table[name].to_numpy()
    if labels.dtype.kind == "O":  # to_numpy replaces the nulls of a dictionary column with another value
        labels = np.array(table[name].to_pylist(), object)
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = tuple(map(str, features.get(name, {}).get("names", ())))
    return RawSplit(origin, images, np.asarray(labels), classes, f"labels from column {name!r}", id_columns=id_columns)
