import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from cogbottle.sparo import world
from cogbottle.sparo.benchmarks import slots


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_no_single_object_is_drawn_twice(split):
    scenes = slots.single_objects(split, 10_000)
    pictures = world.render(scenes).flatten(1)
    assert len(pictures.unique(dim=0)) == len(pictures) == 128 * len(world.pairs_of(split))
    assert torch.equal(scenes.pair[:, 0].unique(), world.pairs_of(split))


@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_share_explained_is_the_r_squared_of_a_regression_on_the_groups(seed, groups):
    generator = torch.Generator().manual_seed(seed)
    values = torch.arange(30) % groups
    pieces = torch.randn(30, 3, 2, generator=generator).double() + values[:, None, None]
    design = F.one_hot(values).double()
    residual = pieces - torch.tensordot(design @ design.pinverse(), pieces, dims=1)
    expected = 1 - residual.square().sum((0, 2)) / (pieces - pieces.mean(0)).square().sum((0, 2))
    assert_close(slots.explained_variance(pieces, values), expected)


def test_a_constant_slot_is_explained_by_nothing():
    assert slots.explained_variance(torch.ones(6, 1, 2), torch.arange(6) % 2).tolist() == [0]


def test_slots_are_never_scored_on_the_pictures_that_chose_them(monkeypatch):
    """Slot 0 knows the first half of the pictures, and slot 1 the second."""
    labels = torch.arange(40) % 4
    seen = F.one_hot(labels, 36).float()[:, None].repeat(1, 2, 1)
    seen[20:, 0], seen[:20, 1] = seen[20:, 0].roll(1, 1), seen[:20, 1].roll(1, 1)
    monkeypatch.setattr(slots, "encode_class_names", lambda model: torch.eye(36).repeat(1, 2))
    monkeypatch.setattr(
        slots, "encode_single_objects", lambda m, s, n: (seen.flatten(1)[:n], labels[:n])
    )
    curves = slots.selection_curves(nn.Identity(), "test", 2, 40)
    assert curves["kept_1_same"] == 0 < curves["kept_1_random"] < 1
