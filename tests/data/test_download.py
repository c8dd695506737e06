"""Downloads from a mock mirror on 127.0.0.1."""

import gzip
import hashlib
import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from torchvision import datasets

from mnist_torch import IdxDataset, UserError
from mnist_torch.data import download
from tests.helpers.datasets import IDX_FILE_NAMES, encode_idx, load_mnist_subset


class MirrorRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        failure_mode = server.failure_mode if "t10k-labels" in self.path else None
        if failure_mode == "timeout":
            server.shutdown_event.wait(10)
            return
        content = b"<html>" if failure_mode == "wrong content" else server.files[self.path[1:]]
        self.send_response(404 if failure_mode == "missing" else 200)
        self.send_header("Content-Length", str(len(content)))
        if server.content_encoding:
            self.send_header("Content-Encoding", server.content_encoding)
        self.end_headers()
        self.wfile.write(content[:20] if failure_mode == "truncated" else content)

    def log_message(self, *_):
        pass


class MirrorServer(ThreadingHTTPServer):
    """Serves `files`. `failure_mode` affects only the test labels, which are downloaded last."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.files = {}
        self.requests = []
        self.failure_mode = None
        self.content_encoding = None
        self.shutdown_event = threading.Event()

    def add_file(self, name, content):
        """Serve `content` as `name`, and return its MD5."""
        self.files[name] = content
        return hashlib.md5(content).hexdigest()


def build_emnist_archive(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for split in ("mnist", "digits"):
            for name, content in files.items():
                archive.writestr(f"gzip/emnist-{split}-{name.replace('t10k', 'test')}", content)
    return buffer.getvalue()


def redirect_torchvision_urls(monkeypatch, server, files):
    """Make `server` the source of every downloadable dataset, each of which consists of `files`."""
    resources = [(name, server.add_file(name, content)) for name, content in files.items()]
    for dataset_class in (datasets.FashionMNIST, datasets.KMNIST):
        monkeypatch.setattr(dataset_class, "mirrors", [server.url])
        monkeypatch.setattr(dataset_class, "resources", resources)

    qmnist_files = {f"qmnist-{name.replace('t10k', 'test')}": content for name, content in files.items()}
    qmnist_resources = [(server.url + name, server.add_file(name, content)) for name, content in qmnist_files.items()]
    monkeypatch.setattr(datasets.QMNIST, "resources", {"train": qmnist_resources[:2], "test": qmnist_resources[2:]})

    monkeypatch.setattr(datasets.EMNIST, "url", f"{server.url}gzip.zip")
    monkeypatch.setattr(datasets.EMNIST, "md5", server.add_file("gzip.zip", build_emnist_archive(files)))


@pytest.fixture(scope="module")
def arrays():
    return load_mnist_subset(100, 50, offset=100)


@pytest.fixture
def mirror(monkeypatch, arrays):
    server = MirrorServer()
    files = {f"{name}.gz": gzip.compress(encode_idx(array)) for name, array in zip(IDX_FILE_NAMES, arrays, strict=True)}
    redirect_torchvision_urls(monkeypatch, server, files)
    monkeypatch.setattr(download, "RETRY_COUNT", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown_event.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["fashion", "kmnist", "qmnist"])
def test_download_with_concurrent_and_later_readers_requests_each_file_once(mirror, arrays, name):
    with ThreadPoolExecutor() as pool:
        concurrent_datasets = list(pool.map(lambda _: IdxDataset(name=name), range(3)))
    for dataset in [*concurrent_datasets, IdxDataset(name=name)]:
        np.testing.assert_array_equal(dataset.data, arrays[0])
    assert len(mirror.requests) == 4


def test_download_with_gzip_content_encoding_keeps_compressed_bytes(mirror, arrays):
    mirror.content_encoding = "gzip"
    np.testing.assert_array_equal(IdxDataset(name="fashion").data, arrays[0])


def test_download_of_two_emnist_splits_requests_archive_once(mirror, arrays):
    for split in ("mnist", "digits"):
        np.testing.assert_array_equal(IdxDataset(name="emnist", split=split).data, arrays[0].transpose(0, 2, 1))
    assert mirror.requests == ["/gzip.zip"]


@pytest.mark.parametrize(
    "failure_mode", ["missing", "wrong content", "truncated", pytest.param("timeout", marks=pytest.mark.slow)]
)
def test_download_on_failure_lists_urls_and_leaves_no_partial_file(mirror, arrays, monkeypatch, tmp_path, failure_mode):
    mirror.failure_mode = failure_mode
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 1)
    with pytest.raises(UserError, match=r"Save .*train-images.*t10k-labels-idx1-ubyte.gz in a directory.*data.root="):
        IdxDataset(name="fashion")
    assert not list(tmp_path.rglob("t10k-labels*"))

    mirror.failure_mode = None
    np.testing.assert_array_equal(IdxDataset(train=False, name="fashion").targets, arrays[3])


def test_download_after_one_failure_retries(mirror, arrays, monkeypatch):
    mirror.failure_mode = "truncated"
    monkeypatch.setattr(download, "RETRY_COUNT", 1)
    monkeypatch.setattr("time.sleep", lambda _: setattr(mirror, "failure_mode", None))  # the delay before a retry
    np.testing.assert_array_equal(IdxDataset(train=False, name="fashion").targets, arrays[3])
    assert len(mirror.requests) == 5
