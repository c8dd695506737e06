"""`trainer.compile` on the CPU."""

import numpy as np
import pytest
import torch

from tests.helpers import networks
from tests.helpers.events import read_scalars
from tests.helpers.runs import load_weights

pytestmark = pytest.mark.slow


def test_compiled_step_matches_the_eager_step_with_each_optimizer(run_fit, subtests):
    # One test rather than three, so that one process compiles the forward pass and the other runs reuse its cache.
    for optimizer in ("sgd", "muon", "torch"):
        with subtests.test(optimizer=optimizer):
            overrides = ["model=mlp", f"optimizer={optimizer}", "trainer.epochs=2", "data.augment=false"]
            eager, compiled = run_fit(*overrides).folder, run_fit(*overrides, "trainer.compile=true").folder
            actual_losses, expected_losses = read_scalars(compiled, "train/loss"), read_scalars(eager, "train/loss")
            np.testing.assert_allclose(actual_losses, expected_losses, rtol=1e-4)
            actual_weights, expected_weights = load_weights(compiled / "last.pt"), load_weights(eager / "last.pt")
            torch.testing.assert_close(actual_weights, expected_weights, atol=1e-4, rtol=0)


def test_compiled_step_keeps_a_rebound_buffer(run_fit):
    result = run_fit("trainer.epochs=2", "trainer.compile=true", model=networks.Rebinding)
    assert load_weights(result.folder / "last.pt")["net.seen"] == result.steps == 15
