import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.sparo import world


def scenes_of(seed, batch=8):
    return world.random_scenes(batch, torch.arange(36), torch.Generator().manual_seed(seed))


def test_the_splits_share_out_the_pairs_and_each_has_every_colour_and_shape():
    splits = [world.pairs_of(split) for split in ("train", "validation", "test")]
    assert sorted(torch.cat(splits).tolist()) == list(range(36))
    for pairs in splits:
        assert set((pairs // 6).tolist()) == set((pairs % 6).tolist()) == set(range(6))


@given(st.integers(0, 9999))
def test_render_equals_painting_one_object_at_a_time(seed):
    scenes = scenes_of(seed, batch=3)
    for i, picture in enumerate(world.render(scenes)):
        canvas = (torch.tensor(world.BACKGROUND_RGB[scenes.background[i]]) / 255).repeat(32, 32, 1)
        for j in range(scenes.number[i]):
            top, left = (8 * at for at in divmod(int(scenes.cell[i, j]), 4))
            cover = world.shape_masks()[scenes.size[i, j], scenes.shape[i, j], :, :, None]
            ink = torch.tensor(world.OBJECT_RGB[scenes.colour[i, j]]) / 255
            canvas[top : top + 8, left : left + 8].lerp_(ink, cover)
        torch.testing.assert_close(picture, canvas.permute(2, 0, 1))


@given(st.integers(0, 9999))
def test_captions_are_true_and_survive_the_tokenizer(seed):
    scenes = scenes_of(seed)
    captions = world.detokenize(world.describe(scenes))
    assert torch.equal(world.tokenize(captions), world.describe(scenes))
    for i, caption in enumerate(captions):
        names = [
            f"{world.SIZES[scenes.size[i, j]]} {world.PAIRS[scenes.pair[i, j]]}" for j in (0, 1)
        ]
        (y0, x0), (y1, x1) = (divmod(int(cell), 4) for cell in scenes.cell[i, :2])
        holds = {"left-of": x0 < x1, "right-of": x0 > x1, "above": y0 < y1, "below": y0 > y1}
        true = [f"{names[0]} {word} {names[1]}" for word in holds if holds[word]]
        told, background = caption.rsplit(" ", 1)
        assert told in (true if scenes.number[i] > 1 else names[:1])
        assert background == world.BACKGROUNDS[scenes.background[i]]


def test_training_never_shows_or_names_a_held_out_pair():
    pictures, ids = world.training_batch(1000, torch.Generator().manual_seed(0))
    text = "\n".join(world.detokenize(ids))
    training = world.pairs_of("train").tolist()
    assert [i for i, pair in enumerate(world.PAIRS) if pair in text] == training
    lone = scenes_of(0, batch=3000)
    lone = lone._replace(cell=torch.arange(3).expand(3000, 3))
    sprites = world.render(lone)[:, :, :8, :8].flatten(1)
    cells = pictures.unfold(2, 8, 8).unfold(3, 8, 8).permute(0, 2, 3, 1, 4, 5).reshape(-1, 192)
    shown = torch.cdist(sprites, cells[:4000]).amin(dim=1) < 0.05
    assert sorted(set(lone.pair[shown, 0].tolist())) == training


def test_every_size_and_shape_looks_different():
    assert torch.pdist(world.shape_masks().flatten(0, 1).flatten(1)).min() > 1


@pytest.mark.parametrize("caption", ["purple circle", "red " * 9, "red <end> ring"])
def test_the_tokenizer_refuses_what_it_cannot_say(caption):
    with pytest.raises(ValueError, match="at most 8 words"):
        world.tokenize([caption])
