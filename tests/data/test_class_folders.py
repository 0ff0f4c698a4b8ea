import unicodedata

import numpy as np
import pytest
from PIL import Image

from cogbottle.data.class_folders import (
    load_images,
    read_class_folders,
    split_folders,
)
from cogbottle.data.photos import open_image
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
