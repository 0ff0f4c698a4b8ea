import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from cogbottle.sparo import mitigations as remedies
from cogbottle.sparo import world
from cogbottle.sparo.benchmarks import slots


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_no_lone_object_is_drawn_twice(split):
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


def test_the_handicap_is_chosen_without_the_test_pairs(monkeypatch):
    """The right name trails a familiar one by a margin that depends on the split."""
    rival, trailing = int(world.pairs_of("train")[0]), {"validation": 0.105, "test": 0.3}

    def encode_single_objects(model, split, pictures):
        labels = world.pairs_of(split)
        cosines = F.one_hot(labels, 36) * 0.6
        if split != "train":
            cosines[:, rival] = 0.6 + trailing[split]
        return cosines, labels

    monkeypatch.setattr(mitigations, "encode_class_names", lambda model: torch.eye(36))
    monkeypatch.setattr(mitigations, "encode_single_objects", encode_single_objects)
    on = {split: mitigations.calibrated_zero_shot(None, split, 6) for split in trailing}
    assert on["validation"] == {"zero_shot_calibrated": 1, "familiar_calibrated": 1}
    assert on["test"] == {"zero_shot_calibrated": 0, "familiar_calibrated": 1}


def batch(teaching, done, seed=0):
    return mitigations.curriculum_batch(teaching, done, 64, torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("teaching", "done"), [("off", 0.9), ("layouts", 0.29), ("sides", 0.29)])
def test_the_syllabus_starts_with_ordinary_batches(teaching, done):
    assert_close(batch(teaching, done), world.training_batch(64, torch.Generator().manual_seed(0)))


@given(st.integers(0, 1000), st.sampled_from(["layouts", "sides"]), st.floats(0.3, 1))
def test_layouts_differ_only_in_the_relation_and_show_no_held_out_pair(seed, teaching, done):
    captions = world.detokenize(batch(teaching, done, seed)[1])
    rest = [[word for word in text.split() if word not in world.RELATIONS] for text in captions]
    assert all(rest[n] == rest[n // 4 * 4] for n in range(64))
    held_out = [world.PAIRS[n] for split in ("validation", "test") for n in world.pairs_of(split)]
    assert not any(pair in caption for pair in held_out for caption in captions)


def test_a_lone_objects_side_is_where_it_is_drawn():
    pictures, ids = batch("sides", 0.35)
    for picture, caption in zip(pictures, world.detokenize(ids), strict=True):
        cells = picture.unfold(1, 8, 8).unfold(2, 8, 8).flatten(3).std(dim=3).sum(dim=0)
        ((row, column),) = (cells > 1e-4).nonzero().tolist()
        true = {"left-of": column < 2, "right-of": column > 1, "above": row < 2, "below": row > 1}
        assert [true[word] for word in caption.split() if word in true] == [True]
