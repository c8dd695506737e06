"""Process-like isolation for a command that runs inside the test process."""

import importlib
import logging
import os
import sys
import tempfile
import warnings
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import torch
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig

DEFAULT_IGNORED_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


@dataclass
class CapturedOutput:
    stdout: str = ""
    stderr: str = ""


@contextmanager
def capture_standard_streams(stdin=None):
    """Redirect the standard streams to files, and yield a `CapturedOutput` that is filled in on exit.

    The file descriptors are redirected too, which captures the output of C libraries and child processes.
    """
    output = CapturedOutput()
    with tempfile.TemporaryDirectory() as directory:
        stdin_path, stdout_path, stderr_path = (Path(directory, name) for name in ("stdin", "stdout", "stderr"))
        stdin_path.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin or b"")
        with (
            _redirect_stream("stdin", 0, stdin_path, "r"),
            _redirect_stream("stdout", 1, stdout_path, "a"),
            _redirect_stream("stderr", 2, stderr_path, "a", errors="backslashreplace"),
        ):
            yield output
        output.stdout = stdout_path.read_text(encoding="utf-8")
        output.stderr = stderr_path.read_text(encoding="utf-8")


@contextmanager
def isolate_interpreter_state(argv):
    """Give the block the global state of a new `python -m` process, and restore the test's state afterwards."""
    working_directory = Path.cwd()
    with ExitStack() as stack:
        stack.enter_context(chdir(working_directory))
        stack.enter_context(patch.dict(os.environ))
        stack.enter_context(patch.object(sys, "argv", list(argv)))
        stack.enter_context(_isolate_user_modules(working_directory))
        stack.enter_context(_use_default_warning_filters())
        stack.enter_context(_use_default_logging())
        stack.enter_context(patch.object(GlobalHydra.instance(), "hydra", None))
        stack.enter_context(patch.object(HydraConfig.instance(), "cfg", None))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        yield


@contextmanager
def _redirect_stream(name, descriptor, path, mode, errors=None):
    original_descriptor = os.dup(descriptor)
    try:
        with path.open(mode, encoding="utf-8", errors=errors) as file, patch.object(sys, name, file):
            os.dup2(file.fileno(), descriptor)
            yield
    finally:
        os.dup2(original_descriptor, descriptor)
        os.close(original_descriptor)


@contextmanager
def _isolate_user_modules(directory):
    """Make `directory` importable, and afterwards unload the modules that were imported from it."""
    loaded_names = set(sys.modules)
    importlib.invalidate_caches()
    try:
        with patch.object(sys, "path", [str(directory), *sys.path]):
            yield
    finally:
        for name in set(sys.modules) - loaded_names:
            if (directory / name.partition(".")[0]).is_dir() or (directory / f"{name}.py").is_file():
                del sys.modules[name]


@contextmanager
def _use_default_warning_filters():
    """Print warnings to stderr. pytest would record them, which hides them from assertions on stderr."""

    def print_warning(message, category, filename, line_number, file=None, line=None):
        sys.stderr.write(warnings.formatwarning(message, category, filename, line_number, line))

    with warnings.catch_warnings():
        warnings.resetwarnings()
        for category in DEFAULT_IGNORED_WARNINGS:
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", module="runpy")  # a test may have imported the command's module already
        warnings.showwarning = print_warning
        yield


@contextmanager
def _use_default_logging():
    """Remove pytest's log handlers for the block, and afterwards those that Hydra installed."""
    root_logger = logging.getLogger()
    original_level = root_logger.level
    with patch.object(root_logger, "handlers", []), patch.object(logging, "raiseExceptions", True):
        try:
            yield
        finally:
            root_logger.setLevel(original_level)
