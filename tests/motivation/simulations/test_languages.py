from itertools import combinations

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import pearsonr

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.simulations.languages import (
    all_meanings,
    expressivity,
    permutation_null,
    structure_score,
    topographic_similarity,
    transmission_error,
)

MEANINGS = all_meanings(2, 3)
words = st.lists(st.integers(0, 2), min_size=2, max_size=2)
languages = st.lists(words, min_size=9, max_size=9).map(torch.tensor)


def apart(table):
    return [int((a != b).sum()) for a, b in combinations(table, 2)]


@given(languages)
def test_similarity_is_pearsons_correlation(language):
    assume(len(set(apart(language))) > 1)
    expected = pearsonr(apart(MEANINGS), apart(language)).statistic
    assert topographic_similarity(MEANINGS, language) == pytest.approx(expected, abs=1e-5)


@given(languages)
def test_expressivity_counts_distinct_words(language):
    assert expressivity(language) == pytest.approx(len(language.unique(dim=0)) / 9)


@given(languages, languages)
def test_a_stack_is_measured_one_by_one(a, b):
    for measure in (topographic_similarity, permutation_null, structure_score):
        alone = torch.stack([measure(MEANINGS, a), measure(MEANINGS, b)])
        assert torch.allclose(measure(MEANINGS, torch.stack([a, b])), alone, atol=1e-4)


def test_the_names_and_order_of_symbols_do_not_matter():
    assert topographic_similarity(MEANINGS, (7 - 3 * MEANINGS).flip(1)) == pytest.approx(1)


def test_error_is_the_share_of_symbols_changed():
    student = MEANINGS.clone()
    student[:3, 0] = 5
    assert transmission_error(MEANINGS, student) == pytest.approx(3 / 18)


def test_random_languages_score_like_a_standard_normal():
    random = torch.randint(4, (500, 27, 3), generator=torch.Generator().manual_seed(0))
    scores = structure_score(all_meanings(), random)
    assert abs(scores.mean()) < 0.15 and 0.85 < scores.std() < 1.15


@pytest.mark.parametrize("exceptions", [0, 1])
def test_a_language_that_no_shuffle_changes_scores_zero(exceptions):
    language = torch.zeros_like(MEANINGS)
    language[:exceptions] = 1
    assert structure_score(MEANINGS, language) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: expressivity(MEANINGS.float()), "whole numbers"),
        (lambda: expressivity(MEANINGS[0]), "a row for each"),
        (lambda: topographic_similarity(MEANINGS, MEANINGS[:4]), "4 words"),
        (lambda: permutation_null(MEANINGS, MEANINGS, shuffles=1), "at least 2"),
        (lambda: transmission_error(MEANINGS, MEANINGS[:, :1]), "differ"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()
