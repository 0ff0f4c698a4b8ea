import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il import iterate

PHASES = ("interact", "transmit", "learn_speaker", "learn_listener")
LIMITS = {"generations": 3, "interact_steps": 2, "speaker_steps": 2, "listener_steps": 1}


def recording(calls):
    def phase(name):
        return lambda generation, step: calls.append((generation, name, step)) or len(calls)

    return {name: phase(name) for name in PHASES}


def test_phases_run_in_order_and_the_last_generation_only_interacts():
    calls = []
    steps = list(iterate(**recording(calls), **LIMITS | {"generations": 2}))
    assert calls == [
        (0, "interact", 0),
        (0, "interact", 1),
        (0, "transmit", 0),
        (0, "learn_speaker", 0),
        (0, "learn_speaker", 1),
        (0, "learn_listener", 0),
        (1, "interact", 0),
        (1, "interact", 1),
    ]
    assert [(s.generation, s.phase, s.step) for s in steps] == calls
    assert [s.result for s in steps] == list(range(1, 9))


def test_nothing_runs_until_it_is_asked_for():
    calls = []
    steps = iterate(**recording(calls), **LIMITS)
    assert calls == []
    next(steps)
    assert len(calls) == 1


@given(st.integers(0, 16))
def test_start_resumes_without_running_what_it_skips(start):
    whole, rest = [], []
    list(iterate(**recording(whole), **LIMITS))
    list(iterate(**recording(rest), **LIMITS, start=start))
    assert rest == whole[start:]


def test_a_phase_can_end_itself():
    calls = []

    def until_three_calls(generation):
        return 0 if sum(call[:2] == (generation, "learn_speaker") for call in calls) == 3 else 99

    list(iterate(**recording(calls), **LIMITS | {"speaker_steps": until_three_calls}))
    assert [step for _, phase, step in calls if phase == "learn_speaker"] == [0, 1, 2] * 2


def test_the_listener_is_optional():
    calls = []
    list(iterate(**recording(calls) | {"learn_listener": None}, **LIMITS | {"listener_steps": 0}))
    assert {phase for _, phase, _ in calls} == set(PHASES[:3])


def test_a_listener_needs_its_steps_which_may_be_zero():
    limits = {name: limit for name, limit in LIMITS.items() if name != "listener_steps"}
    with pytest.raises(ValueError, match="learn_listener needs listener_steps"):
        iterate(**recording([]), **limits)
    steps = iterate(**recording([]), **limits, listener_steps=0)
    assert {step.phase for step in steps} == set(PHASES[:3])


@given(st.integers(1, 4), *[st.integers(0, 3)] * 3)
def test_every_phase_takes_the_steps_that_it_was_given(generations, interact, speaker, listener):
    limits = dict(zip(LIMITS, (generations, interact, speaker, listener), strict=True))
    taken = [step.phase for step in iterate(**recording([]), **limits)]
    between = [(generations - 1) * count for count in (1, speaker, listener)]
    assert [*map(taken.count, PHASES)] == [generations * interact, *between]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"generations": 0}, ValueError, "generations must be at least 1"),
        ({"speaker_steps": -1}, ValueError, "learn_speaker must be at least 0"),
        ({"interact_steps": 2.5}, TypeError, "interact"),
        ({"start": -1}, ValueError, "start must be at least 0"),
        ({"transmit": None}, TypeError, "transmit"),
        ({"learn_listener": None}, ValueError, "listener_steps needs a learn_listener"),
    ],
)
def test_mistakes_are_refused_at_the_call(change, error, message):
    with pytest.raises(error, match=message):
        iterate(**recording([]) | LIMITS | change)
