"""What an exported model needs in order to run without this package: its metadata, and its preprocessing as code."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mnist_torch.checkpoint.program_export import METADATA_FILE_NAME
from mnist_torch.imaging.io import MAX_WORKING_SIDE, MIN_DRAFT_SIDE
from mnist_torch.imaging.normalization import MIN_OBJECT_CONTRAST, OBJECT_TRIM
from mnist_torch.imaging.style import ImageStyle

if TYPE_CHECKING:
    from mnist_torch.inference.trained_model import TrainedModel

# These templates restate `imaging.io.load_grayscale` and `imaging.normalization.normalize_object`.
DECODING_CODE = f"""\
import numpy as np
from PIL import Image, ImageOps

def preprocess(path):
    image = Image.open(path)
    if image.mode[0] in "IF" or image.has_transparency_data and image.convert("RGBA").getextrema()[3][0] < 255:
        raise ValueError("expected an opaque image with 8 bits a channel")
    scale_to = lambda side: [int(np.ceil(length * (side / max(image.size)))) for length in image.size]
    image.draft("L", scale_to({MIN_DRAFT_SIDE:g}))
    image = ImageOps.exif_transpose(image).convert("L")
    if max(image.size) > {MAX_WORKING_SIDE}:
        image = image.resize(scale_to({MAX_WORKING_SIDE}), Image.Resampling.BOX, reducing_gap=1)
    x = np.asarray(image, np.float32) / 255
    fill = float(np.median(x[[0, 0, -1, -1], [0, -1, 0, -1]]))
"""
INVERSION_CODE = """\
    if abs(fill - {background}) > 0.5:
        x, fill = 1 - x, 1 - fill
"""
CROP_CODE = f"""\
    if x.shape != ({{height}}, {{width}}):
        x, fill = np.clip((x - fill) / max(x.max() - fill, {MIN_OBJECT_CONTRAST}), 0, 1), 0
        rows, columns = np.nonzero(x > {OBJECT_TRIM})
        x = x[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
"""
BACKGROUND_CODE = """\
    if x.shape != ({height}, {width}):
        x, fill = x + ({background} - fill), {background}
"""
RESIZE_CODE = """\
    image = ImageOps.pad(Image.fromarray(x), ({width}, {height}), Image.Resampling.LANCZOS, color=fill)
    return np.asarray(image).clip(0, 1)[None]
"""
PROGRAM_CODE = f"""\
import json, torch
files = {{{{"{METADATA_FILE_NAME}": ""}}}}
model = torch.export.load({{path!r}}, extra_files=files).module()
metadata = json.loads(files["{METADATA_FILE_NAME}"])

def predict(images):
    logits = model(torch.from_numpy(images)).detach()
    confidences, indices = (logits / (metadata["temperature"] or 1)).softmax(1).max(1)
    return [metadata["classes"][index] for index in indices], confidences.numpy()
"""
ONNX_CODE = """\
import json, numpy as np, onnxruntime
session = onnxruntime.InferenceSession({path!r})
metadata = {{key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}}

def predict(images):
    logits = session.run(["logits"], {{"images": images}})[0] / (metadata["temperature"] or 1)
    confidences = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    return [metadata["classes"][index] for index in logits.argmax(1)], confidences
"""


def build_export_metadata(trained_model: "TrainedModel") -> dict[str, Any]:
    """Return the JSON values that a `.pt2` or `.onnx` file carries, which docs/runs.md specifies."""
    size, style = trained_model.model.spec.image_size, trained_model.provenance.style
    return {
        "classes": trained_model.classes,
        "temperature": trained_model.temperature,
        "image_size": list(size),
        "input": _describe_input(size, style),
        "preprocessing": None if style.is_handwriting else _format_preprocessing(size, style),
    }


def format_usage_code(path: Path, metadata: dict[str, Any]) -> str:
    """Return a Python module that defines `predict(images)` for the file at `path`, and `preprocess(path)` if any."""
    template = ONNX_CODE if path.suffix.lower() == ".onnx" else PROGRAM_CODE
    input_comment = "".join(f"# {line}\n" for line in f"Input: {metadata['input']}".splitlines())
    sections = [input_comment + template.format(path=str(path))]
    if metadata["preprocessing"]:
        sections += [
            metadata["preprocessing"],
            '# labels, confidences = predict(np.stack([preprocess("image.png")]))\n',
        ]
    return "\n".join(sections)


def _describe_input(size: tuple[int, int], style: ImageStyle) -> str:
    height, width = size
    description = f"float32 (N, 1, {height}, {width}), grayscale in [0, 1]. The model normalizes it."
    if not style.is_handwriting:
        return description
    extent, polarity = style.extent or 1, "dark" if style.has_dark_foreground else "light"
    center = "center of mass" if style.is_centered_by_mass else "bounding box"
    return (
        f"{description}\nEach image is one {polarity} character on a background of {style.background or 0:.2g}, "
        f"scaled to fit {extent * height:.0f}x{extent * width:.0f} pixels,\nwith its {center} centered, and strokes "
        f"about {style.stroke_width * extent * max(size):.1f} pixels wide.\n"
        "The file does not include the code that finds characters in a photo: that is mnist_torch.classify."
    )


def _format_preprocessing(size: tuple[int, int], style: ImageStyle) -> str:
    steps = []
    if style.background is not None:
        steps.append(INVERSION_CODE)
    if style.extent is not None:
        steps.append(CROP_CODE)
    elif style.background is not None:
        steps.append(BACKGROUND_CODE)
    template = "".join([*steps, RESIZE_CODE])
    return DECODING_CODE + template.format(height=size[0], width=size[1], background=style.background)
