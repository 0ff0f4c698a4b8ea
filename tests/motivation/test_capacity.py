from itertools import combinations
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.capacity import (
    Observer,
    change_trial,
    cowan_k,
    extrapolate,
    rates,
    shared_precision_k,
    simulate_trials,
)
from cogbottle.motivation.experiments.humans import ROUDER_2008, Counts
from cogbottle.motivation.experiments.stimuli import SIDE, SQUARE, place_items


@given(st.integers(1, 36), st.integers())
def test_items_stay_in_the_frame_and_never_touch(count, seed):
    items = place_items([("red", SQUARE)] * count, Random(seed))
    assert all(SIDE / 2 < place < 1 - SIDE / 2 for item in items for place in item[:2])
    assert all(max(abs(a.x - b.x), abs(a.y - b.y)) > SIDE for a, b in combinations(items, 2))


@given(st.integers(1, 8), st.booleans(), st.integers())
def test_the_probe_is_an_old_square_or_has_a_new_colour(size, changed, seed):
    squares, probe = change_trial(size, changed, Random(seed))
    colours = {square.colour for square in squares}
    assert len(colours) == size and probe[:2] in [square[:2] for square in squares]
    assert (probe.colour not in colours) if changed else (probe in squares)


@pytest.mark.parametrize(
    ("observer", "size", "held"),
    [(Observer(3, 0.1), 6, 3), (Observer(3, 0.9), 6, 3), (Observer(4, 0.5, 0.5), 2, 1)],
)
def test_k_finds_what_an_observer_holds(observer, size, held):
    assert cowan_k(simulate_trials(observer, size, 3000)) == pytest.approx(held, rel=0.08)


def test_a_change_in_the_odds_is_not_taken_for_memory():
    guessers = Counts(8, 0.1, 1, 9, 9, 81), Counts(8, 0.9, 81, 9, 9, 1)
    assert cowan_k(*guessers) == pytest.approx(0)


def test_people_hold_about_three():
    held = [cowan_k(*ROUDER_2008[first : first + 3]) for first in (0, 3, 6)]
    assert held == pytest.approx([1.75, 2.98, 2.87], abs=0.005)


def test_extrapolation_predicts_an_observer():
    observer = Observer(3, guess=0.8)
    predicted = extrapolate(simulate_trials(observer, 5, 3000), held=3, size=8)
    assert predicted == pytest.approx(rates(simulate_trials(observer, 8, 3000)), abs=0.04)


def test_the_shared_precision_formula_matches_noisy_trials():
    random, signal = Random(0), 8 / 5
    hit, alarm = (
        sum(random.gauss(mean, 1) > signal / 2 for _ in range(10000)) / 10000
        for mean in (signal, 0)
    )
    assert shared_precision_k(8, 5) == pytest.approx(5 * (hit - alarm), abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: change_trial(9, True, Random(0)), "1 to 8 squares, not 9"),
        (lambda: place_items([], Random(0)), "1 to 36 items, not 0"),
        (lambda: cowan_k(*ROUDER_2008), "one set size at a time"),
        (lambda: cowan_k(Counts(5, 1.0, 3, 1, 0, 0)), "trials of both kinds"),
        (lambda: extrapolate(ROUDER_2008[0], 3, 8), "no guesses"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()
