"""The `optimizer` argument of `fit`."""

import numpy as np
import pytest
import torch

from mnist_torch import fit
from tests.helpers.runs import has_same_weights, interrupt_at_step


def test_custom_optimizer_with_state_in_attributes_resumes_exactly(run_fit, monkeypatch):
    class AveragingSgd(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {"lr": 0.1})
            self.parameters = parameters
            self.gradient_sums = [torch.zeros_like(parameter) for parameter in parameters]
            self.step_count = 0

        def step(self):
            self.step_count += 1
            for parameter, gradient_sum in zip(self.parameters, self.gradient_sums, strict=True):
                parameter -= self.param_groups[0]["lr"] * gradient_sum.add_(parameter.grad) / self.step_count

    uninterrupted = run_fit("trainer.epochs=5", optimizer=AveragingSgd)
    interrupt_at_step(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        run_fit("trainer.epochs=5", optimizer=AveragingSgd)
    resumed = fit(["resume=run1"], optimizer=AveragingSgd)
    assert has_same_weights(resumed.folder / "last.pt", uninterrupted.folder / "last.pt")


def test_custom_optimizer_groups_follow_the_schedule_and_minimize_the_custom_loss(run_fit):
    group_lrs = []

    def record_lrs(optimizer, *_):
        group_lrs.append([group["lr"] for group in optimizer.param_groups])

    def build_optimizer(parameters):
        optimizer = torch.optim.SGD([{"params": parameters[:1], "lr": 0.01}, {"params": parameters[1:]}], lr=0.2)
        optimizer.register_step_pre_hook(record_lrs)
        return optimizer

    overrides = ["trainer.epochs=1", "trainer.batch_size=225", "trainer.warmup=0"]
    result = run_fit(*overrides, optimizer=build_optimizer, loss=lambda logits, _: -logits[:, 3].mean())
    np.testing.assert_allclose(group_lrs, np.outer([1, 0.75, 0.5, 0.25], [0.01, 0.2]), rtol=1e-6)
    # The gradient of bias 3 is -1 in each step, so it ends at the sum of its group's learning rates.
    assert result.model.net.layers[0].bias.tolist() == pytest.approx(np.eye(10)[3] * 0.5)
