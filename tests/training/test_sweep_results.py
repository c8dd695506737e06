"""`mnist_torch.sweep` and the list that it returns."""

import pytest
import torch

from mnist_torch import UserError, sweep
from tests.helpers import networks


def define_network_class(activation):
    class Net(networks.Small):
        def forward(self, x):
            return self.layers(activation(x))

    return Net


@pytest.mark.slow
def test_sweep_results_print_one_row_for_each_code_hash(small_dataset_overrides):
    overrides = [*small_dataset_overrides, "trainer.epochs=2", "seed=range(2)"]
    tanh_results = sweep(overrides, model=define_network_class(torch.tanh))
    results = tanh_results + sweep(overrides, model=define_network_class(torch.relu))
    results += sweep([*overrides, "seed=5"], model=define_network_class(torch.relu)())
    run_counts = [line.split()[1] for line in str(results).splitlines() if line.startswith("model=Net#")]
    assert len(results) == 5
    assert sorted(run_counts) == ["2", "3"]
    assert "Welch" in repr(results)


def test_sweep_with_one_failed_job_reports_it_and_continues(small_dataset_overrides, capsys):
    assert len(sweep([*small_dataset_overrides, "optimizer.lr=-1,0.1", "trainer.epochs=1"], quiet=True)) == 1
    assert "(job 0: " in capsys.readouterr().err


def test_sweep_with_only_failed_jobs_raises(small_dataset_overrides):
    with pytest.raises(UserError, match="every job failed"):
        sweep([*small_dataset_overrides, "optimizer.lr=-1,-2"])
