import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from cogbottle.sparo import mitigations, world


def test_the_penalty_is_chosen_without_the_test_pairs(monkeypatch):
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


def batch(curriculum, done, seed=0):
    return mitigations.curriculum_batch(curriculum, done, 64, torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("curriculum", "done"), [("off", 0.9), ("layouts", 0.29), ("sides", 0.29)])
def test_the_curriculum_starts_with_ordinary_batches(curriculum, done):
    assert_close(
        batch(curriculum, done), world.training_batch(64, torch.Generator().manual_seed(0))
    )


@given(st.integers(0, 1000), st.sampled_from(["layouts", "sides"]), st.floats(0.3, 1))
def test_layouts_differ_only_in_the_relation_and_show_no_held_out_pair(seed, curriculum, done):
    captions = world.detokenize(batch(curriculum, done, seed)[1])
    rest = [[word for word in text.split() if word not in world.RELATIONS] for text in captions]
    assert all(rest[n] == rest[n // 4 * 4] for n in range(64))
    held_out = [world.PAIRS[n] for split in ("validation", "test") for n in world.pairs_of(split)]
    assert not any(pair in caption for pair in held_out for caption in captions)


def test_a_single_objects_side_is_where_it_is_drawn():
    pictures, ids = batch("sides", 0.35)
    for picture, caption in zip(pictures, world.detokenize(ids), strict=True):
        cells = picture.unfold(1, 8, 8).unfold(2, 8, 8).flatten(3).std(dim=3).sum(dim=0)
        ((row, column),) = (cells > 1e-4).nonzero().tolist()
        true = {"left-of": column < 2, "right-of": column > 1, "above": row < 2, "below": row > 1}
        assert [true[word] for word in caption.split() if word in true] == [True]
