"""docs/tutorial.ipynb, executed in a new Jupyter kernel that imports the built wheel."""

import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers.processes import PROCESS_TIMEOUT_SECONDS, REPOSITORY

NOTEBOOK_PATH = REPOSITORY / "docs/tutorial.ipynb"
MAX_NOTEBOOK_BYTES = 300_000
PLOT_METHOD_NAMES = ("plot_curves", "plot_confusion_matrix", "plot_errors", "plot_weights")


def read_notebook():
    return nbformat.read(NOTEBOOK_PATH, as_version=4)


def list_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def count_outputs(cell, mime_type):
    return sum(mime_type in output.get("data", {}) for output in cell.outputs)


def get_output_text(cell):
    return "".join(output.get("text") or output.data["text/plain"] for output in cell.outputs)


@pytest.mark.slow
def test_notebook_in_new_kernel_prints_documented_results_and_shows_each_figure_once(softmax_run, installed_wheel):
    notebook = read_notebook()
    tutorial_cells = list_code_cells(notebook)
    # The tutorial imports pyplot, which changes how figures are displayed. These cells run before that import.
    sources = [
        f"import sys, mnist_torch; loaded = mnist_torch.load_model({str(softmax_run.folder)!r})",
        *(f"loaded.{name}()" for name in PLOT_METHOD_NAMES),
        "assert 'matplotlib.pyplot' not in sys.modules",
    ]
    notebook.cells[:0] = map(nbformat.v4.new_code_cell, sources)
    client = NotebookClient(notebook, timeout=PROCESS_TIMEOUT_SECONDS)
    client.execute(env=os.environ | {"PYTHONPATH": str(installed_wheel)})

    for cell in list_code_cells(notebook):
        assert count_outputs(cell, "image/png") == len(re.findall(r"\.plot_|plt\.subplots", cell.source)), cell.source
        assert not [output for output in cell.outputs if output.get("name") == "stderr"], cell.source

    check_cells = [cell for cell in tutorial_cells if "check_gradients(" in cell.source]
    fit_cells = [cell for cell in tutorial_cells if "fit(" in cell.source]
    assert [count_outputs(cell, "text/html") for cell in check_cells + fit_cells] == [1] * 5
    assert [get_output_text(cell).count("DISAGREES") for cell in check_cells] == [1, 0, 0]
    assert "b1: the gradient is zero" in get_output_text(check_cells[0])

    text = "\n".join(map(get_output_text, tutorial_cells))
    assert re.search(r"identity: +90.24%\nmatrix of ones: +90.04%", text)
    softmax_accuracy, mlp_accuracy = map(float, re.findall(r"test accuracy +([\d.]+)%", text))
    assert softmax_accuracy == 90.24
    assert mlp_accuracy > 97.5
    assert float(re.search(r"largest difference: (\S+)", text)[1]) < 1e-3


def test_notebook_file_is_valid_and_small_with_existing_links_and_no_magic():
    notebook = read_notebook()
    nbformat.validate(notebook)
    assert NOTEBOOK_PATH.stat().st_size < MAX_NOTEBOOK_BYTES
    source = "\n".join(cell.source for cell in notebook.cells)
    assert "%matplotlib" not in source
    for relative_path in re.findall(r"\]\(([^)#]+)", source):
        assert (NOTEBOOK_PATH.parent / relative_path).exists(), relative_path
