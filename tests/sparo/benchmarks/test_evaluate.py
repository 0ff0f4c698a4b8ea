import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import open_clip
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional as F
from torchvision.transforms.functional import pil_to_tensor

from cogbottle.data.captions.coco import CATEGORIES
from cogbottle.data.images.imagenet import wordnet_labels
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import read_record, scores
from cogbottle.sparo import create_clip
from cogbottle.sparo.benchmarks import metrics
from cogbottle.sparo.benchmarks.evaluate import Evaluator, evaluate_clip
from cogbottle.sparo.benchmarks.folders import benchmark_digests, find_benchmarks
from cogbottle.sparo.benchmarks.metrics import (
    candidates,
    top1_hits,
)

sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))
from sparo_classifier import class_numbers, lay_out, misordered, pretrained_classifier  # noqa: E402

IDS, NAMES = list(wordnet_labels()), open_clip.IMAGENET_CLASSNAMES
ZERO_SHOT = ["zero_shot", *(f"zero_shot_{key}" for key in ("v2", "sketch", "a", "r", "objectnet"))]
WITH_TEXT = [*ZERO_SHOT, "hard_negatives", "hard_negatives_by_item", "retrieval"]
WITH_TEXT += [f"hard_negatives_{name}" for name in CATEGORIES]
WITH_TEXT += [
    f"retrieval_{way}_{k}" for way in ("text_to_image", "image_to_text") for k in (1, 5, 10)
]
METRICS = {*WITH_TEXT, *(f"selected_{name}" for name in WITH_TEXT)}
METRICS |= {"linear_probe", "held_out_zero_shot", "skipped_images"}
TEXT = {"width": 8, "heads": 1, "layers": 2, "context_length": 12, "vocab_size": 49408}
VIT = {"image_size": 16, "patch_size": 8, "width": 8, "layers": 2, "head_width": 8}


def picture(path, first, second=None, border=0):
    """An image whose pixels spell the `Reader`'s first and second choices of class."""
    numbers = (first, first if second is None else second)
    image = Image.new("RGB", (2, 1))
    image.putdata([(*divmod(number, 256), 0) for number in numbers])
    path.parent.mkdir(parents=True, exist_ok=True)
    ImageOps.expand(image, border, "red").save(path)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), "utf-8")


class Reader(nn.Module):
    """Reads a `picture`. Slot 1 sees the second choice as first, if there are two slots."""

    def __init__(self, slots=1):
        super().__init__()
        self.visual = nn.Linear(1, 1)
        self.visual.readout = SimpleNamespace(slots=slots)

    def encode_image(self, pixels):
        first, second = F.one_hot((256 * pixels[:, 0, 0] + pixels[:, 1, 0]).long(), 1000).unbind(1)
        slots = [first + 0.5 * second, second + 0.25 * first][: self.visual.readout.slots]
        return F.normalize(torch.stack(slots, dim=1), dim=2).flatten(1)

    def encode_text(self, text):
        return F.one_hot(text, 1000).float().repeat(1, self.visual.readout.slots)

    forward = encode_text


def read(folder, slots=1, **options):
    given = {"tokenizer": class_numbers, "transform": pil_to_tensor, "templates": ["{}"]}
    return evaluate_clip(Reader(slots), folder, **given | {"report": list} | options)


def write_captioned(folder, choices):
    """COCO and SugarCrepe, in which image n is of class n and looks like `choices[n]`."""
    for n, choice in enumerate(choices):
        picture(folder / f"coco/val2017/{n}.png", *choice)
    numbers = range(len(choices))
    images = [{"id": n, "file_name": f"{n}.png"} for n in numbers]
    told = [{"image_id": n, "caption": NAMES[n + more]} for n in numbers for more in (0, 100)]
    write(
        folder / "coco/annotations/captions_val2017.json", {"images": images, "annotations": told}
    )
    items = [
        {"filename": f"{n}.png", "caption": NAMES[n], "negative_caption": NAMES[n + 1]}
        for n in numbers
    ]
    for name in CATEGORIES:
        some = items if name == "add_obj" else items[:1]
        write(folder / f"sugar_crepe/{name}.json", dict(enumerate(some)))


@pytest.fixture
def data(tmp_path):
    """Every benchmark, each image as the `Reader` would like it."""
    folder = tmp_path / "data"
    for label in (6, 11, 22):  # in both A and R
        for home in ("imagenet/val", "imagenet/train", "sketch", "imagenet-a", "imagenet-r"):
            for n in range(6 if "/" in home else 1):
                picture(folder / home / IDS[label] / f"{n}.png", label)
        picture(folder / f"imagenetv2-matched-frequency-format-val/{label}/0.png", label)
    objects = folder / "objectnet-1.0"
    write(objects / "mappings/folder_to_objectnet_label.json", {"hat": "Helmet", "b": "Banana"})
    overlap = {"Helmet": "football helmet; crash helmet", "Banana": "banana"}
    write(objects / "mappings/objectnet_to_imagenet_1k.json", overlap)
    picture(objects / "images/hat/0.png", 560, border=2)
    write_captioned(folder, [(n, n + 100) for n in range(12)])
    write(folder / "notes/train/todo.json", [])
    return folder


def small(readout="sparo"):
    torch.manual_seed(0)
    sizes = {"slots": 4, "slot_dim": 4, "attn_dim": 4, "embed_dim": 8}
    return create_clip("ViT-B-32", readout, **sizes, vision_cfg=VIT, text_cfg=TEXT)


def quickly(model, folder, **options):
    return evaluate_clip(model, folder, **{"templates": ["{}"], "report": list} | options)


def test_a_perfect_model_scores_one_on_everything_that_is_declared(data):
    picture(data / "objectnet-1.0/images/hat/1.png", 518, border=2)
    found = read(data, slots=2, batch_size=5)
    assert set(found) == METRICS and found.pop("skipped_images") == 0
    assert set(found.values()) == {1}


@pytest.mark.parametrize("value", [1.0, 0.0, torch.nan])
def test_a_constant_encoder_scores_nothing(data, value):
    picture(data / f"imagenet/train/{IDS[6]}/commonest.png", 6)
    model = small()
    for tower in (model.visual, model.text):
        tower.register_forward_hook(lambda _, __, out: torch.full_like(out, value) / 4)
    found = quickly(model, data, batch_size=5)
    assert set(found) == METRICS and set(found.values()) == {0}


def test_only_a_sets_own_classes_may_answer(data):
    for home in ("sketch", "imagenet-a", "imagenet-r"):
        picture(data / home / IDS[6] / "0.png", 0, 6)  # 0 is in neither subset
        picture(data / home / IDS[11] / "0.png", 1, 11)  # 1 is in R alone
        picture(data / home / IDS[22] / "0.png", 6, 22)
    for n, choices in enumerate([(0, 518), (518, 560), (954, 560), (0, 1)]):
        picture(data / f"objectnet-1.0/images/hat/{n}.png", *choices, border=2)
    found = read(data, tasks="zero_shot")
    assert [found[name] for name in ZERO_SHOT] == pytest.approx([1, 1, 0, 2 / 3, 1 / 3, 1 / 2])


def test_of_two_classes_with_one_name_the_first_answers(tmp_path):
    assert set(range(1000)) - set(candidates(None, NAMES).tolist()) == {744, 837}
    assert candidates(torch.tensor([837, 3]), NAMES).tolist() == [3, 837]
    for label, copies in {657: 3, 744: 1}.items():
        for n in range(copies):
            picture(tmp_path / f"val/{IDS[label]}/{n}.png", 657)
    assert read(tmp_path, slots=2)["zero_shot"] == 3 / 4


def test_sugarcrepe_and_retrieval_by_hand(tmp_path):
    write_captioned(tmp_path, [(0, 100), (2, 1), (2, 102), (103, 3), (500, 500)])
    found = read(tmp_path)
    assert found["hard_negatives_add_obj"] == 3 / 5 and found["hard_negatives_swap_obj"] == 1
    assert found["hard_negatives"] == pytest.approx((6 + 3 / 5) / 7)
    assert found["hard_negatives_by_item"] == 9 / 11
    # Captions 0, 100, 1, 102, 3 and 103 find their images; 2 ties, and 101, 4 and 104 match none.
    assert found["retrieval"] == found["retrieval_text_to_image_1"] == 6 / 10
    assert found["retrieval_image_to_text_1"] == 3 / 5
    assert "retrieval_text_to_image_5" not in found  # among five, it could not fail


def test_a_caption_that_two_images_share_is_right_for_both(tmp_path):
    write_captioned(tmp_path, [(0, 100), (1, 101), (2, 102)])
    file = tmp_path / "coco/annotations/captions_val2017.json"
    coco = json.loads(file.read_text())
    coco["annotations"][3]["caption"] = NAMES[0]  # the second caption of image 1
    write(file, coco)
    found = read(tmp_path, tasks="retrieval")
    assert found["retrieval"] == found["retrieval_image_to_text_1"] == 1


def test_slots_are_chosen_on_one_half_of_v1_and_scored_on_the_rest(tmp_path):
    # Slot 1 is right on the half that chooses and on V2, and slot 0 on the other half.
    for rank, place in enumerate(Evaluator(None, None, None).sample("V1", 8)):
        picture(tmp_path / f"val/{IDS[6]}/{place}.png", *((9, 6) if rank < 4 else (6, 9)))
    picture(tmp_path / "imagenetv2/6/0.png", 9, 6)
    found = read(tmp_path, slots=2, keep_slots=1)
    assert (found["selected_zero_shot"], found["selected_zero_shot_v2"]) == (0, 1)
    assert (found["zero_shot"], found["held_out_zero_shot"]) == (1 / 2, 0)
    everything = read(tmp_path, slots=2, keep_slots=2)
    assert everything["selected_zero_shot"] == everything["held_out_zero_shot"]


def test_the_probe_takes_any_class_folders_and_matches_them_by_name(tmp_path):
    for label, name in enumerate(["ant", "bee", "cat"]):
        for n in range(6):
            picture(tmp_path / f"pets/Train/{name}/{n}.png", label)
    for n, label in enumerate([2, 2, 2, 0]):
        picture(tmp_path / f"pets/test/cat/{n}.png", label)
    assert read(tmp_path)["linear_probe"] == read(tmp_path / "pets")["linear_probe"] == 3 / 4


def test_damaged_and_absent_images_are_skipped_counted_and_reported(data):
    (data / f"imagenet/val/{IDS[6]}/2.png").write_bytes(b"")
    (data / "coco/val2017/3.png").unlink()
    with pytest.warns(UserWarning) as told:
        given = {"tokenizer": class_numbers, "transform": pil_to_tensor, "templates": "{}"}
        found = evaluate_clip(Reader(), str(data), batch_size=1, **given)
    assert found.pop("skipped_images") == 2 and set(found.values()) == {1}
    assert all(word in str(told[-1].message) for word in ("skipped 2", "2.png", "3.png is absent"))
    (data / f"imagenet/val/{IDS[11]}/2.png").write_bytes(b"\x89PNG")
    with pytest.raises(UsageError, match="2 of 18 images of V1 are damaged or absent"):
        read(data)
    assert read(data, max_skipped=0.2)["skipped_images"] == 3
    (data / "coco/val2017/4.png").unlink()
    for task, name in {"retrieval": "COCO", "hard_negatives": "SugarCrepe"}.items():
        with pytest.raises(UsageError, match=f"2 of 12 images of {name}"):
            find_benchmarks(data, [task])
    (data / "objectnet-1.0/images/hat/0.png").write_bytes(b"")
    with pytest.raises(UsageError, match="1 of 1 images of ObjectNet"):
        read(data / "objectnet-1.0", max_skipped=1)


def test_a_limit_opens_that_many_images_of_each_set_and_says_so(data):
    opened, notes = [], []

    def transform(image):
        opened.append(image)
        return pil_to_tensor(image)

    read(data, limit=2, transform=transform, report=notes.append)
    assert len(opened) == 5 * 2 + 1 + 2 + 2 + 2 * 2
    assert sum(note.startswith("limit=2") for note in notes) == 5 + 2 + 2
    assert "limit=2 uses 2 of the 12 images of COCO" in notes


def test_a_task_that_was_asked_for_and_has_no_data_is_reported(data):
    notes = []
    read(data / "coco", tasks=["retrieval", "zero_shot"], report=notes.append)
    assert "there is no benchmark for zero_shot, so it is not scored" in notes


def test_the_probe_is_not_fitted_on_copies_of_its_test_images(tmp_path):
    for label, name in enumerate(["ant", "bee"]):
        for n in range(6):
            picture(tmp_path / f"train/{name}/{n}.png", label, 10 + n)
            picture(tmp_path / f"train/{name}/leaked{n}.png", 1 - label, 50 + label)
        picture(tmp_path / f"val/{name}/0.png", 1 - label, 50 + label)  # only memory gets it right
    picture(tmp_path / "test/unlabelled.png", 0)
    notes = []
    assert read(tmp_path, report=notes.append)["linear_probe"] == 0
    assert "leaves out 12 training images" in notes[-1]


def test_a_digest_follows_its_own_benchmarks_content_and_not_its_place(data, tmp_path):
    before = benchmark_digests(data)
    assert len(before) == 6 + 3
    data = shutil.copytree(data, tmp_path / "moved", copy_function=shutil.copyfile)
    assert benchmark_digests(data) == before

    def reword(file):
        file.write_text(file.read_text().replace(NAMES[0], "a carp"))

    for name, change in {
        "ImageNet-R": lambda: picture(data / f"imagenet-r/{IDS[6]}/0.png", 7),
        "ImageNet-A": lambda: (data / f"imagenet-a/{IDS[22]}").rename(
            data / f"imagenet-a/{IDS[23]}"
        ),
        "COCO": lambda: reword(data / "coco/annotations/captions_val2017.json"),
        "SugarCrepe": lambda: reword(data / "sugar_crepe/swap_obj.json"),
        "the linear probe's images": lambda: picture(data / f"imagenet/train/{IDS[6]}/0.png", 7),
    }.items():
        change()
        after = benchmark_digests(data)
        assert [key for key in after if after[key] != before[key]] == [name]
        before = after


def test_each_benchmark_can_be_the_folder_itself(data):
    for name, metric in {
        "imagenet": "linear_probe",
        "imagenet/val": "zero_shot",
        "imagenet-a": "zero_shot_a",
        "coco": "retrieval",
        "sugar_crepe": "hard_negatives",
    }.items():
        assert read(data / name)[metric] == 1
    with pytest.raises(UsageError, match="holds no benchmark"):
        find_benchmarks(data / "notes")


def test_a_folder_of_unknown_name_stands_in_for_v1_only_if_it_is_the_only_one(data):
    shutil.copytree(data / "sketch", data / "imagenet_sample")
    assert len(find_benchmarks(data).imagenet["v1"]) == 18
    shutil.rmtree(data / "imagenet")
    assert "V1 is read from imagenet_sample/" in find_benchmarks(data).notes[0]
    shutil.copytree(data / "sketch", data / "ImageNet-O")
    with pytest.raises(UsageError, match="could be ImageNet's V1"):
        find_benchmarks(data)


def test_another_edition_of_v2_is_not_passed_off_as_the_usual_one(tmp_path):
    for label in range(1000):
        (tmp_path / f"imagenetv2-top-images-format-val/{label}").mkdir(parents=True)
    picture(tmp_path / "imagenetv2-top-images-format-val/6/0.png", 6)
    assert "easier than the usual" in find_benchmarks(tmp_path).notes[0]


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"limit": 0}, "limit must be"),
        ({"tasks": ["zeroshot"]}, "did you mean 'zero_shot'"),
        ({"templates": ["a photo"]}, "templates must each have one"),
        ({"keep_slots": 1}, "no slots to choose from"),
        ({"keep_slots": 3, "slots": 2}, "has 2 slots"),
        ({"keep_slots": 1, "slots": 2, "tasks": ["retrieval"]}, "to choose them on"),
        ({"max_skipped": 5}, "share from 0 to 1"),
        ({"tokenizer": None}, "pass its own"),
        ({"transform": None}, "pass transform="),
        ({"transform": lambda image: image}, "transform must give a tensor"),
    ],
)
def test_a_mistake_is_named(data, unannotated, options, cause):
    with pytest.raises(UsageError, match=cause):
        read(data, **options)


@pytest.mark.parametrize(
    "name, vision, precision",
    [
        ("ViT-B-32", VIT, "fp32"),
        ("ViT-B-32", VIT, "bf16"),
        ("RN50", {"image_size": 32, "layers": [1] * 4, "width": 4, "head_width": 8}, "fp32"),
        ("ViT-B-32", {"image_size": 32, "timm_model_name": "test_resnet"}, "pure_bf16"),
    ],
)
def test_an_ordinary_model_is_scored_and_left_as_it_was(data, name, vision, precision):
    towers = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": TEXT}
    model = open_clip.create_model(name, precision=precision, **towers).train()
    model.transformer.eval()
    modes = [module.training for module in model.modules()]
    weights, random = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    found = quickly(model, data)
    assert set(found) == {key for key in METRICS if not key.startswith(("selected", "held_out"))}
    assert all(0 <= score <= 1 for score in found.values())
    assert modes == [module.training for module in model.modules()]
    assert all(torch.equal(value, weights[key]) for key, value in model.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())


def test_the_defaults_are_open_clips_own_prompts_preprocessing_and_tokens(data, monkeypatch):
    towers = {"embed_dim": 8, "vision_cfg": VIT, "text_cfg": TEXT, "image_mean": (0.1, 0.2, 0.3)}
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32", **towers)
    seen = []
    monkeypatch.setattr(metrics, "top1_hits", lambda *args: seen.append(args) or top1_hits(*args))
    with pytest.warns(UserWarning) as told:
        evaluate_clip(model, data / "objectnet-1.0")
    assert "CLIP's usual one is assumed" in str(told[0].message)
    images, classes, _, labels = seen[0]
    tokenizer = open_clip.get_tokenizer("ViT-B-32", context_length=12)
    names, templates = [NAMES[n] for n in labels], open_clip.OPENAI_IMAGENET_TEMPLATES
    theirs = open_clip.build_zero_shot_classifier(model.eval(), tokenizer, names, templates)
    with Image.open(data / "objectnet-1.0/images/hat/0.png") as image:
        pixels = transform(image.crop((2, 2, 4, 3)))[None]
    assert torch.allclose(classes, theirs.T, atol=1e-5)
    assert torch.allclose(images, model.encode_image(pixels, normalize=True), atol=1e-5)


def test_clips_vocabulary_always_means_clips_tokenizer():
    texts = [
        open_clip.get_model_config(name).get("text_cfg", {}) for name in open_clip.list_models()
    ]
    usual = [text for text in texts if text.get("vocab_size") == open_clip.CLIPTextCfg.vocab_size]
    assert len(usual) > 50
    for text in usual:
        assert not any(value for key, value in text.items() if "tokenizer" in key or "hf_" in key)


def test_the_real_samples_as_they_stand(real_data):
    notes = []
    found = quickly(small(), real_data("sugar_crepe").parent, report=notes.append)
    absent = ("_v2", "_sketch", "_a", "_r", "_objectnet", "_probe")
    assert set(found) == {name for name in METRICS if not name.endswith(absent)}
    assert found["skipped_images"] == 0 and 0.3 < found["hard_negatives_by_item"] < 0.7
    assert any("1,027 items: 6,484 more" in note for note in notes)


@pytest.mark.trains
def test_a_pretrained_resnet_finds_the_labels_right_in_every_layout(real_data, root, tmp_path):
    lay_out(real_data("imagenet_sample"), tmp_path)
    try:
        model, transform = pretrained_classifier()
    except OSError as error:
        pytest.skip(f"timm/resnet50.a1_in1k cannot be downloaded: {error}")
    features, network = {}, model.visual.forward

    def remembered(pixels):  # the eleven other passes meet the same 47 images
        keys = [image.numpy().tobytes() for image in pixels]
        for key, image in zip(keys, pixels, strict=True):
            if key not in features:
                features[key] = network(image[None])
        return torch.cat([features[key] for key in keys])

    model.visual.forward = remembered
    right = quickly(model, tmp_path, tokenizer=class_numbers, transform=transform)
    wrong = quickly(model, tmp_path, tokenizer=misordered(class_numbers), transform=transform)
    assert len(features) == 47  # so ObjectNet's border came off exactly
    record = read_record(root / "results/sparo-benchmarks.json")
    for name in ZERO_SHOT:
        assert right[name] > 0.9 and wrong[name] < 0.15
        assert right[name] == pytest.approx(scores(record, "resnet", name)[0], abs=0.03)


def test_what_cannot_be_scored_is_refused_by_name(data):
    with pytest.raises(UsageError, match="must be an open_clip model, not a Linear"):
        evaluate_clip(nn.Linear(1, 1), data)
    with pytest.raises(UsageError, match="at least two training images"):
        read(data, tasks="linear_probe", limit=1)
    Image.new("RGB", (4, 4)).save(data / "objectnet-1.0/images/hat/0.png")
    with pytest.raises(UsageError, match="nothing inside its border"):
        read(data / "objectnet-1.0")


def test_a_training_set_that_is_not_imagenets_is_refused_before_any_encoding(data):
    picture(data / "imagenet/train/n99999999/0.png", 0)
    with pytest.raises(UsageError, match="n99999999 is not one of ImageNet's 1,000 classes"):
        find_benchmarks(data)
    assert find_benchmarks(data, ["zero_shot"]).probe is None


def test_no_slot_is_selected_on_a_single_image(data):
    found = read(data, slots=2, limit=1, tasks="zero_shot")
    assert found == dict.fromkeys(ZERO_SHOT, 1) | {"skipped_images": 0}
