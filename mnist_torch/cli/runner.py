"""The table of commands, and the exit codes and error printing that they share."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from mnist_torch.errors import UserError
from mnist_torch.utils.console import discard_output, print_error

# Each command is the top-level module of the same name.
COMMANDS = {
    "train": "train a model, or run a sweep",
    "evaluate": "evaluate a model, and report its errors",
    "predict": "classify the digits in images or tables",
    "draw": "draw digits on a local web page, and classify them",
    "compare": "rank runs, and plot their learning curves",
    "gradcheck": "check the manually derived gradients against autograd",
    "export": "export a model as ONNX, a torch.export program or NumPy weights",
    "completion": "set up tab completion in bash or zsh",
}
SIGNAL_EXIT_CODE_OFFSET = 128  # the shell's convention: 128 plus the signal number


def run_command(main: Callable[[], int | None], output_is_result: bool = True) -> NoReturn:
    """Call `main` and exit. A `UserError` or an `OSError` is printed as one line, with exit code 1.

    Args:
        main: Returns the exit code, or None for 0.
        output_is_result: Whether the command fails if stdout cannot be written.
    """
    if sys.stdout is None:  # the process was started with stdout closed
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        exit_code = main()
        if output_is_result:
            sys.stdout.flush()
    except BrokenPipeError:  # the reading process, such as `head`, has closed the pipe
        exit_code = 1
    except (UserError, OSError) as error:
        print_error(error)
        exit_code = 1
    except KeyboardInterrupt as interrupt:
        exit_code = SIGNAL_EXIT_CODE_OFFSET + getattr(interrupt, "signal_number", signal.SIGINT)
    try:
        sys.stdout.flush()
    except OSError:
        discard_output(sys.stdout)
    sys.exit(exit_code)


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable garbage collection while torch is imported, then exclude the imported objects from later collections.

    The import creates many permanent objects, and not scanning them saves 0.4 s.
    """
    is_first_import = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first_import:
            gc.freeze()
        gc.enable()
