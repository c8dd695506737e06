"""The wall time of `predict` on a directory of photos: `python -m bench.photo_directory MODEL`."""

import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from bench.measurement import measure_seconds
from bench.tables import format_median_range
from mnist_torch import IdxDataset

drawings = import_module("tests.helpers.drawings")  # by name, because the tests are not type-checked

PHOTO_COUNT = 1000
RUN_COUNT = 3


def main(model_path: str) -> None:
    images, rng = IdxDataset(train=False).data.numpy()[:PHOTO_COUNT], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for index, image in enumerate(images):
            Path(directory, f"{index:04}.jpg").write_bytes(drawings.CONDITIONS["shadow"](image, rng))
        command = [sys.executable, "-m", "mnist_torch.predict", model_path, directory]
        run_predict = partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
        seconds = [measure_seconds(run_predict) for _ in range(RUN_COUNT)]
    print(f"\n`predict` on {PHOTO_COUNT:,} photos of 340x260, whole command: {format_median_range(seconds)} s")


if __name__ == "__main__":
    main(sys.argv[1])
