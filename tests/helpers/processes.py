"""Running the commands: in this process, which is fast, or in a subprocess when the process itself is under test."""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

from tests.helpers.isolation import capture_standard_streams, isolate_interpreter_state

REPOSITORY = Path(__file__).parents[2]
PAUSE_HOOK_DIRECTORY = Path(__file__).parent / "pause_hook"
PAUSED_MARKER = "paused"  # these two files are in the working directory; see pause_hook/sitecustomize.py
RESUMED_MARKER = "resumed"
PROCESS_TIMEOUT_SECONDS = 240
CONDITION_TIMEOUT_SECONDS = 120


def run_cli(command, *arguments, stdin=None):
    """Run `python -m mnist_torch.COMMAND ARGUMENTS` in this process.

    Args:
        command: The module's name. "__main__" is `python -m mnist_torch`.
        *arguments: The command-line arguments, which are converted to strings.
        stdin: The text or bytes on standard input.

    Returns:
        A `subprocess.CompletedProcess`. An exception for which a real process would print a traceback propagates.
    """
    module_name = f"mnist_torch.{command}"
    argv = [module_name, *map(str, arguments)]
    with capture_standard_streams(stdin) as output, isolate_interpreter_state(argv):
        exit_code = _run_main_module(module_name)
    return subprocess.CompletedProcess(argv, exit_code, output.stdout, output.stderr)


def run_cli_ok(command, *arguments, **options):
    """Call `run_cli`, assert exit code 0 and return stdout."""
    return _get_successful_output(run_cli(command, *arguments, **options))


def get_error_line(result):
    """Assert that a command exited with code 1 and one line on stderr, and return that line."""
    assert result.returncode == 1, result
    lines = result.stderr.splitlines()
    assert len(lines) == 1, result.stderr
    return lines[0]


def run_cli_process(command, *arguments, **options):
    """Run a command in a subprocess, with the options of `start_cli_process`, and return its `CompletedProcess`."""
    return wait_for_process(start_cli_process(command, *arguments, **options))


def run_cli_process_ok(command, *arguments, **options):
    """Call `run_cli_process`, assert exit code 0 and return stdout."""
    return _get_successful_output(run_cli_process(command, *arguments, **options))


def start_cli_process(command, *arguments, package_root=REPOSITORY, pause_at_step=None, **popen_options):
    """Start `python -m mnist_torch.COMMAND ARGUMENTS` with piped output. See `build_environment`."""
    return subprocess.Popen(
        [sys.executable, "-m", f"mnist_torch.{command}", *map(str, arguments)],
        env=build_environment(package_root, pause_at_step),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **popen_options,
    )


def wait_for_process(process):
    stdout, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def build_environment(package_root=REPOSITORY, pause_at_step=None):
    """Return the environment of a subprocess that imports `mnist_torch` from `package_root`.

    With `pause_at_step`, its run pauses after that many steps until `signal_when_paused` is called.
    """
    environment = dict(os.environ)
    search_paths = [str(package_root)]
    if environment.get("PYTHONPATH"):  # it may provide the dependencies
        search_paths.append(environment["PYTHONPATH"])
    if pause_at_step is not None:
        Path(PAUSED_MARKER).unlink(missing_ok=True)
        Path(RESUMED_MARKER).unlink(missing_ok=True)
        search_paths.insert(0, str(PAUSE_HOOK_DIRECTORY))
        environment["PAUSE_AT_STEP"] = str(pause_at_step)
    environment["PYTHONPATH"] = os.pathsep.join(search_paths)
    return environment


def signal_when_paused(process, signal_number):
    """Wait until the run reaches `pause_at_step`, send it the signal, and let it continue."""
    wait_until(Path(PAUSED_MARKER).exists, process)
    process.send_signal(signal_number)
    Path(RESUMED_MARKER).touch()


def wait_until(condition, process=None):
    """Poll `condition` until it is true. Fail on timeout, or if `process` exits first."""
    deadline = time.monotonic() + CONDITION_TIMEOUT_SECONDS
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, f"timed out after {CONDITION_TIMEOUT_SECONDS} s"
        time.sleep(0.002)


def _run_main_module(module_name):
    """Return the exit code, converted from `SystemExit` as the interpreter converts it."""
    try:
        runpy.run_module(module_name, run_name="__main__", alter_sys=True)
    except SystemExit as system_exit:
        if isinstance(system_exit.code, int | None):
            return system_exit.code or 0
        print(system_exit.code, file=sys.stderr)
        return 1
    return 0


def _get_successful_output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout
