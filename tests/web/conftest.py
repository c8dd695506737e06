import re
from contextlib import contextmanager

import numpy as np
import pytest

from tests.helpers.datasets import load_mnist_arrays
from tests.helpers.drawings import CONDITIONS
from tests.helpers.processes import start_cli_process, wait_for_process


@pytest.fixture(scope="session")
def run_draw_server():
    """A context manager (model_path, **options) that runs `draw` in a subprocess and yields its port."""

    @contextmanager
    def run_server(model_path, **options):
        process = start_cli_process("draw", model_path, "--port", 0, **options)
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
        finally:
            process.terminate()
            assert wait_for_process(process).stderr == ""

    return run_server


@pytest.fixture(scope="session")
def server_port(run_draw_server, cnn_run, installed_wheel, tmp_path_factory):
    """The port of a server that runs from the wheel, which must therefore contain the static files."""
    empty_directory = tmp_path_factory.mktemp("empty")
    with run_draw_server(cnn_run.folder, package_root=installed_wheel, cwd=empty_directory) as port:
        yield port


@pytest.fixture(scope="session")
def render_number_photo():
    """A function that returns a JPEG of the MNIST test images at the indices. The first five are 7, 2, 1, 0, 4."""

    def render_photo(*indices):
        line = list(load_mnist_arrays()[2][list(indices)])
        return CONDITIONS["shadow"]([line], np.random.default_rng(0))

    return render_photo
