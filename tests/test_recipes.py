"""What the one training loop promises, checked on every real recipe."""

from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from cogbottle import load_model
from cogbottle.cli.catalogue import RECIPES, find_recipe
from cogbottle.lab.records.migration import stored_config
from cogbottle.lab.records.results import read_record, scores
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.runs import run_recipe
from cogbottle.lab.training.settings import experiment

RESULTS = Path(__file__).parents[1] / "results"
# The record of sam-text is of another model and other settings than its defaults.
RECORDED = [name for name in RECIPES if (RESULTS / f"{name}.json").exists() and name != "sam-text"]
every_recipe = pytest.mark.parametrize("name", RECIPES)


@pytest.fixture
def recipe(name):
    return find_recipe(name)


@pytest.fixture
def settings(name, small):
    return small(name, "checkpoint_seconds=0")[1]


@pytest.fixture
def data(name, small):
    return small(name)[2]


@pytest.mark.parametrize("name", RECORDED)
def test_the_defaults_are_the_settings_of_the_record(recipe):
    record = read_record(RESULTS / f"{recipe.name}.json")
    defaults = asdict(recipe.recorded(recipe.settings))
    if "split_lists" in defaults.keys() - record["config"].keys():
        # The record predates these. CIFAR-10 has ten classes and no lists, and there is no init.
        moot = {"classes": 10, "split_lists": False, "inherit": False}
        defaults |= {name: value for name, value in moot.items() if name in defaults}
    metrics = set(recipe.metrics)
    if recipe.name == "sparo-pretrained":  # scored on benchmarks too, but not on ImageNet
        defaults["benchmarks"], metrics = "benchmarks", metrics - {"zero_shot"}
    assert experiment(stored_config(record)) == experiment(defaults)
    for arm in recipe.default_arms:
        assert all(len(scores(record, arm, metric)) >= 5 for metric in metrics)


@pytest.mark.trains
@every_recipe
def test_every_arm_gives_the_metrics_that_the_recipe_lists(recipe, settings, data):
    for arm in recipe.arms:
        listed = recipe.metrics.keys() - ({"program_accuracy"} if arm == "film" else set())
        if recipe.name == "sparo-clip":  # the rest need held-out images, or benchmarks=DIR
            listed = {"retrieval_train", "skipped_pairs", "damaged_shards"}
        if recipe.name == "sparo-pretrained":  # likewise
            listed = {"parameters", "skipped_images"}
        assert fit(recipe, settings, arm, data=data).metrics.keys() == listed


@pytest.mark.trains
@every_recipe
def test_a_resumed_run_equals_an_unbroken_one(
    recipe, settings, data, interrupted, tmp_path, monkeypatch
):
    monkeypatch.chdir(data.parent if data else tmp_path)  # where load_model finds local towers
    arm = recipe.default_arms[-1]

    def run(stop, never):  # a step that is taken again fails, so starting afresh cannot pass
        guarded = interrupted(interrupted(recipe, stop), never, AssertionError)
        return run_recipe(guarded, settings, [arm], data=data, out=tmp_path)

    for stop, never in [(3, None), (7, 2), (13, 6), ("evaluate", 12)]:
        with pytest.raises(KeyboardInterrupt):
            run(stop, never)
    (resumed,) = run(None, 13)["runs"]
    unbroken = fit(recipe, settings, arm, data=data)
    assert (resumed["metrics"], resumed["history"]) == (unbroken.metrics, unbroken.history)
    torch.testing.assert_close(
        load_model(tmp_path).state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
    )
