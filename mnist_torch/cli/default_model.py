"""The model of `predict` and `draw` without a MODEL argument: a `model=cnn` run, trained once into the user's cache."""

import argparse
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mnist_torch.cli.arguments import load_model_argument, reject_options
from mnist_torch.cli.runner import suspend_gc
from mnist_torch.errors import UserError, WriteError
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.paths import expand_user_path

if TYPE_CHECKING:
    from mnist_torch.inference.trained_model import TrainedModel
    from mnist_torch.runs.directory import RunDirectory

# On the CPU, so that the weights do not depend on the GPU, and a GPU that is full or in use is no obstacle.
TRAINING_OVERRIDES = ("model=cnn", "trainer.device=cpu")
RUN_DIRECTORY_NAME = "cnn-1"  # increment the number when the preset changes, so that cached runs are replaced
MODEL_OPTIONS = ("net", "normalize", "activation", "ensemble")
WEIGHTS_SUFFIXES = (".pt", ".pth", ".pkl", ".npz")


def separate_model_from_paths(arguments: argparse.Namespace) -> None:
    """Resolve `[MODEL] PATH ...`, of which argparse assigns the first to `model` whenever there are several.

    Args:
        arguments: Has `model` and `paths`, which are modified. `model` is None afterwards if none was passed.

    Raises:
        UserError: If there is a MODEL but no PATH, or if there is no MODEL and no PATH exists.
    """
    if arguments.model is None:
        [path] = arguments.paths
        if path.suffix.lower() != ".npz" and _is_model(path):  # a lone .npz is a file of images
            raise UserError(f"PATH: expected an image, a directory or a table after the model {path}, got none.")
    else:
        first_path = expand_user_path(arguments.model, "MODEL")
        if not _is_input(first_path):
            return
        arguments.model, arguments.paths = None, [first_path, *arguments.paths]
    if not any(path.exists() for path in arguments.paths):  # a misspelled path must not start the training
        raise UserError(f"PATH: expected an existing file or directory, got {arguments.paths[0]}")


def load_model_or_default(arguments: argparse.Namespace) -> "TrainedModel":
    """Load the model that the arguments of `build_model_parser` describe, or the default model if there is no MODEL.

    Raises:
        UserError: If the model cannot be loaded or trained, or an option that describes MODEL is set without it.
    """
    if arguments.model is not None:
        return load_model_argument(arguments)
    reject_options({name: getattr(arguments, name) or None for name in MODEL_OPTIONS}, "without MODEL")
    with suspend_gc():
        from mnist_torch.inference.loading import load_model

    directory = get_default_run_directory()
    trained_model = None
    if _is_finished(directory):
        with suppress(UserError):  # a damaged file is handled under the lock
            trained_model = load_model(directory.path)
    if trained_model is None:
        with _acquire_cache_lock(directory.path):
            trained_model = _train_unless_cached(directory)
    return trained_model.to(arguments.device)


def get_default_run_directory() -> "RunDirectory":
    """Return the default model's run directory in the user's cache, which need not exist yet."""
    from platformdirs import user_cache_path

    from mnist_torch.runs.directory import RunDirectory

    return RunDirectory(user_cache_path("mnist_torch") / "models" / RUN_DIRECTORY_NAME)


def _is_model(path: Path) -> bool:
    """Return whether `path` is a run directory, or is named as a weights file."""
    from mnist_torch.runs.directory import RunDirectory

    return RunDirectory(path).has_run() if path.is_dir() else path.suffix.lower() in WEIGHTS_SUFFIXES


def _is_input(path: Path) -> bool:
    """Return whether `path` is verifiably an input. Anything else is a MODEL, so that a typo in one is an error."""
    from mnist_torch.runs.listing import list_runs_by_start_time

    if _is_model(path) or list_runs_by_start_time(path):  # a sweep's directory may also contain plots
        return False
    with suspend_gc():
        from mnist_torch.data.ingest.file_names import detect_format
        from mnist_torch.imaging.io import IMAGE_SUFFIXES, list_image_files

    if path.is_dir():
        return bool(list_image_files(path))
    is_archive = path.suffix.lower() == ".zip"  # torch.save also writes zip archives
    return path.suffix.lower() in IMAGE_SUFFIXES or (detect_format(path) is not None and not is_archive)


def _is_finished(directory: "RunDirectory") -> bool:
    return directory.metrics_path.exists()


@contextmanager
def _acquire_cache_lock(run_path: Path) -> Iterator[None]:
    """Wait for any other process that is training the model. The operating system releases a killed process's lock."""
    from filelock import FileLock, Timeout

    lock = FileLock(run_path.with_suffix(".lock"))
    try:
        run_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            acquired_lock = lock.acquire(blocking=False)
        except Timeout:
            print_warning(f"waiting for another process, which is training the default model in {run_path}")
            acquired_lock = lock.acquire()
    except OSError as error:
        raise UserError(
            f"cannot write the default model to {run_path}: {error.strerror}. Pass a MODEL, which `train` creates."
        ) from None
    with acquired_lock:
        yield


def _train_unless_cached(directory: "RunDirectory") -> "TrainedModel":
    """Return the cached model, after finishing an interrupted run or replacing a damaged one. Requires the lock."""
    from mnist_torch.inference.loading import load_model

    if directory.path.exists():
        try:
            return load_model(directory.path) if _is_finished(directory) else _train_model(directory)
        except WriteError:
            raise
        except UserError as error:
            print_warning(f"discarding the cached default model: {error}")
            shutil.rmtree(directory.path)
    return _train_model(directory)


def _train_model(directory: "RunDirectory") -> "TrainedModel":
    with suspend_gc():
        from mnist_torch.api import fit
        from mnist_torch.inference.loading import load_model

    print_warning(f"no MODEL was passed, so the default model is trained once, into {directory.path}")
    # Stdout holds only the command's result. The progress bar appears if stderr is a terminal.
    with redirect_stdout(sys.stderr):
        fit([*TRAINING_OVERRIDES, "resume=auto", f"hydra.run.dir={directory.path}"])
    return load_model(directory.path)  # as every later command does, so that the first one's output is the same
