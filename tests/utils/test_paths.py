from pathlib import Path

import pytest

from mnist_torch.utils.paths import expand_user_path
from tests.helpers.processes import get_error_line, run_cli

UNKNOWN_USER_PATH = "~no-such-user/x"


def test_expand_user_path_tilde_is_home_directory():
    assert expand_user_path("~/x") == Path.home() / "x"


def test_expand_user_path_existing_literal_name_is_kept():
    Path("~scan.png").touch()
    assert expand_user_path("~scan.png") == Path("~scan.png")


@pytest.mark.parametrize("option", ["data.root", "init", "resume", "hydra.run.dir", "--config-dir"])
def test_train_unknown_user_in_path_names_option(option):
    error_line = get_error_line(run_cli("train", f"{option}={UNKNOWN_USER_PATH}"))
    assert error_line.startswith(f"error: {option}: expected an existing user after ~")
