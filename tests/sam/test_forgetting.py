"""The forgetting measure, and the study that uses it."""

from copy import deepcopy
from dataclasses import replace
from math import log

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score
from torch import nn

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.settings import override
from cogbottle.sam import OBF, sam_backward
from cogbottle.sam.measuring import bits_beyond_label, forgetting, logits_before_and_after
from cogbottle.sam.recipes.cifar import FORGETTING, correlations, study_table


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


@pytest.mark.trains
def test_measuring_leaves_training_alone_and_no_climb_forgets_nothing(tiny, cifar):
    settings = replace(
        override(FORGETTING.settings, tiny["sam-forgetting"][1:]), epochs=40.0, rho=1.0
    )
    settings = replace(settings, vit_init="timm")  # a head of zeros has nothing to forget yet
    once, often, still = (
        fit(FORGETTING, replace(settings, **change), "m256", data=cifar)
        for change in ({"measurements": 1}, {"measurements": 3}, {"rho": 0.0})
    )
    torch.testing.assert_close(once.model.state_dict(), often.model.state_dict(), rtol=0, atol=0)
    lost = [[v for k, v in run.metrics.items() if "forgetting" in k] for run in (often, still)]
    assert any(lost[0]) and not any(lost[1])
    with pytest.raises(UsageError, match="arm m256 needs batch_size=256"):
        fit(FORGETTING, replace(settings, batch_size=128), "m256", data=cifar)


def test_the_table_ranks_each_measure_against_accuracy():
    names = ("accuracy", "sharpness", "forgetting_0.1", "forgetting_0.5")
    rows = [(0.1, 9, 1, 0), (0.2, 5, 3, 0), (0.3, 1, 2, 0)]
    runs = [
        {"arm": f"m{2**n}", "seed": 0, "metrics": dict(zip(names, row, strict=True))}
        for n, row in enumerate(rows)
    ]
    assert correlations({"runs": runs})["forgetting_0.1"] == pytest.approx(1 / 3)
    lines = [line.split() for line in study_table({"runs": runs}).splitlines()]
    assert ["sharpness", "-1.00"] in lines and ["forgetting_0.5", "-"] in lines
    assert "more than one run" in study_table({"runs": runs[:1]})
