import numpy as np
import pytest

from mnist_torch.optim.lr_scheduler import compute_lr_factors


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 0.853553, 0.5, 0.146447]),
    ],
)
def test_lr_factors_with_warmup_match_known_values(schedule, expected):
    assert compute_lr_factors(schedule, np.arange(5), 5, warmup=0.2) == pytest.approx(expected, abs=1e-6)


def test_lr_factors_with_hold_stay_at_the_peak():
    assert compute_lr_factors("linear", np.arange(5), 5, warmup=0.2, hold=0.6) == pytest.approx([0.5, 1, 1, 1, 0.5])
