from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mnist_torch import UserError
from mnist_torch.data.ingest import limits
from tests.helpers.data_formats import PIXEL_COLUMN_NAMES, assert_samples_equal, load_sorted_subset, move_into_zip
from tests.helpers.datasets import load_custom_datasets, load_mnist_subset, write_table

HEADER = ["label", *PIXEL_COLUMN_NAMES]
CELL_STRATEGY = st.sampled_from(
    ["", " ", "0", "1", "255", "-1", "0.5", "1e999", "nan", "x", "label", '"', "\0", "²", "\n", "\r", ",", ";", "\t"]
)
EDIT_STRATEGY = st.tuples(st.integers(0, 5), st.integers(0, 16), CELL_STRATEGY)  # row, column, new cell


def write_gzip_with_label_last(images, labels):
    return write_table("a.csv.gz", images, labels)


def write_savetxt_output(images, labels):
    return write_table("a.txt", labels, images, delimiter=" ", number_format="{:.18e}")


def write_zipped_tsv(images, labels):
    return move_into_zip("a.tsv.zip", write_table("a.tsv", labels, images, delimiter="\t"))


def write_decimal_commas_with_bom(images, labels):
    cells = np.strings.replace((images / 255).astype(str), ".", ",")
    return write_table("a.csv", labels, cells, header=["\ufeffLabel", *PIXEL_COLUMN_NAMES], delimiter=";")


def write_title_and_blank_lines(images, labels):
    header = ["My digits\n,,\nlabel", *PIXEL_COLUMN_NAMES]
    return write_table("a.csv", labels, images, header=header, line_ending="\n\n")


def write_quotes_and_spaces(images, labels):
    return write_table("a.csv", labels, images, delimiter=", ", number_format='"{}"')


@pytest.mark.parametrize(
    "write_file",
    [
        write_gzip_with_label_last,
        write_savetxt_output,
        write_zipped_tsv,
        write_decimal_commas_with_bom,
        write_title_and_blank_lines,
        write_quotes_and_spaces,
    ],
)
def test_read_table_with_any_dialect_returns_only_training_split(write_file):
    images, labels, *_ = load_sorted_subset()
    datasets = load_custom_datasets(write_file(images, labels))
    assert_samples_equal(datasets.train, images, labels)
    assert datasets.test is None


def test_read_table_with_fraction_in_last_block_preserves_earlier_blocks():
    images, labels, *_ = load_mnist_subset(1500)
    cells = images.astype(object)
    cells[-1, 14, 14] = 99.8
    images[-1, 14, 14] = 100
    assert_samples_equal(load_custom_datasets(write_table("a.csv", labels, cells)).train, images, labels)


@pytest.mark.parametrize(
    ("column", "cell", "expected_message"),
    [
        (300, "x", "has 'x' in column 301"),
        (300, "", "has '' in column 301"),
        (300, "1,2", "has 786 values"),
        (300, "1\n", "has 301 values"),
        (300, '"1', "quotation mark"),
        (300, "nan", "expected finite numbers"),
        (300, "300", "from 0 to 300"),
        (300, "-1", "from -1 to"),
        (784, "x", "has 'x' in column 785"),
        (0, "#DIV/0!", "has the label '#DIV/0!'"),
        (0, "2.5", "has the label 2.5"),
    ],
)
@pytest.mark.parametrize("header", [None, HEADER], ids=["no header", "header"])
def test_read_table_with_invalid_cell_reports_line_number(column, cell, expected_message, header):
    images, labels, *_ = load_mnist_subset(40)
    cells = np.column_stack([labels, images.reshape(40, -1)]).astype(object)
    cells[29, column] = cell
    line_number = 31 if header else 30
    with pytest.raises(UserError, match=f"a.csv line {line_number} .*{expected_message}"):
        load_custom_datasets(write_table("a.csv", cells, header=header))


@pytest.mark.slow
@given(edits=st.lists(EDIT_STRATEGY, max_size=6), row_count=st.integers(1, 6), column_count=st.integers(1, 17))
def test_read_table_with_random_edits_loads_or_raises_user_error(edits, row_count, column_count):
    cells = np.column_stack([np.arange(6) % 2, np.arange(96).reshape(6, 16) // 3 * 8]).astype(object)
    for row, column, cell in edits:
        cells[row, column] = cell
    for table in (cells, cells[:row_count, :column_count]):
        with suppress(UserError):
            dataset = load_custom_datasets(write_table("a.csv", table)).train
            assert len(dataset.data) == len(dataset.targets) <= 6 + len(edits)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("label,a".encode("utf-16"), "save it as CSV UTF-8"),
        (b"", "is empty"),
        (b"0," * 2**22 + b"0", "line 1 is over the limit"),
    ],
    ids=["UTF-16", "empty", "long line"],
)
def test_read_table_with_unreadable_file_reports_cause(content, expected_message):
    Path("a.csv").write_bytes(content)
    with pytest.raises(UserError, match=expected_message):
        load_custom_datasets(".")


def test_read_table_over_size_limit_raises_before_parsing_all_rows(monkeypatch):
    images, labels, *_ = load_mnist_subset(100)
    path = write_table(Path("a.csv"), labels, images)
    path.write_text(path.read_text() * 100 + "an invalid last line")
    parsed_rows, original_loadtxt = [], np.loadtxt

    def record_and_load_rows(rows, *arguments, **options):
        parsed_rows.extend(rows)
        return original_loadtxt(rows, *arguments, **options)

    monkeypatch.setattr(limits, "MAX_IMAGE_COUNT", 7000)
    monkeypatch.setattr(np, "loadtxt", record_and_load_rows)
    with pytest.raises(UserError, match="over the limit of 7,000 images"):
        load_custom_datasets(path)
    assert len(parsed_rows) < 3000


@pytest.mark.parametrize("is_label_first", [True, False])
def test_read_table_with_one_hot_columns_decodes_labels(is_label_first):
    images, labels, *_ = load_sorted_subset()
    columns = [images, np.eye(10, dtype=int)[labels]][:: -1 if is_label_first else 1]
    assert_samples_equal(load_custom_datasets(write_table("a.csv", *columns)).train, images, labels)


@pytest.mark.parametrize("count_lines", ["40\n784", "40 28 28"])
def test_read_table_with_count_lines_skips_them(count_lines):
    images, labels, *_ = load_sorted_subset()
    root = write_table("a.txt", images, labels, header=[count_lines], delimiter=" ")
    assert_samples_equal(load_custom_datasets(root).train, images, labels)


@pytest.mark.parametrize(
    ("header", "expected_message"),
    [
        (PIXEL_COLUMN_NAMES, "784 names in its header but 785 values"),
        (["60\n784"], "2 count line.*row count 40"),
        ([f"0.{index}".rstrip("0") for index in range(1, 786)], "line 1: expected integers"),
    ],
    ids=["short header", "wrong count", "renamed row"],
)
def test_read_table_with_invalid_first_line_reports_cause(header, expected_message):
    images, labels, *_ = load_sorted_subset()
    with pytest.raises(UserError, match=expected_message):
        load_custom_datasets(write_table("a.csv", labels, images, header=header))
