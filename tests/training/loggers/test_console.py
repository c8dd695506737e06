import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from tests.helpers.processes import build_environment


@pytest.mark.slow
def test_console_logger_on_a_terminal_shows_a_progress_bar(small_dataset_overrides):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    arguments = [sys.executable, "-m", "mnist_torch.train", *small_dataset_overrides, "trainer.epochs=1"]
    output = b""
    with subprocess.Popen(arguments, stdout=terminal, env=build_environment()):
        os.close(terminal)
        with suppress(OSError):  # Linux raises EIO when the other end closes
            while chunk := os.read(reader, 4096):
                output += chunk
    os.close(reader)
    assert b"0%|" in output
    assert b"test accuracy" in output


def test_console_logger_completed_epochs_print_as_integers(run_fit, capsys):
    run_fit("trainer.epochs=2.5", "trainer.batch_size=200")
    assert re.findall(r"^epoch +(\S+)", capsys.readouterr().out, re.MULTILINE) == ["1", "2", "2.67"]
    run_fit("trainer.epochs=1")
    assert " epochs=1 " in capsys.readouterr().out


def test_console_logger_adjusted_setting_is_printed_with_its_reason(run_fit, capsys):
    run_fit("trainer.epochs=1")
    assert re.search(r"^adjusted +trainer.min_steps: 300 -> 0 \(.+\)$", capsys.readouterr().out, re.MULTILINE)


def test_console_logger_quiet_prints_nothing(run_fit, capsys):
    run_fit("trainer.epochs=1", quiet=True)
    assert capsys.readouterr().out == ""
