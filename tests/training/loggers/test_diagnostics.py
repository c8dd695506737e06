import pytest

from mnist_torch import fit
from tests.helpers.datasets import load_mnist_subset

MLP_WITH_SGD = ["model=mlp", "optimizer=sgd", "data.augment=false"]
# More steps than `MIN_STEP_COUNT`, so that the step count is not reported as a cause.
SHORT_RUN = "trainer.epochs=15"


@pytest.mark.parametrize(
    ("overrides", "expected_cause"),
    [
        (["model.activation=relu", "model.init=zeros", SHORT_RUN], "with zero initial weights"),
        (["model.activation=relu", "model.hidden=[20,20,20,20]", "model.init=0.01", SHORT_RUN], "0.01 are too small"),
        (["model.hidden=[20,20,20,20,20,20]", SHORT_RUN], "vanishes through 6 sigmoid layers"),
        (["optimizer.lr=1e-7", SHORT_RUN], "optimizer.lr=1e-07 is too low"),
        (["trainer.epochs=1"], "2 step(s) are too few"),
    ],
)
def test_chance_warning_run_at_chance_names_the_cause(run_fit, capsys, overrides, expected_cause):
    run_fit(*MLP_WITH_SGD, *overrides)
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("note: the run is at chance")
    assert expected_cause in line


def test_chance_warning_imbalanced_classes_reports_the_majority_fraction(capsys):
    images, digits, *_ = load_mnist_subset()
    identical_images, labels = images[[0] * len(digits)], (digits > 1).astype(int)
    fit(["data.val_size=0", "trainer.device=cpu", SHORT_RUN], data=(identical_images, labels))
    assert f"most frequent class scores {labels.mean():.0%}" in capsys.readouterr().err


def test_chance_warning_run_that_learns_prints_nothing(run_fit, capsys):
    run_fit("trainer.epochs=1")
    assert capsys.readouterr().err == ""
