import pytest
import torch
import torch.nn.functional as F

from cogbottle.lab.training.loop import fit
from cogbottle.outlook.forgetting import perturbed_backward, reset, rewind
from cogbottle.outlook.recipes.forgetting import RECIPE
from cogbottle.sam.recipes.digits import RECIPE as DIGITS
from cogbottle.sam.recipes.digits import mlp


def test_a_reset_takes_a_share_of_the_weights_all_the_way_back():
    now, first = torch.ones(10_000), torch.full((10_000,), 3.0)
    (move,) = reset([now], [first], 0.3, torch.Generator().manual_seed(0))
    assert (now + move).unique().tolist() == [1, 3]
    assert abs(move.mean() - rewind([now], [first], 0.3)[0].mean()) < 0.03


def test_the_gradient_is_the_moved_networks_and_the_weights_come_back():
    torch.manual_seed(0)
    model, first, x, y = mlp(8), mlp(8), torch.rand(5, 64), torch.arange(5)
    before = [weight.clone() for weight in model.parameters()]
    perturbed_backward(rewind(list(model.parameters()), list(first.parameters()), 1.0), model, x, y)
    wanted = torch.autograd.grad(F.cross_entropy(first(x), y), list(first.parameters()))
    torch.testing.assert_close([weight.grad for weight in model.parameters()], list(wanted))
    assert all(map(torch.equal, before, model.parameters()))


def weights(recipe, arm, **changes):
    settings = recipe.preset(steps=6, width=8, device="cpu", **changes)
    return torch.cat([w.flatten() for w in fit(recipe, settings, arm).model.parameters()])


@pytest.mark.parametrize("arm", ["plain", "decay", "sam"])
def test_the_baselines_are_those_that_chapter_3_tuned(arm):
    assert torch.equal(weights(RECIPE, arm), weights(DIGITS, arm))


@pytest.mark.parametrize("arm", ["rewind", "reset", "lasting", "fading"])
def test_an_arm_differs_from_plain_only_by_its_forgetting(arm):
    plain = weights(RECIPE, "plain")
    assert torch.equal(weights(RECIPE, arm, **{f"share_{arm}": 0.0}), plain)
    assert not torch.equal(weights(RECIPE, arm, **{f"share_{arm}": 0.5}), plain)
