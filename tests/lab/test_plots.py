import pytest
from scipy.stats import ttest_rel

from cogbottle.lab.errors import UsageError
from cogbottle.lab.teaching.plots import (
    Difference,
    compare_arms,
    compare_over_items,
    paired_difference,
)


def record(**arms):
    runs = [(arm, *run) for arm, by_seed in arms.items() for run in by_seed.items()]
    return {"runs": [{"arm": a, "seed": seed, "metrics": {"m": m}} for a, seed, m in runs]}


def test_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = [0.91, 0.85, 0.97], [0.80, 0.79, 0.82]
    interval = [100 * end for end in ttest_rel(ours, theirs).confidence_interval()]
    assert paired_difference(ours, theirs)[1:] == pytest.approx(interval)


def test_with_seeds_that_agree_the_interval_over_items_is_a_paired_t_test_of_the_parts():
    shares = {"a": [0.9, 0.6, 0.8, 0.7], "b": [0.7, 0.6, 0.5, 0.6]}
    runs = record(a={0: 0.75, 1: 0.75}, b={0: 0.6, 1: 0.6})
    for run in runs["runs"]:
        run["metrics"] |= {f"m/part{n}": share / 4 for n, share in enumerate(shares[run["arm"]])}
    interval = [100 * end for end in ttest_rel(*shares.values()).confidence_interval()]
    assert compare_over_items(runs, "a", "b", "m") == pytest.approx([15, *interval])


def test_runs_are_paired_by_seed():
    runs = record(a={0: 0.11, 1: 0.22, 2: 0.33}, b={2: 0.3, 0: 0.1, 1: 0.2})
    half = 4.303 / 3**0.5  # Student's t for two degrees of freedom; the differences are 1, 2, 3
    assert compare_arms(runs, "a", "b", "m") == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [({0: 1, 1: 2}, {1: 1, 2: 2}, "same seeds"), ({0: 1}, {0: 2}, "two or more pairs")],
)
def test_seeds_that_give_no_interval_are_refused(a, b, message):
    with pytest.raises(UsageError, match=message):
        compare_arms(record(a=a, b=b), "a", "b", "m")


def test_a_difference_prints_whole_points_unless_asked_for_more():
    difference = Difference(1.26, -0.3, 2.82)
    assert str(difference) == f"{difference}" == "+1 (+0 to +3)"
    assert f"{difference:.1f}" == "+1.3 (-0.3 to +2.8)"
