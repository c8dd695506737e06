"""Group runs that differ only in seed or fold, and rank the groups by validation accuracy."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mnist_torch.cli.runner import run_command
from mnist_torch.errors import UserError, validate_option
from mnist_torch.runs.comparison import find_runs, group_runs
from mnist_torch.runs.comparison_output import FORMATS, build_rankings, format_json, format_rankings
from mnist_torch.runs.gradient_norms import read_gradient_norms
from mnist_torch.runs.markup import wrap_text
from mnist_torch.runs.tables import RankedGroup, format_excluded_runs
from mnist_torch.utils.console import format_shell_command, get_command_prefix
from mnist_torch.utils.paths import expand_user_path
from mnist_torch.visualization.output_files import FIGURE_SUFFIXES, check_replaceable, is_signed_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEGEND_WIDTH = 100  # characters
PANEL_TITLE_WIDTH = 40


def build_parser() -> argparse.ArgumentParser:
    """Return the command's argument parser."""
    parser = argparse.ArgumentParser(prog=format_shell_command(get_command_prefix("compare")), description=__doc__)
    parser.add_argument("directories", metavar="DIR", nargs="+", type=Path, help="searched for runs at any depth")
    parser.add_argument("--plot", metavar="FILE.png", type=Path, help="save the groups' mean curves with their spread")
    parser.add_argument("--gradients", metavar="FILE.png", type=Path, help="save each layer's gradient norm, by step")
    parser.add_argument("--baseline", metavar="NAME", help="test each group against the one with this name or setting")
    output_options = parser.add_mutually_exclusive_group()
    output_options.add_argument("--format", choices=FORMATS, help="of the tables; text by default")
    output_options.add_argument("--json", action="store_true", help="print one JSON list")
    return parser


def main() -> None:
    """Run the command with the arguments in `sys.argv`."""
    arguments = build_parser().parse_args()
    plot_path = _resolve_figure_path(arguments.plot, "--plot")
    gradients_path = _resolve_figure_path(arguments.gradients, "--gradients")
    if plot_path and gradients_path:
        is_distinct = plot_path.resolve() != gradients_path.resolve()
        validate_option(is_distinct, "--gradients", gradients_path, "another file than that of --plot")
    output_format = "json" if arguments.json else arguments.format or "text"

    runs, excluded = find_runs([expand_user_path(directory, "DIR") for directory in arguments.directories])
    groups = group_runs(runs)
    if groups:
        rankings = build_rankings(groups, arguments.baseline)
        entries = [entry for ranking in rankings for entry in ranking]
        # The figures come first, because a reader such as `head` may close the pipe before the table ends.
        if plot_path:
            save_figure(_plot_histories(entries), plot_path)
        if gradients_path:
            save_figure(_plot_gradients(entries), gradients_path)
        print(format_json(rankings) if arguments.json else format_rankings(rankings, output_format))
    for line in format_excluded_runs(runs, groups, excluded):
        print(line, file=sys.stdout if output_format == "text" else sys.stderr)
    if not groups:
        raise UserError(f"no finished run under {', '.join(map(str, arguments.directories))}")


def _resolve_figure_path(path: Path | None, option: str) -> Path | None:
    if path is None:
        return None
    validate_option(path.suffix.lower() in FIGURE_SUFFIXES, option, path, "a file name that ends in .png, .svg or .pdf")
    path = expand_user_path(path, option)
    check_replaceable(path, option, is_signed_figure(path))
    return path


def _plot_histories(entries: list[RankedGroup]) -> "Figure":
    from mnist_torch.visualization.curves import plot_group_curves

    histories = {}
    for entry in entries:
        histories[wrap_text(entry.label, LEGEND_WIDTH)] = [run.directory.read_history() for run in entry.group.runs]
    return plot_group_curves(histories)


def _plot_gradients(entries: list[RankedGroup]) -> "Figure":
    from mnist_torch.visualization.curves import plot_gradient_norms

    norms = {}
    for entry in entries:
        title = wrap_text(entry.label, PANEL_TITLE_WIDTH)
        norms[title] = [read_gradient_norms(run.directory) for run in entry.group.runs]
    return plot_gradient_norms(norms)


if __name__ == "__main__":
    run_command(main)
