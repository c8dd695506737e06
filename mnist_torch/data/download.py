"""Downloading a dataset into the user's cache directory."""

import sys
import zipfile
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from mnist_torch.data.registry import DatasetSpec
from mnist_torch.errors import DataOption, DataOptionError
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.files import write_atomically

TIMEOUT_SECONDS = 30
RETRY_COUNT = 2
CHUNK_BYTES = 2**20


def download_dataset(spec: DatasetSpec) -> Path:
    """Download a dataset unless it is cached. A file gets its final name only after its checksum is verified.

    Returns:
        The directory that holds the dataset's IDX archives.

    Raises:
        UserError: If a download fails. The message lists the URLs.
    """
    directory = user_cache_path("mnist_torch") / spec.name
    if len(list(directory.glob(f"{spec.file_prefix}*-idx?-*.gz"))) >= 4:
        return directory

    import pooch

    pooch.get_logger().setLevel("WARNING")
    checksums = get_download_urls(spec)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock"):
            for url, md5 in checksums.items():
                print_warning(f"downloading {url} into {directory}")
                downloader = pooch.HTTPDownloader(
                    sys.stderr.isatty(),
                    CHUNK_BYTES,
                    timeout=TIMEOUT_SECONDS,
                    headers={"Accept-Encoding": "identity"},
                    hooks={"response": _disable_content_decoding},
                )
                name = url.rpartition("/")[2]
                cache = pooch.Pooch(directory, "", {name: f"md5:{md5}"}, {name: url}, retry_if_failed=RETRY_COUNT)
                path = Path(cache.fetch(name, downloader=downloader))
                if path.suffix == ".zip":
                    _extract_members(path, spec.file_prefix)
    except (OSError, ValueError) as error:
        cause = "wrong checksum" if type(error) is ValueError else error
        raise DataOptionError(
            f"could not download {spec.title} ({cause}). Save {' '.join(checksums)} in a directory, extract any .zip, "
            "and add ",
            DataOption("root", "DIRECTORY"),
        ) from None
    return directory


def get_download_urls(spec: DatasetSpec) -> dict[str, str]:
    """Map each URL to its MD5. Both come from torchvision, which maintains them but takes seconds to import."""
    from torchvision import datasets

    if spec.name == "emnist":
        return {datasets.EMNIST.url: datasets.EMNIST.md5}
    if spec.name == "qmnist":
        return dict(datasets.QMNIST.resources["train"] + datasets.QMNIST.resources["test"])
    dataset = {"fashion": datasets.FashionMNIST, "kmnist": datasets.KMNIST}[spec.name]
    return {dataset.mirrors[0] + name: md5 for name, md5 in dataset.resources}


def _disable_content_decoding(response: Any, **_: object) -> None:
    """Some servers label a `.gz` file with `Content-Encoding: gzip`, but its checksum is of the compressed bytes."""
    response.raw.headers.pop("Content-Encoding", None)


def _extract_members(path: Path, prefix: str) -> None:
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            name = Path(member).name
            if name.startswith(prefix):
                write_atomically(path.with_name(name), archive.read(member))
