"""Figures replace only earlier figures, and `~` in their paths is the home directory."""

from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image

from mnist_torch.visualization.output_files import FIGURE_SUFFIXES, is_signed_figure, save_figure
from tests.helpers.processes import get_error_line, run_cli, run_cli_ok


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.mark.parametrize("suffix", FIGURE_SUFFIXES)
def test_is_signed_figure_accepts_only_files_of_save_figure(suffix):
    own_path, user_path = Path(f"own{suffix}"), Path(f"user{suffix}")
    save_figure(Figure(figsize=(1, 1)), own_path)
    Figure(figsize=(1, 1)).savefig(user_path)
    assert (is_signed_figure(own_path), is_signed_figure(user_path)) == (True, False)


@pytest.mark.parametrize("option", ["--plot", "--gradients"])
def test_compare_figure_over_user_file_fails_and_keeps_it(softmax_run, option):
    Image.new("L", (1, 1)).save("photo.png")
    content = Path("photo.png").read_bytes()
    assert f"{option}: expected a new file" in get_error_line(
        run_cli("compare", softmax_run.folder, option, "photo.png")
    )
    assert Path("photo.png").read_bytes() == content


@pytest.mark.slow
def test_compare_plot_in_home_directory_replaces_earlier_figure(softmax_run, home_directory):
    save_figure(Image.new("L", (1, 1)), home_directory / "plot.png")
    run_cli_ok("compare", softmax_run.folder, "--plot=~/plot.png")
    with Image.open(home_directory / "plot.png") as image:
        assert image.width > 1
    assert not Path("~").exists()


def test_compare_plot_under_unknown_user_fails(softmax_run):
    result = run_cli("compare", softmax_run.folder, "--plot=~no_such_user/plot.png")
    assert "~no_such_user" in get_error_line(result)


@pytest.mark.parametrize("name", ["curves.png", "wrong_labels.csv"])
def test_report_over_user_file_fails_and_writes_nothing(softmax_run, tmp_path, name):
    (tmp_path / name).write_text("user content")
    result = run_cli("evaluate", softmax_run.folder, "--split=train", "--report", ".")
    assert f"got the existing {name}" in get_error_line(result)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "user content")]


@pytest.mark.slow
def test_report_in_home_directory_replaces_earlier_report(softmax_run, home_directory):
    for _ in range(2):
        run_cli_ok("evaluate", softmax_run.folder, "--split=train", "--report=~/report")
    assert len(list((home_directory / "report").iterdir())) == 6
