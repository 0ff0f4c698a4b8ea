import pytest
import torch

from cogbottle.motivation.generalisation import (
    FAMILIAR,
    RED_CUBE,
    THINGS,
    Factorised,
    Monolithic,
    accuracy,
    render,
    train,
)


def test_only_the_combination_is_held_back():
    assert len(FAMILIAR) == 8 and RED_CUBE[0].tolist() not in FAMILIAR.tolist()
    assert [column.unique().tolist() for column in FAMILIAR.T] == [[0, 1, 2]] * 2


def test_a_picture_shows_its_colour_and_shape():
    torch.manual_seed(0)
    pictures = render(THINGS.repeat(20, 1))
    assert pictures.sum((1, 2)).argmax(1).equal(THINGS[:, 0].repeat(20))
    sphere, cube, cone = pictures.amax(3).sum((1, 2)).view(-1, 3).mean(0)
    assert cone < sphere < cube and 0 <= pictures.min() and pictures.max() <= 1


def test_the_factorised_model_cannot_see_colour_when_it_names_a_shape():
    model, pictures = Factorised(), render(THINGS)
    assert model(pictures)[:, 1].equal(model(pictures.roll(1, -1))[:, 1])


@pytest.mark.trains
def test_the_models_agree_in_distribution_and_part_on_the_red_cube():
    monolithic, factorised = train(Monolithic, seed=0), train(Factorised, seed=0)
    assert min(accuracy(monolithic, FAMILIAR), accuracy(factorised, FAMILIAR)) > 0.95
    assert accuracy(monolithic, RED_CUBE) < 0.3 and accuracy(factorised, RED_CUBE) > 0.9
