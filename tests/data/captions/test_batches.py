"""The order of pairs, their batches, and COCO as training data. test_shards.py has the shards."""

import json
from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import Compose, PILToTensor, RandomCrop

from cogbottle.cli.commands import main
from cogbottle.data.captions.batches import (
    MAX_PRINTED,
    Faults,
    PairDataset,
    PairOrder,
    SkipCounter,
    pair_batches,
)
from cogbottle.data.captions.pairs import Pairs, find_pairs
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.distributed import World
from cogbottle.lab.training.recipe import Run

part_sizes = st.lists(st.integers(0, 12), min_size=1, max_size=6).filter(lambda s: sum(s) > 1)


@dataclass
class Numbered:
    """A part with no files, whose pairs are their own addresses. The first of them may be lost."""

    number: int
    size: int
    lost: int = 0
    estimated, whole, removed = False, True, 0

    def __len__(self):
        return self.size

    def open(self):
        return self

    def image(self, index):
        if index < self.lost:
            raise UsageError(f"{self.number}/{index}")
        return self.number

    def captions(self, index):
        return [index]


def order_of(sizes, batch, lanes, seed=0, lost=0):
    parts = [Numbered(n, size, lost * (n == 0)) for n, size in enumerate(sizes)]
    return PairOrder(Pairs(parts), batch, lanes, seed)


@given(part_sizes, st.integers(1, 12), st.integers(1, 20), st.integers(0, 9))
def test_an_epoch_repeats_no_pair_and_leaves_out_fewer_than_its_lanes(sizes, batch, lanes, seed):
    order = order_of(sizes, batch, lanes, seed)
    rows = batch // order.lanes
    epoch = [
        order.read(along // rows, lane * rows + along % rows, Faults())
        for lane in range(order.lanes)
        for along in range(order.lane_length)
    ]
    assert len(set(epoch)) == len(epoch) > sum(sizes) - order.lanes
    assert all(index < sizes[part] for part, index in epoch)


@given(part_sizes, st.integers(1, 5), st.permutations(range(24)))
def test_a_row_does_not_depend_on_what_was_read_before(sizes, lanes, visits):
    def make():
        return order_of([3, *sizes], 4, lanes, lost=2)

    used = make()
    for step, row in (divmod(visit, 4) for visit in visits):
        assert used.read(step, row, Faults()) == make().read(step, row, Faults())


def test_pairs_left_out_of_one_epoch_come_in_another():
    order = order_of([7, 6, 6], 4, 4)  # four lanes of four, so three wait each time
    seen = {order.read(step, row, Faults()) for step in range(40) for row in range(4)}
    assert len(seen) == 19


def test_a_lost_pair_costs_only_its_own_row():
    whole, faults = order_of([10, 10], 4, 2), Faults()
    damaged = order_of([10, 10], 4, 2, lost=3)
    for step, row in (divmod(visit, 4) for visit in range(20)):
        meant, given_instead = whole.read(step, row, Faults()), damaged.read(step, row, faults)
        assert (meant == given_instead) == (meant >= (0, 3)) and given_instead >= (0, 3)
    assert sorted(faults.reasons) == ["0/0", "0/1", "0/2"]


def numbers(captions):
    return torch.tensor([int(caption) for caption in captions])


def dataset_of(folder, seed=0):
    order = PairOrder(find_pairs(folder), 6, 3, seed)
    return PairDataset(order, Compose([RandomCrop(4), PILToTensor()]), numbers)


def test_the_shares_of_processes_make_up_the_batch_of_one(shards, monkeypatch):
    monkeypatch.setattr(World, "anywhere", lambda self, flag: [False])
    folder = shards(bad=[4])

    def batches(world):
        counter = SkipCounter(3, 30, 1.0, Run("sparo", world=world))
        return list(pair_batches(dataset_of(folder), range(5), 0, counter))

    for whole, *parts in zip(*map(batches, (World(), World(0, 2), World(1, 2))), strict=True):
        joined = [torch.cat(side) for side in zip(*parts, strict=True)]
        torch.testing.assert_close(joined, list(whole))


def test_an_image_is_cropped_afresh_in_each_epoch(shards):
    dataset, views = dataset_of(shards(sizes=[6])), {}
    for step in range(8):
        images, captions, _ = dataset[step, list(range(6))]
        views[step] = images[captions == 2].numpy().tobytes()
    assert len(set(views.values())) > 5


def test_early_damage_is_judged_against_a_thousand_pairs():
    counter = SkipCounter(1, planned=10**6, max_share=0.2, run=Run("sparo"))
    counter.add([Faults(["a"] * 200)], seen=200)  # one bad shard may come first
    with pytest.raises(UsageError, match="201 of the first 400 pairs"):
        counter.add([Faults(["b"])], seen=400)


def test_only_the_first_faults_are_printed_and_all_are_counted(capsys):
    counter = SkipCounter(1, planned=10**6, max_share=1.0, run=Run("sparo"))
    counter.add([Faults([f"pair {n // 2}" for n in range(60)])], seen=100)
    lines = capsys.readouterr().err.splitlines()
    assert len(set(lines)) == len(lines) == MAX_PRINTED and "only counted" in lines[-1]
    assert int(counter.skipped) == 60


def write_coco(folder, split, shades):
    """Image n is grey of shade n, and has the captions "n" and "1000 + n"."""
    (folder / split).mkdir(parents=True)
    (folder / "annotations").mkdir(exist_ok=True)
    for n in shades:
        Image.new("L", (5, 5), n).save(folder / split / f"{n}.png")
    content = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in shades],
        "annotations": [{"image_id": n, "caption": str(k + n)} for k in (0, 1000) for n in shades],
    }
    (folder / f"annotations/captions_{split}.json").write_text(json.dumps(content))


@pytest.fixture
def coco(tmp_path):
    write_coco(tmp_path / "coco", "train2017", range(6))
    write_coco(tmp_path / "coco", "val2017", range(100, 103))
    (tmp_path / "coco/annotations/instances_train2017.json").write_text("{}")
    return tmp_path / "coco"


def test_coco_trains_on_every_caption_of_its_training_images_alone(coco):
    dataset, met = dataset_of(coco), Counter()
    for step in range(12):
        images, captions, _ = dataset[step, list(range(6))]
        assert torch.equal(images[:, 0, 0, 0].long(), captions % 1000)
        assert sorted(captions % 1000) == list(range(6))  # no image is its own negative
        met.update(captions.tolist())
    assert len(met) == 12
    (validation,) = find_pairs(coco).splits["validation"]
    assert validation.name == "captions_val2017.json"


def test_cocos_absent_images_are_counted_as_skipped(coco):
    (coco / "train2017/3.png").unlink()
    _, captions, faults = dataset_of(coco)[0, list(range(6))]
    assert 3 not in captions % 1000
    assert faults.reasons == ["the image '3.png' in captions_train2017.json is missing"]


@pytest.mark.parametrize(
    "kind, examples, victim, problem",
    [
        ("webdataset", 30, "00001.tar", "the shard 00001.tar is damaged after"),
        ("coco", 9, "val2017/101.png", "'101.png' in captions_val2017.json is damaged"),
        ("caption-list", 6, "4.png", "'4.png' in train.csv is damaged"),
    ],
)
def test_the_command_passes_sound_pairs_and_names_a_truncated_file(
    shards, coco, capsys, kind, examples, victim, problem
):
    rows = ["Image;Caption", *(f"{n}.png;grey {n}" for n in range(6))]
    (coco / "train2017/train.csv").write_text("\r\n".join(rows), "utf-8-sig")
    folder = {"webdataset": shards(), "coco": coco, "caption-list": coco / "train2017"}[kind]
    assert main(["data", "check", "--json", str(folder)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["kind"], found["examples"], found["problems"]) == (kind, examples, [])

    content = (folder / victim).read_bytes()
    (folder / victim).write_bytes(content[: len(content) // 2])
    assert main(["data", "check", str(folder)]) == 1
    assert problem in capsys.readouterr().out


def test_shrunk_images_are_decoded_once_and_keep_their_captions(coco):
    order = PairOrder(find_pairs(coco), 6, 3, seed=0, side=3)
    first = [order.read(0, row, Faults()) for row in range(6)]
    for path in coco.glob("train2017/*.png"):
        path.unlink()
    faults = Faults()
    for image, caption in first + [order.read(1, row, faults) for row in range(6)]:
        assert image.size == (3, 3) and image.getpixel((1, 1))[0] == int(caption) % 1000
    assert faults == Faults()
