"""Samples, file writers and assertions that the tests of the data pipeline share."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from mnist_torch.data.registry import DATASET_SPECS
from tests.helpers.datasets import load_mnist_subset

PIXEL_COLUMN_NAMES = [f"pixel{index}" for index in range(784)]


def load_sorted_subset(train_count=40, test_count=12):
    """Return `load_mnist_subset` sorted by class, which is the order that class directories are read in."""
    images, labels, test_images, test_labels = load_mnist_subset(train_count, test_count)
    order, test_order = np.argsort(labels, kind="stable"), np.argsort(test_labels, kind="stable")
    return images[order], labels[order], test_images[test_order], test_labels[test_order]


def make_fashion_arrays():
    """Return four arrays whose training labels start as Fashion-MNIST's do."""
    arrays = load_mnist_subset(offset=1000)
    arrays[1][:12] = DATASET_SPECS["fashion"].leading_labels
    return arrays


def resize_digits(images, side, margin=4):
    """Crop `margin` pixels from each edge of 28x28 `images`, and resize the rest to `side` pixels."""
    cropped = images[:, margin : 28 - margin, margin : 28 - margin]
    return np.stack([Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR) for image in cropped])


def generate_textures(count, side, rng):
    """Return smooth uint8 noise of shape (count, side, side)."""
    from scipy import ndimage

    noise = ndimage.gaussian_filter(rng.random((count, side, side)), (0, side / 40, side / 40))
    return ((noise - noise.min()) / np.ptp(noise) * 255).astype(np.uint8)


def write_npz(images, labels, path="a.npz"):
    np.savez(path, x=images, y=labels)
    return path


def move_into_zip(path, *file_names):
    """Move files into a new archive that also has macOS's metadata, and return `path`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file_name in file_names:
            archive.write(file_name)
            Path(file_name).unlink()
        archive.writestr("__MACOSX/._train.csv", b"\0\5")
    return path


def write_parquet(path, images, labels, class_names="0123456789"):
    """Write a Parquet file in Hugging Face's layout, and return `path`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {"image": [{"bytes": _encode_png(image), "path": None} for image in images], "label": labels}
    metadata = {"info": {"features": {"label": {"names": list(class_names)}}}}
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps(metadata)}), path)
    return path


def assert_samples_equal(dataset, expected_images, expected_labels):
    """Compare the pixels, and the labels by class name."""
    np.testing.assert_array_equal(dataset.data, expected_images)
    assert [dataset.classes[index] for index in dataset.targets] == list(map(str, expected_labels))


def assert_arrays_equal(datasets, expected_arrays):
    """Compare a `DatasetPair` with four arrays in the order of `load_mnist_subset`."""
    tensors = (datasets.train.data, datasets.train.targets, datasets.test.data, datasets.test.targets)
    for tensor, expected in zip(tensors, expected_arrays, strict=True):
        np.testing.assert_array_equal(tensor, expected)


def get_enabled_augmentations(result):
    """Return the `data.augment` keys that are not 0 in a run's stored config."""
    from mnist_torch.runs.directory import RunDirectory

    settings = RunDirectory(result.folder).read_config()["data"]["augment"]
    return {name for name, value in settings.items() if value}


def compute_classify_accuracy(model, images, labels):
    """Return the fraction of `images` that `classify` labels correctly, one image at a time."""
    from mnist_torch import classify

    return np.mean([classify(model, image).label == str(label) for image, label in zip(images, labels, strict=True)])


def _encode_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()
