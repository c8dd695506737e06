import numpy as np
import pytest

from mnist_torch import UserError
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.loading import InMemoryData, load_datasets
from tests.helpers.data_formats import assert_samples_equal, load_sorted_subset, write_npz, write_parquet
from tests.helpers.datasets import load_custom_datasets, write_image_folder, write_table

WRITERS = {
    "csv": lambda images, labels: write_table("a.csv", labels, images),
    "npz": lambda images, labels: write_npz(images, np.array(labels)),
    "parquet": lambda images, labels: write_parquet("a.parquet", images, labels),
    "directories": lambda images, labels: write_image_folder("set", images, labels),
}


@pytest.mark.parametrize(
    ("format_name", "marker"),
    [
        *[(name, -1) for name in WRITERS],
        *[("csv", marker) for marker in ("", "NA", "NaN", "null", "-1.0")],
        ("npz", np.nan),
        ("parquet", None),
    ],
)
def test_missing_label_in_any_format_excludes_sample(format_name, marker):
    images, labels, *_ = load_sorted_subset()
    dataset = load_custom_datasets(WRITERS[format_name](images, [marker] * 2 + labels[2:].tolist())).train
    assert_samples_equal(dataset, images[2:], labels[2:])
    assert "excluding 2 unlabeled" in dataset.report.file_descriptions[0]


def test_missing_label_in_memory_excludes_sample():
    images, labels, *_ = load_sorted_subset()
    data = InMemoryData((images, [-1, -1, *labels[2:].tolist()]))
    assert_samples_equal(load_datasets(DataConfig("custom"), in_memory=data).train, images[2:], labels[2:])


def test_missing_label_among_names_is_null_but_not_a_word():
    images, labels = load_sorted_subset()[0], ["na", "none", "ki", None] * 10
    assert load_custom_datasets(write_parquet("a.parquet", images, labels, ())).train.classes == ["ki", "na", "none"]


def test_missing_labels_in_whole_split_exclude_it_or_raise():
    images, labels, test_images, _ = load_sorted_subset()
    write_table("train.csv", labels, images)
    write_table("test.csv", [-1] * len(test_images), test_images)
    assert load_custom_datasets(".").test is None
    with pytest.raises(UserError, match="all are -1"):
        load_custom_datasets("test.csv")
