import io
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from cogbottle.cli.catalogue import find_recipe
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.migration import ADDED_SETTINGS
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.loop import fit
from cogbottle.sparo import load, world
from cogbottle.sparo.evaluation import evaluate
from cogbottle.sparo.plots import figures as showcase
from cogbottle.sparo.recipes import shapes as recipe
from cogbottle.sparo.recipes.shapes import RECIPE

TINY = RECIPE.preset(steps=4, batch_size=8, width=8, layers=2, slots=3, eval_size=10, device="cpu")


@pytest.mark.parametrize("preset", [None, "quick"])
def test_sparo_has_no_more_parameters_and_the_same_width(preset):
    models = {arm: RECIPE.model(RECIPE.preset(preset), arm) for arm in RECIPE.arms}
    counts = {arm: sum(p.numel() for p in model.parameters()) for arm, model in models.items()}
    assert counts["sparo"] <= min(counts[arm] for arm in ("cls", "gap", "attn", "mixed"))
    assert counts["cls"] == counts["gap"]
    batch = world.training_batch(2, torch.Generator().manual_seed(0))
    assert {part.shape for model in models.values() for part in model(*batch)[:2]} == {(2, 512)}


@pytest.mark.trains
@pytest.mark.parametrize("arm", RECIPE.arms)
def test_an_interrupted_run_ends_exactly_as_an_unbroken_one(arm, interrupted, tmp_path):
    settings, checkpoint = replace(TINY, checkpoint_seconds=0.0), tmp_path / "checkpoint"
    whole = fit(RECIPE, settings, arm)
    with pytest.raises(KeyboardInterrupt):
        fit(interrupted(RECIPE, 2), settings, arm, checkpoint=checkpoint)
    resumed = fit(interrupted(RECIPE, 0), settings, arm, checkpoint=checkpoint)
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert (resumed.metrics, resumed.history) == (whole.metrics, whole.history)
    assert whole.metrics.keys() == RECIPE.metrics.keys()


@pytest.mark.trains
def test_arms_get_the_same_batches_and_their_own_learning_rates(monkeypatch):
    seen = {}

    def note(model, optimizer, images, captions, processes):
        seen.setdefault(model, []).append((optimizer.param_groups[0]["lr"], images, captions))
        return torch.zeros(())

    monkeypatch.setattr(recipe, "clip_step", note)
    settings = replace(TINY, lr_cls=1.0, lr_gap=2.0, lr_sparo=3.0)
    runs = [seen[fit(RECIPE, settings, arm).model] for arm in ("cls", "gap", "sparo")]
    assert [steps[0][0] for steps in runs] == [1, 2, 3]
    for steps in runs[1:]:
        assert_close([step[1:] for step in steps], [step[1:] for step in runs[0]])
    assert not torch.equal(runs[0][0][1], runs[0][1][1])


@pytest.mark.trains
def test_a_validation_run_never_draws_the_test_pairs(monkeypatch):
    asked, pairs_of = set(), world.pairs_of
    monkeypatch.setattr(world, "pairs_of", lambda split: asked.add(split) or pairs_of(split))
    fit(RECIPE, replace(TINY, split="validation"), "sparo")
    assert asked == {"train", "validation"}


@pytest.mark.trains
def test_the_smallest_settings_run():
    least = {"steps": 1, "batch_size": 2, "width": 4, "layers": 2, "eval_size": 2}
    settings = RECIPE.preset(**least, slots=1, slot_dim=1, attn_dim=1)
    assert all(0 <= score <= 1 for score in fit(RECIPE, settings, "sparo").metrics.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 50}, "multiple of the 4 heads"),
        ({"layers": 1}, "layers=1"),
        ({"split": "train"}, "unknown split"),
        ({"eval_size": 1537}, "at most 1536"),
    ],
)
def test_settings_that_cannot_work_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        RECIPE.preset(**change)


@pytest.mark.parametrize("name", ["sparo-shapes", "sparo-clip", "outlook-slots"])
def test_a_record_that_predates_the_authors_read_outs_keeps_its_own(name):
    found = find_recipe(name)
    for settings, former in [
        (found.preset("quick"), False),
        (found.preset("quick", **ADDED_SETTINGS[name]), True),
    ]:
        if "gap" in found.arms:
            assert bool(found.model(settings, "gap").text.readout) == former
        slots = found.model(settings, "sparo" if "sparo" in found.arms else "il")
        assert bool(slots.text.readout.out.bias.any()) == former


def test_the_showcase_draws_the_models_own_attention():
    torch.manual_seed(0)
    models = {arm: RECIPE.model(TINY, arm).eval() for arm in RECIPE.default_arms}
    figure = showcase.showcase(TINY, models)
    figure.savefig(io.BytesIO(), dpi=30)
    scenes, slots = showcase.example_scenes(), showcase.choose_slots(models["sparo"])
    text, ids = models["sparo"].text, world.describe(scenes)
    weights = text.readout.attention(text.tokens(ids))[:, list(slots.values())].transpose(0, 1)
    bars = [float(bar.get_width()) for ax in figure.axes for bar in ax.patches]
    assert_close(torch.tensor(bars), weights.flatten())
    assert torch.isin(scenes.pair[:, :2], world.pairs_of("test")).any(dim=1).all()


@pytest.mark.trains
def test_the_stored_model_is_the_one_in_the_record(root):
    record = read_record(root / "results/sparo-shapes.json")
    (run,) = (run for run in record["runs"] if (run["arm"], run["seed"]) == ("sparo", 200))
    scores = evaluate(load(root / "results/sparo-shapes-200.safetensors"), "test", 1000)
    assert scores == pytest.approx({name: run["metrics"][name] for name in scores}, abs=0.005)
