from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.chains import MEANINGS, chain, learn, random_language
from cogbottle.motivation.simulations.languages import (
    all_meanings,
    expressivity,
    topographic_similarity,
)

seeds, sizes = st.integers(0, 10**6), st.integers(1, 27)


@given(seeds, sizes, st.booleans())
def test_a_student_keeps_every_word_that_it_was_shown(seed, shown, avoid):
    rng = Random(seed)
    examples = dict(rng.sample(list(zip(MEANINGS, random_language(rng), strict=True)), shown))
    assert examples.items() <= set(zip(MEANINGS, learn(examples, rng, avoid), strict=True))


def test_a_student_completes_a_compositional_language():
    examples = {meaning: meaning[::-1] for meaning in MEANINGS if sum(meaning) % 3 == 0}
    assert learn(examples, Random(0)) == [meaning[::-1] for meaning in MEANINGS]


@given(seeds, sizes)
def test_speakers_who_avoid_ambiguity_never_reuse_a_word(seed, shown):
    assert (expressivity(chain(seed, shown, "avoid", generations=2)) == 1).all()


def test_without_a_bottleneck_nothing_changes():
    history = chain(0, shown=27, generations=3)
    assert (history == history[0]).all()


def test_pressure_keeps_words_and_adds_structure():
    none, filtered, avoid = (
        torch.stack([chain(seed, pressure=pressure)[-1] for seed in range(16)])
        for pressure in ("none", "filter", "avoid")
    )
    assert expressivity(none).mean() + 0.1 < expressivity(filtered).mean() < 0.7
    assert topographic_similarity(all_meanings(), avoid).mean() > 0.85


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"shown": 0}, "from 1 to 27"), ({"shown": 28}, "not 28"), ({"pressure": "avid"}, "'avoid'")],
)
def test_bad_settings_are_named(wrong, message):
    with pytest.raises(UsageError, match=message):
        chain(0, **wrong)
