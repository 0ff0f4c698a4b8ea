import pytest
import torch

from cogbottle import load_model
from cogbottle.cli.catalogue import find_recipe
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.runs import run_recipe

RECIPE = find_recipe("sam-digits")
SETTINGS = RECIPE.preset(steps=2, width=8, device="cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    run_recipe(RECIPE, SETTINGS, ["plain", "sam"], range(3, 5), out=out)
    return out


@pytest.mark.parametrize("asked, trained", [(None, 3), (4, 4)])
def test_the_chosen_run_is_loaded_and_the_random_state_kept(folder, asked, trained):
    expected, before = fit(RECIPE, SETTINGS, "sam", trained).model, torch.get_rng_state()
    model = load_model(str(folder), arm="sam", seed=asked)
    assert torch.equal(before, torch.get_rng_state()) and not model.training
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "choice, cause",
    [
        ({}, "arm= one of plain, sam"),
        ({"arm": "sma"}, "did you mean 'sam'"),
        ({"arm": "sam", "seed": 0}, r"it has \[3, 4\]"),
    ],
)
def test_an_unclear_choice_is_refused(folder, choice, cause):
    with pytest.raises(UsageError, match=cause):
        load_model(folder, **choice)


def test_a_folder_without_a_run_is_refused(tmp_path):
    with pytest.raises(UsageError, match="results.json"):
        load_model(tmp_path)
