"""A directory of several runs, passed where one model is expected."""

import pytest

from mnist_torch import UserError, load_model
from tests.helpers.processes import get_error_line, run_cli


def test_evaluate_directory_of_runs_lists_newest_first(run_fit, tmp_path):
    names = ["outputs/b", "outputs/sweep/0", "outputs/a"]
    results = []
    for seed, name in enumerate(names):
        results.append(run_fit("trainer.epochs=1", f"seed={seed}", f"hydra.run.dir={name}"))
        [event_file] = results[-1].folder.glob("events.*")
        # The name has the start time in seconds, and these runs can start within one second.
        event_file.rename(event_file.with_name(f"events.out.tfevents.180000000{seed}.0"))
    (tmp_path / "outputs/b/metrics.json").unlink()

    result = run_cli("evaluate", "outputs")
    rows = [line.split() for line in result.stdout.splitlines()[2:]]
    assert [(row[0], row[-1]) for row in rows] == [(names[seed], f"seed={seed}") for seed in (2, 1, 0)]
    assert rows[0][1:3] == [f"{results[2].val_accuracy:.2%}", f"{results[2].test_accuracy:.2%}"]
    assert rows[2][1] == "unfinished"
    assert "the newest, outputs/a; or add --ensemble" in get_error_line(result)
    assert run_cli("evaluate", "outputs", "--json").stdout == ""
    assert "--ensemble" not in get_error_line(run_cli("export", "outputs", "net.npz"))
    with pytest.raises(UserError, match=r"contains one\. Pass outputs/sweep/0"):
        load_model("outputs/sweep")
