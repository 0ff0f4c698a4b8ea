import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.settings import override


@pytest.mark.parametrize(
    "text, name, value",
    [
        ("steps=7", "steps", 7),
        (" lr = 1e-3 ", "lr", 0.001),
        ("lr=2", "lr", 2.0),
        ("dropout=0", "dropout", 0.0),
        ("bias=False", "bias", False),
        ("clip=0.5", "clip", 0.5),
        ("clip=None", "clip", None),
        ("loss=absolute", "loss", "absolute"),
    ],
)
def test_text_becomes_the_declared_type(toy, text, name, value):
    result = getattr(override(toy.preset(clip=1.0), [text]), name)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    "text, message",
    [
        ("stesp=3", "unknown setting 'stesp'; did you mean 'steps'"),
        ("LR=1", "did you mean 'lr'"),
        ("steps=0", "steps=0 is out of range: it must be at least 1"),
        ("steps=1.5", "whole number"),
        ("steps=none", "whole number"),
        ("lr=0", "above 0"),
        ("lr=nan", "finite"),
        ("lr=inf", "finite"),
        ("lr=0,1", "must be a number"),
        ("dropout=1", "at least 0 and below 1"),
        ("bias=perhaps", "true or false"),
        ("loss=sqare", "did you mean 'square'"),
        ("steps", "key=value"),
        ("steps=", "key=value"),
        ("lr=???", "must be a number"),
        ("lr=${nowhere}", "must be a number"),
    ],
)
def test_mistakes_name_their_cause(toy, text, message):
    with pytest.raises(UsageError, match=message):
        override(toy.settings, [text])


@given(st.sampled_from(["steps", "lr", "bias", "clip", "loss"]), st.text(max_size=8))
def test_any_text_is_taken_or_refused_in_one_line(toy, name, text):
    try:
        changed = override(toy.settings, [f"{name}={text}"])
    except UsageError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert changed.steps >= 1 and changed.lr > 0 and changed.loss in ("square", "absolute")


def test_changes_go_on_top_of_a_preset(toy):
    assert toy.preset("quick").steps == 3
    assert toy.preset("quick", steps=5).steps == 5
    with pytest.raises(UsageError, match="did you mean 'quick'"):
        toy.preset("quik")
