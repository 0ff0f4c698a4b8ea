"""The readers of COCO, SugarCrepe, ImageNet-A and ObjectNet."""

import json
import shutil

import pytest
from PIL import Image

from cogbottle.data.captions.coco import (
    CATEGORIES,
    check_sugarcrepe,
    read_coco,
    read_sugarcrepe,
    sugarcrepe_files,
)
from cogbottle.data.images.imagenet import (
    NAMES,
    check_imagenet,
    imagenet_notes,
    is_imagenet,
    read_imagenet,
)
from cogbottle.lab.errors import UsageError

CAPTIONS = "coco/annotations/captions_val2017.json"
OVERLAP = "objectnet-1.0/mappings/objectnet_to_imagenet_1k.json"


def save(path, content=None, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("RGB", (8, 8)).save(path)
    else:
        path.write_text(json.dumps(content, ensure_ascii=False), encoding)


def move(folder, moves):
    for source, target in moves.items():
        (folder / source).rename(folder / "moving")
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        (folder / "moving").rename(folder / target)


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in (3, 1, 2)]
    told = [(1, "Un café.\n"), (3, ""), (1, " 猫 "), (9, "Of no listed image.")]
    captions = [{"image_id": n, "caption": text} for n, text in told]
    save(folder / CAPTIONS, {"images": images, "annotations": captions})
    for n in (1, 2, 3):
        save(folder / f"coco/val2017/{n}.jpg")
    items = {n: {"filename": f"{n}.jpg", "caption": "a", "negative_caption": "b"} for n in "137"}
    for name in CATEGORIES:
        save(folder / f"sugar_crepe/{name}.json", items)
    save(folder / "imagenet-a/n01498041/0.000116_digital clock _ digital clock_0.865662.jpg")
    things = {"helmet": "Helmet", "banana": "Banana", "tv": "TV", "eraser": "Eraser"}
    save(folder / "objectnet-1.0/mappings/folder_to_objectnet_label.json", things)
    overlap = {"Helmet": "football helmet; crash helmet", "Banana": "banana"}
    save(folder / OVERLAP, overlap | {"TV": "television, television system"})
    for name in ("helmet", "banana", "eraser"):
        save(folder / f"objectnet-1.0/images/{name}/0.png")
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_joins_captions_to_images_by_id(data, encoding):
    save(data / CAPTIONS, json.loads((data / CAPTIONS).read_bytes()), encoding)
    coco = read_coco(data / CAPTIONS)
    assert [path.name for path in coco.paths] == ["1.jpg", "3.jpg"]
    assert coco.captions == [("Un café.", "猫"), ("",)] and coco.absent == []


@pytest.mark.parametrize(
    "images, captions",
    [
        ("coco/images/val2017", CAPTIONS),
        ("coco/val2017/val2017", "coco/captions_val2017.json"),
        ("coco/val2017", "coco/annotations_trainval2017/annotations/captions_val2017.json"),
        ("coco/train2014", "coco/annotations/captions_train2014.json"),
    ],
)
def test_cocos_usual_arrangements_read_alike(data, images, captions):
    move(data, {"coco/val2017": images, CAPTIONS: captions})
    assert read_coco(data / captions).paths == [data / images / f"{n}.jpg" for n in (1, 3)]


def test_cocos_absent_images_are_listed_until_none_is_left(data):
    (data / "coco/val2017/1.jpg").unlink()
    coco = read_coco(data / CAPTIONS)
    assert (coco.captions, coco.absent) == ([("",)], [data / "coco/val2017/1.jpg"])
    (data / "coco/val2017/3.jpg").unlink()
    with pytest.raises(UsageError, match="none of the 2 images"):
        read_coco(data / CAPTIONS)
    shutil.rmtree(data / "coco/val2017")
    with pytest.raises(UsageError, match="are absent: unpack them to .*val2017"):
        read_coco(data / CAPTIONS)


@pytest.mark.parametrize("content", [[], {"images": [{"id": 1, "file_name": "1.jpg"}]}, "text"])
def test_other_json_is_not_taken_for_captions(data, content):
    save(data / CAPTIONS, content)
    with pytest.raises(UsageError, match="not a file of COCO captions"):
        read_coco(data / CAPTIONS)


def test_sugarcrepe_tells_a_sample_of_coco_from_a_lost_image(data):
    sugar = read_sugarcrepe(data / "sugar_crepe")
    assert (len(sugar.items), sugar.outside, sugar.absent) == (14, 7, [])
    assert check_sugarcrepe(data / "sugar_crepe")["problems"] == []
    (data / "coco/val2017/1.jpg").unlink()
    assert [path.name for path in read_sugarcrepe(data / "sugar_crepe").absent] == ["1.jpg"]
    (data / CAPTIONS).unlink()
    sugar = read_sugarcrepe(data / "sugar_crepe")
    assert ([path.name for path in sugar.absent], sugar.outside) == (["1.jpg", "7.jpg"], 0)
    assert "2 images are absent" in check_sugarcrepe(data / "sugar_crepe")["problems"][0]


def test_a_clone_of_sugarcrepes_repository_reads(data):
    move(data, {"sugar_crepe": "clone/data", "coco/val2017": "clone/data/coco/images/val2017"})
    assert sugarcrepe_files(data / "clone") and not sugarcrepe_files(data / "coco")
    assert len(read_sugarcrepe(data / "clone").items) == 14


def test_sugarcrepes_faults_are_named(data):
    (data / "coco/val2017/3.jpg").write_bytes(b"<html>")
    assert "3.jpg is damaged" in check_sugarcrepe(data / "sugar_crepe")["problems"][0]
    shutil.rmtree(data / "coco")
    assert "needs COCO's images" in check_sugarcrepe(data / "sugar_crepe")["problems"][0]
    save(data / "sugar_crepe/add_att.json", {"5": {"filename": "1.jpg", "caption": "a"}})
    found = check_sugarcrepe(data / "sugar_crepe")
    assert found["examples"] == 18 and "item 5 of" in found["problems"][0]


def test_a_and_objectnet_answer_among_all_their_classes_even_if_some_folders_are_absent(data):
    sets = read_imagenet(data, keys=NAMES)
    assert sets["a"].labels.tolist() == [6] and len(sets["a"].allowed_classes) == 200
    objects = sets["objectnet"]
    assert [path.parent.name for path in objects.paths] == ["banana", "helmet"]
    assert objects.valid_labels.tolist() == [[954, -1], [560, 518]]
    assert objects.allowed_classes.tolist() == [518, 560, 851, 954] and objects.border == 2
    for name in ("imagenet-a", "objectnet-1.0", "."):
        assert is_imagenet(data / name) and not check_imagenet(data / name)["problems"]
    assert check_imagenet(data)["splits"]["objectnet"] == {"examples": 2, "classes": 2}


@pytest.mark.parametrize(
    "content, cause",
    [
        ({"Banana": "plantain"}, "names 'plantain', which is not in ImageNet"),
        ({"Lemon": "lemon"}, "no folder to the class 'Lemon'"),
        ({"Banana": [954]}, "should map each name to a name"),
        ({"TV": "television, television system"}, "has no images/ of the classes"),
    ],
)
def test_objectnets_faulty_mappings_are_named(data, content, cause):
    save(data / OVERLAP, content)
    with pytest.raises(UsageError, match=cause):
        read_imagenet(data, keys=NAMES)


def test_chapter_3_takes_no_notice_of_a_and_objectnet(imagenet):
    before = imagenet_notes(read_imagenet(imagenet))
    save(imagenet / "imagenet-a/n01440764/0.jpg")
    save(imagenet / "objectnet-1.0/images/banana/0.png")
    assert imagenet_notes(read_imagenet(imagenet)) == before
    stray, unlabelled = check_imagenet(imagenet)["problems"]
    assert "not one of A's 200" in stray and "ObjectNet's labels are absent" in unlabelled


def test_the_real_samples(real_data):
    coco = read_coco(real_data("coco/annotations/captions_val2017.json"))
    assert len(coco) == 50 and not coco.absent and min(map(len, coco.captions)) == 5
    found = check_sugarcrepe(real_data("sugar_crepe"))
    assert (found["examples"], found["problems"]) == (7511, [])
    assert sum(counts["with images"] for counts in found["splits"].values()) == 1027
