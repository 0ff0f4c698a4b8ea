import unicodedata

import numpy as np
import pytest
from PIL import Image

from cogbottle.cli.checking import check_data
from cogbottle.data.images.class_folders import read_class_folders, split_folders
from cogbottle.data.images.loading import load_images, open_image
from cogbottle.lab.errors import UsageError


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 8), "red").save(folder / name, "PNG")


def test_leftovers_are_neither_classes_nor_images(tmp_path):
    write(tmp_path, "cat/a.JPEG", "cat/more/b.png", "sea lion/c d.Jpg")
    write(tmp_path, "__MACOSX/cat/a.JPEG", ".ipynb_checkpoints/a.png", "cat/._a.JPEG", "cover.png")
    write(tmp_path, "cat/.ipynb_checkpoints/a.png", "cat/.DS_Store", "cat/Thumbs.db", "a/notes.txt")
    images = read_class_folders(tmp_path)
    assert images.classes == ("cat", "sea lion")
    assert [path.name for path in images.paths] == ["a.JPEG", "b.png", "c d.Jpg"]
    assert images.labels.tolist() == [0, 0, 1]


def test_a_split_that_lacks_a_class_keeps_the_labels_however_accents_are_stored(tmp_path):
    decomposed = unicodedata.normalize("NFD", "éclair")
    write(tmp_path, "Train/bun/a.png", "Train/éclair/a.png", f"validation/{decomposed}/a.png")
    splits = split_folders(tmp_path)
    assert list(splits) == ["train", "val"]
    classes = read_class_folders(splits["train"]).classes
    assert read_class_folders(splits["val"], classes).labels.tolist() == [1]


def lay_out(folder, places):
    """An image in each place; `train/*` stands for `train/cat train/dog`."""
    spelt = {place.replace("*", name) for place in places.split() for name in ("cat", "dog")}
    write(folder, *(f"{place.replace('+', ' ')}/a.png" for place in spelt))


@pytest.mark.parametrize(
    "places, expected",
    [
        ("training_set/* test_set/*", "train=training_set test=test_set"),
        ("Train/* Test/* dev/*", "train=Train val=dev test=Test"),
        ("train_images/* valid/*", "train=train_images val=valid"),
        ("cars_train/* testing/*", "train=cars_train test=testing"),
        (
            "seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred",
            "train=seg_train/seg_train test=seg_test/seg_test",
        ),
        ("train/images/* test/images/*", "train=train/images test=test/images"),
        ("pets/pets/train/* pets/pets/test/*", "train=pets/pets/train test=pets/pets/test"),
        ("train/* test/* misc other/*", "train=train test=test"),
        ("train/* extra/* unlabeled", "train=train"),
        ("train/* *", "train=train"),
        ("train/bus train/train train/test test/train", "train=train test=test"),
        ("train/bus train/test test/test", "train=train test=test"),
        # A split without labels can be neither trained on nor scored.
        ("train/* test", "train=train"),
        ("train/* test misc other", "train=train"),
        ("train/* val/* test/test test2/unknown", "train=train val=val"),
        ("train/*/images val/images", "train=train"),
        ("train test", "train=train test=test"),
        ("cars_train cars_test", "train=cars_train test=cars_test"),
        ("test/*", "test=test"),
        ("learn/* test/*", "test=test"),
        ("* test/*", "train=. test=test"),
    ],
)
def test_splits_are_found(tmp_path, places, expected):
    lay_out(tmp_path, places)
    found = split_folders(tmp_path).items()
    assert " ".join(f"{key}={path.relative_to(tmp_path)}" for key, path in found) == expected


@pytest.mark.parametrize(
    "places",
    [
        "bus ferry train",
        "bus test train",
        "invalid valid",
        "test+tube toy+train",
        "beaker/* test+tube/*",
        "beaker test/old",
        "bus train train/steam train/diesel",
        "bus train/steam",
        "bus/* ferry/* train/*",
        "bus test+tube train/*",
    ],
)
def test_a_class_may_be_named_like_a_split(tmp_path, places):
    lay_out(tmp_path, places)
    assert split_folders(tmp_path) == {}
    images = read_class_folders(tmp_path)
    assert list(images.classes) == sorted(path.name for path in tmp_path.iterdir())
    assert sorted(images.paths) == sorted(tmp_path.rglob("*.png"))


def test_a_split_among_the_classes_is_not_one_of_them(tmp_path):
    lay_out(tmp_path, "* test/*")
    assert list(read_class_folders(tmp_path).paths) == sorted(tmp_path.glob("*/a.png"))


@pytest.mark.parametrize(
    "places, cause",
    [
        ("train/* val/* validation/*", "val/ and validation/ are both named as the validation"),
        ("train/* train_more/* test/*", "train/ and train_more/ are both"),
        ("bus/* train/*", "could be the training split or a class beside bus/"),
        ("*/train */test", "cat would be one class, but it holds the splits test and train"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, places, cause):
    lay_out(tmp_path, places)
    with pytest.raises(UsageError, match=cause):
        split_folders(tmp_path) or read_class_folders(tmp_path)
    if places != "*/train */test":  # that could as well be a folder of two data sets
        assert cause in check_data(tmp_path)["problems"][0]


@pytest.mark.parametrize(
    "places, lists, counts, note",
    [
        ("training_set/* test_set/cat", {}, {"train": 2, "test": 1}, "test lacks 1 of the classes"),
        ("train/*/images valid/* test", {}, {"train": 2, "val": 2}, "images in test/ are not read"),
        ("bus test train", {}, {"images": 3}, ""),
        ("test/*", {}, {"test": 2}, ""),
        ("* bee test/*", {}, {"train": 3, "test": 2}, ""),
        (
            "images/* images/bee",
            {"meta/train.txt": "cat/a\ndog/a", "meta/test.txt": "bee/a"},
            {"train": 2, "test": 1},
            "splits from test.txt",
        ),
        ("* bee", {"test.txt": "bee/a.png 0"}, {"train": 2, "test": 1}, "splits from test.txt"),
        ("* bee", {"test.txt": "bee/a.png\t0"}, {"train": 2, "test": 1}, "splits from test.txt"),
        ("* bee", {"test.csv": "path,label\nbee/a.png,bee"}, {"train": 2, "test": 1}, "test.csv"),
    ],
)
def test_the_check_reports_the_splits_that_training_uses(tmp_path, places, lists, counts, note):
    lay_out(tmp_path, places)
    for name, text in lists.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = check_data(tmp_path)
    assert (found["kind"], found["problems"]) == ("class-folders", [])
    assert {name: split["examples"] for name, split in found["splits"].items()} == counts
    assert note in " ".join(found["notes"])


def test_a_link_may_rename_a_split_but_not_repeat_the_training_images(tmp_path):
    lay_out(tmp_path, "train/* validation/*")
    (tmp_path / "val").symlink_to("validation")
    assert list(split_folders(tmp_path)) == ["train", "val"]
    (tmp_path / "test").symlink_to("train")
    with pytest.raises(UsageError, match="test/ is a link to the training images"):
        split_folders(tmp_path)


def test_no_image_is_left_out_for_its_name(tmp_path):
    kept = ["a", "b.jpg_large", "c.php", "d.avif", "e.HEIC", "f.JPG", "g.CR2", "h.jxl"]
    write(tmp_path / "cat", *kept, "f.CR2", "i.jpg.part", "j.jpg.crdownload")
    for name in ("LICENSE", "notes.md", "Thumbs.db"):
        (tmp_path / "cat" / name).write_text("no image")
    assert [path.name for path in read_class_folders(tmp_path).paths] == kept
    with pytest.raises(UsageError, match="g.CR2 is in a format that cannot be read; convert"):
        open_image(tmp_path / "cat/g.CR2")


def test_an_unknown_class_and_an_empty_folder_are_named(tmp_path):
    write(tmp_path, "test/cats/a.png")
    with pytest.raises(UsageError, match="test, unknown class 'cats'; did you mean 'cat'"):
        read_class_folders(tmp_path / "test", ["cat", "dog"])
    with pytest.raises(UsageError, match="cats has no class folders"):
        read_class_folders(tmp_path / "test/cats")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "mode, kind",
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("P", "PNG"),
        ("I;16", "PNG"),
    ],
)
def test_every_kind_of_grey_reads_as_the_same_grey(tmp_path, mode, kind):
    image = Image.new("RGB", (12, 8), (102,) * 3)
    image = Image.new(mode, (12, 8), 102 * 257) if mode == "I;16" else image.convert(mode)
    extra = {"transparency": bytes([254] * 256)} if mode == "P" else {}
    image.save(tmp_path / "a.JPEG", kind, **extra)
    pixels = load_images([tmp_path / "a.JPEG"], 4)
    assert pixels.shape == (1, 3, 4, 4) and (pixels.int() - 102).abs().max() <= 2


def test_an_image_of_the_right_size_keeps_its_pixels(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    assert (load_images([tmp_path / "a.png"], 8)[0].permute(1, 2, 0).numpy() == noise).all()


@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_damaged_image_is_named(tmp_path, kept):
    path = tmp_path / "cut.jpg"
    Image.linear_gradient("L").save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    for read in (lambda: open_image(path), lambda: load_images([path], 8)):
        with pytest.raises(UsageError, match="cut.jpg is damaged"):
            read()
