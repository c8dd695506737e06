"""The whole pipeline: every supported format, and input that it rejects."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import UserError, fit, load_model
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.loading import load_datasets
from mnist_torch.inference.evaluation import evaluate
from tests.helpers.data_formats import assert_samples_equal, load_sorted_subset, move_into_zip, write_parquet
from tests.helpers.datasets import (
    IDX_FILE_NAMES,
    encode_idx,
    encode_one_hot,
    load_custom_datasets,
    load_mnist_subset,
    write_idx_dataset,
    write_image_folder,
    write_table,
)
from tests.helpers.runs import TINY_CNN, has_same_weights

TRAINING_OVERRIDES = [*TINY_CNN, "trainer.epochs=2"]


def to_rgb(images):
    return np.stack([images] * 3, -1)


def write_keras_npz(images, labels, test_images, test_labels):
    np.savez("mnist.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels)


def write_medmnist_npz(images, labels, test_images, test_labels):
    np.savez(
        "a.npz",
        train_images=to_rgb(images),
        train_labels=labels[:, None],
        test_images=to_rgb(test_images),
        test_labels=test_labels[:, None],
    )


def write_npz_without_keys(images, labels, test_images, test_labels):
    np.savez("a.npz", test_images, test_labels, images, labels)


def write_four_npz_files(*arrays):
    for name, array in zip(["k-train-imgs", "k-train-labels", "k-test-imgs", "k-test-labels"], arrays, strict=True):
        np.savez(name, array)


def write_flat_one_hot_npy(images, labels, test_images, test_labels):
    np.save("Xtrain", images.reshape(-1, 784) / 255)
    np.save("ytrain", encode_one_hot(labels))
    np.save("testX", test_images.reshape(-1, 784) / 255)
    np.save("testY", encode_one_hot(test_labels))


def write_signed_range_npy(images, labels, test_images, test_labels):
    np.save("a_train", images[:, None] / 127.5 - 1)
    np.save("b_train", labels.astype("S"))
    np.save("a_test", test_images[:, None] / 127.5 - 1)
    np.save("b_test", test_labels.astype(float))


def write_idx_with_arbitrary_names(*arrays):
    write_idx_dataset(Path(), arrays, ["train/a", "train/b.bin", "test/a", "test/b.bin"], compressed=True)


def write_emnist_idx(images, labels, test_images, test_labels):
    names = [f"emnist-digits-{name.replace('t10k', 'test')}" for name in IDX_FILE_NAMES]
    write_idx_dataset(Path(), [images.swapaxes(1, 2), labels, test_images.swapaxes(1, 2), test_labels], names)


def write_zipped_tables(images, labels, test_images, test_labels):
    train_table, test_table = (
        write_table("train.csv", labels, images),
        write_table("test.csv", test_labels, test_images),
    )
    move_into_zip("all.zip", train_table, test_table)


def write_parquet_shards(images, labels, test_images, test_labels):
    write_parquet("data/train-00000-of-00002.parquet", images[:9], labels[:9])
    write_parquet("data/train-00001-of-00002.parquet", images[9:], labels[9:])
    write_parquet("data/test-00000-of-00001.parquet", test_images, test_labels)


def write_emnist_table(split, images, labels):
    write_table(f"emnist-mnist-{split}.csv", labels, images.swapaxes(1, 2))


def write_table_with_trailing_commas(split, images, labels):
    write_table(f"mnist_{split}.csv", labels, images, line_ending=",\r\n")


def write_image_and_label_tables(split, images, labels):
    write_table(f"csv{split}Images.csv", images)
    write_table(f"csv{split}Label.csv", labels)


def write_image_and_one_hot_tables(split, images, labels):
    write_table(f"X_{split}.csv", images)
    write_table(f"Y_{split}.csv", encode_one_hot(labels))


def write_usps_table(split, images, labels):
    write_table(f"zip.{split}.gz", labels, images / 127.5 - 1, delimiter=" ", number_format="{:.4f}")


def write_rgb_directory(directory, images, labels):
    write_image_folder(directory, to_rgb(images), labels)


def write_bmp_directory(directory, images, labels):
    write_image_folder(directory, images, labels, "BMP")


def make_dataset_writer(write_split, train_name="train", test_name="test"):
    """Turn a function that writes one split into one that writes both."""

    def write_dataset(images, labels, test_images, test_labels):
        write_split(train_name, images, labels)
        write_split(test_name, test_images, test_labels)

    return write_dataset


DATASET_WRITERS = {
    "Keras npz": write_keras_npz,
    "MedMNIST npz": write_medmnist_npz,
    "npz without keys": write_npz_without_keys,
    "four npz files": write_four_npz_files,
    "flat one-hot npy": write_flat_one_hot_npy,
    "npy from -1 to 1": write_signed_range_npy,
    "IDX": write_idx_with_arbitrary_names,
    "EMNIST IDX": write_emnist_idx,
    "EMNIST CSV": make_dataset_writer(write_emnist_table),
    "CSV": make_dataset_writer(write_table_with_trailing_commas),
    "separate label CSV": make_dataset_writer(write_image_and_label_tables, "Train", "Test"),
    "separate one-hot label CSV": make_dataset_writer(write_image_and_one_hot_tables),
    "USPS text": make_dataset_writer(write_usps_table),
    "zip archive": write_zipped_tables,
    "Parquet": write_parquet_shards,
    "PNG directories": make_dataset_writer(write_image_folder, "set/training", "set/testing"),
    "RGB directories": make_dataset_writer(write_rgb_directory, "training-images", "test-images"),
    "BMP directories": make_dataset_writer(write_bmp_directory, "trainingSet/trainingSet", "testSet"),
}


@pytest.fixture(scope="module")
def in_memory_run(tmp_path_factory):
    images, labels, test_images, test_labels = load_sorted_subset()
    overrides = [*TRAINING_OVERRIDES, f"hydra.run.dir={tmp_path_factory.mktemp('run')}"]
    return fit(overrides, data=(images, labels), test=(test_images, test_labels))


@pytest.mark.parametrize("format_name", DATASET_WRITERS)
def test_load_datasets_with_any_format_returns_same_samples(format_name):
    images, labels, test_images, test_labels = load_sorted_subset()
    DATASET_WRITERS[format_name](images, labels, test_images, test_labels)
    datasets = load_custom_datasets(".")
    assert_samples_equal(datasets.train, images, labels)
    assert_samples_equal(datasets.test, test_images, test_labels)


@pytest.mark.slow
@pytest.mark.parametrize("format_name", DATASET_WRITERS)
def test_fit_with_any_format_gives_same_weights_and_accuracy(format_name, in_memory_run):
    DATASET_WRITERS[format_name](*load_sorted_subset())
    result = fit(["data=custom", "data.root=.", *TRAINING_OVERRIDES])
    assert has_same_weights(result.folder / "last.pt", in_memory_run.folder / "last.pt")
    model = load_model(result.folder)
    for data_root in (None, "."):
        assert evaluate(model, data_root).result.accuracy == in_memory_run.test_accuracy


def test_load_datasets_caches_result_until_file_changes(tmp_path):
    config = DataConfig(root=str(write_idx_dataset(tmp_path)))
    original = load_datasets(config).train
    assert load_datasets(config).train is original
    write_idx_dataset(tmp_path, load_mnist_subset(offset=1))
    assert load_datasets(config).train.checksum != original.checksum


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "write_file"),
    [
        ("a.npz", lambda path, images, labels: np.savez_compressed(path, x=images, y=labels)),
        ("a.csv.gz", lambda path, images, labels: write_table(path, labels, images)),
        ("a.zip", lambda path, images, labels: move_into_zip(path, write_table("a.csv", labels, images))),
        ("a.parquet", write_parquet),
    ],
    ids=["npz", "gzip", "zip", "parquet"],
)
@given(relative_offset=st.floats(0, 0.999), byte=st.integers(0, 255), is_truncated=st.booleans())
def test_load_datasets_with_corrupt_file_loads_or_raises_user_error(
    file_name, write_file, relative_offset, byte, is_truncated
):
    write_file(file_name, load_mnist_subset(6)[0][:, ::4, ::4], np.arange(6) % 2)
    content = bytearray(Path(file_name).read_bytes())
    offset = int(relative_offset * len(content))
    content[offset] = byte
    Path(file_name).write_bytes(content[:offset] if is_truncated else content)
    with suppress(UserError):
        assert load_custom_datasets(file_name).train.image_size == (7, 7)


@pytest.mark.parametrize(
    ("write_files", "expected_message"),
    [
        (lambda images, labels: Path("usps.mat").touch(), r"holds usps.mat.*fit\(data="),
        (lambda images, labels: np.savez("a.npz", x=images, y=np.ones((30, 14))), "one label for each image"),
        (lambda images, labels: np.savez("a.npz", x=images, y=labels[1:]), "30 images but .* 29 labels"),
        (lambda images, labels: np.save("a.npy", images), "no labels"),
        (lambda images, labels: write_image_folder(".", images, [""] * 30), "no labels"),
        (lambda images, labels: write_image_folder(".", images, ["7"] * 30), "at least 2 classes, got 1"),
        (lambda images, labels: write_table("a.csv", np.ones_like(labels), images), "at least 2 classes, got 1"),
        (lambda images, labels: Path("a-ubyte").write_bytes(encode_idx(images)[:-1]), "truncated"),
    ],
)
def test_load_datasets_with_unusable_data_reports_cause(write_files, expected_message):
    write_files(*load_mnist_subset(30)[:2])
    with pytest.raises(UserError, match=expected_message):
        load_custom_datasets(".")


def test_fit_with_one_class_reports_label_file(tmp_path):
    images, labels, test_images, test_labels = load_mnist_subset(100, 10)
    write_idx_dataset(tmp_path, [images, np.ones_like(labels), test_images, np.ones_like(test_labels)])
    with pytest.raises(UserError, match=f"{IDX_FILE_NAMES[1]}: expected at least 2 classes, got 1"):
        fit(["data=custom", f"data.root={tmp_path}"])
