"""Files in a run directory that belong to the user, or that another program has open, as on Windows."""

from pathlib import Path

import pytest

from mnist_torch import UserError
from mnist_torch.runs.directory import RunDirectory


def raise_file_in_use(*_, **__):
    raise PermissionError(13, "in use")


@pytest.mark.parametrize("diverges", [False, True])
def test_fit_preserves_user_files_in_run_directory(run_fit, tmp_path, diverges):
    (tmp_path / "run").mkdir()
    user_files = [tmp_path / "run/error.txt", tmp_path / "run/.lock"]
    for path in user_files:
        path.write_text("user content")
    overrides = ["hydra.run.dir=run", "trainer.epochs=1"]
    if diverges:
        with pytest.raises(UserError):
            run_fit(*overrides, "optimizer.lr=1e39")
    else:
        run_fit(*overrides, "optimizer.lr=0.1")
    assert [path.read_text() for path in user_files] == ["user content"] * 2


def test_lock_undeletable_file_does_not_mask_error(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", raise_file_in_use)
        with pytest.raises(UserError, match="the cause"), RunDirectory(tmp_path / "run").acquire_lock(is_new_run=True):
            raise UserError("the cause")


def test_fit_temporarily_open_file_is_retried(run_fit, monkeypatch):
    original_replace = Path.replace
    failures = iter([True, True])

    def replace_after_two_failures(source, target):
        if next(failures, False):
            raise_file_in_use()
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_after_two_failures)
    assert run_fit("trainer.epochs=1").steps == 2


def test_fit_permanently_open_history_warns_and_continues(run_fit, monkeypatch, capsys):
    original_replace = Path.replace

    def replace_unless_history(source, target):
        if target.name == "history.csv" and target.exists():
            raise_file_in_use()
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_history)
    monkeypatch.setattr("mnist_torch.utils.files.REPLACE_ATTEMPT_COUNT", 1)
    monkeypatch.setattr("mnist_torch.checkpoint.manager.MIN_TRAIN_TO_SAVE_TIME_RATIO", 0)
    assert len(run_fit("trainer.epochs=3").history) == 3
    assert "history.csv: in use" in capsys.readouterr().err
