"""`sparo-pretrained` scores from its cache what `evaluate_clip` scores from the images."""

import json
import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from cogbottle import load_model
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe
from cogbottle.lab.training.settings import override
from cogbottle.sparo import attention_maps, create_clip, evaluate_clip, load, save
from cogbottle.sparo.benchmarks.cached import select_by_halves
from cogbottle.sparo.benchmarks.folders import find_benchmarks
from cogbottle.sparo.benchmarks.metrics import preferences, recalls
from cogbottle.sparo.models import adapted
from cogbottle.sparo.recipes.pretrained import RECIPE

pytestmark = pytest.mark.trains
COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "white", "black")
PIXELS = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def settings(tiny, stock_clip, tmp_path):
    words = [*tiny["sparo-pretrained"][1:], f"model={stock_clip()}", f"cache={tmp_path / 'cache'}"]
    return override(RECIPE.settings, [*words, "slots=8"])


@pytest.fixture
def data(tmp_path):
    """Each colour in each split, with one caption or two, of several lengths."""
    (folder := tmp_path / "data").mkdir()
    rows = ["image,caption,split"]
    for split in ("train", "test"):
        for number, colour in enumerate(COLOURS):
            Image.new("RGB", (8, 8), colour).save(folder / f"{split}-{colour}.png")
            captions = [colour, f"a wall that is {'very ' * number}{colour}"][: 1 + number % 2]
            rows += [f"{split}-{colour}.png,{caption},{split}" for caption in captions]
    (folder / "captions.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture
def benchmarks(tmp_path):
    """SugarCrepe with its images in two folders, and class folders."""
    folder, items = tmp_path / "benchmarks", {}
    for number, colour in enumerate(COLOURS):
        for place in (f"coco{number % 2}/val2017", f"paints/test/{colour}_paint"):
            (folder / place).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), colour).save(folder / place / f"{number}.png")
        words = {"caption": f"a {colour} wall", "negative_caption": f"a {COLOURS[number - 1]} wall"}
        items[number] = {"filename": f"{number}.png", **words}
    (folder / "sugar_crepe").mkdir()
    (folder / "sugar_crepe/replace_att.json").write_text(json.dumps(items))
    return folder


@pytest.mark.parametrize("arm", RECIPE.default_arms)
def test_cached_features_give_the_models_own_encodings(settings, data, arm):
    trainer = RECIPE.trainer(settings, Run(arm, data=data))
    for step in range(min(trainer.steps, 2)):
        trainer.step(step)
    model, evaluator = trainer.model.eval(), trainer._evaluator("any")
    texts, paths = (
        ["a long red wall by a door", "blue", "blue", "a door"],
        sorted(data.glob("*.png")),
    )
    pixels = torch.stack([model.preprocess(Image.open(path)) for path in paths])
    close = partial(assert_close, atol=3e-3, rtol=0)  # the cache has 16 bits
    close(evaluator.encode_texts(texts), model.encode_text(model.tokenizer(texts), normalize=True))
    close(evaluator.encode_images("all", paths, Image.open)[0], model.encode_image(pixels, True))


@pytest.mark.parametrize("arm", ["stock", "sparo", "adapter-sparo"])
def test_the_benchmarks_are_scored_as_evaluate_clip_scores_them(settings, data, benchmarks, arm):
    result = fit(RECIPE, replace(settings, benchmarks=str(benchmarks)), arm, data=data)
    model = create_clip(settings.model, "cls") if arm == "stock" else result.model
    expected = evaluate_clip(model, benchmarks, report=str)
    assert {"zero_shot_folders", "hard_negatives"} <= expected.keys()
    assert {name: result.metrics[name] for name in expected} == expected
    for name in ("retrieval", "hard_negatives", "zero_shot_folders"):
        parts = [result.metrics[f"{name}/part{number}"] for number in range(20)]
        assert sum(parts) == pytest.approx(result.metrics[name])
        assert (f"{name}/best4" in result.metrics) == (arm == "sparo")


def test_a_test_folder_is_found_among_the_other_benchmarks(benchmarks):
    apart = find_benchmarks(benchmarks).folders
    (benchmarks / "paints/test").rename(benchmarks / "test")
    assert find_benchmarks(benchmarks).folders.classes == apart.classes


def test_the_adapter_learns_as_it_would_without_a_read_out_beside_it(settings, data):
    quick = replace(settings, epochs=40, lr_adapter=0.01)
    alone, beside = (fit(RECIPE, quick, arm, data=data) for arm in ("adapter", "adapter-sparo"))
    assert alone.history[-1]["adapter_loss"] < 0.8 * alone.history[0]["adapter_loss"]
    assert_close(alone.model.text.adapter.state_dict(), beside.model.text.adapter.state_dict())


@pytest.mark.parametrize("arm", ["sparo", "adapter-sparo"])
def test_a_head_learns_which_caption_belongs_to_which_image(settings, data, arm):
    quick = replace(settings, epochs=150, lr_adapter=0.1, lr_sparo=0.03, distil=0, decay_sparo=0)
    assert fit(RECIPE, quick, "stock", data=data).metrics["retrieval"] < 0.4
    assert fit(RECIPE, quick, arm, data=data).metrics["retrieval"] > 0.7


def test_the_towers_run_once_and_a_changed_image_is_not_taken_from_the_cache(
    settings, data, capsys
):
    def extractions():
        run_recipe(RECIPE, settings, ["adapter", "sparo"], range(2), data=data)
        return capsys.readouterr().err.count("extracting")

    assert [extractions(), extractions()] == [3, 0]  # both splits have the same captions
    Image.new("RGB", (8, 8), "pink").save(data / "test-red.png")
    assert extractions() == 1


def test_damaged_images_are_left_out_with_their_captions_unless_they_are_many(settings, data):
    for name in ("train-green.png", "test-red.png"):
        (data / name).write_bytes(b"<html>")
    trainer = RECIPE.trainer(settings, Run("sparo", data=data))
    assert (len(trainer.train_set.images), len(trainer.train_set.captions)) == (7, 10)
    assert any("train-green.png" in note for note in trainer.notes)
    assert fit(RECIPE, settings, "sparo", data=data).metrics["skipped_images"] == 1
    with pytest.raises(UsageError, match="1 of 8 images of the training split are damaged"):
        fit(RECIPE, replace(settings, max_skipped=0), "sparo", data=data)


def test_a_run_keeps_only_its_heads_and_needs_the_same_towers(
    settings, data, stock_clip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # the record has only the last part of the model's folder
    record = run_recipe(RECIPE, settings, ["sparo"], data=data, out=tmp_path / "out")
    assert str(tmp_path) not in json.dumps(record)
    assert (tmp_path / "out/sparo-seed0/model.safetensors").stat().st_size < 20_000
    model, trained = load_model("out"), fit(RECIPE, settings, "sparo", data=data).model
    assert_close(model.encode_image(PIXELS), trained.encode_image(PIXELS))
    assert attention_maps(model, PIXELS, "a red wall")[0].shape == (2, 8, 2, 2)
    stock_clip(seed=1)
    with pytest.raises(UsageError, match="trained on other weights"):
        load_model("out")


@pytest.mark.parametrize("arm", ["stock", "adapter-sparo"])
def test_a_saved_model_holds_towers_that_nobody_could_fetch(settings, data, arm, tmp_path):
    save(model := fit(RECIPE, settings, arm, data=data).model, tmp_path / "saved")
    shutil.rmtree(tmp_path / "clip")
    save(load(tmp_path / "saved"), tmp_path / "again.safetensors")
    inputs = PIXELS, model.tokenizer(["a wall"])
    assert_close(load(tmp_path / "again.safetensors")(*inputs), model(*inputs))


def test_published_towers_are_left_out_until_they_change(settings, data, tmp_path, monkeypatch):
    monkeypatch.setattr(adapted, "create_clip", lambda *_, **__: create_clip(settings.model, "cls"))
    model = fit(RECIPE, replace(settings, model="hf-hub:me/clip"), "sparo", data=data).model
    for has_towers in (False, True):
        save(model, tmp_path / "saved")
        assert (
            any("frozen" in name for name in load_file(tmp_path / "saved/model.safetensors"))
            == has_towers
        )
        assert_close(load(tmp_path / "saved").encode_image(PIXELS), model.encode_image(PIXELS))
        model.visual.frozen.conv1.weight.mul_(2)


def test_a_model_without_weights_is_refused(settings, data):
    with pytest.raises(UsageError, match="model=ViT-B-32 alone has random weights"):
        fit(RECIPE, replace(settings, model="ViT-B-32"), "sparo", data=data)


def test_selection_finds_a_good_slot_and_gains_nothing_from_noise():
    images, true, false = torch.randn(3, 2000, 32, 4, generator=torch.Generator().manual_seed(0))
    metric = partial(preferences, categories=["a"] * 2000, owners=torch.arange(2000), parts=20)

    def selected():
        return select_by_halves(metric, [each.flatten(1) for each in (images, true, false)], 32)

    assert selected()["hard_negatives/best8"] == pytest.approx(0.5, abs=0.02)
    true[::2, 7] = images[::2, 7]  # this slot is right on the even half alone
    assert selected()["hard_negatives/best1"] == pytest.approx(0.5, abs=0.03)
    true[:, 9] = images[:, 9]
    true[::2, 7] = -images[::2, 7]
    assert selected()["hard_negatives/best1"] == pytest.approx(1)


def test_a_part_holds_the_captions_of_its_own_images():
    images, owners = torch.eye(4), torch.tensor([0, 0, 1, 2, 3])
    scores = recalls(images, images[[0, 0, 1, 3, 2]], owners, parts=2)
    assert [scores["retrieval/part0"], scores["retrieval/part1"]] == pytest.approx([0.4, 0.2])
