"""ONNX export: the input `images`, float32 (N, 1, H, W) in [0, 1], and the output `logits`."""

import json
import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch

from mnist_torch.checkpoint.program_export import export_program
from mnist_torch.errors import UserError, get_first_line
from mnist_torch.models.classifier import Classifier


def encode_onnx(model: Classifier, metadata: dict[str, Any]) -> bytes:
    """Return a self-contained ONNX file with a dynamic batch size and each value of `metadata` as JSON.

    Raises:
        UserError: If the onnx extra is missing, or torch cannot export the model.
    """
    if not find_spec("onnxscript"):
        raise UserError('ONNX export needs the onnx extra: pip install ".[onnx]" in a clone, or pip install onnxscript')
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # the exporter warns about torch's internals
            program = _export_program(model, strict=False)
            if _has_static_batch_size(program):  # `len(x)` causes this; the slower strict tracer handles it
                program = _export_program(model, strict=True)
    except RuntimeError as error:
        cause = get_first_line(error.__cause__ or error)
        raise UserError(f"torch cannot export this network to ONNX: {cause}") from error
    if _has_static_batch_size(program):
        raise UserError("torch can export this network to ONNX only with a fixed batch size")
    # The exporter annotates each node with its source location, which includes local paths.
    program.model.graph.metadata_props.clear()
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    return program.model_proto.SerializeToString()


def _export_program(model: Classifier, strict: bool) -> Any:
    example = (torch.zeros(2, 1, *model.spec.image_size),)
    source = export_program(model, strict=True) if strict else model
    return torch.onnx.export(
        source,
        example,
        dynamic_shapes=({0: torch.export.Dim("N")},),
        input_names=["images"],
        output_names=["logits"],
        verbose=False,
    )


def _has_static_batch_size(program: Any) -> bool:
    return isinstance(program.model.graph.inputs[0].shape[0], int)
