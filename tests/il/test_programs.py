import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il.engine import depths
from cogbottle.il.programs import (
    ARITIES,
    ARITY,
    TOKENS,
    WORDS,
    decode,
    encode,
    execute,
    generated_splits,
    ground_truth_program,
    parse,
    question_only_accuracy,
)
from cogbottle.il.shapes import (
    ATTRIBUTES,
    OOD_TEMPLATES,
    TRAIN_TEMPLATES,
    random_scenes,
    template_questions,
)

STEPS = {"above": (-1, 0), "below": (1, 0), "left_of": (0, -1), "right_of": (0, 1)}


def walk(question, scene):
    """Answer by walking from each landmark, with no tensor operations."""
    subject, *directions, landmark = question
    grid = [(row, column) for row in range(3) for column in range(3)]
    places = [(r, c) for r, c in grid if scene[ATTRIBUTES.index(landmark)][r][c]]
    for down, right in map(STEPS.get, reversed(directions)):
        places = [(r + down, c + right) for r, c in places if (r + down, c + right) in grid]
    return any(scene[ATTRIBUTES.index(subject)][r][c] for r, c in places)


def test_the_executor_agrees_with_walking_the_grid():
    scenes = random_scenes(30, torch.Generator().manual_seed(0))
    listed = scenes.tolist()
    for template in TRAIN_TEMPLATES | OOD_TEMPLATES:
        for question in template_questions(template):
            expected = [walk(question, scene) for scene in listed]
            assert execute(ground_truth_program(question), scenes).tolist() == expected, question


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("and red scene", "'and' lacks an input"),
        ("scene scene", "2 roots"),
        ("", "0 roots"),
        ("rad scene", "did you mean 'red'"),
    ],
)
def test_a_list_that_is_not_a_program_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text.split())


def depths_in(tree, depth=0):
    return [depth, *(d for branch in tree.inputs for d in depths_in(branch, depth + 1))]


@given(st.lists(st.sampled_from(["scene", "scene", "and", "red"]), max_size=7))
def test_the_engine_accepts_just_what_the_parser_does(tokens):
    row, arities = encode([tokens], TOKENS, 7), torch.tensor(ARITIES)
    try:
        tree = parse(tokens)
    except ValueError:
        with pytest.raises(ValueError, match="program 0 of the batch does not parse"):
            depths(row, arities)
    else:
        assert depths(row, arities)[0, : len(tokens)].tolist() == depths_in(tree)


@given(st.lists(st.sampled_from(list(ARITY)), max_size=7))
def test_decoding_undoes_encoding(tokens):
    assert decode(encode([tokens], TOKENS, 7)[0]) == tokens


def test_generated_data_has_the_published_sizes_and_holds_templates_out():
    splits = generated_splits()
    assert [len(split.answers) for split in splits.values()] == [7560, 1080, 6976]
    train, iid, ood = (
        {tuple(decode(row, WORDS)) for row in split.questions} for split in splits.values()
    )
    assert train == iid and (len(train), len(ood)) == (135, 109) and not train & ood
    assert {word for q in ood for word in q} <= {word for q in train for word in q}


def test_the_question_alone_does_no_better_than_the_best_constant_answers():
    split = generated_splits()["val_ood"]
    yes = split.answers.view(109, 64).float().mean(1)
    assert 1 - yes.mean() < question_only_accuracy(split) <= torch.maximum(yes, 1 - yes).mean()


def test_more_training_scenes_leave_the_questions_and_validation_splits_alone():
    usual, more = generated_splits(), generated_splits(80)
    assert len(more["train"].images) == 80 * len(usual["train"].questions)
    assert more["train"].programs.equal(usual["train"].programs)
    assert all(more[name].images.equal(usual[name].images) for name in ("val_iid", "val_ood"))
