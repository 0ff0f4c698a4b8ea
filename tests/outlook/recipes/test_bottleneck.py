import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.training.loop import fit, train
from cogbottle.lab.training.recipe import Run
from cogbottle.outlook.patience import out_of_patience
from cogbottle.outlook.recipes.bottleneck import (
    RECIPE,
    SYMBOLS,
    Agents,
    cross_entropy,
    split_meanings,
)

BRIEF = {"generations": 3, "interact_steps": 4, "listener_steps": 2, "width": 16, "device": "cpu"}


@given(st.lists(st.integers(1, 6), max_size=12), st.integers(1, 4))
def test_patience_runs_out_when_the_first_lowest_loss_is_old_enough(losses, patience):
    since = len(losses) - 1 - losses.index(min(losses)) if losses else 0
    assert out_of_patience(losses, patience) == (since >= patience)


def test_a_new_low_must_beat_the_old_by_the_gain():
    assert out_of_patience([1.0, 0.96], 1, gain=0.05)
    assert not out_of_patience([1.0, 0.94], 1, gain=0.05)


def test_the_listener_hears_symbols_and_the_speaker_still_gets_a_gradient():
    torch.manual_seed(0)
    agents, meanings = Agents(8), split_meanings(torch.Generator())["train"]
    loss = agents.loss(meanings, torch.zeros(*meanings.shape, SYMBOLS))
    symbols = torch.eye(SYMBOLS)[agents.speak(meanings)]
    torch.testing.assert_close(loss, cross_entropy(agents.listener(symbols), meanings))
    loss.backward()
    assert all(weight.grad.any() for weight in agents.speaker.parameters())


def test_the_baseline_takes_as_many_gradient_steps_as_fixed():
    taken = []
    for arm in ("baseline", "fixed"):
        trainer = RECIPE.trainer(RECIPE.preset(**BRIEF, pupil_steps=5), Run(arm))
        train(trainer, Run(arm))
        taken.append(int(trainer.done))
    assert taken == [3 * 4 + 2 * (5 + 2), 3 * 4 + 2 * (1 + 5 + 2)]  # transmitting has no gradient


@pytest.mark.parametrize(("gain", "length"), [(0.9, 3), (0.0, 6)])
def test_the_rule_or_the_cap_ends_each_student(gain, length):
    settings = RECIPE.preset(**BRIEF, patience=2, gain=gain, most_steps=6)
    history = fit(RECIPE, settings, "adaptive").history
    assert [point["pupil_steps"] for point in history] == [0, length, length]


def test_held_out_utterances_do_not_teach_the_student():
    def student(spoil):
        torch.manual_seed(0)
        trainer = RECIPE.trainer(RECIPE.preset(**BRIEF), Run("adaptive"))
        trainer.transmit(0, 0)
        trainer.utterances[spoil] = (trainer.utterances[spoil] + 1) % SYMBOLS
        trainer.learn_speaker(0, 0)
        return torch.cat([weight.flatten() for weight in trainer.model.speaker.parameters()])

    held_out = RECIPE.settings.held_out
    assert torch.equal(student(slice(0)), student(slice(held_out)))
    assert not torch.equal(student(slice(0)), student(slice(held_out, None)))
