import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mnist_torch import UserError
from tests.helpers.data_formats import assert_samples_equal, load_sorted_subset, write_parquet
from tests.helpers.datasets import load_custom_datasets


def test_parquet_with_missing_shard_names_it():
    images, labels, *_ = load_sorted_subset()
    for index in (0, 2):
        path = write_parquet(f"data/train-0000{index}-of-00003.parquet", images, labels)
    with pytest.raises(UserError, match=r"expected 3 shards, got 2\. Download shard 00001-of-00003"):
        load_custom_datasets("data")
    assert len(load_custom_datasets(path).train) == len(images)


def test_parquet_with_binary_view_and_id_columns_is_read():
    images, labels, *_ = load_sorted_subset()
    contents = pq.read_table(write_parquet("a.parquet", images, labels)).flatten()["image.bytes"].to_pylist()
    columns = {"id": range(len(labels)), "image": pa.array(contents, pa.binary_view()), "answer": labels}
    pq.write_table(pa.table(columns), "a.parquet")
    assert_samples_equal(load_custom_datasets("a.parquet").train, images, labels)
