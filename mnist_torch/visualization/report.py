"""The files of `evaluate --report`."""

from pathlib import Path
from typing import Any

from mnist_torch.data.ingest.pipeline import SPLIT_TITLES
from mnist_torch.inference.evaluation import EvaluationResult
from mnist_torch.utils.console import print_warning
from mnist_torch.utils.files import encode_csv, write_atomically
from mnist_torch.utils.paths import expand_user_path
from mnist_torch.visualization.curves import plot_learning_curves
from mnist_torch.visualization.image_grids import draw_confusion_matrix, draw_errors, draw_first_layer
from mnist_torch.visualization.label_errors import LabelError, draw_label_errors, find_label_errors
from mnist_torch.visualization.output_files import check_replaceable, is_signed_figure, save_figure

LABEL_ERROR_COLUMNS = list(LabelError.__annotations__)


def write_report(evaluation: EvaluationResult, directory: Path) -> dict[str, Any]:
    """Write the figures into `directory`, and return the keys that this adds to `evaluate --json`.

    Raises:
        UserError: Before any file is written, if one would replace a file that is not from an earlier report.
    """
    directory = expand_user_path(directory, "--report")
    model, result = evaluation.trained_model, evaluation.result
    images, history = evaluation.images, model.read_history()
    label_errors = find_label_errors(evaluation) if evaluation.split == "train" else []
    optional_figures = {
        "confusion.png": draw_confusion_matrix(result, model.classes),
        "mistakes.png": draw_errors(images, result, model.classes, model.temperature, SPLIT_TITLES[evaluation.split]),
        "weights.png": draw_first_layer(model.model) if model.path.is_file() else None,  # an ensemble has no one layer
        "wrong_labels.png": draw_label_errors(label_errors, evaluation) if label_errors else None,
        "curves.png": plot_learning_curves(history) if history else None,
    }
    figures = {directory / name: figure for name, figure in optional_figures.items() if figure is not None}
    table_path = directory / "wrong_labels.csv"
    for path in figures:
        check_replaceable(path, "--report", is_signed_figure(path))
    if label_errors:
        check_replaceable(table_path, "--report", _is_label_error_table(table_path))

    for path, figure in figures.items():
        save_figure(figure, path)
    if not history:
        print_warning("no learning curves: they are drawn from a run directory's history.csv")
    if not label_errors:
        return {"report": list(map(str, figures))}
    write_atomically(table_path, encode_csv(LABEL_ERROR_COLUMNS, (error.values() for error in label_errors)))
    return {"report": list(map(str, [*figures, table_path])), "wrong_labels": label_errors}


def _is_label_error_table(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(encode_csv(LABEL_ERROR_COLUMNS, []))
