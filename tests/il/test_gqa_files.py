import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il.datasets.clevr_gqa import arity, read_gqa, semantic_to_prefix
from cogbottle.il.engine import depths


def spelt(*steps):
    keys = ("operation", "argument", "dependencies")
    return " ".join(semantic_to_prefix([dict(zip(keys, step, strict=True)) for step in steps]))


CUP = ("select", "cup (1,22)", [])


@pytest.mark.parametrize(
    "steps, expected",
    [
        ([("select", "scene", []), ("query", "place", [0])], "query [place] select scene"),
        ([("select", "Hot Dog (-) ", []), ("exist", "?", [0])], "exist select [hot_dog] scene"),
        ([CUP, ("filter color", "not(red)", [0])], "filter_color [not] [red] select [cup] scene"),
        ([CUP, ("relate", "_,on top of,o (3)", [0])], "relate [on_top_of,o] select [cup] scene"),
        (
            [CUP, ("choose rel", "man,left of|right of,s (7)", [0])],
            "choose_rel [man] [left_of,s] [right_of,s] select [cup] scene",
        ),
        ([CUP, ("same color", "", [0])], "same_color select [cup] scene"),
        ([CUP, ("same color", "", [0, 0])], "same_color/2 select [cup] scene select [cup] scene"),
        ([("select", "", []), ("or", "", [0, 0, 0])], "or/2 or/2" + " select scene" * 3),
    ],
)
def test_steps_become_tokens(steps, expected):
    assert spelt(*steps) == expected


@given(st.data())
def test_any_steps_become_a_program_that_the_engine_parses(data):
    steps = []
    for number in range(data.draw(st.integers(1, 5))):
        sources = data.draw(st.lists(st.integers(0, number - 1), max_size=3)) if number else []
        argument = data.draw(st.text("ab/2,|()_ 1", max_size=8))
        steps.append((data.draw(st.sampled_from(["and", "verify rel"])), argument, sources))
    program = spelt(*steps).split()
    arities = torch.tensor([0, *map(arity, program)])
    assert depths(torch.arange(1, len(arities))[None], arities).min() == 0


def test_the_published_layout_is_read(gqa):
    splits = read_gqa(gqa)
    assert list(splits) == ["train", "val", "testdev", "test", "submission"]
    assert {(len(s.examples), len(s.images), len(s.problems)) for s in splits.values()} == {
        (18, 3, 0)
    }
    first, untold = splits["val"].examples[0], splits["submission"].examples[0]
    assert (first.id, first.image, first.answer) == ("0100", "val_red.jpg", "yes")
    assert " ".join(first.program) == "verify_color [red] select [cup] scene"
    assert (untold.program, untold.answer) == (None, None)


def test_an_accent_may_be_stored_apart_from_its_letter(gqa, edited):
    with edited(gqa / "val_balanced_questions.json") as stored:
        stored["0100"] |= {"question": "Which cafe\u0301s?", "answer": "cafe\u0301"}
        stored["0100"]["semantic"][0]["argument"] = "cafe\u0301"
    words, _, program, answer, *_ = read_gqa(gqa)["val"].examples[0]
    assert (words[1], program[-2], answer) == ("caf\xe9s", "[caf\xe9]", "caf\xe9")


def test_numbered_files_are_together_the_training_split(gqa):
    (gqa / "questions").mkdir()
    for number, path in enumerate(sorted(gqa.glob("*.json"))[-2:]):
        path.rename(gqa / f"questions/questions{number}.json")
    for path in gqa.glob("*.json"):
        path.unlink()
    assert {name: len(s.examples) for name, s in read_gqa(gqa).items()} == {"train": 36}


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"imageId": "gone"}, "its image gone.jpg is missing from images/"),
        ({"semantic": "select: cup"}, "does not parse"),
        ({"semantic": [{"operation": "and", "dependencies": [0, 1]}]}, "must be earlier steps"),
        ({"semantic": [{"argument": "cup"}]}, "no name under 'operation'"),
        ({"semantic": [{"operation": "select", "argument": 3}]}, "not text"),
    ],
)
def test_a_fault_names_the_file_and_the_question(gqa, edited, change, cause):
    with edited(gqa / "val_balanced_questions.json") as stored:
        stored["0107"] |= change
    (problem,) = read_gqa(gqa)["val"].problems
    assert problem.startswith("val_balanced_questions.json, question 0107: ") and cause in problem


def test_the_real_sample(real_data):
    (split,) = read_gqa(real_data("gqa")).values()
    assert ([e.answer for e in split.examples], len(split.images)) == (["picture", "yes"], 2)
    first, second = (example.program for example in split.examples)
    assert " ".join(first) == "query [name] relate [hanging_above,s] select [chalkboard] scene"
    assert (second[0], second.count("[water]")) == ("and/2", 2)
