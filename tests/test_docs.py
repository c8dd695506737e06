"""The documentation's examples, run against the built wheel in an empty directory, and its links.

Blocks marked `bash` or `python` are run. Blocks marked `sh` are slow, or need other files or programs.
"""

import inspect
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import mnist_torch
from tests.helpers.datasets import load_mnist_arrays
from tests.helpers.drawings import CONDITIONS
from tests.helpers.fork_server import ForkServer
from tests.helpers.processes import REPOSITORY, run_cli_process_ok

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]
CUSTOM_MODEL_PAGE = REPOSITORY / "docs/own-model.md"
EXPERIMENTS_PAGE = REPOSITORY / "docs/experiments.md"
PAGES_WITH_OWN_TEST = (CUSTOM_MODEL_PAGE, EXPERIMENTS_PAGE)
# These functions make bash print each command line after parsing it: one line each, with NUL after each argument.
PRINT_COMMAND_LINES = r"""
python() { printf '%s\0' python "$@"; echo; }
mnist-torch() { printf '%s\0' mnist-torch "$@"; echo; }
PATH=/dev/null  # any other program is an error
"""


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def parse_group_rows(markdown):
    """Return the mean validation accuracy, and the cells after it, for each group of five runs in a table."""
    rows = re.findall(r"\| (\S+) +\| 5 +\| ([\d.]+) ± [\d.]+ +\| (.*)", markdown)
    return {name: (float(accuracy), remaining_cells) for name, accuracy, remaining_cells in rows}


def run_command_ok(server, argv):
    result = server.run_command(argv)
    assert result.returncode == 0, f"{argv}\n{result.stderr}"
    return result.stdout


def run_shell_blocks(server, blocks):
    """Run each command of `blocks`, assert exit code 0, and return their combined stdout."""
    command_lines = subprocess.check_output(["bash", "-ec", PRINT_COMMAND_LINES + "".join(blocks)], text=True)
    return "".join(run_command_ok(server, line.split("\0")[:-1]) for line in command_lines.splitlines())


def run_python_blocks(server, blocks):
    return run_command_ok(server, ["python", "-c", "".join(blocks)])


EXAMPLE_PAGES = [
    page for page in PAGES if page not in PAGES_WITH_OWN_TEST and read_code_blocks(page, "(?:bash|python)")
]
LESSONS = read_code_blocks(REPOSITORY / "docs/lessons.md", "sh")


@pytest.fixture(scope="module")
def wheel_server(installed_wheel):
    server = ForkServer(installed_wheel)
    yield server
    server.close()


@pytest.mark.slow
def test_fork_server_imports_wheel_and_reports_failures(wheel_server, installed_wheel):
    output = run_python_blocks(wheel_server, ["import mnist_torch; print(mnist_torch.__file__)"])
    assert output.startswith(str(installed_wheel))
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        run_python_blocks(wheel_server, ["1 / 0"])
    with pytest.raises(AssertionError, match="is not a command"):
        run_shell_blocks(wheel_server, ["mnist-torch --help &&\n  mnist-torch unknown"])


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.stem)
def test_page_examples_from_wheel_succeed(page, wheel_server, tmp_path):
    _, _, test_images, _ = load_mnist_arrays()
    (tmp_path / "seven.jpg").write_bytes(CONDITIONS["shadow"](test_images[0], np.random.default_rng(0)))
    shutil.copy(REPOSITORY / "mnist_torch/data/mnist/train-images-idx3-ubyte.gz", tmp_path)
    run_shell_blocks(wheel_server, read_code_blocks(page, "bash"))
    run_python_blocks(wheel_server, read_code_blocks(page, "python"))


@pytest.mark.slow
def test_custom_model_examples_from_wheel_print_documented_results(wheel_server, tmp_path):
    python_blocks = read_code_blocks(CUSTOM_MODEL_PAGE, "python")
    [experiment_config] = read_code_blocks(CUSTOM_MODEL_PAGE, "yaml")
    (tmp_path / "nets.py").write_text(python_blocks[0])
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/lenet.yaml").write_text(experiment_config)

    output = run_python_blocks(wheel_server, python_blocks)
    assert set(re.findall(r"^model=(\w+).* 5  ", output, re.MULTILINE)) == {"mlp", "LeNet", "Transformer"}
    assert "Welch's t-test" in output
    assert output.endswith("[7 2 1]\n")

    output = run_shell_blocks(wheel_server, read_code_blocks(CUSTOM_MODEL_PAGE, "bash"))
    accuracies = re.findall(r"^(?:test )?accuracy ([\d.]+)%", output, re.MULTILINE)
    trained_accuracy, evaluated_accuracy, fine_tuned_accuracy = map(float, accuracies)
    assert 94 < trained_accuracy == evaluated_accuracy < fine_tuned_accuracy + 0.5


@pytest.mark.slow
def test_experiments_page_from_wheel_prints_documented_table(wheel_server):
    output = run_python_blocks(wheel_server, read_code_blocks(EXPERIMENTS_PAGE, "python"))
    actual_rows = parse_group_rows(output)
    expected_rows = parse_group_rows(EXPERIMENTS_PAGE.read_text())
    assert actual_rows.keys() == expected_rows.keys() == {"baseline", "mixup", "one-cycle", "L1"}
    for name, (accuracy, remaining_cells) in actual_rows.items():
        assert accuracy == pytest.approx(expected_rows[name][0], abs=1)  # rounding differs between CPUs
        assert name == "baseline" or re.match(r"[+-][\d.]+ \[[+-][\d.]+, [+-][\d.]+\] +\| [\d<]", remaining_cells)
    assert len({accuracy for accuracy, _ in actual_rows.values()}) > 1
    assert "paired t-test over 5 seeds" in output


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.split()[-1])
def test_lesson_with_short_training_plots_figure_of_documented_size(lesson, wheel_server, tmp_path):
    run_shell_blocks(wheel_server, [re.sub(r"epochs=\d+", "epochs=0.05", lesson)])
    file_name = lesson.split()[-1]
    # The height depends on the type of plot and on the number of groups.
    assert Image.open(tmp_path / file_name).size == Image.open(REPOSITORY / "docs/lessons" / file_name).size


@pytest.mark.slow
def test_wheel_in_new_process_contains_all_files_and_trains(installed_wheel):
    actual_files = [*installed_wheel.rglob("*.py"), *installed_wheel.rglob("*.yaml")]
    expected_files = [*REPOSITORY.glob("mnist_torch/**/*.py"), *REPOSITORY.glob("configs/**/*.yaml")]
    assert len(actual_files) == len(expected_files)
    output = run_cli_process_ok("train", "experiment=tutorial", "trainer.device=cpu", package_root=installed_wheel)
    assert "test accuracy 90.24%" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_links_resolve_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), link
        if anchor:
            assert anchor in list_anchors(target), link
        if target.suffix == ".png":
            Image.open(target).verify()


@pytest.mark.parametrize("name", [name for name in mnist_torch.__all__ if name not in ("UserError", "StopTraining")])
def test_api_reference_signature_matches_code(name):
    signature = inspect.signature(getattr(mnist_torch, name))
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    expected = f"{name}{inspect.Signature(parameters)}\n".replace("'", '"')
    assert expected in read_code_blocks(REPOSITORY / "docs/api.md", "text")
