"""`torch.export` programs, which plain PyTorch loads: images, float32 (N, 1, H, W) in [0, 1], to logits."""

import io
import json
import warnings
from typing import Any

import torch
from torch.export import ExportedProgram

from mnist_torch.errors import UserError, get_first_line
from mnist_torch.models.classifier import Classifier

METADATA_FILE_NAME = "metadata.json"


def encode_program(model: Classifier, metadata: dict[str, Any]) -> bytes:
    """Return a `.pt2` file with a dynamic batch size, and `metadata` as its extra file `metadata.json`.

    Raises:
        UserError: If torch cannot export the model.
    """
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about torch's internals
        try:
            program = _export_dynamic_program(model)
        except Exception as error:  # the tracers raise many types
            raise UserError(f"torch cannot export this network: {get_first_line(error)}") from error
        for module in program.graph_module.modules():
            for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                node.meta.pop("stack_trace", None)  # it includes local paths
        content = io.BytesIO()
        torch.export.save(program, content, extra_files={METADATA_FILE_NAME: json.dumps(metadata)})
    return content.getvalue()


def export_program(model: Classifier, strict: bool) -> ExportedProgram:
    """Trace `model`, and raise torch's error unless its batch size stays dynamic."""
    example = (torch.zeros(2, 1, *model.spec.image_size),)
    return torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=strict)


def _export_dynamic_program(model: Classifier) -> ExportedProgram:
    try:
        return export_program(model, strict=False)
    except Exception:  # `len(x)` fixes the batch size, except with the slower strict tracer
        return export_program(model, strict=True)
