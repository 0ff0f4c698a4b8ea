"""Every row of the tables. tests/test_stored.py tries real folders of earlier releases."""

from dataclasses import asdict

import pytest

from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.running import Request, plan_run, settings_of
from cogbottle.lab.records.migration import ADDED_SETTINGS, CHANGED_DEFAULTS
from cogbottle.lab.records.results import write_record


def old_record(name, **changes):
    recipe = find_recipe(name)
    config = asdict(recipe.recorded(recipe.preset(**ADDED_SETTINGS[name], **changes)))
    config = {key: value for key, value in config.items() if key not in ADDED_SETTINGS[name]}
    return {"format": 1, "recipe": name, "config": config, "provenance": {}, "runs": []}


def planned(name, out, preset=None, **changes):
    request = Request(None, out, None, range(1), preset, changes)
    return asdict(plan_run(find_recipe(name), request, lambda line: None)[0])


@pytest.mark.parametrize("name", ADDED_SETTINGS)
def test_an_old_record_gets_the_values_that_it_ran_with(name):
    assert asdict(settings_of(old_record(name))).items() >= ADDED_SETTINGS[name].items()


@pytest.mark.parametrize("name", CHANGED_DEFAULTS)
def test_only_an_old_folder_keeps_the_old_defaults(name, tmp_path):
    assert planned(name, tmp_path) == asdict(find_recipe(name).settings)
    write_record(old_record(name, **CHANGED_DEFAULTS[name]), tmp_path / "results.json")
    assert planned(name, tmp_path).items() >= CHANGED_DEFAULTS[name].items()


def test_implied_defaults_yield_to_the_user_and_to_an_old_folder(tmp_path):
    now = planned("il-shapes", tmp_path, "quick", blocks="published", channels="8")
    assert now.items() >= dict(stabilised=True, scenes=1000, channels=8, generations=4).items()
    then = asdict(find_recipe("il-shapes").preset(blocks="published"))
    config = {name: value for name, value in then.items() if name not in ("stabilised", "scenes")}
    write_record(old_record("il-shapes") | {"config": config}, tmp_path / "results.json")
    assert planned("il-shapes", tmp_path, blocks="published") == then and not then["stabilised"]


def test_an_old_folder_keeps_the_preset_that_it_began_with(tmp_path):
    published = find_recipe("sam-cifar10").presets["finetune-published"]
    then = {**published, "classes": 10, "image_size": 224}
    write_record(old_record("sam-cifar10", **then), tmp_path / "results.json")
    assert planned("sam-cifar10", tmp_path, "finetune").items() >= then.items()
