"""The backward pass that the recipes share."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.distributed import World
from cogbottle.lab.training.precision import Precision
from cogbottle.lab.training.settings import SpeedSettings
from cogbottle.sam import OBF, sam_backward
from cogbottle.sam.recipes.methods import (
    PERTURBED,
    backward,
    check_batch_size,
    classification_loss,
    method_options,
    random_backward,
)

UNSCALED = Precision().scaler


@pytest.mark.parametrize("method", ["plain", *PERTURBED])
def test_at_radius_zero_every_method_gives_the_weighted_and_scaled_gradient(method):
    model, x, y = torch.nn.Linear(3, 4).double(), torch.randn(5, 3).double(), torch.arange(5) % 4
    plain, precision = F.cross_entropy(model(x), y), Precision(SpeedSettings(fp16=True))
    (expected,) = torch.autograd.grad(0.3 * precision.scaler.get_scale() * plain, model.weight)
    options = method_options(method, rho=0.0, m=2, obf=OBF())
    loss = backward(method, options, model, F.cross_entropy, x, y, World(), precision, 0.3)
    torch.testing.assert_close((loss, model.weight.grad), (plain.detach(), expected))


def test_only_a_perturbed_method_needs_room_for_m_on_each_process():
    check_batch_size("plain", batch_size=8, m=8, processes=2)
    check_batch_size("random", batch_size=8, m=4, processes=2)
    with pytest.raises(UsageError, match="m=5 is larger than batch_size=8 split over 2"):
        check_batch_size("random", batch_size=8, m=5, processes=2)
    with pytest.raises(UsageError, match="batch_size=8 does not divide among 3"):
        check_batch_size("plain", batch_size=8, m=1, processes=3)


def test_the_sigmoid_loss_adds_up_one_question_for_each_class():
    logits, y = torch.tensor([[2.0, -1.0, 0.5]]), torch.tensor([0])
    expected = -F.logsigmoid(logits * torch.tensor([1, -1, -1])).sum()
    torch.testing.assert_close(classification_loss("sigmoid")(logits, y), expected)


def test_each_group_gets_a_random_step_of_its_own_of_length_rho():
    model, seen = torch.nn.Linear(3, 2, bias=False), []
    first = model.weight.detach().clone()
    model.register_forward_pre_hook(lambda layer, _: seen.append(layer.weight.detach() - first))
    random_backward(
        model, F.cross_entropy, torch.randn(5, 3), torch.arange(5) % 2, 0.5, 2, UNSCALED
    )
    assert [float(step.norm()) for step in seen] == pytest.approx([0.5] * 3, rel=1e-4)
    assert not seen[0].allclose(seen[1]) and model.weight.equal(first)


@pytest.mark.parametrize("m", [2, 4, 8])
def test_a_random_step_moves_batch_norms_statistics_as_sam_does(m):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    theirs, x, y = deepcopy(ours), torch.randn(6, 3), torch.arange(6) % 2
    random_backward(ours, F.cross_entropy, x, y, 0.5, m, UNSCALED)
    sam_backward(theirs, F.cross_entropy, x, y, rho=0.5, m=m)
    assert ours[1].num_batches_tracked == 1
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
