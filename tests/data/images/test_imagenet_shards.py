"""Shards laid out as `timm/imagenet-1k-wds` give what the class folders give."""

import os
from random import Random

import pytest
from webdataset import TarWriter

from cogbottle.cli.checking import check_data
from cogbottle.data.images.imagenet import read_imagenet
from cogbottle.data.images.loading import open_image
from cogbottle.lab.errors import UsageError
from cogbottle.sparo.benchmarks.folders import find_benchmarks


def pack(source, folder, change=dict):
    """The training and validation images, shuffled into two shards each."""
    sets = read_imagenet(source)
    folder.mkdir(parents=True, exist_ok=True)
    for key, pattern in ("train", "train-{:04}"), ("v1", "validation-{:02}"):
        pairs = list(zip(sets[key].paths, sets[key].labels.tolist(), strict=True))
        Random(0).shuffle(pairs)
        for shard in range(2):
            path = folder / f"imagenet1k-{pattern.format(shard)}.tar"
            with path.open("wb") as file, TarWriter(file, mtime=0) as writer:
                for image, label in pairs[shard::2]:
                    sample = {"__key__": image.stem, "jpg": image.read_bytes(), "cls": label}
                    writer.write(change(sample | {"json": {"filename": image.name}}))
    return folder


def contents(images):
    accepted = None if images.valid_labels is None else images.valid_labels.tolist()
    return [open_image(path).tobytes() for path in images.paths], images.labels.tolist(), accepted


@pytest.mark.parametrize("inside", ["", "imagenet-1k-wds", "by split"])
def test_shards_give_the_images_labels_and_order_of_folders(imagenet, tmp_path, inside):
    root = tmp_path / "hub"
    folder = pack(imagenet, root if inside == "by split" else root / inside)
    for shard in list(folder.iterdir()) if inside == "by split" else ():
        os.renames(shard, root / shard.name.split("-")[1] / shard.name)
    sets, expected = read_imagenet(root), read_imagenet(imagenet)
    assert list(sets) == ["train", "v1", "real"]
    assert all(contents(images) == contents(expected[key]) for key, images in sets.items())
    findings = check_data(root)
    assert (findings["kind"], findings["examples"], findings["problems"]) == ("imagenet", 9, [])
    benchmarks = find_benchmarks(root)
    assert contents(benchmarks.imagenet["v1"]) == contents(expected["v1"])
    assert contents(benchmarks.probe.training_images()) == contents(expected["train"])


def test_a_digest_follows_the_images_in_the_shards(imagenet, tmp_path):
    folders = (
        pack(imagenet, tmp_path / "first"),
        pack(imagenet, tmp_path / "moved"),
        pack(imagenet, tmp_path / "changed", lambda s: s | {"jpg": s["jpg"][::-1]}),
    )
    first, moved, changed = (read_imagenet(folder)["train"].digest() for folder in folders)
    assert first == moved != changed


def test_real_finds_an_images_number_in_its_notes(imagenet, tmp_path):
    folder = pack(
        imagenet, tmp_path / "hub", lambda s: s | {"__key__": s["__key__"][-4:].strip("_")}
    )
    assert contents(read_imagenet(folder)["real"]) == contents(read_imagenet(imagenet)["real"])


@pytest.mark.parametrize(
    "changed, cause",
    [
        ({"cls": 1000}, "needs an image, and a .cls from 0 to 999"),
        ({"cls": -1}, "needs an image, and a .cls from 0 to 999"),
        ({"__key__": "n01443537_1", "cls": 2}, "has the label 2, of another class"),
    ],
)
def test_labels_that_are_not_imagenets_are_refused(imagenet, tmp_path, changed, cause):
    with pytest.raises(UsageError, match=f"train-0000.tar {cause}"):
        read_imagenet(pack(imagenet, tmp_path / "hub", lambda sample: sample | changed))


def test_an_unfinished_shard_is_named(imagenet, tmp_path):
    os.truncate(pack(imagenet, tmp_path / "hub") / "imagenet1k-validation-01.tar", 2000)
    (problem,) = check_data(tmp_path / "hub")["problems"]
    assert "validation-01.tar is cut short" in problem
