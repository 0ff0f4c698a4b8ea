import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il.datasets.clevr_gqa import to_prefix
from cogbottle.il.datasets.clevr_programs import CLEVR_ARITY, execute
from cogbottle.lab.errors import UsageError

# From left to right, and from back to front.
THINGS = ["large red metal cube", "small red rubber sphere", "large blue rubber sphere"]
AFTER, BEFORE = [[1, 2], [2], []], [[], [0], [0, 1]]
SCENE = {
    "objects": [
        dict(zip(("size", "color", "material", "shape"), thing.split(), strict=True))
        for thing in THINGS
    ],
    "relationships": {"right": AFTER, "left": BEFORE, "front": AFTER, "behind": BEFORE},
}
CUBE, BLUE = "unique filter_shape[cube] scene", "unique filter_color[blue] scene"
ONE, TWO = "count filter_size[small] scene", "count filter_color[red] scene"


@pytest.mark.parametrize(
    ("program", "answer"),
    [
        ("count scene", "3"),
        ("count filter_color[green] scene", "0"),
        ("exist filter_material[metal] filter_size[small] scene", "no"),
        (f"count relate[right] {CUBE}", "2"),
        (f"exist relate[behind] {CUBE}", "no"),
        (f"query_color unique same_size {CUBE}", "blue"),
        (f"count same_shape {CUBE}", "0"),
        ("count union filter_color[red] scene filter_shape[sphere] scene", "3"),
        (f"query_size unique intersect relate[front] {CUBE} relate[left] {BLUE}", "small"),
        (f"equal_size query_size {CUBE} query_size {BLUE}", "yes"),
        (f"equal_material query_material {CUBE} query_material {BLUE}", "no"),
        (f"less_than {ONE} {TWO}", "yes"),
        (f"less_than {ONE} {ONE}", "no"),
        (f"greater_than {ONE} {TWO}", "no"),
        (f"greater_than {TWO} {ONE}", "yes"),
        (f"equal_integer {TWO} {TWO}", "yes"),
    ],
)
def test_answers_on_a_small_scene(program, answer):
    assert execute(program.split(), SCENE) == answer


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("query_size unique filter_color[red] scene", "finds 2 objects"),
        ("query_size unique filter_color[cyan] scene", "finds 0 objects"),
        ("query_size scene", "'query_size' takes type object, not set"),
        (f"equal_color query_size {CUBE} query_size {BLUE}", "type color, not size"),
        (CUBE, "not an answer"),
        ("count union scene", "'union' lacks an input"),
        ("count scene scene", "2 roots"),
        ("", "0 roots"),
        ("count filter_color[pink] scene", r"unknown token 'filter_color\[pink\]'"),
    ],
)
def test_an_ill_posed_program_says_why(program, message):
    with pytest.raises(UsageError, match=message):
        execute(program.split(), SCENE)


def test_a_scene_without_relationships_says_so():
    with pytest.raises(UsageError, match=r"lacks what 'relate\[left\]' needs: 'relationships'"):
        execute(f"count relate[left] {CUBE}".split(), {"objects": SCENE["objects"]})


@given(st.lists(st.sampled_from(list(CLEVR_ARITY)), max_size=4))
def test_any_tokens_give_an_answer_or_a_usage_error(tokens):
    try:
        answer = execute([*tokens, "scene"], SCENE)
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert answer.isalnum()


@pytest.mark.parametrize(
    ("name", "values"), [("function", "value_inputs"), ("type", "side_inputs")]
)
def test_steps_become_tokens_in_the_order_of_their_inputs(name, values):
    steps = [
        {name: "scene", "inputs": []},
        {name: "filter_color", "inputs": [0], values: ["red"]},
        {name: "count", "inputs": [0], values: []},
        {name: "count", "inputs": [1]},
        {name: "less_than", "inputs": [3, 2]},
    ]
    assert " ".join(to_prefix(steps)) == "less_than count filter_color[red] scene count scene"


@pytest.mark.parametrize(
    "step",
    [
        "count",
        {"inputs": [0]},
        {"function": "cuont", "inputs": [0]},
        {"function": "count", "inputs": []},
        {"function": "count", "inputs": 0},
        {"function": "count", "inputs": [1]},
        {"function": "count", "inputs": [-1]},
        {"function": "count", "inputs": ["0"]},
        {"function": "filter_color", "inputs": [0]},
        {"function": "filter_color", "inputs": [0], "value_inputs": 3},
    ],
)
def test_a_bad_step_is_named(step):
    with pytest.raises(UsageError, match="step 1 of the program does not parse"):
        to_prefix([{"function": "scene", "inputs": []}, step])


@pytest.mark.parametrize("steps", [[], None, "scene", {"function": "scene"}])
def test_a_program_is_a_list_of_steps(steps):
    with pytest.raises(UsageError, match="not a list"):
        to_prefix(steps)


def test_shared_steps_cannot_fill_the_memory():
    doubling = [{"function": "union", "inputs": [n, n]} for n in range(60)]
    with pytest.raises(UsageError, match="more than 1000 tokens"):
        to_prefix([{"function": "scene"}, *doubling])


def test_every_real_answer_is_reproduced(real_data):
    clevr, used = real_data("clevr"), set()
    scenes = {
        (scene["split"], scene["image_index"]): scene
        for path in clevr.glob("scenes/*.json")
        for scene in json.loads(path.read_text("utf-8"))["scenes"]
    }
    paths = [*clevr.glob("questions/*.json"), *real_data("closure").glob("*.json")]
    assert len(paths) == 9
    for path in paths:
        for question in json.loads(path.read_text("utf-8"))["questions"]:
            steps = [{k: v for k, v in s.items() if k != "_output"} for s in question["program"]]
            program, answer = to_prefix(steps), question["answer"]
            expected = ("no", "yes")[answer] if isinstance(answer, bool) else str(answer)
            assert execute(program, scenes[question["split"], question["image_index"]]) == expected
            used.update(program)
    assert used == set(CLEVR_ARITY)
