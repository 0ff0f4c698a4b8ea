import pytest
import torch
import torch.nn.functional as F

from cogbottle.il.agents import answer_accuracy, program_accuracy
from cogbottle.il.recipes.shapes import RECIPE, Exam, template_of
from cogbottle.il.shapes import OOD_TEMPLATES, TRAIN_TEMPLATES, fill
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run


def test_a_template_is_scored_on_its_own_questions():
    exam = Exam(Run("il"))
    split = exam.splits["val_ood"]
    wrong = torch.tensor([template_of(program) == "CTS" for program in split.programs])
    guesses = iter(F.one_hot(split.answers ^ wrong[split.asked]).split(512))
    expected = {f"accuracy/{name}": float(name != "CTS") for name in OOD_TEMPLATES}
    assert exam.of_answers("ood", lambda *_: next(guesses)) == expected | {"accuracy_ood": 73 / 109}


def test_the_validation_questions_are_new_but_not_from_held_out_templates():
    exam = Exam(Run("il"))
    programs, train = exam.unasked[1], exam.splits["train"].programs
    assert len(programs) + len(train) == sum(len(fill(name)) for name in TRAIN_TEMPLATES)
    assert not (programs[:, None] == train).all(-1).any()
    assert {*map(template_of, programs)} <= TRAIN_TEMPLATES.keys()


@pytest.mark.trains
@pytest.mark.parametrize("arm", ["baseline", "il"])
def test_each_generation_is_scored_for_each_template(arm):
    settings = RECIPE.preset(generations=3, interact_steps=15, generator_steps=9, engine_steps=1)
    result, val_ood = fit(RECIPE, settings, arm), Exam(Run(arm)).splits["val_ood"]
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
