from copy import deepcopy

import pytest
import torch

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.recipe import Run
from cogbottle.outlook.disentangling import disentanglement, imitation_loss
from cogbottle.outlook.recipes.slots import RECIPE, single_objects
from cogbottle.sparo.readout import join_slots


def test_the_measure_tells_separate_slots_from_mixed_repeated_and_empty_ones():
    scenes = single_objects(2000, torch.arange(36), torch.Generator().manual_seed(0))
    values = torch.stack([scenes.colour, scenes.shape, scenes.size], 1)[:, :, :1].float()
    pure = (values - values.mean(0)) / values.std(0)
    assert disentanglement(pure, scenes) == pytest.approx(1)
    assert disentanglement(pure.sum(1, keepdim=True), scenes) == pytest.approx(1 / 3, abs=0.04)
    assert disentanglement(pure[:, [0, 0, 0]], scenes) == pytest.approx(1 / 3, abs=0.01)
    assert disentanglement(torch.ones_like(pure), scenes) == 0


def test_imitation_compares_slot_with_slot():
    student, teacher = torch.randn(2, 5, 4, 3, generator=torch.Generator().manual_seed(0))
    literal = 1 - torch.cosine_similarity(student, teacher, dim=-1).mean()
    torch.testing.assert_close(imitation_loss(join_slots(student), join_slots(teacher)), literal)


def test_each_phase_changes_only_its_own_tower():
    settings = RECIPE.preset(steps=10, generations=2, pupil_steps=2, listener_steps=2, width=8)
    trainer, changed = RECIPE.trainer(settings, Run("il")), []
    for step in range(settings.steps):
        before = deepcopy(trainer.model)
        trainer.step(step)
        towers = zip("pc", before.children(), trainer.model.children(), strict=True)
        same = {n: all(map(torch.equal, a.parameters(), b.parameters())) for n, a, b in towers}
        changed.append("".join(name for name in same if not same[name]))
    assert changed == ["pc", "pc", "", "p", "p", "c", "c", "pc", "pc", "pc"]


def test_a_run_with_no_time_to_interact_is_refused():
    with pytest.raises(UsageError, match="steps=100 leaves 3 generations no time"):
        RECIPE.preset(steps=100)
