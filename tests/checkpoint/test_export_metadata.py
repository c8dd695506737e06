"""Exported files and their printed code, which must reproduce `classify` without this package."""

import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from mnist_torch import classify, fit, load_model
from mnist_torch.checkpoint.export_metadata import build_export_metadata
from mnist_torch.checkpoint.program_export import encode_program
from mnist_torch.imaging.style import PHOTO_STYLE
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model
from tests.helpers.processes import REPOSITORY, run_cli_ok

EXIF_ORIENTATION_TAG, ROTATED = 274, 6
IMAGE_FORMATS = [
    ((20, 16), "L", "png"),  # the model's size
    ((9, 40), "P", "png"),
    ((70, 45), "RGBA", "png"),
    ((1100, 60), "L", "png"),
    ((33, 90), "RGB", "jpg"),
    ((2300, 100), "RGB", "jpg"),
]


@pytest.fixture(scope="module")
def texture_run(tmp_path_factory):
    """A model of 16x20 images that are not handwriting."""
    labels = np.arange(120) % 3
    images = np.random.default_rng(0).integers(0, 200, (120, 16, 20)) + 8 * labels[:, None, None]
    data = images.astype(np.uint8), np.array(["dark", "medium", "light"])[labels]
    return fit(["trainer.epochs=5", f"hydra.run.dir={tmp_path_factory.mktemp('texture')}"], data=data, quiet=True)


@pytest.fixture
def image_paths():
    generator, paths = np.random.default_rng(1), []
    for index, (size, mode, suffix) in enumerate(IMAGE_FORMATS * 2):
        pixels = np.pad(generator.integers(0, 256, (4, 4), np.uint8), 2, constant_values=230 if index % 5 else 30)
        exif = Image.Exif()
        exif[EXIF_ORIENTATION_TAG] = ROTATED if index >= len(IMAGE_FORMATS) else 1
        paths.append(f"{index}.{suffix}")
        Image.fromarray(pixels).resize(size).convert(mode).save(paths[-1], exif=exif)
    return paths


@pytest.mark.parametrize(("background", "extent"), [(None, None), (0.1, None), (1.0, None), (0.0, 1.0)])
def test_preprocessing_code_each_style_matches_classify(texture_run, image_paths, background, extent):
    trained_model = load_model(texture_run.folder)
    style = replace(PHOTO_STYLE, background=background, extent=extent)
    trained_model = replace(trained_model, provenance=replace(trained_model.provenance, style=style))
    namespace = {}
    exec(build_export_metadata(trained_model)["preprocessing"], namespace)

    for path in image_paths:
        np.testing.assert_allclose(namespace["preprocess"](path)[0], classify(trained_model, path).pixels, atol=1e-6)
    Image.new("RGBA", (8, 8)).save("transparent.png")
    with pytest.raises(ValueError, match="expected an opaque image"):
        namespace["preprocess"]("transparent.png")


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["model.pt2", "model.onnx"])
def test_export_printed_code_without_the_package_matches_classify(texture_run, image_paths, file_name):
    printed_code = run_cli_ok("export", texture_run.folder, file_name).partition("\n")[2]
    script = [
        "import sys; sys.modules['mnist_torch'] = None",
        printed_code,
        f"labels, confidences = predict(np.stack([preprocess(path) for path in {image_paths}]))",
        "print(json.dumps([labels, confidences.tolist()]))",
    ]
    process = subprocess.run([sys.executable, "-c", "\n".join(script)], stdout=subprocess.PIPE, check=True)
    labels, confidences = json.loads(process.stdout)

    expected = [classify(texture_run, path) for path in image_paths]
    assert labels == [prediction.label for prediction in expected]
    assert confidences == pytest.approx([prediction.confidence for prediction in expected], abs=1e-4)
    for local_path in (REPOSITORY, sys.prefix, texture_run.folder):
        assert str(local_path).encode() not in Path(file_name).read_bytes()


def test_build_export_metadata_handwriting_model_describes_its_input(softmax_run):
    metadata = build_export_metadata(load_model(softmax_run.folder))
    assert metadata["preprocessing"] is None
    assert "light character on a background of 0, scaled to fit 20x20 pixels" in metadata["input"]


@pytest.mark.slow
def test_encode_program_network_that_calls_len_has_dynamic_batch_size():
    class CallsLen(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1)).softmax(1), x

    model = build_model(ModelSpec({"_target_": "custom"}, (4, 4), ["a", "b"]), lambda: CallsLen(16, 2)).eval()
    program = torch.export.load(io.BytesIO(encode_program(model, {}))).module()
    for batch_size in (1, 5):
        images = torch.rand(batch_size, 1, 4, 4)
        torch.testing.assert_close(program(images), model(images))
