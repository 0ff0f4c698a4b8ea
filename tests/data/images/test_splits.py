"""Every layout is recognised, and reads the same after a trip through other people's computers."""

import io
import json
import shutil
import tarfile
from unicodedata import normalize

import numpy as np
import pytest
from PIL import Image

from cogbottle.cli.checking import check_data
from cogbottle.data.captions.pairs import find_pairs
from cogbottle.data.files import PackedList, path_on_disk
from cogbottle.data.images.imagenet import NAMES, read_imagenet
from cogbottle.data.images.loading import open_image
from cogbottle.data.images.splits import choose_splits
from cogbottle.il.datasets.clevr_gqa import read_gqa
from cogbottle.il.datasets.shapes_syget import load_shapes
from cogbottle.il.recipes.clevr_gqa import ClevrSettings, clevr_corpus
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.recipe import Run
from cogbottle.sam.recipes.cifar import CifarSettings, read_splits
from cogbottle.sparo.benchmarks.folders import find_benchmarks

PHOTOS = ("café [1].jpg", "crème *.png", "thé.jpg")


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".jpg", ".png"):
        Image.new("RGB", (8, 8), (content * 40, 0, 0)).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def write_shapes(folder):
    for split in ("train", "val_iid", "val_ood"):
        save(folder / f"{split}.query_str.txt", "is a circle red")
        save(folder / f"{split}.query", "(is circle red)")
        save(folder / f"{split}.output", "false")
        np.save(folder / f"{split}.input.npy", np.zeros((1, 30, 30, 3), np.uint8))


def write_binary_cifar(folder):
    folder.mkdir()
    for n, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        (folder / f"{name}.bin").write_bytes(bytes([n]) * 3073)


def write_classes(folder):
    for split in ("train", "test"):
        for label, name in enumerate(("éclair", "flan")):
            for n, photo in enumerate(PHOTOS):
                save(folder / split / name / photo, 3 * label + n)


def write_objectnet(folder):
    save(folder / "mappings/folder_to_objectnet_label.json", {"banana": "Banana"})
    save(folder / "mappings/objectnet_to_imagenet_1k.json", {"Banana": "banana"})
    save(folder / "images/banana/0.png", 1)


def write_coco(folder):
    images = [{"id": n, "file_name": name} for n, name in enumerate(PHOTOS)]
    captions = [{"image_id": n, "caption": str(n)} for n in range(3)]
    save(folder / "annotations/captions_val2017.json", {"images": images, "annotations": captions})
    for n, name in enumerate(PHOTOS):
        save(folder / "val2017" / name, n)


def write_sugarcrepe(folder):
    write_coco(folder.parent / "coco")
    items = {name: {"filename": name, "caption": "a", "negative_caption": "b"} for name in PHOTOS}
    save(folder / "swap_att.json", items)


def write_list(folder):
    save(folder / "train.csv", "filepath,title\n" + "".join(f"été/{n},{n}\n" for n in PHOTOS))
    for n, name in enumerate(PHOTOS):
        save(folder / "été" / name, n)


def write_kaggle(folder):
    save(folder / "ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_00000001.jpg", 1)
    save(folder / "LOC_val_solution.csv", "ImageId,Prediction\nILSVRC2012_val_00000001,n01751748 1")


def pixels(paths):
    return [open_image(path).tobytes() for path in paths]


def of_shapes(folder):
    return [[part.tolist() for part in vars(s).values()] for s in load_shapes(folder).values()]


def of_questions(splits):
    return {
        name: [(e.words, e.program, e.answer, pixels([s.folder / e.image])) for e in s.examples]
        for name, s in splits.items()
    }


def of_clevr(folder):
    return of_questions(clevr_corpus(ClevrSettings(), folder).splits)


def of_splits(folder, classes=10):
    chosen = choose_splits(CifarSettings(classes=classes), Run("", data=folder), "sam-cifar10")
    splits, notes = read_splits(chosen, 8)[0], chosen.notes
    return {name: (x.tolist(), y.tolist()) for name, (x, y) in splits.items()}, notes


def of_imagenet(folder):
    sets = read_imagenet(folder, keys=NAMES), find_benchmarks(folder).imagenet
    return [{key: (pixels(s.paths), s.labels.tolist()) for key, s in each.items()} for each in sets]


def of_pairs(folder):
    parts = [(part.open(), part.size) for part in find_pairs(folder).parts]
    pairs = [(opened, index) for opened, size in parts for index in range(size)]
    return [(opened.image(index).tobytes(), opened.captions(index)) for opened, index in pairs]


def of_coco(folder):
    coco = find_benchmarks(folder, ["retrieval"]).coco
    return of_pairs(folder), pixels(coco.paths), coco.captions


def of_sugarcrepe(folder):
    sugar = find_benchmarks(folder.parent, ["hard_negatives"]).sugarcrepe
    return pixels(sugar.paths[item.filename] for item in sugar.items)


def one_image(name):
    return lambda folder: save(folder / name, 1)


V2 = "imagenetv2-matched-frequency-format-val"
LAYOUTS = {  # its writer, or its fixture; its reader; its kind; its examples
    "shapes": (write_shapes, of_shapes, "shapes-syget", 3),
    "clevr": ("clevr", of_clevr, "clevr", 54),
    "closure": ("clevr", lambda folder: of_clevr(folder.parent / "CLEVR_v1.0"), "closure", 63),
    "gqa": ("gqa", lambda folder: of_questions(read_gqa(folder)), "gqa", 90),
    "cifar": ("cifar", of_splits, "cifar10", 48),
    "cifar-bin": (write_binary_cifar, of_splits, "cifar10", 6),
    "classes": (write_classes, lambda folder: of_splits(folder, 2), "class-folders", 12),
    "imagenet": ("imagenet", of_imagenet, "imagenet", 17),
    "kaggle": (write_kaggle, of_imagenet, "imagenet", 1),
    "only v2": (one_image(f"{V2}/7/0.jpg"), of_imagenet, "imagenet", 1),
    "only sketch": (one_image("sketch/n01440764/0.jpg"), of_imagenet, "imagenet", 1),
    "only a": (one_image("imagenet-a/n01498041/0.1_a _ b.jpg"), of_imagenet, "imagenet", 1),
    "only r": (one_image("imagenet-r/n01443537/0.jpg"), of_imagenet, "imagenet", 1),
    "only objectnet": (write_objectnet, of_imagenet, "imagenet", 1),
    "shards": ("shards", of_pairs, "webdataset", 30),
    "coco": (write_coco, of_coco, "coco", 3),
    "sugarcrepe": (write_sugarcrepe, of_sugarcrepe, "sugarcrepe", 3),
    "list": (write_list, of_pairs, "caption-list", 3),
}


def respelt(name):
    """The name as macOS stores it, with its extension in capitals."""
    stem, dot, extension = normalize("NFD", name).rpartition(".")
    return stem + dot + (extension.upper() if dot else extension)


def strays(names):
    """What is left in a folder that holds those files."""
    fixed = ".DS_Store", "Thumbs.db", "desktop.ini", ".unfinished/00000.tar"
    forms = "._{}", "__MACOSX/._{}", "__MACOSX/{}", ".ipynb_checkpoints/{}"
    return [*fixed, *(form.format(name) for form in forms for name in [*names[:2], "x.jpg"])]


def litter_shard(path):
    with tarfile.open(path) as tar:
        members = {f"./{respelt(each.name)}": tar.extractfile(each).read() for each in tar}
    members = dict.fromkeys(strays(["0.png", "0.txt"]), b"stray") | members
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))


def litter(folder):
    paths = sorted(folder.iterdir())
    for path in paths:
        if path.is_dir():
            litter(path)
        elif path.suffix == ".tar":
            litter_shard(path)
        path.rename(path.with_name(respelt(path.name)))
    for name in strays([path.name for path in paths]):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"\0\5\26\7 stray")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_litter_changes_nothing(layout, request, tmp_path):
    write, read, kind, examples = LAYOUTS[layout]
    if isinstance(write, str):
        clean = request.getfixturevalue(write)
        clean = clean() if callable(clean) else clean
        clean = clean.parent / "closure" if layout == "closure" else clean
    else:
        (tmp_path / "data").mkdir()
        write(clean := tmp_path / "data/mine")
    copy = tmp_path / "mes données [2]" / normalize("NFD", "été *?")
    shutil.copytree(tmp_path / "data", copy)
    litter(copy)
    littered = copy / clean.relative_to(tmp_path / "data")

    expected, found = check_data(clean), check_data(littered)
    assert (expected["kind"], expected["examples"], expected["problems"]) == (kind, examples, [])
    assert json.dumps(found).lower() == json.dumps(expected).lower()  # it names files as they are
    assert read(littered) == read(clean)


@pytest.mark.parametrize("key, inside", [("v2", "7"), ("sketch", "n01440764"), ("r", "n01443537")])
def test_a_shifted_set_is_known_from_inside_and_outside_its_folder(tmp_path, key, inside):
    folder = tmp_path / {"v2": V2, "sketch": "sketch", "r": "imagenet-r"}[key]
    save(folder / inside / "0.jpg", 1)
    assert [*check_data(tmp_path)["splits"]] == [*check_data(folder)["splits"]] == [key]


def test_coco_needs_the_images_of_only_one_split(tmp_path):
    write_coco(tmp_path)
    captions = tmp_path / "annotations/captions_val2017.json"
    shutil.copy(captions, captions.with_name("captions_train2017.json"))
    found = check_data(tmp_path)
    assert (found["problems"], found["splits_without_images"]) == ([], ["captions_train2017.json"])
    shutil.rmtree(tmp_path / "val2017")
    assert len(check_data(tmp_path)["problems"]) == 2


def test_data_sets_that_were_not_checked_are_named(tmp_path):
    write_sugarcrepe(tmp_path / "sugar_crepe")
    with pytest.raises(UsageError, match="check those in it: coco/, sugar_crepe/$"):
        check_data(tmp_path)
    save(tmp_path / "imagenet-r/n01443537/0.jpg", 1)
    assert check_data(tmp_path)["notes"][-1].endswith("their own check: coco/, sugar_crepe/")


def test_a_damaged_image_of_clevr_or_gqa_is_found(clevr, gqa):
    for folder, image in ((clevr, "val/CLEVR_val_000001.png"), (gqa, "val_red.jpg")):
        (folder / "images" / image).write_bytes(b"<html>")
        (problem,) = check_data(folder)["problems"]
        assert f"{image} is damaged" in problem.replace("\\", "/")


def test_accents_do_not_make_a_word_that_holds_shards_out(shards):
    folder = shards("cc3m").parent
    shards(normalize("NFD", "carnéval"))
    assert len(find_pairs(folder)) == 60 and len(find_pairs(folder, ["carnéval"])) == 30


def test_a_name_as_it_is_written_comes_before_its_other_spellings(tmp_path):
    for name in ("a.jpg", "a.JPG", "é.jpg"):
        (tmp_path / name).touch()
    assert [path_on_disk(tmp_path, name).name for name in ("a.JPG", "A.jpg")] == ["a.JPG", "A.jpg"]
    assert path_on_disk(tmp_path, normalize("NFD", "é.JPG")).is_file()


def test_packed_names_behave_as_a_list():
    names = ["a", "", "é/猫", "not UTF-8 \udce9"]
    packed = PackedList(str, names)
    assert (list(packed), packed[-1], packed[1::2]) == (names, names[-1], names[1::2])
