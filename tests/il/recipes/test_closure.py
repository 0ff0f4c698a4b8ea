import json
import re
from itertools import chain
from random import Random

import pytest

from cogbottle.il.datasets.clevr_gqa import to_prefix
from cogbottle.il.datasets.clevr_programs import (
    CLEVR_TEMPLATES,
    CLOSURE_TEMPLATES,
    RELATIONS,
    VALUES,
    WORDS,
    SceneExample,
    execute,
    majority_accuracy,
    random_scene,
    sample_question,
)
from cogbottle.il.networks.words import split_words
from cogbottle.il.recipes.closure import MAX_TOKENS, classify, held_out_sets, training_sets

EVERY_TEMPLATE = {
    **CLEVR_TEMPLATES,
    **{k: v for group in CLOSURE_TEMPLATES.values() for k, v in group.items()},
}
MEANS = {"tiny": "small", "big": "large", "matte": "rubber", "metallic": "metal", "shiny": "metal"}
MEANS |= {"block": "cube", "ball": "sphere"}


def structure(tokens):
    """A program or an outline, without its filters and its arguments."""
    kept = (token for token in tokens if not re.fullmatch(r"filter_.*|[A-D]", token))
    text = re.sub(r"\b[RST]\b", "relate", " ".join(kept))
    return re.sub(r"\[\w+\]|_(size|color|material|shape)", "", text)


def values_said(question, program):
    """The attributes and relations that `question` names, and those that `program` does."""
    values = re.findall(r"\[(\w+)\]", " ".join(program))
    words = [MEANS.get(w.removesuffix("s"), w.removesuffix("s")) for w in split_words(question)]
    return [word for word in words if word in {*RELATIONS, *chain(*VALUES.values())}], values


@pytest.mark.parametrize("outline", EVERY_TEMPLATE)
def test_every_template_gives_well_posed_questions_that_say_their_program(outline):
    rng = Random(0)
    examples = [sample_question({outline: EVERY_TEMPLATE[outline]}, rng) for _ in range(30)]
    for question, program, scene, answer in examples:
        assert execute(program, scene) == answer
        assert structure(program) == structure(outline.split())
        assert set(split_words(question)) <= set(WORDS) and len(program) <= MAX_TOKENS
        said, values = values_said(question, program)
        assert sorted(said) == sorted(values)
    assert len({example.answer for example in examples}) > 1


def test_a_question_does_not_give_its_answer_away():
    for _, program, _, answer in training_sets(600)["clevr"]:
        if program[0].startswith("query"):
            described = " ".join(program[2:]).split(" unique ")[0]
            assert f"[{answer}]" not in described


def test_relations_are_opposites():
    scene = random_scene(Random(0))
    ways, places = scene["relationships"], range(len(scene["objects"]))
    for one, other in (("left", "right"), ("front", "behind")):
        for a in places:
            assert sorted([a, *ways[one][a], *ways[other][a]]) == list(places)
            assert all(a in ways[other][b] for b in ways[one][a])


def test_no_closure_structure_leaks_into_training():
    novel = {
        structure(outline.split()) for group in CLOSURE_TEMPLATES.values() for outline in group
    }
    clevr, mixed = ({structure(e.program) for e in s} for s in training_sets(600).values())
    assert len(novel) == 7 and not novel & clevr and novel <= mixed
    assert not any("same" in s and re.search("relate|union|intersect|equal", s) for s in clevr)


def test_closure_has_no_word_or_token_that_training_lacks():
    def pieces(examples):
        return {piece for e in examples for piece in (*split_words(e.question), *e.program)}

    held_out = held_out_sets(600, 20)
    assert pieces(e for c in CLOSURE_TEMPLATES for e in held_out[c]) <= pieces(
        training_sets(600)["clevr"]
    )


def test_no_held_out_sentence_is_trained_on():
    trained = {e.question for examples in training_sets(600).values() for e in examples}
    assert not trained & {e.question for s in held_out_sets(600, 200).values() for e in s}


def test_the_four_outcomes():
    scene = {"objects": [{"size": "small", "shape": "cube"}, {"size": "large", "shape": "cube"}]}
    example = SceneExample(
        "How many cubes are there?", ("count", "filter_shape[cube]", "scene"), scene, "2"
    )
    programs = {
        "exact": "count filter_shape[cube] scene",
        "lucky": "count scene",
        "wrong": "count filter_size[small] scene",
        "ill-posed": "query_size unique scene",
    }
    assert [classify(program.split(), example) for program in programs.values()] == list(programs)


def test_the_majority_baseline_knows_only_what_kind_of_answer_is_wanted():
    pairs = [("count", "1"), ("count", "1"), ("count", "2"), ("exist", "no")]
    assert (
        majority_accuracy([SceneExample("", (root,), {}, answer) for root, answer in pairs]) == 0.75
    )


@pytest.mark.parametrize("category", CLOSURE_TEMPLATES)
def test_a_category_has_the_real_structure_and_words(real_data, category):
    path = real_data("closure") / f"{category}_val.json"
    questions = json.loads(path.read_text("utf-8"))["questions"]
    real = [(question["question"], to_prefix(question["program"])) for question in questions]
    (outline,) = CLOSURE_TEMPLATES[category]
    assert {structure(program) for _, program in real} == {structure(outline.split())}
    assert {word for question, _ in real for word in split_words(question)} <= set(WORDS)


def test_the_training_structures_all_occur_in_clevr(real_data):
    path = real_data("clevr") / "questions/CLEVR_val_questions.json"
    questions = json.loads(path.read_text("utf-8"))["questions"]
    real = {structure(to_prefix(question["program"])) for question in questions}
    assert {structure(outline.split()) for outline in CLEVR_TEMPLATES} <= real
