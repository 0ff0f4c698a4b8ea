"""il-gqa-programs, on generated files and on the real questions."""

import pytest

from cogbottle import load_model
from cogbottle.il.recipes.gqa_programs import program_scores, split_by_image
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.runs import run_recipe


def test_new_operations_and_arguments_are_counted_apart():
    truth = ["exist [cup] scene", "exist [zebra] scene", "count [cup] scene", "count [gnu] scene"]
    truth = [program.split() for program in truth]
    assert program_scores([truth[0]] * 4, truth, truth[0]) == {
        "program_accuracy": 0.25,
        "operation_accuracy": 0.5,
        "unseen_operation": 0.5,
        "unseen_argument": 0.5,
        "unseen_token": 0.75,
    }


def test_too_few_images_are_refused(gqa):
    with pytest.raises(UsageError, match="for 9 images"):
        split_by_image(gqa, 0)


@pytest.mark.trains
def test_a_saved_model_writes_programs_for_any_words(small, tmp_path):
    recipe, settings, data = small("il-gqa-programs", "steps=80", "width=16", "lr=0.03")
    run_recipe(recipe, settings, ["all"], data=data, out=tmp_path)
    known, strange = load_model(tmp_path).ask(["Is the cup red?", "Zebras graze"])
    assert known.program == ("verify_color", "[red]", "select", "[cup]", "scene")
    assert strange.program[-1] == "scene" and strange.answer is None


def test_no_real_photograph_is_in_two_parts(real_data):
    parts = split_by_image(real_data("gqa_questions"), 0).values()
    images = [{example.image for example in part} for part in parts]
    assert sum(map(len, parts)) == 2731 and sum(map(len, images)) == len(set.union(*images))
