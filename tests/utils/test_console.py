import sys

from mnist_torch.utils.console import format_shell_command


def test_format_shell_command_on_windows_uses_double_quotes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        command = format_shell_command(["train", r"resume=C:\my runs\1"])
    assert command == r'train "resume=C:\my runs\1"'
