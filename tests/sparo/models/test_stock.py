"""A CLIP brings its own preprocessing and tokenizer, and keeps them when it is copied or saved."""

import copy
import gzip
import json
import pickle
import shutil

import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close
from torchvision.transforms.functional import to_pil_image

from cogbottle import load_model
from cogbottle.cli.catalogue import find_recipe
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.checkpoints import load_checkpoint, save_checkpoint
from cogbottle.sparo import create_clip, evaluate_clip, load, save, world
from cogbottle.sparo.models import stock

IMAGE = {"image_size": 16, "patch_size": 8, "width": 4, "head_width": 4, "layers": 2}
TEXT = {"context_length": 12, "width": 4, "heads": 1, "layers": 2}
TINY = {"embed_dim": 4, "vision_cfg": IMAGE, "text_cfg": TEXT}
CAPTIONS = ["Look, a Wall: red!", "a door"]


def clip_folder(folder, **text):
    """An untrained CLIP, saved as open_clip saves one, and its name."""
    folder.mkdir(exist_ok=True)
    config = TINY | {"text_cfg": TEXT | text}
    pixels = {"mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}
    described = json.dumps({"model_cfg": config, "preprocess_cfg": pixels})
    (folder / "open_clip_config.json").write_text(described)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def other_merges(folder):
    merges = folder / "merges.txt.gz"
    merges.write_bytes(gzip.compress(b"version\nd o\no r</w>"))
    return {"vocab_size": 516, "tokenizer_kwargs": {"bpe_path": str(merges)}}


def word_list(folder):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[MASK]", "a", "wall", "door", "red", "[SEP]"]
    (folder / "vocab.txt").write_text("\n".join(words))
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return {"vocab_size": len(words), "hf_tokenizer_name": "in-this-folder"}


@pytest.mark.parametrize(
    "tokenizing",
    [lambda folder: {"tokenizer_kwargs": {"clean": "canonicalize"}}, other_merges, word_list],
)
def test_a_folders_inputs_outlast_the_folder(tokenizing, tmp_path):
    (folder := tmp_path / "clip").mkdir()
    name = clip_folder(folder, **tokenizing(folder))
    own, model = open_clip.get_tokenizer(name)(CAPTIONS), create_clip(name, slots=2)
    assert not own.equal(open_clip.tokenize(CAPTIONS, 12))
    shutil.rmtree(folder)
    save(model, path := tmp_path / "clip.safetensors")
    save(load(path), path)
    clear = Image.new("RGBA", (40, 30))  # a viewer shows it white
    for each in (model, copy.deepcopy(model), load(path)):
        assert each.tokenizer(CAPTIONS).equal(own)
        expected = torch.tensor([1.8, 1.6, 1.4])[:, None, None].expand(3, 16, 16)
        assert_close(each.preprocess(clear), expected)
    tokenizer, preprocess = pickle.loads(pickle.dumps((model.tokenizer, model.preprocess)))
    assert tokenizer(CAPTIONS).equal(own) and preprocess(clear).equal(model.preprocess(clear))


def test_evaluation_reads_with_the_models_own_tokenizer(tmp_path, monkeypatch):
    name = clip_folder(tmp_path / "clip", tokenizer_kwargs={"clean": "canonicalize"})
    (tmp_path / "coco/val2017").mkdir(parents=True)
    for n in range(2):
        Image.new("RGB", (8, 8)).save(tmp_path / f"coco/val2017/{n}.png")
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(2)],
        "annotations": [{"image_id": n, "caption": text} for n, text in enumerate(CAPTIONS)],
    }
    (tmp_path / "coco/captions_val2017.json").write_text(json.dumps(coco))
    model, read, notes = create_clip(name, "cls"), [], []
    model.text.register_forward_pre_hook(lambda _, inputs: read.extend(inputs[0].tolist()))
    evaluate_clip(model, tmp_path / "coco", report=notes.append)
    assert sorted(read) == sorted(open_clip.get_tokenizer(name)(CAPTIONS).tolist())
    assert not any("tokenizer" in note for note in notes)


def test_a_tag_brings_its_scaling_and_its_activation(tmp_path, monkeypatch):
    clip_folder(tmp_path)
    weights = str(tmp_path / "open_clip_model.safetensors")
    tag = {"mean": (0.5,) * 3, "std": (0.25,) * 3, "quick_gelu": True}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED["ViT-B-32"], "mine", tag)
    monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: weights)
    save(model := create_clip("ViT-B/32", "cls", pretrained="mine", **TINY), tmp_path / "saved")
    for each in (model, load(tmp_path / "saved")):
        assert "QuickGELU" in repr(each.visual) and "QuickGELU" in repr(each.text)
        assert each.preprocess(Image.new("L", (9, 9))).equal(torch.full((3, 16, 16), -2.0))


def test_a_tokenizer_is_built_only_when_it_is_used_and_never_guessed(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(stock, "_build_tokenizer", None)
        model = create_clip("ViT-B-32", **TINY | {"text_cfg": TEXT | {"vocab_size": 10}})
    with pytest.raises(UsageError, match="does not use CLIP's vocabulary"):
        model.tokenizer(CAPTIONS)


def test_a_forced_size_holds_beside_a_whole_configuration():
    model = create_clip("ViT-B-32", "cls", force_image_size=24, force_context_length=5, **TINY)
    pixels, ids = model.preprocess(Image.new("RGB", (9, 9)))[None], model.tokenizer("a door")
    assert (pixels.shape, ids.shape) == ((1, 3, 24, 24), (1, 5))
    assert model(pixels, ids)[0].shape == (1, 4) and IMAGE["image_size"] == 16


def test_weights_that_were_asked_for_are_loaded_or_missed_aloud(tmp_path):
    name, whole = clip_folder(tmp_path), tmp_path / "open_clip_model.safetensors"
    tower = create_clip("ViT-B-32", "cls", **TINY).visual.state_dict()
    save_file(tower, part := tmp_path / "tower")
    part = part.rename(tmp_path.parent / f"{tmp_path.name}.safetensors")
    assert_close(create_clip(name, "cls", pretrained_image_path=part).visual.state_dict(), tower)
    for options, cause in [
        ({"pretrained": "openai"}, "brings its own weights"),
        ({"pretrained_image": True}, "for timm's towers"),
        ({"pretrained_text_path": "none_such"}, "is not a file"),
        ({"pretrained_image_path": whole}, "no part of that tower"),
    ]:
        with pytest.raises(UsageError, match=cause):
            create_clip(name, **options)
    whole.unlink()
    with pytest.raises(UsageError, match="no weights were found"):
        create_clip(name)
    assert create_clip(name, "cls", load_weights=False).embed_dim == 4
    with pytest.raises(UsageError, match="open_clip_config.json of local-dir:none_such"):
        create_clip("local-dir:none_such")


def test_models_of_the_world_of_shapes_take_its_pixels_and_words(root, tmp_path):
    stored, slots = (
        load_model(root / "tests/stored/format1/sparo-shapes"),
        find_recipe("outlook-slots"),
    )
    save(stored, path := tmp_path / "shapes.safetensors")
    models = [stored, load(path), slots.model(slots.settings, "il")]
    first = load_checkpoint(path) | {"format": 1}  # which said nothing of either
    del first["blueprint"]["arguments"]["config"]["text_cfg"]["tokenizer_type"]
    first["blueprint"]["arguments"]["preprocess"]["mean"] = open_clip.OPENAI_DATASET_MEAN
    save_checkpoint(first, path)
    (picture, *_), ids = world.training_batch(2, torch.Generator().manual_seed(0))
    for model in (*models, load(path)):
        assert_close(model.preprocess(to_pil_image(picture)), picture, atol=1 / 255, rtol=0)
        assert model.tokenizer(world.detokenize(ids)).equal(ids)


def test_a_tokenizer_from_the_hub_runs_no_code_of_its_own_and_a_failure_is_named(monkeypatch):
    asked = []

    def unreachable(name, **options):
        asked.append((name, options))
        raise OSError("no route\nand much more")

    monkeypatch.setattr(open_clip.tokenizer, "HFTokenizer", unreachable)
    text = TEXT | {"hf_tokenizer_name": "a/b", "tokenizer_kwargs": {"trust_remote_code": True}}
    with pytest.raises(UsageError, match=r"cannot build the model's tokenizer \(no route\)"):
        stock.Tokenizer(text)(CAPTIONS)
    assert asked == [("a/b", {"context_length": 12})]
