"""The `predict` command."""

import json
import struct
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

from mnist_torch import classify, fit
from mnist_torch.imaging import parallel
from mnist_torch.inference.trained_model import TrainedModel
from tests.helpers.datasets import load_mnist_arrays
from tests.helpers.drawings import BLANK_CONDITIONS, CONDITIONS
from tests.helpers.processes import get_error_line, run_cli, run_cli_ok
from tests.helpers.runs import interrupt_at_step


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "seven.png"
    Image.fromarray(load_mnist_arrays()[2][0]).save(path)
    return path


def encode_png_header(side):
    """Return the start of a PNG that declares `side` x `side` pixels."""
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


def test_predict_invalid_files_are_reported_and_skipped(cnn_run):
    photo = CONDITIONS["shadow"](load_mnist_arrays()[2][0], np.random.default_rng(0))
    files = {
        "a\x1b[31m\n{0}.JPG": photo,
        "b.png": b"text",
        "c.jpg": photo[:3000],
        "d.png": encode_png_header(20000),
        "e.jpg": BLANK_CONDITIONS["paper"](np.random.default_rng(0)),
        "._e.jpg": b"",  # ignored
        "notes.txt": b"",  # ignored
    }
    Path("images").mkdir()
    for name, content in files.items():
        Path("images", name).write_bytes(content)

    result = run_cli("predict", cnn_run.folder, "images", "missing.png", "--json", "--preview", "preview.png")
    assert result.returncode == 1
    prediction, *failures = json.loads(result.stdout)
    assert (prediction["path"], prediction["label"]) == ("images/a\x1b[31m\n{0}.JPG", "7")
    expected_causes = ["not one of", "truncated", "limit is 256 megapixels", "no digit found", "No such file"]
    for failure, expected_cause in zip(failures, expected_causes, strict=True):
        assert expected_cause in failure["error"]
        assert failure["path"] in result.stderr
    assert Image.open("preview.png").width > 400

    # The text output escapes control characters, and an earlier preview may be overwritten.
    [line] = run_cli_ok("predict", cnn_run.folder, prediction["path"], "--preview", "preview.png").splitlines()
    assert line.startswith(r"images/a\x1b[31m\n{0}.JPG: 7 (")
    assert "runner-up" in line


def test_predict_preview_path_of_other_image_is_not_overwritten(softmax_run, image_path):
    original_content = image_path.read_bytes()
    Path("input.png").write_bytes(original_content)
    result = run_cli("predict", softmax_run.folder, "input.png", "--preview", image_path)
    assert "would replace" in get_error_line(result)
    assert image_path.read_bytes() == original_content


@pytest.mark.slow
def test_predict_last_checkpoint_of_finished_run_is_calibrated(run_fit, image_path):
    degraded_run = fit([f"init={run_fit().folder}", "optimizer.lr=30", "trainer.epochs=1"])
    assert degraded_run.best_step == 0
    assert run_cli("predict", degraded_run.folder / "last.pt", image_path).stderr == ""


def test_predict_last_checkpoint_of_interrupted_run_warns_of_missing_temperature(run_fit, image_path, monkeypatch):
    interrupt_at_step(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        run_fit()
    assert "this checkpoint has no temperature" in run_cli("predict", "run0/last.pt", image_path).stderr


def test_predict_run_without_validation_warns_of_missing_validation(run_fit, image_path):
    run = run_fit("data.val_size=0", "trainer.epochs=1")
    assert "no validation set" in run_cli("predict", run.folder, image_path).stderr


def test_predict_preview_path_with_tilde_is_expanded(softmax_run, image_path, monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    run_cli_ok("predict", softmax_run.folder, image_path, "--preview=~/preview.png")
    assert (tmp_path / "home/preview.png").exists()
    assert not Path("~").exists()


@pytest.mark.parametrize("option", ["--label=first", "--size=28,28", "--pixel-range=0,255"])
def test_predict_reader_option_without_table_is_rejected(softmax_run, image_path, option):
    assert option.split("=")[0] in get_error_line(run_cli("predict", softmax_run.folder, image_path, option))


def test_predict_table_with_id_column_writes_its_ids(cnn_run):
    rows = [[row_id, *image.ravel()] for row_id, image in zip([7, 3, 0], load_mnist_arrays()[2], strict=False)]
    header = ",".join(["id", *(f"pixel{index}" for index in range(784))])
    np.savetxt("test.csv", rows, "%d", ",", header=header, comments="")
    run_cli_ok("predict", cnn_run.folder, "test.csv", "--csv", "submission.csv")
    assert Path("submission.csv").read_text().split() == ["id,Label", "7,7", "3,2", "0,1"]


def test_predict_directory_batches_model_calls_and_matches_classify(cnn_run, trained_cnn):
    rng = np.random.default_rng(0)
    photos = [CONDITIONS["grey paper"](image, rng) for image in load_mnist_arrays()[2][:20]]
    expected = [classify(trained_cnn, photo).label for photo in photos]
    Path("images").mkdir()
    for index, photo in enumerate(photos):
        Path("images", f"{index:02}.jpg").write_bytes(photo)

    method = TrainedModel.compute_upright_probabilities
    with patch.object(TrainedModel, method.__name__, autospec=True, side_effect=method) as spy:
        records = json.loads(run_cli_ok("predict", cnn_run.folder, "images", "--json"))
    assert [record["label"] for record in records] == expected
    assert 1 <= spy.call_count <= 5


@pytest.mark.slow
def test_predict_in_worker_processes_matches_threads(cnn_run, monkeypatch):
    rng = np.random.default_rng(0)
    Path("images").mkdir()
    Path("images/blank.jpg").write_bytes(BLANK_CONDITIONS["paper"](rng))
    Path("images/text.jpg").write_bytes(b"text")
    Path("images/number.jpg").write_bytes(CONDITIONS["ruled lines"]([list(load_mnist_arrays()[2][:3])], rng))
    command = ["predict", cnn_run.folder, "images", "--json", "--preview", "preview.png"]
    expected, expected_preview = run_cli(*command), Path("preview.png").read_bytes()

    monkeypatch.setattr(parallel, "MIN_ITEMS_PER_PROCESS", 1)
    monkeypatch.setattr(parallel, "_count_cpus", lambda: 2)
    monkeypatch.delattr(parallel, "ThreadPoolExecutor")
    actual = run_cli(*command)
    assert [record.get("label") for record in json.loads(actual.stdout)] == [None, "721", None]
    assert (actual.stdout, actual.stderr) == (expected.stdout, expected.stderr)
    assert Path("preview.png").read_bytes() == expected_preview


def test_predict_without_model_uses_default_model(trained_cnn, image_path):
    with patch("mnist_torch.cli.default_model.load_model_or_default", return_value=trained_cnn) as load:
        assert ": 7 (" in run_cli_ok("predict", image_path, "--force", image_path)
    assert load.call_args.args[0].model is None
