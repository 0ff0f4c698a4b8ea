import pytest

from cogbottle.lab.errors import UsageError
from cogbottle.outlook.plots.evidence import difference


def record(**arms):
    runs = [(arm, *run) for arm, by_seed in arms.items() for run in by_seed.items()]
    return {"runs": [{"arm": a, "seed": seed, "metrics": {"m": m}} for a, seed, m in runs]}


def test_runs_are_paired_by_seed():
    found = difference(record(a={0: 11, 1: 22, 2: 33}, b={2: 30, 0: 10, 1: 20}), "a", "b", "m")
    half = 4.303 / 3**0.5  # Student's t for two degrees of freedom; the differences are 1, 2, 3
    assert found == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize(("a", "b"), [({0: 1, 1: 2}, {1: 1, 2: 2}), ({0: 1}, {0: 2})])
def test_seeds_that_give_no_interval_are_refused(a, b):
    with pytest.raises(UsageError, match="same seeds"):
        difference(record(a=a, b=b), "a", "b", "m")
