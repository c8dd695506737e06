"""NumPy weights files: the arrays `W1, b1, W2, b2, ...` of a dense network.

An exported file has W of shape (in, out), for pixels in [0, 1] and sigmoid hidden layers, with metadata in its zip
comment. For a file from elsewhere, the layout and scaling are inferred, as is an activation that can be verified.
"""

import io
import json
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mnist_torch.checkpoint.activation_inference import find_activation_ambiguity
from mnist_torch.checkpoint.input_scaling import (
    OTHER_DATA_HINT,
    UNIT_SCALING,
    HypothesisScorer,
    InputScaling,
    is_clearly_better,
)
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.provenance import DataProvenance
from mnist_torch.errors import UserError, validate_option
from mnist_torch.migration import migrate_provenance
from mnist_torch.models.classifier import Classifier, ModelSpec
from mnist_torch.models.dense import Dense
from mnist_torch.models.factory import build_model
from mnist_torch.models.layer_factories import build_hidden_activations
from mnist_torch.utils.console import print_warning

MAX_BYTES = 2**30
CANDIDATE_ACTIVATIONS = ("sigmoid", "relu", "tanh")
MODULE_HINT = "Write the network as an nn.Module, save its state_dict(), and pass its class with --net"
ACTIVATION_HINT = (
    "Add --activation NAME, or NAME,NAME,... for each hidden layer; in Python, activation=; "
    "with init=, model.activation=NAME or [NAME,NAME,...]"
)
PICKLE_ALLOWLIST = (
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
)
Activation = str | list[str]  # of all hidden layers, or of each
Weights = dict[str, np.ndarray]
Layers = list[tuple[np.ndarray, np.ndarray]]  # W (in, out) and b


class _Layout(NamedTuple):
    stored_shape: str  # of W
    layers: Layers


def convert_dense_tensors(tensors: dict[str, torch.Tensor]) -> Weights:
    """Return a `Dense` network's parameters or gradients in float64, as W1, b1, .... A missing bias is zero."""
    arrays = {name: tensor.cpu().numpy().astype(np.float64) for name, tensor in tensors.items()}
    weights = {}
    for index in range(sum(name.endswith("weight") for name in arrays)):
        W = weights[f"W{index + 1}"] = arrays[f"layers.{index}.weight"].T
        weights[f"b{index + 1}"] = arrays.get(f"layers.{index}.bias", np.zeros(W.shape[1]))
    return weights


def extract_weights(model: Classifier) -> Weights:
    """Return the model's weights in float64, with its normalization folded into the first layer.

    Raises:
        UserError: If the model is not softmax regression or a sigmoid network.
    """
    settings = model.spec.settings
    unsupported = None
    if model.spec.is_custom:
        unsupported = "custom"
    elif not isinstance(model.net, Dense):
        unsupported = settings["architecture"]
    elif settings["hidden"] and settings["activation"] != "sigmoid":
        unsupported = settings["activation"]
    if unsupported:
        raise UserError(
            f"a weights file holds only softmax and sigmoid networks, not a {unsupported} network: "
            "export to ONNX (.onnx) or PyTorch (.pt2)"
        )
    weights = convert_dense_tensors(model.net.state_dict())
    # ((x - offset) gain) W + b = x (gain W) + (b - offset gain 1'W)
    weights["W1"] *= model.gain
    weights["b1"] -= model.offset * weights["W1"].sum(0)
    return weights


def encode_npz(model: Classifier, provenance: DataProvenance, temperature: float | None) -> bytes:
    """Return a `.npz` file. The metadata is in the zip comment, so `np.load` sees only the weights."""
    content = io.BytesIO()
    arrays: dict[str, Any] = {name: array.astype(np.float32) for name, array in extract_weights(model).items()}
    np.savez(content, **arrays)
    metadata = {
        "image_size": model.spec.image_size,
        "classes": model.spec.classes,
        "data": provenance.to_portable_dict(),
        "temperature": temperature,
    }
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = json.dumps(metadata).encode()
    return content.getvalue()


def read_weights_file(
    path: Path, load_dataset: Callable[[], ImageDataset], activation: str | Sequence[str] | None = None
) -> tuple[Classifier, DataProvenance, float | None]:
    """Read a `.npz` or a pickle of arrays.

    Args:
        path: The file.
        load_dataset: Returns training images. Called only if the file has no metadata.
        activation: That of all hidden layers or of each, or None to infer it.

    Returns:
        The model, its provenance and its temperature.

    Raises:
        UserError: If the file is damaged or holds anything else, no hypothesis about it scores well, or
            `activation` is invalid, or is None and cannot be verified.
    """
    with path.open("rb") as file:
        try:
            arrays, metadata = (
                _read_npz(file) if path.suffix.lower() == ".npz" else (_RestrictedUnpickler(file).load(), {})
            )
            layouts = _list_layouts(arrays)
            exported = None
            if metadata:
                size, classes = tuple(metadata["image_size"]), metadata["classes"]
                model = _build_dense_model(layouts[0].layers, "sigmoid", UNIT_SCALING, size, classes)
                provenance = DataProvenance.from_dict(migrate_provenance(metadata.get("data", {})))
                exported = model, provenance, metadata.get("temperature")
        except UserError as error:
            raise UserError(f"{path} {error}") from None
        except Exception:  # a damaged archive or pickle raises many types
            raise UserError(f"{path} is truncated, damaged or not a weights file of arrays W1, b1, ...") from None
    if activation is not None:
        activation = activation if isinstance(activation, str) else list(activation)
        _validate_activation(path, activation, len(layouts[0].layers) - 1, is_exported=exported is not None)
    if exported:
        return exported
    scorer = HypothesisScorer(load_dataset())
    return _infer_model(path, layouts, scorer, activation), scorer.provenance, None


def _validate_activation(path: Path, activation: Activation, hidden_layer_count: int, is_exported: bool) -> None:
    option = "--activation or model.activation"
    validate_option(hidden_layer_count, option, activation, f"no value, as {path} has no hidden layer")
    build_hidden_activations(activation, hidden_layer_count, option)
    is_sigmoid = activation in ("sigmoid", ["sigmoid"] * hidden_layer_count)
    validate_option(is_sigmoid or not is_exported, option, activation, f"sigmoid, with which {path} was exported")


def _read_npz(file: io.BufferedReader) -> tuple[Weights, dict[str, Any]]:
    with np.load(file, allow_pickle=False) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
            raise UserError(f"decompresses to over the limit of {MAX_BYTES // 2**30} GiB")
        return dict(archive), json.loads(archive.zip.comment or "{}")


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only the names that a NumPy array needs, so that a pickle cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _: text.encode("latin1")
        if (module, name) not in PICKLE_ALLOWLIST:
            raise UserError(f"is rejected: it names {module}.{name}, and a weights file may hold only NumPy arrays")
        return super().find_class(module, name)


def _pair_arrays(arrays: Weights) -> Layers:
    """Return (W, b) of each layer, with W as it is stored."""
    named = {re.sub(r"^([wb])_?0*(\d+)$", r"\1\2", name.lower()): array for name, array in arrays.items()}
    if any(array.ndim > 2 for name, array in named.items() if name.startswith(("w", "conv"))):
        raise UserError(f"holds convolutional weights, but not their strides and pooling. {MODULE_HINT}")
    first = 0 if "w0" in named else 1
    numbers = range(first, first + len(arrays) // 2)
    if not numbers or len(arrays) % 2 or set(named) != {f"{kind}{number}" for number in numbers for kind in "wb"}:
        names = ", ".join(list(arrays)[:8]) or "nothing"
        raise UserError(f"holds {names}: expected only W1, b1, W2, b2, ... {MODULE_HINT}")
    if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in named.values()):
        raise UserError("holds weights that are not finite floating-point numbers")
    pairs = [(named[f"w{number}"], named[f"b{number}"]) for number in numbers]
    return [(W, b.ravel() if 1 in b.shape else b) for W, b in pairs]


def _list_layouts(arrays: Weights) -> list[_Layout]:
    """Return the consistent layouts, the likelier first. There are two only if a square W may be transposed."""
    stored = _pair_arrays(arrays)
    layers = [(W if W.shape[1:] == b.shape else W.T, b) for W, b in stored]
    is_chained = all(W.shape[:1] == b.shape for (_, b), (W, _) in pairwise(layers))
    if not is_chained or not all(W.ndim == 2 and W.shape[1:] == b.shape for W, b in layers):
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise UserError(f"holds layers whose shapes do not match ({shapes})")
    squares_transposed = [(W.T if len(W) == len(b) else W, b) for W, b in layers]
    layouts = [_Layout("(in, out)", layers), _Layout("(out, in)", squares_transposed)]
    if any(W.shape[1:] != b.shape for W, b in stored):
        layouts.reverse()
    return layouts if any(len(W) == len(b) for W, b in layers) else layouts[:1]


def _infer_model(
    path: Path, layouts: list[_Layout], scorer: HypothesisScorer, activation: Activation | None
) -> Classifier:
    size, classes, layers = scorer.dataset.image_size, scorer.dataset.classes, layouts[0].layers
    input_count, output_count, has_hidden_layer = len(layers[0][0]), len(layers[-1][1]), len(layers) > 1
    if (input_count, output_count) != (math.prod(size), len(classes)):
        raise UserError(
            f"{path} has {input_count} inputs and {output_count} outputs, and the images of {scorer.dataset.title} "
            f"have {math.prod(size)} pixels in {len(classes)} classes. {OTHER_DATA_HINT}"
        )
    infers_activation = has_hidden_layer and activation is None
    candidates = CANDIDATE_ACTIVATIONS if infers_activation else [activation or CANDIDATE_ACTIVATIONS[0]]
    best, best_accuracy, description = None, 0.0, ""
    for scaling, layout in product(scorer.list_scalings(), layouts):
        models = [_build_dense_model(layout.layers, candidate, scaling, size, classes) for candidate in candidates]
        accuracy, model = max(zip(map(scorer.measure_accuracy, models), models, strict=True), key=itemgetter(0))
        if best is None or is_clearly_better(accuracy, best_accuracy):  # earlier hypotheses are more common
            kind = f"a {_format_activation(model)} network" if has_hidden_layer else "softmax regression"
            best, best_accuracy = model, accuracy
            description = f"{kind} with W shaped {layout.stored_shape}, on {scaling.description}"
    score = scorer.describe_accuracy(best_accuracy)
    if best is None or best_accuracy < scorer.required_accuracy:
        activation_note = f"activation ({', '.join(CANDIDATE_ACTIVATIONS)}), " if infers_activation else ""
        hint = f"{ACTIVATION_HINT}. {OTHER_DATA_HINT}" if infers_activation else OTHER_DATA_HINT
        raise UserError(
            f"{path}: could not infer the {activation_note}weight layout and input scaling: it scores at best {score}, "
            f"and {scorer.required_accuracy:.1%} is required. {hint}"
        )
    if infers_activation and (ambiguity := find_activation_ambiguity(best, scorer.dataset)):
        raise UserError(
            f"{path} does not record its activation. With {_format_activation(best)} it scores {score}, "
            f"but {ambiguity}. {ACTIVATION_HINT}"
        )
    reason = "; each alternative activation has a significantly higher loss" if infers_activation else ""
    print_warning(f"{path.name} is run as {description}, with which it scores {score}{reason}")
    return best


def _format_activation(model: Classifier) -> str:
    activation = model.spec.settings["activation"]
    return activation if isinstance(activation, str) else ",".join(activation)


def _build_dense_model(
    layers: Layers, activation: Activation, scaling: InputScaling, size: Any, classes: list[str]
) -> Classifier:
    settings = {
        "architecture": "dense",
        "normalize": scaling.normalization,
        "hidden": [len(b) for _, b in layers[:-1]],
        "activation": activation,
        "bias": True,
        "dropout": 0.0,
        "init": "default",
    }
    model = build_model(ModelSpec(settings, size, classes, scaling.mean, scaling.std))
    tensors = [torch.from_numpy(array.astype(np.float32)) for W, b in layers for array in (W.T, b)]
    model.load_state_dict(dict(zip(model.state_dict(), tensors, strict=True)))
    return model
