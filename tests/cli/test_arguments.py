"""Options of the model commands that would have no effect."""

import pytest

from tests.helpers.processes import get_error_line, run_cli


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--label first", "--label has no effect without --data-root"),
        ("--size 28,28", "--size has no effect without --data-root"),
        ("--pixel-range 0,16", "--pixel-range has no effect without --data-root"),
        ("--ensemble --normalize 0,1", "--normalize has no effect with --ensemble"),
        ("--ensemble --activation relu", "--activation has no effect with --ensemble"),
        ("--ensemble --net nets.LeNet", "--net: expected a run of a custom network"),
        ("--activation relu", "--activation: expected a .npz or .pkl weights file"),
    ],
)
def test_evaluate_option_without_effect_fails_with_its_flag(softmax_run, options, expected_error):
    assert expected_error in get_error_line(run_cli("evaluate", softmax_run.folder, *options.split()))
