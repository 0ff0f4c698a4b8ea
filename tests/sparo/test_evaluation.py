import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cogbottle.sparo import evaluation, world
from cogbottle.sparo.evaluation import held_out_scenes


class Constant(nn.Module):
    "Gives every picture and caption the same encoding."

    def __init__(self):
        super().__init__()
        self.visual = nn.Linear(1, 1)

    def encode_image(self, images, normalize):
        return F.normalize(torch.ones(len(images), 5))

    def encode_text(self, ids, normalize):
        return self.encode_image(ids, normalize)

    def forward(self, text):
        return None, self.encode_text(text, True)


class Perfect(Constant):
    "Reads off which objects and background there are, and nothing of where they are."

    def __init__(self):
        super().__init__()
        background, size, pair = torch.cartesian_prod(*map(torch.arange, (4, 2, 36))).T
        per_object = [x[:, None].expand(-1, 3) for x in (pair // 6, pair % 6, size)]
        cells = torch.arange(3).expand(288, 3)
        lone = world.Scenes(*per_object, cells, background, torch.ones_like(pair))
        self.sprites = world.render(lone)[:, :, :8, :8].flatten(1)
        self.names = world.detokenize(world.describe(lone))

    def encode_image(self, images, normalize):
        cells = F.unfold(images, 8, stride=8).mT
        found = (torch.cdist(cells, self.sprites) < 0.05).any(dim=1).view(-1, 4, 72).float()
        return F.normalize(torch.cat([found.sum(1), found.amax(2)], dim=1))

    def encode_text(self, ids, normalize):
        parts = [name.rsplit(" ", 1)[0] for name in self.names[:72]] + list(world.BACKGROUNDS)
        said = [[part in caption for part in parts] for caption in world.detokenize(ids)]
        return F.normalize(torch.tensor(said).float())


def test_a_constant_encoder_scores_nothing():
    scores = evaluation.evaluate(Constant(), "test", 100)
    assert scores.pop("linear_probe") < 0.03  # it can still guess the commonest two pairs
    assert set(scores.values()) == {0.0}


def test_a_perfect_encoder_scores_everything_except_the_relations_it_ignores():
    scores = evaluation.evaluate(Perfect(), "test", 300)
    assert scores.pop("relations") == 0
    assert set(scores.values()) == {1.0}


def test_ties_and_nans_are_misses():
    scores = torch.tensor([[2, 1], [1, 1], [torch.nan, 0], [1, torch.nan], [0, 1]])
    right = torch.tensor([True, False]).expand(5, 2)
    assert evaluation.all_rank_first(scores, right).tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("split", ["validation", "test"])
def test_no_caption_of_the_held_out_scenes_fits_two_pictures(split):
    scenes = held_out_scenes(split, 1536)
    objects = (2 * scenes.pair + scenes.size)[:, :2].sort(dim=1).values
    assert len(torch.cat([objects, scenes.background[:, None]], dim=1).unique(dim=0)) == 1536
    for pairs in (world.pairs_of(split), world.pairs_of("train")):
        assert (torch.isin(scenes.pair[:, :2], pairs).sum(dim=1) == 1).all()


@pytest.mark.parametrize(("factor", "changed"), [("colour", [2, 6]), ("cell", [4])])
def test_a_hard_negative_changes_only_what_it_should(factor, changed):
    scenes = held_out_scenes("test", 200)
    differs = world.describe(scenes) != world.describe(evaluation.swap(scenes, factor))
    assert (differs == torch.isin(torch.arange(10), torch.tensor(changed))).all()


@pytest.mark.parametrize(("split", "pictures"), [("train", 10), ("test", 1), ("test", 1537)])
def test_impossible_held_out_scenes_are_refused(split, pictures):
    with pytest.raises(ValueError, match="held-out scenes"):
        held_out_scenes(split, pictures)


def test_either_picture_is_right_for_a_caption_that_two_share():
    scenes = held_out_scenes("test", 20)
    twice = world.Scenes(*(torch.cat([part, part]) for part in scenes))
    assert evaluation.retrieval(Perfect(), twice) == 1
    assert evaluation.retrieval(Constant(), twice) == 0
