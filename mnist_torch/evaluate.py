"""Evaluate a model, by default on the test split of the dataset that it was trained on."""

import argparse
import json
from pathlib import Path
from typing import Any

from tabulate import tabulate

from mnist_torch.cli.arguments import (
    add_reader_options,
    build_model_parser,
    get_reader_options,
    load_model_argument,
    reject_options,
)
from mnist_torch.cli.runner import run_command
from mnist_torch.errors import escape_control_characters, validate_option
from mnist_torch.utils.console import print_warning

PRINTED_LABEL_ERROR_COUNT = 10


def build_parser() -> argparse.ArgumentParser:
    parser = build_model_parser("evaluate", __doc__)
    parser.add_argument("--split", choices=["test", "val", "train"], default="test", help="the images to evaluate on")
    parser.add_argument("--data-root", metavar="PATH", help="a dataset's directory, or a file that is the test split")
    parser.add_argument(
        "--report",
        metavar="DIR",
        type=Path,
        nargs="?",
        const=Path("report"),
        help="save the curves, confusion matrix and errors there; with --split train, also the likely label errors",
    )
    parser.add_argument("--batch-size", metavar="N", type=int, help="affects only speed and memory")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reader_options(parser)
    return parser


def main() -> None:
    arguments = build_parser().parse_args()
    batch_size = arguments.batch_size
    validate_option(batch_size is None or batch_size > 0, "--batch-size", batch_size, "1 or more")
    if not arguments.data_root:
        reject_options(get_reader_options(arguments), "without --data-root, as the run stores how to read its data")
    trained_model = load_model_argument(arguments)

    from mnist_torch.data.ingest.pipeline import SPLIT_TITLES
    from mnist_torch.data.summary import format_dataset_summary
    from mnist_torch.inference.evaluation import evaluate

    evaluation = evaluate(
        trained_model, arguments.data_root, batch_size, arguments.split, **get_reader_options(arguments)
    )
    if arguments.data_root:
        dataset = evaluation.dataset
        for line in [*dataset.report.warnings, *format_dataset_summary(dataset, is_for_training=False)]:
            print_warning(line)
    summary = evaluation.to_dict()
    if arguments.report:
        from mnist_torch.visualization.report import write_report

        summary |= write_report(evaluation, arguments.report)
    if arguments.json:
        print(json.dumps(summary))
    else:
        _print_summary(summary, SPLIT_TITLES[arguments.split])


def _print_summary(summary: dict[str, Any], split_title: str) -> None:
    model = escape_control_characters(summary["model"])
    print(f"{model} on the {summary['examples']:,} {split_title} images of {summary['data']}")
    print(f"accuracy {summary['accuracy']:.2%}, loss {summary['loss']:.4f}")
    low, high = summary["accuracy_interval"]
    print(f"95% interval {low:.2%} to {high:.2%}, balanced accuracy {summary['balanced_accuracy']:.2%}\n")
    rows = [
        [escape_control_characters(entry["class"]), entry["examples"], entry["precision"], entry["recall"]]
        for entry in summary["classes"]
    ]
    headers, names = ["class", "images", "precision", "recall"], [row[0] for row in rows]
    print(tabulate(rows, headers, floatfmt=".2%", missingval="-", disable_numparse=[0]), end="\n\n")
    print(tabulate(summary["confusion"], ["true \\ predicted", *names], showindex=names, disable_numparse=[0]))
    if "wrong_labels" in summary:
        _print_label_errors(summary["wrong_labels"][:PRINTED_LABEL_ERROR_COUNT])
    for path in summary.get("report", []):
        print(f"wrote {escape_control_characters(path)}")


def _print_label_errors(errors: list[dict[str, Any]]) -> None:
    rows = []
    for error in errors:
        cells = (error["row"], error["label"], error["predicted"], f"{error['label_probability']:.2%}", error["place"])
        rows.append(list(map(escape_control_characters, cells)))
    print("\nThe labels that are most likely to be wrong, by row from 0:")
    print(tabulate(rows, ["row", "label", "predicted", "probability of the label", "location"], disable_numparse=True))


if __name__ == "__main__":
    run_command(main)
