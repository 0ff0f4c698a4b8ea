"""The reader's experiments, as Python builds them. test_browser.py takes part in them."""

from collections import Counter
from dataclasses import replace
from random import Random
from statistics import fmean, median

import pytest

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.capacity import Observer, cowan_k, simulate_trials
from cogbottle.motivation.experiments.humans import Counts
from cogbottle.motivation.experiments.stimuli import Frame, Trial
from cogbottle.motivation.subject import (
    change_task,
    k_distribution,
    k_interval,
    search_task,
    simulate_slope,
)


@pytest.mark.parametrize(("make", "cells"), [(change_task, 6), (search_task, 8)])
def test_every_block_is_balanced_and_the_seed_fixes_it(make, cells):
    for block in make(repeats=3).blocks:
        assert list(Counter((t.size, t.truth) for t in block.trials).values()) == [3] * cells
    assert make(1).page() == make(1).page() != make(1, seed=1).page()


def test_the_interval_of_k_covers_simulated_sessions():
    three_slots = Counts(6, 0.5, 75, 25, 25, 75)
    assert sum(k * p for k, p in k_distribution(three_slots, 12).items()) == pytest.approx(3)
    low, high = k_interval(three_slots, 12)
    found = [round(cowan_k(simulate_trials(Observer(3), 6, 24, seed)), 6) for seed in range(500)]
    assert fmean(low < k < high for k in found) < 0.9 < fmean(low <= k <= high for k in found)


def test_medians_recover_a_slope_despite_lapses():
    random = Random(0)
    misses = {
        summary: fmean(abs(simulate_slope(summary, random, 30) - 30) for _ in range(200))
        for summary in (median, fmean)
    }
    assert misses[median] < 4 < misses[fmean]


def test_text_stays_text():
    task, words = change_task(1), '"></iframe></script><b>'
    task = replace(task, title=words, blocks=[replace(task.blocks[0], instruction=words)])
    assert "<b>" not in task.page() and task.page().count("</script>") == 1
    assert task._repr_html_().count("<") == 2


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="at least 1, not 0"):
        search_task(repeats=0)
    with pytest.raises(UsageError, match="last frame, and no other"):
        Trial([Frame([], None), Frame([], None)], 1, True)
