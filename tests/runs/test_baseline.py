"""`compare --baseline`."""

import json
import runpy

import pytest
from scipy import stats

from tests.helpers.processes import REPOSITORY, get_error_line, run_cli, run_cli_ok

BASELINE = [0.90, 0.92, 0.94, 0.91, 0.93]
BETTER = [0.911, 0.929, 0.952, 0.918, 0.941]
SIMILAR = [0.903, 0.918, 0.944, 0.909, 0.932]


def compare_by_name(baseline="control"):
    return {
        group["name"]: group for group in json.loads(run_cli_ok("compare", "runs", "--json", "--baseline", baseline))
    }


def assert_matches_test(group, expected, p_value_factor=1):
    assert (group["ci_low"], group["ci_high"]) == pytest.approx(expected.confidence_interval())
    assert group["difference"] == pytest.approx(sum(expected.confidence_interval()) / 2)
    assert group["p_value"] == pytest.approx(p_value_factor * expected.pvalue)


def test_baseline_shared_seeds_are_paired_and_holm_adjusted(write_group):
    for name, accuracies in (("control", BASELINE), ("better", BETTER), ("similar", SIMILAR)):
        write_group(name, accuracies)
    groups = compare_by_name()
    assert_matches_test(groups["better"], stats.ttest_rel(BETTER, BASELINE), p_value_factor=2)
    assert_matches_test(groups["similar"], stats.ttest_rel(SIMILAR, BASELINE))
    assert [groups["control"][key] for key in ("difference", "ci_low", "ci_high", "p_value")] == [0, None, None, None]
    assert "paired t-test over 5 seeds; p is Holm-adjusted for 2" in run_cli_ok("compare", "runs", "--baseline=control")


@pytest.mark.parametrize(
    ("first_seed", "expected"),
    [
        (1, stats.ttest_rel(BETTER[:4], BASELINE[1:])),
        (3, stats.ttest_ind(BETTER, BASELINE, equal_var=False)),
        (5, stats.ttest_ind(BETTER, BASELINE, equal_var=False)),
    ],
)
def test_baseline_different_seeds_are_paired_only_if_most_are_shared(write_group, first_seed, expected):
    write_group("control", BASELINE)
    write_group("better", BETTER, first_seed=first_seed)
    assert_matches_test(compare_by_name()["better"], expected)


def test_baseline_cross_validation_pairs_the_means_of_folds(write_group):
    for name, accuracies in (("control", BASELINE), ("better", BETTER)):
        for fold, accuracy in enumerate(accuracies):
            write_group(name, [accuracy - 0.01, accuracy + 0.01], {"data.folds": 5, "data.fold": fold})
    assert_matches_test(compare_by_name()["better"], stats.ttest_rel(BETTER, BASELINE))


@pytest.mark.parametrize("accuracies", [[0.93], [0.91, 0.93, 0.95, 0.92, 0.94]], ids=["one_run", "constant_difference"])
def test_baseline_unknown_variance_has_no_p_value(write_group, accuracies):
    write_group("control", BASELINE)
    write_group("other", accuracies)
    other = compare_by_name()["other"]
    assert (other["difference"], other["ci_low"], other["p_value"]) == (pytest.approx(0.01), None, None)
    assert "cannot be tested" in run_cli_ok("compare", "runs", "--baseline=control")


def test_baseline_other_validation_images_have_no_difference(write_group):
    write_group("control", BASELINE)
    write_group("other", BETTER, val_examples=2000)
    assert compare_by_name()["other"]["difference"] is None


def test_baseline_setting_selects_an_unnamed_group(write_group):
    write_group(None, BASELINE, {"optimizer.lr": None, "trainer.batch_size": 10}, lr=0.25)
    write_group(None, BETTER, {"optimizer.lr": 0.5, "trainer.batch_size": 20})
    for selector in ("optimizer.lr=0.25", "trainer.batch_size=10 optimizer.lr=null"):
        better, _ = json.loads(run_cli_ok("compare", "runs", "--json", "--baseline", selector))
        assert better["difference"] == pytest.approx(0.0102)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("missing", "got 'missing'. Pass one of 'lion optimizer.lr=0.2', 'lion optimizer.lr=0.1', 'unvalidated'"),
        ("lion", "got 2 that match 'lion'. Pass one of 'lion optimizer.lr=0.2', 'lion optimizer.lr=0.1'."),
        ("unvalidated", "expected a group with a validation accuracy"),
    ],
)
def test_baseline_invalid_selector_fails(write_group, selector, expected):
    write_group("lion", [0.8], {"optimizer.lr": 0.1})
    write_group("lion", [0.9], {"optimizer.lr": 0.2})
    write_group("unvalidated", [None], val_examples=0)
    assert expected in get_error_line(run_cli("compare", "runs", "--baseline", selector))


@pytest.mark.slow
@pytest.mark.parametrize("scenario_index", range(3))
def test_baseline_equal_groups_have_about_five_percent_false_positives(scenario_index):
    simulation = runpy.run_path(str(REPOSITORY / "scripts/simulate_baseline.py"))
    rate = simulation["measure_false_positive_rate"](simulation["SCENARIOS"][scenario_index], trial_count=400)
    assert 0.02 < rate < 0.08  # 5% plus or minus 2.75 standard errors
