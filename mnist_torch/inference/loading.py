"""`load_model`: opens a run directory, a checkpoint, a weights file or a state dict, and never runs code from it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from mnist_torch.checkpoint.lineage import register_initial_weights
from mnist_torch.checkpoint.manager import Checkpoint, parse_checkpoint
from mnist_torch.checkpoint.numpy_weights import read_weights_file
from mnist_torch.checkpoint.state_dict import build_model_from_state_dict, find_state_dict
from mnist_torch.checkpoint.torch_file import STATE_DICT_HINT, SUPPORTED_MODELS_HINT, read_torch_file
from mnist_torch.config.schema import DataConfig
from mnist_torch.data.dataset import IdxDataset
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.loading import load_datasets
from mnist_torch.data.provenance import DataProvenance
from mnist_torch.errors import UserError, get_first_line
from mnist_torch.inference.trained_model import TrainedModel
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.custom import ModelFactory, get_import_path
from mnist_torch.models.factory import build_model
from mnist_torch.models.probe import compute_probe_logits
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.listing import format_ambiguous_run_error, list_runs_by_start_time
from mnist_torch.utils.console import format_shell_command, print_warning
from mnist_torch.utils.paths import expand_user_path
from mnist_torch.utils.rng import RngScope, reset_torch_modes

PROBE_TOLERANCE = 0.02  # relative; covers the difference between a GPU that saved the logits and this CPU
WEIGHTS_FILE_SUFFIXES = (".npz", ".pkl", ".pickle")
_KERAS_MESSAGE = "is a Keras or HDF5 file. Save a dense network's arrays as W1, b1, W2, b2, ... with np.savez"
UNSUPPORTED_MODEL_FORMATS = {
    ".onnx": "is an ONNX file, for onnxruntime, and cannot be loaded. Pass the run that it was exported from",
    ".pt2": "is a torch.export program, for torch.export.load. Pass the run that it was exported from",
    ".h5": _KERAS_MESSAGE,
    ".hdf5": _KERAS_MESSAGE,
    ".keras": _KERAS_MESSAGE,
    ".safetensors": f"is a safetensors file. {STATE_DICT_HINT}",
    ".mat": "is a MATLAB file. Read it with scipy.io.loadmat, and save its arrays as W1, b1, W2, b2, ... with np.savez",
    ".npy": f"is a single array. {SUPPORTED_MODELS_HINT}",
}


def load_model(
    path: str | os.PathLike[str],
    net: ModelFactory | None = None,
    *,
    normalize: tuple[float, float] | str | None = None,
    activation: str | Sequence[str] | None = None,
    data: str | os.PathLike[str] | Callable[[], ImageDataset] | None = None,
) -> TrainedModel:
    """Load a trained model onto the CPU.

    Args:
        path: A run directory, a checkpoint, a `.npz` or `.pkl` weights file, or a bare state dict.
        net: The class, factory or import path of a custom network.
        normalize: For a state dict, its input's mean and standard deviation, or a value of `model.normalize`.
        activation: For a weights file, the activation of all hidden layers, or a list with that of each.
        data: For a file with no metadata, the training data on which to infer it. By default MNIST.

    Returns:
        The model, in evaluation mode.

    Raises:
        UserError: If the file is missing, damaged or unsupported, or does not match `net`.
    """
    path = _resolve_model_file(expand_user_path(path, "MODEL"))
    if activation is not None and not is_weights_file(path):
        raise UserError(f"--activation: expected a .npz or .pkl weights file, got {path}. Remove --activation.")
    load_dataset = data if callable(data) else partial(_load_training_dataset, data)
    with reset_torch_modes():
        content = None if is_weights_file(path) else read_torch_file(path)
        if state_dict := find_state_dict(content):
            with RngScope(0, has_user_code=True).activate():
                model, provenance = build_model_from_state_dict(path, state_dict, net, normalize, load_dataset)
            return TrainedModel(model.eval(), path, "custom", provenance, None)
        if normalize and not isinstance(normalize, str):
            raise UserError(f"{path} is not a bare state dict, so it takes no --normalize")
        if not is_weights_file(path):
            return load_from_checkpoint(path, parse_checkpoint(path, content), net)
        _reject_factory(path, net)
        with RngScope(0).activate():  # building a model draws random weights
            model, provenance, temperature = read_weights_file(path, load_dataset, activation)
    preset = "mlp" if model.spec.settings["hidden"] else "softmax"
    return TrainedModel(model.eval(), path, preset, provenance, temperature)


def is_weights_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` names NumPy weights, which are all that `activation` applies to."""
    return Path(path).suffix.lower() in WEIGHTS_FILE_SUFFIXES


def load_from_checkpoint(path: Path, checkpoint: Checkpoint, factory: ModelFactory | None) -> TrainedModel:
    """Build the model of a loaded checkpoint. `factory` is required for a custom network, and rejected otherwise."""
    target = checkpoint["blueprint"].get("settings", {}).get("_target_")
    if not target:
        _reject_factory(path, factory)
    elif factory is None:
        is_importable = "." in str(target) and not target.startswith("torch.")
        name = format_shell_command([target if is_importable else "nets.YourNet"])
        raise UserError(
            f"{path} holds a custom network, {target}, and loading a model never imports what it names. Add "
            f"--net {name}; for train, model=custom model._target_={name}; in Python, net= or for fit model="
        )
    try:
        # The run's seed reproduces any random values that a custom network keeps outside its state dict.
        with RngScope(checkpoint["config"]["seed"], has_user_code=bool(target)).activate():
            model = build_model(ModelSpec.from_dict(checkpoint["blueprint"]), factory)
            if not checkpoint["init_checksum"] and not isinstance(factory, nn.Module):
                register_initial_weights(model)
            model.load_state_dict(checkpoint["model"])
            probe_logits = compute_probe_logits(model) if target else None
    except UserError as error:
        raise UserError(f"{path} holds a model that this installation cannot build: {error}") from None
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        if not target:
            raise UserError(f"{path} holds weights that do not match the model that it describes") from None
        cause = " ".join(str(error).split()[6:30]) or get_first_line(error)  # after torch's generic first line
        raise UserError(f"{path} holds weights that do not match the provided network: {cause}") from None
    _check_probe_logits(path, probe_logits, checkpoint["trial"], get_import_path(factory), str(target))
    return TrainedModel(
        model=model.eval(),
        path=path,
        preset=checkpoint["choices"]["model"],
        provenance=DataProvenance.from_dict(checkpoint["data"]),
        temperature=checkpoint["temperature"],
        config=checkpoint["config"],
        overrides=checkpoint["overrides"],
    )


def _check_probe_logits(
    path: Path, actual: Tensor | None, expected: Tensor | None, name: str, stored_name: str
) -> None:
    """Reject another class that computes another function. If the class has the same name, only warn."""
    if actual is None or expected is None or not (actual - expected).norm() > PROBE_TOLERANCE * expected.norm():
        return
    message = f"{name} does not compute what {path}'s network, {stored_name}, did with these weights"
    if name.rpartition(".")[2] != stored_name.rpartition(".")[2]:
        raise UserError(message)
    print_warning(f"{message}. Its code may have changed")


def _resolve_model_file(path: Path) -> Path:
    if path.is_dir():
        if runs := list_runs_by_start_time(path):
            raise UserError(format_ambiguous_run_error(path, runs))
        directory = RunDirectory(path)
        if directory.best_checkpoint_path.exists():
            return directory.best_checkpoint_path
        if directory.last_checkpoint_path.exists():
            raise UserError(f"{path} has no best.pt: its run has not reached a validation yet")
        raise UserError(f"{path} has no best.pt: it is not a run directory")
    if not path.is_file():
        raise UserError(f"{path} does not exist. Pass a run directory, a checkpoint or a weights file")
    if path.suffix.lower() in UNSUPPORTED_MODEL_FORMATS:
        raise UserError(f"{path} {UNSUPPORTED_MODEL_FORMATS[path.suffix.lower()]}")
    return path


def _reject_factory(path: Path, factory: ModelFactory | None) -> None:
    if factory is not None:
        raise UserError(f"{path} holds a built-in model, which contradicts the provided network")


def _load_training_dataset(root: str | os.PathLike[str] | None) -> ImageDataset:
    if root is not None:
        with suppress(UserError):  # `root` may hold only test images
            return load_datasets(DataConfig("custom", root=str(root))).train
    return IdxDataset()
