import pytest

from cogbottle.outlook import lending
from cogbottle.outlook.lending import (
    agreement,
    clerks_approve,
    fit_lender,
    sample_town,
    wrongly_refused,
)


def test_the_clerks_wrong_easterners_alone():
    people = sample_town(20_000, seed=0)
    assert wrongly_refused(clerks_approve, people.where(~people.east)) == 0
    # Of the 36 pairs of income and savings that repay, 8 + 7 + 6 fall short of the raised bar.
    refused = wrongly_refused(clerks_approve, people.where(people.east))
    assert refused == pytest.approx(21 / 36, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_better_generaliser_carries_the_bias_to_newcomers(seed):
    files, future = lending.on_file(sample_town(3000, seed)), sample_town(3000, seed + 10)
    newcomers = future.where(lending.is_newcomer(future))
    assert not lending.is_newcomer(files).any()
    rule = fit_lender(lending.systematic_features, files, clerks_approve(files))
    cases = fit_lender(lending.one_hot_features, files, clerks_approve(files))
    assert agreement(rule, newcomers) == 1 and agreement(cases, newcomers) < 0.7
    assert wrongly_refused(rule, newcomers) > 0.3 and wrongly_refused(cases, newcomers) == 0


@pytest.mark.parametrize(("own_branch", "gap"), [(0.5, 0), (1.0, 21 / 36)])
def test_a_blind_lender_is_as_unfair_as_the_branch_is_telling(own_branch, gap):
    people = sample_town(10_000, 0, own_branch)
    lender = fit_lender(lending.blind_features, people, clerks_approve(people))
    west, east = (wrongly_refused(lender, people.where(people.east == side)) for side in (0, 1))
    assert east - west == pytest.approx(gap, abs=0.05)
