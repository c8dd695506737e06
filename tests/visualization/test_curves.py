import numpy as np
import pytest

from mnist_torch.visualization.curves import plot_gradient_norms, plot_group_curves, plot_learning_curves


def make_history(*losses, has_validation=True):
    rows = [{"epoch": epoch, "train_loss": loss, "train_accuracy": 1 / loss} for epoch, loss in enumerate(losses, 1)]
    for row in rows:
        row["val_loss"] = row["train_loss"] + 1 if has_validation else None
        row["val_accuracy"] = row["train_accuracy"] / 2 if has_validation else None
    return rows


def get_plotted_lines(axes):
    return [(line.get_label().partition(" (mean")[0], list(line.get_ydata())) for line in axes.lines]


def test_plot_learning_curves_one_run_plots_its_history():
    loss_axes, accuracy_axes = plot_learning_curves(make_history(4, 2)).axes
    assert get_plotted_lines(loss_axes) == [("training", [4, 2]), ("validation", [5, 3])]
    assert get_plotted_lines(accuracy_axes) == [("training", [0.25, 0.5]), ("validation", [0.125, 0.25])]


def test_plot_group_curves_two_groups_plots_each_mean_in_one_color():
    groups = {"a": [make_history(4, 2, 1), make_history(8, 4)], r"$\b$": [make_history(1, has_validation=False)]}
    figure = plot_group_curves(groups)
    loss_axes = figure.axes[0]
    assert get_plotted_lines(loss_axes) == [("training", [6, 3]), ("validation", [7, 4]), ("training", [1])]
    colors = [line.get_color() for line in loss_axes.lines]
    assert colors[0] == colors[1] != colors[2]
    assert [line.get_linestyle() for line in loss_axes.lines] == ["--", "-", "--"]
    band_top = loss_axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert band_top == pytest.approx(6 + np.std([4, 8], ddof=1))
    assert [text.get_text() for text in figure.legends[0].texts] == ["a (n = 2)", r"\$\b\$ (n = 1)"]
    figure.savefig("plot.png")  # invalid mathtext would raise here


def test_plot_gradient_norms_two_groups_plots_geometric_means_on_a_shared_log_axis():
    runs = [{"first": {1: norm, 25: 0}, "last": {1: 4, 25: 4}} for norm in (1, 100)]
    nonzero_axes, zero_axes = plot_gradient_norms({"nonzero": runs, "zero": [{"first": {1: 0}}]}).axes
    np.testing.assert_allclose([values for _, values in get_plotted_lines(nonzero_axes)], [[10, np.nan], [4, 4]])
    assert (nonzero_axes.get_yscale(), nonzero_axes.get_ylim()) == ("log", zero_axes.get_ylim())
    assert [label for label, _ in get_plotted_lines(zero_axes)] == ["first (always 0)"]
