from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from mnist_torch import UserError, fit
from tests.helpers.data_formats import load_sorted_subset
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_image_folder


def test_image_folder_with_mixed_encodings_decodes_valid_files_and_skips_corrupt_ones(capsys):
    images, labels, *_ = load_sorted_subset(80)
    write_image_folder("set", images, labels)
    Path("set/3/empty.png").touch()
    Path("set/4/truncated.png").write_bytes(Path("set/0/0.png").read_bytes()[:80])
    for metadata_name in ("._0.png", "Thumbs.db"):
        Path("set/0", metadata_name).touch()
    Image.fromarray(images[0].astype(np.uint16) * 257).save("set/0/0.png")
    Image.fromarray(images[1]).convert("RGBA").save("set/0/1.png")
    Image.fromarray(images[2]).convert("P").save("set/0/2.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate clockwise to display
    Image.fromarray(np.rot90(images[3])).save("set/0/3.png", exif=exif)
    Image.fromarray(images[-1]).resize((14, 56)).save("set/9/999.png")

    np.testing.assert_array_equal(load_custom_datasets("set").train.data[:-1], images)
    fit(["data.root=set", "trainer.epochs=1"])
    output = capsys.readouterr()
    assert "81 training images, 2 skipped" in output.out
    for file_name in ("empty.png", "truncated.png"):
        assert f"{file_name}: cannot be read" in output.err


def test_image_folder_with_two_candidate_class_levels_raises():
    images, labels, *_ = load_mnist_subset(30)
    for writer_name in ("ann", "bob"):
        write_image_folder(writer_name, images, labels)
    with pytest.raises(UserError, match="either level could be the classes"):
        load_custom_datasets(".")
