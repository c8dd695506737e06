"""The directory layouts that extracting or downloading an IDX dataset produces."""

import pytest

from mnist_torch import IdxDataset, UserError, fit
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.loading import load_datasets
from tests.helpers.data_formats import assert_arrays_equal, make_fashion_arrays
from tests.helpers.datasets import IDX_FILE_NAMES, load_mnist_subset, write_idx_dataset
from tests.helpers.runs import read_directory_contents

DOTTED_NAMES = [name.replace("-idx", ".idx") for name in IDX_FILE_NAMES]
GZIP_NAMES = [f"{name}.gz" for name in IDX_FILE_NAMES]
FILE_NAME_VARIANTS = {
    "standard": IDX_FILE_NAMES,
    "gz": GZIP_NAMES,
    "7-zip": DOTTED_NAMES,
    "upper case": [name.upper() for name in GZIP_NAMES],
    "kaggle": [f"{directory}/{name}" for directory, name in zip(IDX_FILE_NAMES, DOTTED_NAMES, strict=True)],
}


def load_from_directory(root, **options):
    return load_datasets(DataConfig(root=str(root), **options))


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("variant", FILE_NAME_VARIANTS)
def test_idx_discovery_with_any_name_and_compression_finds_files(tmp_path, variant, is_compressed):
    write_idx_dataset(tmp_path, names=FILE_NAME_VARIANTS[variant], compressed=is_compressed)
    assert_arrays_equal(load_from_directory(tmp_path), load_mnist_subset())


@pytest.mark.parametrize("dataset_name", ["mnist", "custom"])
def test_idx_discovery_with_kaggle_duplicates_and_macos_metadata_finds_files(tmp_path, dataset_name):
    write_idx_dataset(tmp_path, names=[f"{name}/{name}" for name in IDX_FILE_NAMES])
    write_idx_dataset(tmp_path, names=DOTTED_NAMES)
    (tmp_path / "__MACOSX").mkdir()
    for name in IDX_FILE_NAMES:
        for directory in (tmp_path, tmp_path / "__MACOSX"):
            (directory / f"._{name}").write_bytes(b"\0\5\26\7")
    assert_arrays_equal(load_from_directory(tmp_path, name=dataset_name), load_mnist_subset())


@pytest.mark.parametrize("relative_root", [".", "MNIST", "MNIST/raw"])
def test_idx_discovery_in_torchvision_layout_selects_named_dataset(tmp_path, relative_root):
    write_idx_dataset(tmp_path / "MNIST/raw")
    write_idx_dataset(tmp_path / "MNIST/raw", names=GZIP_NAMES, compressed=True)
    write_idx_dataset(tmp_path / "FashionMNIST/raw", make_fashion_arrays())
    assert_arrays_equal(load_from_directory(tmp_path / relative_root), load_mnist_subset())
    assert_arrays_equal(load_from_directory(tmp_path, name="fashion"), make_fashion_arrays())


def test_idx_discovery_inside_hydra_output_directory_finds_files(tmp_path):
    write_idx_dataset(tmp_path / "run/MNIST/raw")
    (tmp_path / "run/.hydra").mkdir()
    assert len(IdxDataset(tmp_path)) == 1000


def test_idx_discovery_with_several_datasets_lists_them(tmp_path):
    write_idx_dataset(tmp_path / "old")
    write_idx_dataset(tmp_path / "new")
    with pytest.raises(UserError, match=r"several datasets .*new.*old"):
        IdxDataset(tmp_path)


def test_idx_discovery_with_missing_file_reports_name_and_directory(tmp_path):
    (write_idx_dataset(tmp_path) / IDX_FILE_NAMES[3]).unlink()
    with pytest.raises(UserError, match=f"{IDX_FILE_NAMES[3]} is missing.*{tmp_path}"):
        load_from_directory(tmp_path)


@pytest.mark.parametrize(
    "root", ["my data (1) [x]", "données 数字", "2024_01", "it's a=b,c", "~/at home", "back\\slash"]
)
def test_fit_with_special_characters_in_read_only_root_trains_and_resumes(tmp_path, monkeypatch, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    directory = write_idx_dataset(tmp_path / root.removeprefix("~/"))
    original_contents = read_directory_contents(directory)
    directory.chmod(0o555)
    result = fit([f"data.root={root}", f"hydra.run.dir={root}-run", "trainer.epochs=1"])
    assert result.test_examples == 300
    assert result.folder == directory.with_name(f"{directory.name}-run")
    assert fit([f"resume={root}-run"]).test_accuracy == result.test_accuracy
    assert read_directory_contents(directory) == original_contents
