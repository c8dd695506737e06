"""Run Python command lines in forks of an interpreter that has already imported the dependencies.

Each command is a separate process and imports `mnist_torch` itself, but does not spend seconds on importing torch.
This file is both the client, `ForkServer`, and the server's script.
"""

import compileall
import gc
import importlib
import importlib.metadata
import json
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
import types
from pathlib import Path

PRELOADED_MODULES = [
    "torch",
    "torch._dynamo",
    "torch.utils.tensorboard",
    "torchvision",
    "hydra",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "scipy.ndimage",
    "scipy.stats",
    "tensorboard.backend.event_processing.event_accumulator",
]


class ForkServer:
    """The client of a server process whose forks import `mnist_torch` from `package_root`."""

    def __init__(self, package_root):
        compileall.compile_dir(package_root, quiet=1)  # as pip does; otherwise each fork may compile the package
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],  # -P keeps this directory off sys.path
            env=os.environ | {"PYTHONPATH": str(package_root)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run_command(self, argv):
        """Run `argv` with the caller's working directory and environment, and return a `CompletedProcess`.

        `argv` is `python -c CODE`, `python -m MODULE ...`, or a console script of the package with its arguments.
        """
        with tempfile.TemporaryDirectory() as directory:
            stdout_path, stderr_path = Path(directory, "stdout"), Path(directory, "stderr")
            request = {
                "argv": argv,
                "working_directory": str(Path.cwd()),
                "environment": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
                "stream_paths": [os.devnull, str(stdout_path), str(stderr_path)],
            }
            print(json.dumps(request), file=self._process.stdin, flush=True)
            exit_code = int(self._process.stdout.readline())
            return subprocess.CompletedProcess(argv, exit_code, stdout_path.read_text(), stderr_path.read_text())

    def close(self):
        self._process.communicate()


def serve_requests():
    """Read one JSON request per line of stdin, run it in a fork, and print its exit code."""
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    gc.freeze()  # a collection in a fork would otherwise copy the pages of all these objects
    for line in sys.stdin:
        process_id = os.fork()
        if process_id == 0:
            os._exit(_run_request(**json.loads(line)))
        _, status = os.waitpid(process_id, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


def _run_request(argv, working_directory, environment, stream_paths):
    """Return the exit code that the interpreter would return."""
    for descriptor, path in enumerate(stream_paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(working_directory)
    os.environ.update(environment)
    sys.path.insert(0, working_directory)
    try:
        _execute_command(argv)
    except SystemExit as system_exit:
        if isinstance(system_exit.code, int | None):
            return system_exit.code or 0
        print(system_exit.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def _execute_command(argv):
    match argv:
        case ["python", "-c", code]:
            sys.argv = ["-c"]
            main_module = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(code, vars(main_module))
        case ["python", "-m", module_name, *arguments]:
            sys.argv = [module_name, *arguments]
            runpy.run_module(module_name, run_name="__main__", alter_sys=True)
        case [script_name, *_]:
            sys.argv = argv
            entry_point = importlib.metadata.distribution("mnist-torch").entry_points[script_name]
            sys.exit(entry_point.load()())


if __name__ == "__main__":
    serve_requests()
    os._exit(0)  # finalization would report the frozen objects as leaks
