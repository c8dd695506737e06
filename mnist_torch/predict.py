"""Read the digits in images, or classify the rows of a table or an array."""

import argparse
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mnist_torch.cli.arguments import (
    add_reader_options,
    build_model_parser,
    get_reader_options,
    reject_options,
)
from mnist_torch.cli.default_model import load_model_or_default, separate_model_from_paths
from mnist_torch.cli.runner import run_command, suspend_gc
from mnist_torch.errors import UserError, escape_control_characters
from mnist_torch.utils.console import print_error, print_warning
from mnist_torch.utils.files import encode_csv, write_atomically
from mnist_torch.utils.paths import parse_path

if TYPE_CHECKING:
    from mnist_torch.inference.table_input import TableImages
    from mnist_torch.inference.trained_model import TrainedModel
    from mnist_torch.visualization.preview import PreviewEntry

Record = dict[str, Any]  # one element of the `--json` list
IMAGE_COLUMNS = ["path", "label", "confidence", "runner_up", "runner_up_confidence", "error", "sure"]


def build_parser() -> argparse.ArgumentParser:
    parser = build_model_parser("predict", __doc__, has_default_model=True)
    parser.add_argument("paths", metavar="PATH", nargs="+", type=parse_path, help="an image, a directory or a table")
    parser.add_argument(
        "--preview", metavar="FILE.png", type=parse_path, help="save each image beside the model's input"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON list")
    parser.add_argument(
        "--csv", metavar="FILE", type=parse_path, help="save the results; for a table, in Kaggle's format"
    )
    parser.add_argument("--force", action="store_true", help="replace the file of --csv if it exists")
    add_reader_options(parser)
    return parser


def main() -> int:
    arguments = build_parser().parse_intermixed_args()
    separate_model_from_paths(arguments)
    _validate_csv_path(arguments)
    with suspend_gc():
        from mnist_torch.data.ingest.file_names import is_sample_collection
        from mnist_torch.visualization.preview import is_preview_file

    preview_path = arguments.preview
    if preview_path and preview_path.suffix.lower() != ".png":
        raise UserError(f"--preview {preview_path} must end in .png")
    if preview_path and preview_path.exists() and not is_preview_file(preview_path):
        raise UserError(f"--preview {preview_path} would replace a file that is not an earlier preview")
    tables = [path for path in arguments.paths if is_sample_collection(path)]
    if tables and len(arguments.paths) > 1 and arguments.csv:
        raise UserError(f"--csv lists the rows of {tables[0]}, so pass that file alone")
    if not tables:
        reject_options(get_reader_options(arguments), "without a table or an array among the PATHs")
    trained_model = load_model_or_default(arguments)
    if trained_model.temperature is None and not (tables and arguments.csv):
        print_warning(f"the confidences are not calibrated: {_explain_missing_temperature(trained_model)}")

    records, table = _predict_paths(trained_model, arguments, tables)
    csv_path = None if all("error" in record for record in records) else arguments.csv
    if csv_path:
        csv_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(csv_path, _encode_records(records, table))
    _print_records(records, arguments.json, csv_path)
    return int(any("error" in record for record in records))


def _validate_csv_path(arguments: argparse.Namespace) -> None:
    if not arguments.csv or not arguments.csv.exists():
        return
    if any(path.exists() and arguments.csv.samefile(path) for path in arguments.paths):
        raise UserError(f"--csv {arguments.csv} is the file to be read: name another")
    if not arguments.force:
        raise UserError(f"{arguments.csv} exists; add --force to replace it")


def _predict_paths(
    trained_model: "TrainedModel", arguments: argparse.Namespace, tables: list[Path]
) -> tuple[list[Record], "TableImages | None"]:
    """Return a record for each image or row, and the last table."""
    from mnist_torch.config.schema import DataConfig
    from mnist_torch.imaging.io import list_image_files
    from mnist_torch.inference.classification import classify_batch
    from mnist_torch.inference.table_input import read_table_images
    from mnist_torch.visualization import preview

    paths = [path for argument in arguments.paths for path in list_image_files(argument) or [argument]]
    if arguments.preview:
        paths = [path for path in paths if path.resolve() != arguments.preview.resolve()]
    image_paths = [path for path in paths if path not in tables]
    image_records, entries = _predict_images(trained_model, image_paths, preview.MAX_IMAGES if arguments.preview else 0)
    records, table = [], None
    for path in paths:
        if path not in tables:
            records.append({"path": str(path)} | image_records[path])
            continue
        table = read_table_images(path, trained_model, DataConfig(**get_reader_options(arguments)))
        for row, prediction in enumerate(classify_batch(trained_model, table.images), 1):
            records.append({"path": str(path), "row": row} | prediction.to_dict(include_characters=False))
            if arguments.preview and row <= preview.MAX_TABLE_ROWS:
                entries.append(preview.build_row_entry(f"row {row}", prediction))
    if arguments.preview:
        preview.save_preview(entries, arguments.preview)
    return records, table


def _encode_records(records: list[Record], table: "TableImages | None") -> bytes:
    if table:
        return encode_csv(
            [table.id_name, "Label"], zip(table.ids, (record["label"] for record in records), strict=True)
        )
    return encode_csv(IMAGE_COLUMNS, (map(record.get, IMAGE_COLUMNS) for record in records))


def _predict_images(
    trained_model: "TrainedModel", paths: list[Path], preview_count: int
) -> tuple[dict[Path, Record], list["PreviewEntry"]]:
    from mnist_torch.inference.classification import classify_files
    from mnist_torch.visualization.preview import LARGE_TILE_SIZE, PreviewEntry

    warnings.filterwarnings("ignore", "Image size")  # Pillow's, for a photo that is within this package's limit
    thumbnail_sides = [LARGE_TILE_SIZE if index < preview_count else 0 for index in range(len(paths))]
    records, entries = dict[Path, Record](), []
    for path, (image, outcome) in zip(paths, classify_files(trained_model, paths, thumbnail_sides), strict=True):
        prediction = None if isinstance(outcome, UserError) else outcome
        if prediction:
            records[path] = prediction.to_dict()
        elif path.is_dir():
            records[path] = {"error": "holds no images; to classify a table or an array, pass its file"}
        else:
            records[path] = {"error": str(outcome)}
        if image.thumbnail:
            entries.append(PreviewEntry(path.name, image.thumbnail, image.size, prediction))
    return records, entries


def _explain_missing_temperature(trained_model: "TrainedModel") -> str:
    if trained_model.path.is_dir():
        return "some of these runs had no validation set"
    if not trained_model.config:
        return "the file has no temperature"
    if trained_model.provenance.val_size == 0:
        return "this model had no validation set"
    return "this checkpoint has no temperature, unlike the run's best.pt"


def _print_records(records: list[Record], as_json: bool, csv_path: Path | None) -> None:
    for record in records:
        if "error" in record:
            print_error(f"{record['path']}: {record['error']}")
        elif not as_json and not csv_path:
            print(escape_control_characters(_format_record(record)))
    if as_json:
        print(json.dumps(records))
    elif csv_path:
        print(f"wrote {len(records):,} rows to {escape_control_characters(csv_path)}")


def _format_record(record: Record) -> str:
    source = f"{record['path']} row {record['row']}" if "row" in record else record["path"]
    text, runner_up = (record[key].replace("\n", " / ") for key in ("text", "runner_up"))
    line = (
        f"{source}: {text} ({record['confidence']:.1%}), runner-up {runner_up} ({record['runner_up_confidence']:.1%})"
    )
    return line if record["sure"] else f"{line}, NOT SURE"


if __name__ == "__main__":
    run_command(main)
