import pytest
from scipy.stats import binomtest

from mnist_torch.runs.intervals import compute_accuracy_interval


@pytest.mark.parametrize(("correct_count", "count"), [(8, 12), (0, 1), (0, 7), (40, 40), (9947, 10_000)])
def test_compute_accuracy_interval_any_count_equals_scipy_wilson(correct_count, count):
    low, high = compute_accuracy_interval(correct_count / count, count)
    assert (low, high) == pytest.approx(binomtest(correct_count, count).proportion_ci(method="wilson"))
    assert 0 <= low <= correct_count / count <= high <= 1


@pytest.mark.parametrize(("accuracy", "count", "parameter"), [(66.7, 12, "accuracy"), (0.5, 0, "count")])
def test_compute_accuracy_interval_invalid_argument_raises(accuracy, count, parameter):
    with pytest.raises(ValueError, match=f"^{parameter}: expected"):
        compute_accuracy_interval(accuracy, count)
