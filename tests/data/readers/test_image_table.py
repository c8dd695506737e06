import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mnist_torch import UserError
from tests.helpers.data_formats import assert_samples_equal, load_sorted_subset
from tests.helpers.datasets import encode_one_hot, load_custom_datasets, write_image_folder, write_table

ORDER = np.random.default_rng(0).permutation(30)


def write_images(directory, images):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"{directory}/{index:03}.png")


@pytest.mark.parametrize(
    ("name_format", "header", "delimiter"),
    [
        ("scans/{:03}.png", ["file", "label"], ","),
        ("C:\\data\\scans\\{:03}.png", ["path", "class"], ";"),
        ("{:03}.png", None, " "),
        ("{}", ["id", "breed"], "\t"),
        ("{:03}", ["picture", "label"], ","),
    ],
)
@pytest.mark.parametrize("root", [".", "labels.csv"])
def test_image_table_with_any_id_format_labels_images_in_row_order(name_format, header, delimiter, root):
    images, labels, *_ = load_sorted_subset(30)
    write_images("scans", images)
    write_table("labels.csv", list(map(name_format.format, ORDER)), labels[ORDER], header=header, delimiter=delimiter)
    assert_samples_equal(load_custom_datasets(root).train, images[ORDER], labels[ORDER])


def test_image_table_with_same_ids_in_two_splits_uses_their_directories():
    images, labels, test_images, test_labels = load_sorted_subset(30, 8)
    for split, split_images, split_labels in [("train", images, labels), ("test", test_images, test_labels)]:
        write_images(split, split_images)
        write_table(f"{split}.csv", range(len(split_labels)), split_labels, header=["id", "label"])
    write_table("sample_submission.csv", range(8), [0] * 8, header=["id", "label"])
    datasets = load_custom_datasets(".")
    assert_samples_equal(datasets.train, images, labels)
    assert_samples_equal(datasets.test, test_images, test_labels)


def test_image_table_with_split_column_and_one_hot_labels_reads_both():
    images, labels, *_ = load_sorted_subset(30)
    write_images("scans", images)
    splits, one_hot = ["train"] * 25 + ["test"] * 5, encode_one_hot(labels % 2, 2)
    write_table("truth.csv", range(30), splits, one_hot, header=["image", "split", "even", "odd"])
    assert_samples_equal(load_custom_datasets(".").test, images[25:], np.array(["even", "odd"])[labels[25:] % 2])


def test_image_table_with_unmatched_rows_and_images_names_both():
    images, labels, *_ = load_sorted_subset(30)
    write_images("scans", images)
    write_table("labels.csv", [*range(2, 30), 77], [*labels[2:], 0], header=["id", "label"])
    dataset = load_custom_datasets(".").train
    assert_samples_equal(dataset, images[2:], labels[2:])
    assert dataset.report.warnings == (
        "1 row(s) of labels.csv have no image: 77 (line 30)",
        f"2 image(s) have no row and are excluded: {Path('scans/000.png')}, {Path('scans/001.png')}",
    )


def test_image_table_that_contradicts_directories_requires_label_option():
    images, labels, *_ = load_sorted_subset(30)
    write_image_folder(".", images, ["monday", "tuesday"] * 15)
    write_table("notes.csv", range(30), labels, header=["id", "shape"])
    with pytest.raises(UserError, match=r"data\.label=shape"):
        load_custom_datasets(".")
    assert_samples_equal(load_custom_datasets(".", label="shape").train, images, labels)


def test_image_table_as_text_or_json_is_never_replaced_by_directories():
    images, labels, *_ = load_sorted_subset(30)
    write_image_folder(".", images, ["monday", "tuesday"] * 15)
    names = [f"{index}.png" for index in range(30)]
    Path("labels.json").write_text(json.dumps(dict(zip(names, labels.tolist(), strict=True))))
    with pytest.raises(UserError, match="expected CSV or TSV, got JSON"):
        load_custom_datasets(".")
    write_table("labels.txt", names, labels, delimiter=" ")
    assert_samples_equal(load_custom_datasets(".").train, images, labels)


def test_image_table_with_ambiguous_name_raises():
    images, labels, *_ = load_sorted_subset(30)
    for directory in ("monday", "tuesday"):
        write_images(directory, images)
    write_table("labels.csv", range(30), labels, header=["id", "label"])
    with pytest.raises(UserError, match=r"line 2: 0 may be monday.* or tuesday"):
        load_custom_datasets(".")


@pytest.mark.parametrize("root", [".", "a.zip"])
@pytest.mark.parametrize("has_table", [False, True])
def test_zip_archive_with_class_directories_or_table_is_read_in_place(root, has_table):
    images, labels, *_ = load_sorted_subset(30)
    write_image_folder("set", images, ["scans"] * 30 if has_table else labels)
    if has_table:
        write_table("set/labels.csv", range(30), labels, header=["id", "label"])
    shutil.make_archive("a", "zip", base_dir="set")
    shutil.rmtree("set")
    assert_samples_equal(load_custom_datasets(root).train, images, labels)
