"""The forgetting measure, and the study that uses it."""

from copy import deepcopy
from math import log

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score
from torch import nn

from cogbottle.sam import OBF, sam_backward
from cogbottle.sam.measuring import bits_beyond_label, forgetting, logits_before_and_after


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 2)), min_size=1, max_size=30))
def test_the_bits_agree_with_scikit_learn(cases):
    numbers, y = torch.tensor(cases).T
    codes = numbers[:, None] & torch.tensor([1, 2, 4]) > 0
    nats = mutual_info_score(numbers, numbers) - mutual_info_score(numbers, y)
    assert bits_beyond_label(codes, y) == pytest.approx(nats / log(2), abs=1e-9)


def test_making_outputs_alike_is_positive_forgetting():
    varied, alike, y = torch.eye(4), torch.full((4, 4), 0.25), torch.zeros(4).long()
    assert (forgetting(varied, alike, y, 0.1), forgetting(alike, varied, y, 0.1)) == (2, -2)


@pytest.mark.parametrize(("climb", "adaptive"), [(F.cross_entropy, None), (OBF(), "after")])
def test_the_outputs_are_those_that_sam_trains_on(climb, adaptive):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    x, y, weights, seen = torch.randn(7, 4), torch.arange(7) % 3, deepcopy(model.state_dict()), []
    before, after = logits_before_and_after(model, climb, x, y, 0.5, 3, adaptive)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert model.training and model[0].weight.grad is None

    model.register_forward_hook(lambda module, inputs, logits: seen.append(logits.detach()))
    options = {"rho": 0.5, "perturb_loss": climb, "adaptive": adaptive}
    for group in zip(x.split(3), y.split(3), strict=True):
        sam_backward(model, F.cross_entropy, *group, **options)
    torch.testing.assert_close((before, after), (torch.cat(seen[::2]), torch.cat(seen[1::2])))
