import pytest
import torch

from tests.helpers.runs import TINY_CNN


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides", [["optimizer=sgd"], ["optimizer=adamw"], ["optimizer=torch", "optimizer.name=RMSprop"]], ids=" ".join
)
def test_optimizer_default_settings_exceed_85_percent(run_fit, overrides):
    assert run_fit(*TINY_CNN, "trainer.epochs=4", "trainer.batch_size=32", *overrides).test_accuracy > 0.85


@pytest.mark.parametrize(
    ("overrides", "build_optimizer"),
    [
        (
            ["optimizer=adam", "optimizer.weight_decay=0.1"],
            lambda parameters: torch.optim.Adam(parameters, weight_decay=0.1),
        ),
        (
            ["optimizer=sgd", "+optimizer.nesterov=true"],
            lambda parameters: torch.optim.SGD(parameters, 0.1, 0.9, nesterov=True),
        ),
        (
            ["optimizer=torch", "optimizer.name=RMSprop", "+optimizer.alpha=0.5"],
            lambda parameters: torch.optim.RMSprop(parameters, alpha=0.5),
        ),
    ],
    ids=["adam", "sgd", "rmsprop"],
)
def test_optimizer_overrides_match_the_equivalent_torch_optimizer(run_fit, overrides, build_optimizer):
    actual = run_fit("trainer.epochs=2", *overrides)
    expected = run_fit("trainer.epochs=2", optimizer=build_optimizer)
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())
