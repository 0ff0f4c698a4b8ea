"""`sparo-frozen`, beyond what every recipe promises."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from cogbottle import load_model
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import scores
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe
from cogbottle.sparo.models.encoder import FrozenBackbone
from cogbottle.sparo.recipes.frozen import RECIPE, attention_summary

COLOURS = ("blue", "green", "red")


@pytest.fixture
def photos(tmp_path):
    for colour in COLOURS:
        (tmp_path / "photos" / colour).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (40 + number, 32), colour).save(
                tmp_path / f"photos/{colour}/{number}.png"
            )
    return tmp_path / "photos"


@pytest.fixture
def settings(backbone, tmp_path):
    sizes = {"image_size": 64, "classes": 3, "steps": 4, "batch_size": 8, "slots": 2, "heads": 2}
    return RECIPE.preset(backbone=backbone, cache=str(tmp_path / "cache"), device="cpu", **sizes)


def test_each_image_meets_the_backbone_once_over_all_arms_seeds_and_commands(
    settings, photos, monkeypatch
):
    seen, forward = [], FrozenBackbone.forward
    monkeypatch.setattr(
        FrozenBackbone, "forward", lambda self, x: seen.append(len(x)) or forward(self, x)
    )
    run_recipe(RECIPE, settings, seeds=range(2), data=photos)
    fit(RECIPE, replace(settings, lr_sparo=0.5), "sparo", data=photos)
    assert sum(seen) == 30


def test_the_cache_is_not_reused_for_another_image_size_or_image(settings, photos):
    def files(**changes):
        fit(RECIPE, replace(settings, **changes), "gap", data=photos)
        return len(list(Path(settings.cache).rglob("*.npy")))

    assert (files(), files(image_size=32)) == (1, 2)
    Image.new("RGB", (99, 99), "pink").save(photos / "red/0.png")
    assert files() == 3


@pytest.mark.parametrize("arm", ["mlp", "sparo"])
def test_a_finished_run_classifies_images_without_its_backbones_folder(
    settings, backbone, photos, tmp_path, arm
):
    copy = shutil.copytree(backbone.removeprefix("local-dir:"), tmp_path / "mine")
    settings = replace(settings, backbone=f"local-dir:{copy}", steps=80, lr_mlp=0.03, lr_sparo=0.03)
    record = run_recipe(RECIPE, settings, [arm], data=photos, out=tmp_path / "out")
    assert str(tmp_path) not in json.dumps(record)
    shutil.rmtree(copy)
    model = load_model(tmp_path / "out")
    images = torch.stack([model.preprocess(Image.new("RGB", (70, 90), c)) for c in COLOURS])
    assert model(images).argmax(dim=1).tolist() == [0, 1, 2]
    trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    assert scores(record, arm, "parameters") == [trainable]


def test_the_control_has_no_fewer_parameters_than_sparo_and_hardly_more():
    def trainable(arm):
        with torch.device("meta"):
            model = RECIPE.model(RECIPE.settings, arm)
        return sum(weight.numel() for weight in model.parameters() if weight.requires_grad)

    assert 1 <= trainable("mlp") / trainable("sparo") < 1.01


def test_the_summary_of_attention_tells_slots_that_agree_from_slots_that_differ():
    apart = torch.tensor([[[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]])
    expected = {"weight_on_prefix": 0.25, "tokens_per_slot": 2, "tokens_in_all": 4}
    assert attention_summary(apart, prefix=1) == pytest.approx(expected)
    expected = {"weight_on_prefix": 0, "tokens_per_slot": 2, "tokens_in_all": 2}
    assert attention_summary(apart[:, [0, 0]], prefix=0) == pytest.approx(expected)


def test_a_damaged_image_is_left_out_and_too_many_stop_the_run(settings, photos):
    (photos / "red/3.png").write_bytes((photos / "red/3.png").read_bytes()[:60])
    settings = replace(settings, validation=0.2)
    for _ in ("extracting", "from the cache"):
        notes = run_recipe(RECIPE, settings, ["gap"], data=photos)["provenance"]["notes"]
        assert "left out as damaged: 1 of 30 images, such as red/3.png" in notes
    splits = RECIPE.trainer(settings, Run("gap", data=photos)).splits
    labels = torch.cat([split.labels for split in splits.values()])
    assert labels.bincount().tolist() == [10, 10, 9]
    (photos / "blue/0.png").write_bytes(b"")
    with pytest.raises(UsageError, match="too many are damaged or cannot be read: 2 of 30"):
        fit(RECIPE, settings, "gap", data=photos)


def test_tuning_does_not_score_the_test_images_and_a_missing_class_token_is_said(settings, photos):
    record = run_recipe(RECIPE, replace(settings, test=False), ["cls"], data=photos)
    assert "accuracy" not in record["runs"][0]["metrics"]
    assert "no class token" in record["provenance"]["notes"][-1]


def test_missing_data_and_a_wrong_number_of_classes_are_named(settings, photos):
    with pytest.raises(UsageError, match="needs --data"):
        fit(RECIPE, settings, "gap")
    with pytest.raises(UsageError, match="give classes=3"):
        fit(RECIPE, replace(settings, classes=10), "gap", data=photos)


def test_an_arm_with_no_rate_of_its_own_takes_sparos(settings, photos):
    trainer = RECIPE.trainer(replace(settings, lr_sparo=0.25), Run("mixed", data=photos))
    trainer.step(0)
    assert [group["lr"] for group in trainer.optimizer.param_groups] == [0.25, 0.25]
