import json
import pickle
import shutil
from dataclasses import fields, replace
from itertools import product

import open_clip
import pytest
import torch
from PIL import Image

import cogbottle
from cogbottle import load_model
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.migration import ADDED_SETTINGS
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe
from cogbottle.lab.training.settings import Settings, override
from cogbottle.sparo import create_clip, load, save
from cogbottle.sparo.recipes.clip import RECIPE, BoundedTokenizer, warmup_cosine


@pytest.fixture
def settings(tiny):
    return override(RECIPE.settings, tiny["sparo-clip"][1:])


def test_every_setting_names_its_source():
    own = [f for f in fields(RECIPE.settings) if not hasattr(Settings, f.name)]
    assert all(f.metadata["help"].endswith(("[published]", "[ours]")) for f in own)


def test_the_presets_build_the_published_models():
    for preset, patch in {"cc3m": 16, "cc12m": 16, "cc15m": 16, "laion400m": 32}.items():
        config = open_clip.get_model_config(RECIPE.preset(preset).model)
        assert config["vision_cfg"]["patch_size"] == patch
    assert RECIPE.preset("cc15m").steps_for(pairs=100) == pytest.approx(25 * 6262, abs=25)


def test_the_schedule_rises_then_falls():
    shares = [warmup_cosine(step, 4, 12) for step in range(12)]
    assert shares[:5] == [0.25, 0.5, 0.75, 1, 1] and shares[8] == pytest.approx(0.5)
    assert warmup_cosine(0, 0, 1) == 1 and warmup_cosine(3, 8, 4) == 0.5


def test_the_limits_on_the_tokenizer_change_no_token():
    captions = [
        "",
        "  \n",
        "猫 🐈 кошка",
        "a cat " * 2000,
        " " * 9000 + "late",
        "\ud83d!",
        "<b>&amp;",
    ]
    ours = BoundedTokenizer(open_clip.get_tokenizer("ViT-B-16"))
    ours.tokenizer.cache.update(dict.fromkeys(map(str, range(10, 200_100)), ""))
    assert torch.equal(ours(captions), open_clip.tokenize(captions))
    assert len(ours.tokenizer.cache) < 100


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"model": "ViT-B-17"}, "did you mean"),
        ({"model": "coca_ViT-B-32", "width": 0, "layers": 0}, "two-tower"),
        ({"image_size": 3}, "multiple of the patch"),
        ({"benchmarks": "nowhere"}, "does not exist"),
        ({"sources": "cc12m"}, "cc12m"),
    ],
)
def test_mistakes_are_found_before_training(settings, shards, change, cause):
    with pytest.raises(UsageError, match=cause):
        RECIPE.trainer(replace(settings, **change), Run("sparo", data=shards()))


def test_workers_can_be_spawned_as_on_windows_and_macos(settings, shards):
    dataset, _ = RECIPE.trainer(settings, Run("sparo", data=shards())).dataset()
    copy = pickle.loads(pickle.dumps(dataset))
    torch.testing.assert_close(copy[3, [1, 6]][:2], dataset[3, [1, 6]][:2])


@pytest.mark.trains
def test_a_dirty_list_trains_and_the_record_tells(settings, tmp_path, imagenet):
    data = tmp_path / "pairs"
    data.mkdir()
    images = {"L": "jpg", "CMYK": "jpg", "P": "gif", "RGBA": "png", "I;16": "png"}
    captions = ["", "猫がいる", "long " * 999, "<end_of_text> early", "wow!!! $5"]
    rows = ["filepath,title", "gone.jpg,lost"]
    for n, (mode, suffix) in enumerate(images.items()):
        Image.new(mode, (1 + 30 * n, 9)).save(data / f"{n}.{suffix}")
        rows.append(f"{n}.{suffix},{captions[n]}")
    (data / "train.csv").write_text("\n".join(rows), "utf-8")
    probe = imagenet / "probe"  # a probe alone: zero-shot would encode 80,000 prompts
    probe.mkdir()
    for split in ("train", "val"):
        (probe / split).mkdir()
        for n, inner in enumerate(sorted((imagenet / split).iterdir())):
            inner.rename(probe / split / f"class{n}")
    changes = {"steps": 3, "batch_size": 6, "bf16": True, "recompute": True, "clip": 1.0}
    settings = replace(settings, **changes, sources=str(data / "train.csv"), benchmarks=str(probe))
    record = run_recipe(RECIPE, settings, ["sparo"], data=data, out=tmp_path / "out")
    metrics = record["runs"][0]["metrics"]
    assert (metrics["skipped_pairs"], metrics["damaged_shards"]) == (3, 0)
    assert "linear_probe" in RECIPE.table(record) and str(tmp_path) not in json.dumps(record)
    model = load_model(tmp_path / "out")
    save(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(
        load(tmp_path / "model.safetensors").state_dict(), model.state_dict()
    )


@pytest.mark.trains
def test_the_micro_batch_is_only_a_matter_of_memory(settings, shards):
    runs = [replace(settings, steps=4, micro_batch=size, lr=1e-2) for size in (3, 8)]
    small, whole = (
        [p["loss"] for p in fit(RECIPE, s, "sparo", data=shards()).history] for s in runs
    )
    assert small == pytest.approx(whole, rel=1e-3)


@pytest.mark.trains
def test_a_run_does_not_resume_on_other_data(settings, shards, interrupted, tmp_path):
    settings, out = replace(settings, checkpoint_seconds=0), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        run_recipe(interrupted(RECIPE, 1), settings, ["cls"], data=shards(), out=out)
    with pytest.raises(UsageError, match="begun with other training shards"):
        run_recipe(RECIPE, settings, ["cls"], data=shards(sizes=(9, 14, 7, 5)), out=out)


def paint(folder, splits, captions=("wall", "gate")):
    """For each split, a list of that many plain colours, each with several captions."""
    folder.mkdir(exist_ok=True)
    for blue, (split, count) in enumerate(splits.items()):
        rows = ["image,caption"]
        for n in range(count):
            Image.new("RGB", (8, 8), (n, n * 77 % 256, 99 * blue)).save(folder / f"{split}{n}.bmp")
            rows += [f"{split}{n}.bmp,{n} {word}" for word in captions]
        (folder / f"{split}.csv").write_text("\n".join(rows))
    return folder


@pytest.mark.trains
def test_retrieval_counts_any_caption_of_the_right_image(tmp_path):
    colours, rows = ("blue", "green", "orange", "purple", "red", "yellow"), ["image,caption,split"]
    for colour, split in product(colours, ("train", "test")):
        Image.new("RGB", (32, 32), colour).save(tmp_path / f"{colour}{split}.png")
        rows += [f"{colour}{split}.png,a {colour} {word},{split}" for word in ("wall", "gate")]
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    settings = RECIPE.preset("quick", width=16, batch_size=6, steps=80, workers=0, device="cpu")
    metrics = fit(RECIPE, settings, "gap", data=tmp_path).metrics
    assert metrics["retrieval_train"] == metrics["retrieval"] == 1
    assert metrics["retrieval_image_to_text_1"] == metrics["retrieval_text_to_image_5"] == 1


@pytest.mark.trains
def test_a_split_that_comes_later_is_scored_and_changes_no_training(
    settings, interrupted, tmp_path
):
    data, out = paint(tmp_path / "data", {"train": 200}), tmp_path / "out"
    settings = replace(settings, steps=2)
    first = run_recipe(RECIPE, settings, ["cls"], data=data, out=out)
    assert "20 images in 40 pairs, held out" in first["provenance"]["notes"][1]
    assert "retrieval_image_to_text_10" in first["runs"][0]["metrics"]

    paint(data, {"train": 200, "val": 3, "test": 7})
    later = run_recipe(interrupted(RECIPE, 0), settings, ["cls"], data=data, out=out)
    assert later["provenance"]["notes"] == [
        "training pairs: 360 in train.csv, of 180 images",
        "retrieval is scored on the whole test split: 7 images in 14 pairs",
        "the run's 2 steps end within warmup_steps=2",
    ]
    ranks = {name[-2:] for name in later["runs"][0]["metrics"] if "_to_" in name}
    assert ranks == {"_1", "_5"} and later == read_record(out / "results.json")

    tuning = run_recipe(RECIPE, replace(settings, split="validation"), ["cls"], data=data, out=out)
    assert "validation split: 3 images" in tuning["provenance"]["notes"][1]
    assert "retrieval_text_to_image_5" not in tuning["runs"][0]["metrics"]


@pytest.mark.trains
@pytest.mark.parametrize("changed", ["images", "captions"])
def test_a_finished_run_is_not_credited_to_other_files(settings, tmp_path, changed):
    data, settings = paint(tmp_path / "data", {"train": 4}), replace(settings, steps=1)
    run_recipe(RECIPE, settings, ["cls"], data=data, out=tmp_path / "out")
    if changed == "images":
        Image.new("RGB", (8, 8), "pink").save(data / "train2.bmp")
    else:
        paint(data, {"train": 4}, captions=("wall", "door"))
    with pytest.raises(UsageError, match=f"other training {changed}: restore"):
        run_recipe(RECIPE, settings, ["gap"], data=data, out=tmp_path / "out")


def test_the_images_that_are_held_out_are_known_by_their_content_too(settings, tmp_path):
    before = RECIPE.trainer(settings, Run("cls", data=paint(tmp_path, {"train": 200})))
    digests, (part, row) = before.training_inputs(), before.pairs.tenth[0].pairs[0]
    Image.new("RGB", (8, 8), "pink").save(part.file(row))
    assert RECIPE.trainer(settings, Run("cls", data=tmp_path)).training_inputs() != digests


def test_images_kept_in_memory_are_those_that_would_be_decoded(settings, tmp_path):
    settings, data = replace(settings, cached_side=6), paint(tmp_path, {"train": 4})
    (keeping, _), (not_keeping, _) = (
        RECIPE.trainer(settings, Run("cls", data=data)).dataset() for _ in range(2)
    )
    not_keeping.order.free_bytes = 0
    for step in range(3):
        torch.testing.assert_close(keeping[step, range(8)][:2], not_keeping[step, range(8)][:2])
    assert [image.size for image in keeping.order.image_cache.values()] == [(6, 6)] * 4
    assert not_keeping.order.image_cache == {}


def test_workers_send_bytes_that_become_open_clips_own_batch(settings, shards):
    trainer = RECIPE.trainer(settings, Run("cls", data=shards()))
    dataset, _ = trainer.dataset()
    assert dataset[0, [0]][0].dtype == torch.uint8
    described = open_clip.transform.PreprocessCfg(**trainer.model.visual.preprocess_cfg)
    literal = replace(dataset, transform=open_clip.transform.image_transform_v2(described, True))
    torch.testing.assert_close(trainer.batch(2), literal[2, range(8)][:2], rtol=0, atol=0)


@pytest.mark.trains
def test_a_run_of_the_first_release_resumes_on_the_pairs_that_it_began_with(
    settings, tiny, interrupted, tmp_path
):
    data, out = paint(tmp_path / "data", {"train": 200}), tmp_path / "out"
    (data / "train.txt").write_text("train0.bmp")  # a split list, which that release ignored
    then = replace(settings, **ADDED_SETTINGS["sparo-clip"], checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        run_recipe(interrupted(RECIPE, 3), then, ["sparo"], data=data, out=out)
    record = read_record(out / "results.json")
    del record["inputs"]
    record["config"] = {
        k: v for k, v in record["config"].items() if k not in ADDED_SETTINGS["sparo-clip"]
    }
    (out / "results.json").write_text(json.dumps(record))

    words = dict(word.split("=") for word in tiny["sparo-clip"][1:])
    for _ in range(2):
        after = cogbottle.run("sparo-clip", data, out, "sparo", **words)
    assert after["provenance"]["notes"][0] == "training pairs: 400 in train.csv, of 200 images"
    assert after["runs"][0]["history"] == fit(RECIPE, then, "sparo", data=data).history
    assert "retrieval" not in after["runs"][0]["metrics"]


def test_the_notes_say_when_the_pairs_are_too_few(settings, tmp_path):
    notes = RECIPE.trainer(settings, Run("cls", data=paint(tmp_path, {"train": 3}))).notes
    assert "no images are held out, so only training pairs are scored" in notes
    assert "batch_size=8 is more than all the pairs, so a batch repeats them" in notes


def test_missing_data_and_a_context_too_short_for_a_word_are_named(settings):
    with pytest.raises(UsageError, match="needs --data"):
        RECIPE.trainer(settings, Run("cls"))
    with pytest.raises(UsageError, match="context_length must be at least 3"):
        replace(settings, context_length=2)


@pytest.fixture
def fine_tuning(settings, stock_clip):
    own = dict.fromkeys(("image_size", "patch", "context_length", "width", "layers"), 0)
    return replace(settings, init=stock_clip(), **own, steps=2, warmup_steps=0, weight_decay=0)


@pytest.mark.trains
def test_init_trains_all_of_a_pretrained_model_and_the_run_outlasts_it(
    fine_tuning, shards, tmp_path
):
    settings, out = replace(fine_tuning, steps=1, lr=1e-4, readout_lr=0.1), tmp_path / "out"
    before = create_clip(settings.init, "cls").state_dict()
    record = run_recipe(RECIPE, settings, ["sparo"], data=shards(), out=out)
    assert str(tmp_path) not in json.dumps(record)
    shutil.rmtree(tmp_path / "clip")
    after = load_model(out).state_dict()
    for name in ("visual.conv1.weight", "text.transformer.resblocks.0.mlp.c_fc.weight"):
        assert (after[name] - before[name]).abs().max() == pytest.approx(1e-4, rel=0.05)
    assert after["visual.readout.out.bias"].abs().max() == pytest.approx(0.1, rel=0.05)
    assert load_model(out).tokenizer("a door").shape == (1, 40)


@pytest.mark.trains
def test_a_run_refuses_other_initial_weights(fine_tuning, stock_clip, shards, tmp_path):
    run_recipe(RECIPE, fine_tuning, ["cls"], data=(data := shards()), out=tmp_path / "out")
    stock_clip(seed=1)
    with pytest.raises(UsageError, match="begun with other pretrained weights"):
        run_recipe(RECIPE, fine_tuning, ["sparo"], data=data, out=tmp_path / "out")
    with pytest.raises(UsageError, match="init brings its own patch, width and layers"):
        replace(fine_tuning, width=8)
