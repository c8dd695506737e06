"""The tables of `compare`, in each format."""

import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mnist_torch import UserError
from mnist_torch.runs.comparison_output import format_comparison
from tests.helpers.processes import run_cli, run_cli_ok

MARKUP_NAME = r"=a|b <i>*c* 5% $x_1$ \d"


def split_text_rows(text):
    return [re.split(r"\s{2,}", line) for line in text.splitlines()]


def test_compare_named_groups_list_every_differing_setting(write_group):
    write_group("control", [0.9], {"optimizer.lr": None}, lr=0.1)
    write_group("mixup", [0.8], {"optimizer.lr": None, "trainer.patience": 3}, lr=0.2, code={"transform": "mix#01"})
    ranking, settings = run_cli_ok("compare", "runs").split("Settings that differ:\n")
    assert [row[0] for row in split_text_rows(ranking)[2:4]] == ["control", "mixup"]
    header, _, *rows = split_text_rows(settings)
    assert header == ["setting", "control", "mixup"]
    assert rows == [["optimizer.lr", "0.1", "0.2"], ["trainer.patience", "null", "3"], ["transform", "-", "mix#01"]]


def test_compare_labels_that_state_all_settings_have_no_settings_table(write_group):
    write_group(None, [0.9], {"optimizer.lr": 0.1})
    write_group(None, [0.8], {"optimizer.lr": 0.2})
    assert "Settings that differ" not in run_cli_ok("compare", "runs")


@pytest.mark.parametrize("component", ["transform", "scheduler", "callback"])
def test_compare_different_component_forms_another_group(write_group, component):
    write_group(None, [0.9])
    write_group(None, [0.8], code={component: "f#01"})
    groups = json.loads(run_cli_ok("compare", "runs", "--json"))
    assert [(group["name"], group["overrides"]) for group in groups] == [(None, []), (None, [f"{component}=f#01"])]
    labels = [row[0] for row in split_text_rows(run_cli_ok("compare", "runs"))[2:4]]
    assert labels == ["(the defaults)", f"{component}=f#01"]


def test_compare_small_validation_set_prints_count_and_interval(write_group):
    write_group("small", [8 / 12, 8 / 12], val_examples=12)
    output = run_cli_ok("compare", "runs")
    assert "12 validation images" in output
    assert "39.1 to 86.2" in output


def test_compare_large_validation_set_prints_no_interval(write_group):
    write_group("large", [0.9, 0.91])
    assert "interval" not in run_cli_ok("compare", "runs")


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("markdown", r"| =a\|b \<i\>\*c\* 5% \$x_1\$ \\d "),
        ("latex", r" =a\textbar{}b \textless{}i\textgreater{}*c* 5\% \$x\_1\$ \textbackslash{}d "),
    ],
)
def test_compare_format_escapes_markup_in_names(write_group, output_format, expected):
    write_group(MARKUP_NAME, [0.9, 0.91])
    assert expected in run_cli_ok("compare", "runs", "--format", output_format)


def test_format_comparison_html_keeps_names_as_text(write_group):
    write_group(MARKUP_NAME, [0.9, 0.91])
    table = ElementTree.fromstring(format_comparison([Path("runs"), Path("deleted")], format="html"))
    assert "".join(table.find("tbody/tr/td").itertext()).strip() == MARKUP_NAME


def test_compare_csv_has_numbers_and_settings_and_no_formula(write_group, tmp_path):
    write_group("control", [0.9, 0.92], {"optimizer.lr": 0.1})
    write_group(MARKUP_NAME, [0.8, 0.84], {"optimizer.lr": 0.2})
    (tmp_path / "runs/unfinished").mkdir()
    (tmp_path / "runs/unfinished/last.pt").touch()
    result = run_cli("compare", "runs", "--format=csv", "--baseline=control")
    control, other = csv.DictReader(result.stdout.splitlines())
    assert (control["name"], control["p_value"], control["optimizer.lr"]) == ("control", "", "0.1")
    assert (other["name"], float(other["difference"])) == (f"'{MARKUP_NAME}", pytest.approx(-0.09))
    assert "unfinished" in result.stderr


def test_format_comparison_unknown_format_raises():
    with pytest.raises(UserError, match=r"^format: expected one of text, markdown"):
        format_comparison([], format="pdf")
