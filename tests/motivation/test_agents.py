from itertools import product

import pytest
import torch
import torch.nn.functional as F

from cogbottle.motivation.agents import (
    HELD_OUT,
    THINGS,
    Pair,
    evolve,
    expected_reward,
    imitate,
    next_generation,
    play,
)


def test_the_expected_reward_is_the_literal_sum():
    pair, things, total = Pair(1, seed=0), THINGS[~HELD_OUT], 0
    with torch.no_grad():
        for weight in [*pair.speaker.weights, *pair.listener.weights]:
            weight *= 5  # untrained agents are so near chance that a wrong sum would pass
    syllables = pair.logits(things)[0].softmax(-1)
    for word in product(range(4), repeat=3):
        heard = F.one_hot(torch.tensor([word]), 4).flatten(1).float()
        points = (things @ pair.listener(heard)[0, 0]).softmax(0)
        total += (syllables[:, range(3), word].prod(1) * points).mean()
    assert expected_reward(pair).item() == pytest.approx(total.item(), rel=1e-4)


def test_a_student_hears_nothing_of_the_new_meanings():
    one, other = Pair(2, seed=0), Pair(2, seed=0)
    language = one.language()
    imitate(one, language, steps=3)
    imitate(other, torch.where(HELD_OUT[:, None], 3 - language, language), steps=3)
    assert one.logits(THINGS).equal(other.logits(THINGS))


@pytest.mark.trains
def test_students_make_the_language_more_regular():
    passed_on, kept = (
        evolve(f, seed=2, generations=4) for f in (next_generation, lambda pair: None)
    )
    assert passed_on["similarity"][0].equal(kept["similarity"][0])
    assert passed_on["similarity"][-1].mean() > kept["similarity"][-1].mean() + 0.1


def test_another_split_is_held_back_from_play_and_imitation_and_is_the_one_measured():
    new = torch.arange(27) < 4
    one, other = Pair(2, seed=0, held_out=new), Pair(2, seed=0, held_out=new)
    language = one.language()
    imitate(one, language, steps=3)
    imitate(other, torch.where(new[:, None], 3 - language, language), steps=3)
    assert one.logits(THINGS).equal(other.logits(THINGS))

    # With a single meaning in play, the listener cannot point to a wrong one.
    alone = Pair(2, seed=0, held_out=torch.arange(27) > 0)
    assert expected_reward(alone).tolist() == pytest.approx([1, 1], rel=1e-4)

    pair = Pair(2, seed=0, held_out=new)
    play(pair)
    found = evolve(next_generation, seed=0, runs=2, generations=1, held_out=new)
    assert found["new"][0].equal(pair.correct()[:, :4].mean(1))
    assert found["familiar"][0].equal(pair.correct()[:, 4:].mean(1))
