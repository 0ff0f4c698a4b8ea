import pytest
import torch
import torch.nn.functional as F

from cogbottle.il.agents import answer_accuracy, program_accuracy
from cogbottle.il.programs import generated_splits
from cogbottle.il.recipes.shapes import RECIPE, score, template_of, unseen_questions
from cogbottle.il.shapes import OOD_TEMPLATES, TRAIN_TEMPLATES, template_questions
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.runs import run_recipe

TINY = {"generations": 2, "interact_steps": 3, "generator_steps": 2, "engine_steps": 2}
TINY |= {"width": 8, "channels": 4, "transmit_samples": 2, "device": "cpu"}


def tiny(**changes):
    return RECIPE.preset(**TINY | changes)


@pytest.mark.trains
@pytest.mark.parametrize(
    "change",
    [
        {"true_programs": 0},
        {"true_programs": 0, "student_true_share": 1.0},
        {"true_programs": 135},
        {"batch_size": 1},
        *({"modules": kind, "blocks": "published"} for kind in ("tensor", "vector", "tensor-film")),
    ],
)
def test_extreme_settings_train(change):
    metrics = fit(RECIPE, tiny(**change), "il").metrics
    assert metrics.keys() == RECIPE.metrics.keys() and all(0 <= v <= 1 for v in metrics.values())


@pytest.mark.trains
def test_the_real_folder_trains_with_a_note_for_each_split_without_images(real_data):
    record = run_recipe(RECIPE, tiny(), ["il"], data=real_data("shapes_syget"))
    assert [note.split()[0] for note in record["provenance"]["notes"]] == ["train", "val_ood"]
    assert record["runs"][0]["metrics"].keys() == RECIPE.metrics.keys()


def test_a_template_is_scored_on_its_own_questions():
    split = generated_splits()["val_ood"]
    wrong = torch.tensor([template_of(program) == "CTS" for program in split.programs])
    guesses = iter(F.one_hot(split.answers ^ wrong[split.question_ids]).split(512))
    expected = {f"accuracy/{name}": float(name != "CTS") for name in OOD_TEMPLATES}
    assert score(lambda *_: next(guesses), split, "accuracy_ood", "") == expected | {
        "accuracy_ood": 73 / 109
    }


def test_the_validation_questions_are_new_but_not_from_held_out_templates():
    split = generated_splits()["train"]
    programs, train = unseen_questions(split)[1], split.programs
    assert len(programs) + len(train) == sum(
        len(template_questions(name)) for name in TRAIN_TEMPLATES
    )
    assert not (programs[:, None] == train).all(-1).any()
    assert {*map(template_of, programs)} <= TRAIN_TEMPLATES.keys()


@pytest.mark.trains
@pytest.mark.parametrize("arm", ["baseline", "il"])
def test_each_generation_is_scored_for_each_template(arm):
    settings = RECIPE.preset(generations=3, interact_steps=15, generator_steps=9, engine_steps=1)
    result, val_ood = fit(RECIPE, settings, arm), generated_splits()["val_ood"]
    assert [(p["generation"], p["step"]) for p in result.history] == [(1, 15), (2, 41), (3, 67)]
    last, generator = result.history[-1], result.model.generator
    for total, prefix, sizes in [
        ("program_accuracy", "program_accuracy", OOD_TEMPLATES),
        ("program_accuracy_train", "program_accuracy", TRAIN_TEMPLATES),
        ("accuracy_ood", "accuracy", OOD_TEMPLATES),
        ("accuracy_iid", "accuracy", TRAIN_TEMPLATES),
    ]:
        right = sum(last[f"{prefix}/{name}"] * size for name, size in sizes.items())
        assert right / sum(sizes.values()) == pytest.approx(last[total], abs=1e-4)
    assert last["program_accuracy_train"] > 0
    assert result.metrics["program_accuracy"] == program_accuracy(generator, val_ood)
    programs = generator(val_ood.questions).programs
    assert result.metrics["accuracy_ood"] == answer_accuracy(result.model.engine, programs, val_ood)
