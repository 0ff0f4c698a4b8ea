"""Every layout gives the same splits, and no held-out image is trained on."""

import io
import json
import shutil
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cogbottle.cli.checking import check_data
from cogbottle.data.captions import pairs as pair_splits
from cogbottle.data.captions.batches import Faults, PairOrder
from cogbottle.data.captions.pairs import captioned_images, find_pairs, pair_digests
from cogbottle.data.files import split_of
from cogbottle.lab.errors import UsageError

SPLITS = {"train": range(4), "val": range(4, 6), "test": range(6, 9)}
ROWS = [(split, n, f"{n} {word}") for split in SPLITS for n in SPLITS[split] for word in "ab"]


def png(n):
    Image.new("RGB", (2, 2), (n % 256, n // 256, 0)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def paint(root, place="{n}.png"):
    for split, n, _ in ROWS:
        path = root / place.format(n=n, split=split, k=n - SPLITS[split].start)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(n))


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def shard(path, pairs):
    with tarfile.open(path, "w") as tar:
        for key, (n, caption) in enumerate(pairs):
            for suffix, content in (("png", png(n)), ("txt", caption.encode())):
                member = tarfile.TarInfo(f"{key}.{suffix}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


def split_column(root):
    paint(root)
    names = {"train": "Training", "val": "dev", "test": "TEST"}
    write(root / "all.csv", ["Split;Image;Text", *(f"{names[s]};{n}.png;{c}" for s, n, c in ROWS)])


def split_column_and_the_same_names_in_each_folder(root):
    paint(root, "{split}_images/{k}.png")
    rows = (f"{n - SPLITS[s].start}.png,{c},{s}" for s, n, c in ROWS)
    write(root / "all.csv", ["image,caption,split", *rows])


def a_list_for_each_split(root):
    paint(root, "images/{split}/{k}.png")
    for split, numbers in SPLITS.items():
        rows = (f"{n - numbers.start}.png,{c}" for s, n, c in ROWS if s == split)
        write(root / f"{split}Set.csv", ["image,caption", *rows])


def folders_in_the_paths(root):
    paint(root, "photos/{split}_set/{n}.png")
    write(root / "all.csv", ["image,caption", *(f"photos/{s}_set/{n}.png,{c}" for s, n, c in ROWS)])


def flickr8k(root, text="."):
    paint(root, "Flickr8k_Dataset/Flicker8k_Dataset/{n}.png")
    tokens = [f"{n}.png#{k % 2}\t{c}" for k, (_, n, c) in enumerate(ROWS)]
    write(root / text / "Flickr8k.token.txt", [*tokens, "99.png.1#0\tin no split, and missing"])
    write(root / text / "Flickr8k.lemma.token.txt", [f"{line} lemma" for line in tokens])
    write(root / text / "ExpertAnnotations.txt", ["6.png\t7.png#2\t1\t1\t1"])
    for split, name in {"train": "train", "val": "dev", "test": "test"}.items():
        write(root / text / f"Flickr_8k.{name}Images.txt", (f"{n}.png" for n in SPLITS[split]))


def flickr8k_in_two_folders(root):
    flickr8k(root, "Flickr8k_text")


def flickr8k_beside_kaggles_copy(root):
    flickr8k(root)
    write(root / "captions.txt", ["image,caption", *(f"{n}.png,{c.upper()}." for _, n, c in ROWS)])


def flickr30k_with_lists_of_ids(root):
    paint(root, "flickr30k_images/flickr30k_images/{n}.png")
    rows = [f"{n}.png| {k % 2}| {c}" for k, (_, n, c) in enumerate(ROWS)]
    rows[1] = rows[1].replace("1| ", "1   ")  # as one row of the real file is
    write(root / "flickr30k_images/results.csv", ["image_name| comment_number| comment", *rows])
    for split in ("val", "test"):
        write(root / f"splits/{split}.txt", SPLITS[split])


def a_table_of_splits(root):
    paint(root)
    write(root / "captions.csv", ["image,caption", *(f"{n}.png,{c}" for _, n, c in ROWS)])
    write(root / "train_test_split.csv", ["image_id,subset", *(f"{n},{s}" for s, n, _ in ROWS)])


def karpathy(root):
    paint(root, "val2014/{n}.png")
    images = [
        {
            **{"filepath": "val2014", "filename": f"{n}.png"},
            "split": "restval" if n == 0 else split,
            "sentences": [{"raw": f"{n} {word}", "tokens": [word]} for word in "ab"],
        }
        for split in SPLITS
        for n in SPLITS[split]
    ]
    write(root / "dataset_coco.json", [json.dumps({"images": images})])
    absent = [image | {"filename": "absent.png"} for image in images]
    write(root / "dataset_flickr30k.json", [json.dumps({"images": absent})])


def imagefolder(root):
    paint(root, "data/{split}/{k}.png")
    for split, numbers in SPLITS.items():
        rows = [
            {"file_name": f"{k}.png", "text": [f"{n} a", f"{n} b"]} for k, n in enumerate(numbers)
        ]
        write(root / "data" / split / "metadata.jsonl", map(json.dumps, rows))


def shards_by_name(root):
    for split in SPLITS:
        shard(root / f"cc3m-{split}-0000.tar", [(n, c) for s, n, c in ROWS if s == split])


def contents(images):
    return {image.open().getpixel((0, 0))[0]: image.captions() for image in images}


@pytest.mark.parametrize(
    "lay_out",
    [
        *(split_column, split_column_and_the_same_names_in_each_folder, a_list_for_each_split),
        *(folders_in_the_paths, flickr8k, flickr8k_in_two_folders, flickr8k_beside_kaggles_copy),
        *(flickr30k_with_lists_of_ids, karpathy, imagefolder, a_table_of_splits, shards_by_name),
    ],
)
def test_every_layout_gives_the_same_splits(tmp_path, lay_out):
    lay_out(tmp_path)
    pairs = find_pairs(tmp_path)
    found = [captioned_images(pairs.parts), pairs.held_out("validation")[1], pairs.held_out()[1]]
    expected = [{n: [f"{n} a", f"{n} b"] for n in numbers} for numbers in SPLITS.values()]
    assert list(map(contents, found)) == expected
    checked = check_data(tmp_path)
    assert (checked["examples"], checked["problems"]) == (len(ROWS), [])


def test_an_image_in_two_splits_is_not_trained_on(tmp_path):
    paint(tmp_path)
    write(tmp_path / "train.csv", ["image,caption", "0.png,a", "1.png,b", "./2.PNG,c"])
    write(tmp_path / "test.csv", ["image,caption", f"{tmp_path}/2.png,d", "3.png,e"])
    pairs = find_pairs(tmp_path)
    assert contents(captioned_images(pairs.parts)).keys() == {0, 1}
    assert contents(pairs.held_out()[1]).keys() == {2, 3}
    assert len(find_pairs(tmp_path, ["train.csv", "test.csv"])) == 2


def test_a_test_split_alone_is_trained_on_only_by_name(tmp_path):
    paint(tmp_path)
    write(tmp_path / "test.csv", ["image,caption", "0.png,a", "1.png,b"])
    with pytest.raises(UsageError, match="no training split"):
        find_pairs(tmp_path)
    assert len(find_pairs(tmp_path, ["test.csv"])) == 2


def test_a_folder_of_trains_is_no_split(tmp_path):
    for folder in ("bus", "train", "test tube"):
        paint(tmp_path / folder)
    write(
        tmp_path / "a.csv", ["image,caption", "bus/0.png,a", "train/0.png,b", "test tube/0.png,c"]
    )
    assert len(find_pairs(tmp_path)) == 3


def test_a_split_that_is_not_understood_is_refused(tmp_path):
    paint(tmp_path)
    write(tmp_path / "a.csv", ["image,caption,split", "0.png,a,train", "1.png,b,tset"])
    with pytest.raises(UsageError, match="'1.png' in the split 'tset'"):
        find_pairs(tmp_path)


@pytest.mark.parametrize(
    "name, split",
    [
        *[(name, "train") for name in ("training_set", "seg_train", "trainval", "train_val2014")],
        *[(name, "test") for name in ("Test", "test_set", "testImages.txt", "test-dev2015")],
        *[(name, "validation") for name in ("val2017", "Flickr_8k.devImages.txt", "valid")],
        *[(name, None) for name in ("latest", "festival", "train_test_split", "trains", "")],
    ],
)
def test_the_names_of_splits(name, split):
    assert split_of(name) == split


def many(root, images, layout):
    """Two captions for each image, far apart."""
    rows = [(n, f"{n} {word}") for word in "ab" for n in range(images)]
    root.mkdir(exist_ok=True)
    if layout == "shards":
        for part in range(5):
            shard(root / f"{part}.tar", rows[part * len(rows) // 5 : (part + 1) * len(rows) // 5])
    else:
        for n in range(images):
            (root / f"{n}.png").write_bytes(png(n))
        write(root / "captions.csv", ["image,caption", *(f"{n}.png,{c}" for n, c in rows)])
    return root


def numbers(images):
    return {int(image.captions()[0].split()[0]) for image in images}


@pytest.mark.parametrize("layout", ["list", "shards"])
@pytest.mark.parametrize("images, most, held", [(199, 1000, 0), (200, 1000, 20), (250, 5, 5)])
def test_a_tenth_of_the_images_is_held_out(tmp_path, monkeypatch, layout, images, most, held):
    monkeypatch.setattr(pair_splits, "MAX_HELD_OUT", most)
    monkeypatch.setattr(pair_splits, "MIN_IMAGES", min(200, 10 * most))
    pairs = find_pairs(many(tmp_path / "here", images, layout))
    scored, faults = numbers(pairs.held_out()[1]), Faults()
    order = PairOrder(pairs, len(pairs), 1, seed=3)
    trained = {int(order.read(0, row, faults)[1].split()[0]) for row in range(len(pairs))}
    assert len(scored) == held and faults == Faults()
    assert trained == set(range(images)) - scored

    moved = find_pairs(shutil.copytree(tmp_path / "here", tmp_path / "there"))
    assert numbers(moved.held_out()[1]) == scored
    assert pair_digests("training", moved.parts) == pair_digests("training", pairs.parts)
    assert len(find_pairs(tmp_path / "here", hold_out=False)) == 2 * images


@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from(["", *SPLITS])), min_size=1))
def test_each_image_is_in_one_split_with_all_its_captions(tmp_path_factory, rows):
    paint(root := tmp_path_factory.mktemp("rows"))
    (root / "9.png").write_bytes(png(9))
    rows = [*rows, (9, "train"), (9, "")]
    write(root / "a.csv", ["image,caption,split", *(f"{n}.png,{n},{s}" for n, s in rows)])
    pairs = find_pairs(root)
    found = {s: contents(captioned_images(p)) for s, p in pairs.splits.items()}
    assert found.get("test", {}).keys() == {n for n, split in rows if split == "test"}
    assert not found["train"].keys() & {n for n, split in rows if split in ("val", "test")}
    counts = [(n, len(captions)) for images in found.values() for n, captions in images.items()]
    assert sorted(counts) == list(
        zip(*np.unique([n for n, _ in rows], return_counts=True), strict=True)
    )


def test_the_real_flickr8k_has_its_official_splits(real_data, tmp_path):
    source = real_data("flickr8k")
    for path in source.glob("*.txt"):
        shutil.copyfile(path, tmp_path / path.name)
    for path in source.glob("*.tar"):
        with tarfile.open(path) as tar:
            tar.extractall(tmp_path, filter="data")
    pairs = find_pairs(tmp_path)
    assert (len(pairs), len(captioned_images(pairs.parts))) == (30_000, 6000)
    assert [len(pairs.held_out(split)[1]) for split in ("test", "validation")] == [1000, 1000]
