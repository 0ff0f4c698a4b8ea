import pytest

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.bottlenecks import LANGUAGES, THINGS, is_regular, survival_rate

BY_SHAPE = {thing: {"sphere": "ka", "cube": "mo"}[thing[1]] for thing in THINGS}
WITH_EXCEPTION = BY_SHAPE | {THINGS[0]: "ti"}


def test_thirty_three_languages_are_regular():
    assert sum(map(is_regular, LANGUAGES)) == 3**3 + 3**2 - 3


@pytest.mark.parametrize("shown", range(7))
def test_with_no_preference_the_unseen_words_are_guessed(shown):
    for teacher in (BY_SHAPE, WITH_EXCEPTION):
        assert survival_rate(teacher, shown, preference=1) == pytest.approx(3 ** (shown - 6))


def test_a_preference_acts_only_through_a_bottleneck():
    assert survival_rate(BY_SHAPE, 6) == survival_rate(WITH_EXCEPTION, 6) == 1
    assert (
        survival_rate(BY_SHAPE, 5) == pytest.approx(10 / 12)
        and survival_rate(WITH_EXCEPTION, 5) < 1 / 3
    )


def test_too_many_things_are_refused():
    with pytest.raises(UsageError, match="0 to 6 things, not 7"):
        survival_rate(BY_SHAPE, 7)
