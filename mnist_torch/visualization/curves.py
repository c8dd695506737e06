"""Learning curves and gradient-norm curves, plotted with matplotlib."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.typing import ColorType

from mnist_torch.runs.gradient_norms import GradientNorms
from mnist_torch.runs.records import HistoryRow

FIGURE_WIDTH = 10  # inches, as are the two heights
PANEL_HEIGHT = 3.6
LEGEND_LINE_HEIGHT = 0.2
FIGURE_DPI = 130
MAX_PANEL_COLUMN_COUNT = 2
VIRIDIS_RANGE = 0.9  # the yellow end of the colormap is too light on white
SPLIT_LINE_STYLES: dict[str, dict[str, Any]] = {
    "train": {"label": "training", "linestyle": "--", "linewidth": 1, "marker": "x", "markersize": 3},
    "val": {"label": "validation", "marker": "o", "markersize": 3},
}

History = Sequence[HistoryRow]


def plot_learning_curves(history: History) -> Figure:
    """Return a figure of one run's loss and accuracy by epoch, for training and validation."""
    figure, panels = _create_metric_panels()
    epochs = _get_column(history, "epoch")
    for metric, axes in panels.items():
        for split, label in (("train", "training (mean since the last point)"), ("val", "validation")):
            values = _get_column(history, f"{split}_{metric}")
            if values[0] is not None:
                axes.plot(epochs, values, marker="o", markersize=4, label=label)
    panels["loss"].legend(frameon=False)
    return figure


def plot_group_curves(groups: Mapping[str, Sequence[History]]) -> Figure:
    """Plot each group's mean loss and accuracy, with a band of one standard deviation.

    Args:
        groups: The runs' histories for each group name. A group's curves end where its shortest history ends.

    Returns:
        A figure with a loss panel and an accuracy panel.
    """
    figure, panels = _create_metric_panels()
    colormap = colormaps["tab10" if len(groups) <= 10 else "tab20"]
    group_handles = []
    for index, (name, histories) in enumerate(groups.items()):
        color = colormap(index % colormap.N)
        for metric, axes in panels.items():
            for split in SPLIT_LINE_STYLES:
                _plot_mean_with_band(axes, histories, split, metric, color)
        group_handles.append(Patch(color=color, label=_escape_mathtext(f"{name} (n = {len(histories)})")))

    plotted_labels = {line.get_label() for line in panels["loss"].lines}
    plotted_styles = [style for style in SPLIT_LINE_STYLES.values() if style["label"] in plotted_labels]
    split_handles = [Line2D([], [], color="dimgray", **style) for style in plotted_styles]
    panels["loss"].legend(handles=split_handles, frameon=False)

    legend_line_count = sum(name.count("\n") + 1 for name in groups)
    figure.set_figheight(PANEL_HEIGHT + LEGEND_LINE_HEIGHT * legend_line_count)
    figure.legend(handles=group_handles, loc="outside lower center", frameon=False)
    return figure


def plot_gradient_norms(groups: Mapping[str, Sequence[GradientNorms]]) -> Figure:
    """Plot each layer's gradient norm by step, as the geometric mean over a group's runs.

    Args:
        groups: The runs' gradient norms for each group name.

    Returns:
        A figure with one panel for each group, on a shared logarithmic axis.
    """
    column_count = min(len(groups), MAX_PANEL_COLUMN_COUNT)
    row_count = math.ceil(len(groups) / column_count)
    figure = _create_figure(row_count)
    for index, (name, runs) in enumerate(groups.items()):
        first_axes = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(row_count, column_count, index + 1, sharey=first_axes)
        _plot_layer_norms(axes, runs)
        axes.set(title=_escape_mathtext(name), xlabel="step", ylabel="gradient norm")
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
        _apply_axes_style(axes)
    if any(_has_finite_values(axes) for axes in figure.axes):
        figure.axes[0].set_yscale("log")
    return figure


def _plot_mean_with_band(axes: Axes, histories: Sequence[History], split: str, metric: str, color: ColorType) -> None:
    row_count = min(map(len, histories))
    columns = [_get_column(history[:row_count], f"{split}_{metric}") for history in histories]
    if columns[0][0] is None:
        return
    epochs = _get_column(histories[0][:row_count], "epoch")
    values = np.array(columns)
    mean = values.mean(0)
    std = values.std(0, ddof=min(1, len(values) - 1))
    axes.plot(epochs, mean, color=color, **SPLIT_LINE_STYLES[split])
    axes.fill_between(epochs, mean - std, mean + std, color=color, alpha=0.15, linewidth=0)


def _plot_layer_norms(axes: Axes, runs: Sequence[GradientNorms]) -> None:
    layers = list(runs[0])
    for depth, layer in enumerate(layers):
        steps = sorted(set.intersection(*(set(run.get(layer, ())) for run in runs)))
        geometric_mean = np.ones(len(steps))
        for run in runs:
            geometric_mean *= [run[layer][step] ** (1 / len(runs)) for step in steps]
        color = colormaps["viridis"](VIRIDIS_RANGE * depth / max(len(layers) - 1, 1))
        label = layer if geometric_mean.any() else f"{layer} (always 0)"
        positive_norms = np.where(geometric_mean > 0, geometric_mean, np.nan)  # 0 has no logarithm
        axes.plot(steps, positive_norms, ".-", color=color, markersize=3, label=label)


def _has_finite_values(axes: Axes) -> bool:
    return any(np.isfinite(np.asarray(line.get_ydata())).any() for line in axes.lines)


def _get_column(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    return [row[name] for row in rows]


def _create_figure(row_count: int) -> Figure:
    return Figure(figsize=(FIGURE_WIDTH, PANEL_HEIGHT * row_count), dpi=FIGURE_DPI, layout="constrained")


def _create_metric_panels() -> tuple[Figure, dict[str, Axes]]:
    figure = _create_figure(row_count=1)
    loss_axes, accuracy_axes = figure.subplots(1, 2)
    for axes, title in ((loss_axes, "Cross-entropy loss"), (accuracy_axes, "Accuracy")):
        axes.set(title=title, xlabel="epoch")
        _apply_axes_style(axes)
    accuracy_axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, {"loss": loss_axes, "accuracy": accuracy_axes}


def _apply_axes_style(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _escape_mathtext(text: str) -> str:
    """matplotlib would parse a path that contains dollar signs as a formula."""
    return text.replace("$", r"\$")
