import runpy

import pytest

from tests.helpers.processes import REPOSITORY


@pytest.mark.slow
def test_minimal_script_matches_tutorial_losses_and_accuracy(capsys):
    runpy.run_path(str(REPOSITORY / "scripts/minimal.py"), run_name="__main__")
    *step_lines, result_line = capsys.readouterr().out.splitlines()
    assert step_lines[0] == "step   1  loss 2.3026"
    assert step_lines[-1] == "step 600  loss 0.4115"
    assert result_line == "test accuracy 90.24%"
