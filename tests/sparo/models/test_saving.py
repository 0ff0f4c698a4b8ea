import copy
import shutil
from pathlib import Path

import open_clip
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from torch.testing import assert_close

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.checkpoints import load_checkpoint, save_checkpoint
from cogbottle.sparo import SPARO, create_clip, load, save
from cogbottle.sparo.models.readouts import READOUTS

IMAGE = {"image_size": 16, "patch_size": 8, "width": 8, "head_width": 4, "layers": 2}
TEXT = {"context_length": 4, "vocab_size": 10, "width": 8, "heads": 2, "layers": 2}
TINY = {"embed_dim": 12, "vision_cfg": IMAGE, "text_cfg": TEXT, "slots": 4, "slot_dim": 3}
IMAGES, IDS = torch.linspace(-1, 1, 1536).view(2, 3, 16, 16), torch.tensor([[8, 0, 9, 0]] * 2)


def tiny(readout="sparo", name="ViT-B-32", **options):
    return create_clip(name, readout, attn_dim=5, **TINY | options).eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder é" / "model.safetensors"


@pytest.mark.parametrize(
    "options",
    [
        *({"readout": name} for name in (*READOUTS, "gap_both")),
        {"separate_values": True, "group_size": 2},
        {"name": "ViT-B-32-quickgelu"},
        {"force_quick_gelu": True, "output_dict": True, "init_logit_bias": -3.0},
        {"vision_cfg": open_clip.CLIPVisionCfg(**IMAGE)},
        {"force_preprocess_cfg": {"mean": (0.1, 0.2, 0.3), "resize_mode": "squash"}},
    ],
    ids=str,
)
def test_a_loaded_model_is_the_saved_one_and_can_be_saved_again(options, path):
    again = model = tiny(**options)
    for _ in range(2):
        save(again, str(path))
        before = torch.get_rng_state()
        again = load(str(path))
        assert torch.equal(before, torch.get_rng_state()) and not again.training
        assert_close(again(IMAGES, IDS), model(IMAGES, IDS), rtol=0, atol=0)
        assert again.visual.preprocess_cfg == model.visual.preprocess_cfg


def test_forced_sizes_are_part_of_the_blueprint():
    from cogbottle.sparo.models.saving import rebuild_clip

    forced = {"force_image_size": 64, "force_context_length": 9, "force_patch_dropout": 0.5}
    with torch.device("meta"):
        model = create_clip("ViT-S/16", device="meta", **forced)
        again = rebuild_clip(**model.blueprint["arguments"], preprocess={})
    assert repr(again) == repr(model) and again.visual.patch_dropout.prob == 0.5
    assert (again.visual.image_size, again.context_length) == ((64, 64), 9)


def test_the_file_does_not_need_the_weights_that_the_model_began_with(path, tmp_path):
    from safetensors.torch import save_model

    save_model(tiny("cls"), stock := tmp_path / "stock.safetensors")
    model = tiny(pretrained=str(stock))
    save(model, path)
    stock.unlink()
    assert_close(load(path)(IMAGES, IDS), model(IMAGES, IDS))
    assert b"stock.safetensors" not in path.read_bytes()


@pytest.mark.parametrize(
    "wrap", [copy.deepcopy, torch.nn.DataParallel, lambda m: torch.compile(m, backend="eager")]
)
def test_wrapped_and_half_precision_models_are_saved_as_themselves(wrap, path):
    readout = SPARO(8, 4, 3, 5, separate_values=True, group_size=4).bfloat16()
    save(wrap(readout), path)
    assert_close(load(path).state_dict(), readout.cpu().float().state_dict(), rtol=0, atol=0)


def test_a_model_that_could_not_be_loaded_is_not_saved_over_a_good_one(path):
    save(model := tiny(), path)
    good = path.read_bytes()
    model.visual.readout = SPARO(8, 5, 3, 5)
    with pytest.raises(UsageError, match=r"changed after it was made \(visual.readout"):
        save(model, path)
    with pytest.raises(UsageError, match="not a Linear"):
        save(torch.nn.Linear(2, 2), path)
    assert path.read_bytes() == good


def test_other_files_are_named_for_what_they_are(path):
    save(tiny(), path)
    whole = path.read_bytes()
    for write, message in [
        (lambda: path.write_bytes(whole[:-9]), "damaged"),
        (lambda: torch.save(tiny().state_dict(), path), "not a cogbottle checkpoint"),
        (lambda: save_checkpoint(tiny().state_dict(), path), "use cogbottle.load_model"),
        (lambda: save_checkpoint({"format": 4, "blueprint": {}}, path), "upgrade cogbottle"),
        (lambda: (path.unlink(), path.mkdir()), "is a folder"),
    ]:
        write()
        with pytest.raises(UsageError, match=message):
            load(path)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("config", {"pretrained": "weights.pt"}, "'pretrained' is no part of an architecture"),
        ("sizes", {"pretrained": "weights.pt"}, "'pretrained' is no part of an architecture"),
        ("config", {"text_cfg": {"hf_model_name": "a/b"}}, "own configuration is missing"),
        ("config", {"vision_cfg": {"timm_model_name": "hf-hub:a/b"}}, "unknown image tower"),
        ("sizes", {"slots": 10**9}, "does not fit"),
    ],
)
def test_a_blueprint_can_only_describe_its_own_weights(part, change, message, path):
    save(tiny(), path)
    saved = load_checkpoint(path)
    saved["blueprint"]["arguments"][part] |= change
    save_checkpoint(saved, path)
    with pytest.raises(UsageError, match=message):
        load(path)


@pytest.mark.parametrize(("model", "encodings"), [("clip", "encodings"), ("gap", "gap-encodings")])
def test_a_file_of_format_1_still_gives_its_encodings(root, model, encodings, path):
    """Never regenerate these files."""
    folder = root / "tests/stored/saved1"
    then = load_checkpoint(folder / f"{encodings}.safetensors")
    save(loaded := load(folder / f"{model}.safetensors"), path)
    for each in (loaded, load(path)):
        assert_close(each(IMAGES, IDS)[:2], (then["image"], then["text"]))


@pytest.mark.parametrize("readout", ["sparo", "cls"])
def test_a_file_of_format_2_still_gives_its_encodings(root, readout):
    """Never regenerate these files. Their configuration names a pooling that `cls` then ignored."""
    folder = root / "tests/stored/saved2"
    now = load(folder / f"{readout}.safetensors")(IMAGES, IDS)[:2]
    assert_close(torch.cat(now), load_file(folder / "encodings.safetensors")[readout])


@pytest.mark.parametrize("name", ["my clip", "clip-v0.1", "clip.new/"])
def test_a_folder_has_the_hubs_layout(name, tmp_path):
    save(model := tiny(), place := f"{tmp_path}/{name}")
    files = {path.name: path for path in Path(place).iterdir()}
    assert files.keys() == {"config.json", "model.safetensors", "README.md"}
    assert_close(load_file(files["model.safetensors"]), dict(model.state_dict()))
    assert ModelCard.load(files["README.md"]).data.library_name == "cogbottle"
    assert_close(load(place)(IMAGES, IDS), model(IMAGES, IDS), rtol=0, atol=0)


def test_saving_again_keeps_an_edited_card_and_never_replaces_another_model(tmp_path):
    save(tiny(), tmp_path)
    (tmp_path / "README.md").write_text("mine")
    save(again := tiny("gap"), tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
    assert_close(load(tmp_path).state_dict(), again.state_dict())
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UsageError, match="missing or damaged"):
        load(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UsageError, match="holds another kind of model"):
        save(again, tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == b"cut short"


def test_a_model_comes_from_the_hub_with_its_tokenizers_files(tmp_path, monkeypatch):
    (model := tiny()).tokenizer.files["merges.txt"] = b"d o"
    save(model, tmp_path / "published")

    def download(repository, file, revision):
        if repository != "me/clip":
            raise OSError("404 Client Error")
        (copied := tmp_path / "abc123" / file).parent.mkdir(exist_ok=True, parents=True)
        assert revision == ("v2" if file == "config.json" else "abc123")
        return shutil.copy(tmp_path / "published" / file, copied)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    fetched = load("hf-hub:me/clip@v2")
    assert_close(fetched(IMAGES, IDS), model(IMAGES, IDS))
    assert fetched.tokenizer.files == {"merges.txt": b"d o"}
    with pytest.raises(UsageError, match="cannot fetch hf-hub:me/other: 404"):
        load("hf-hub:me/other")
    with pytest.raises(UsageError, match="did you mean 'flickr8k'"):
        load("builtin:flickr")
