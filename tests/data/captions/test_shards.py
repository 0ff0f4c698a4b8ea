import io
import json
import tarfile
from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import Compose, PILToTensor, RandomCrop
from webdataset import TarWriter
from webdataset.tariterators import group_by_keys, tar_file_expander

from cogbottle.cli.checking import check_data
from cogbottle.data.captions import shards as module
from cogbottle.data.captions.batches import (
    Faults,
    PairDataset,
    PairOrder,
    SkipCounter,
    pair_batches,
)
from cogbottle.data.captions.pairs import Pairs, find_pairs
from cogbottle.data.captions.shards import OpenShard, Shard
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.recipe import Run

shared_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def numbers(captions):
    return torch.tensor([int(caption) for caption in captions])


def drawn(order, steps, faults=None):
    rows, faults = range(order.batch_size), faults or Faults()
    return [int(order.read(step, row, faults)[1]) for step in steps for row in rows]


def batches(folder, steps, workers=0, most=1.0):
    pairs = find_pairs(folder)
    dataset = PairDataset(
        PairOrder(pairs, 6, 3, 0), Compose([RandomCrop(8), PILToTensor()]), numbers
    )
    counter = SkipCounter(len(pairs.parts), 6 * steps.stop, most, Run("sparo"))
    return list(pair_batches(dataset, steps, workers, counter)), counter


def test_a_shard_reads_as_webdataset_reads_it(tmp_path):
    path = tmp_path / "00000.tar"
    with path.open("wb") as file, TarWriter(file, format="PAX_FORMAT") as writer:
        for n, (kind, caption) in enumerate({"jpg": "猫", "png": "", "webp": "a\nb"}.items()):
            image = io.BytesIO()
            Image.new("RGB", (4 + n, 4), "red").save(image, kind.replace("jpg", "jpeg"))
            sample = {kind: image.getvalue(), "txt": caption, "pyd": b"never unpickled"}
            writer.write({"__key__": f"v1.0/{'é' * 70}{n}", **sample})
    with path.open("rb") as file:
        theirs = list(group_by_keys(tar_file_expander([{"url": "", "stream": file}])))
    ours = OpenShard(path, path.name)
    assert ours.whole and len(ours) == len(theirs) == 3
    for n, (sample, kind) in enumerate(zip(theirs, ("jpg", "png", "webp"), strict=True)):
        image, (caption,) = ours.image(n), ours.captions(n)
        assert caption == sample["txt"].decode()
        assert image.tobytes() == Image.open(io.BytesIO(sample[kind])).tobytes()


def test_a_caption_may_be_in_the_json_and_a_pair_needs_both_halves(tmp_path):
    image = Image.new("RGB", (4, 4))
    with (tmp_path / "0.tar").open("wb") as file, TarWriter(file) as writer:
        writer.write({"__key__": "a", "png": image, "json": {"caption": "told"}})
        writer.write({"__key__": "._a", "png": b"a Mac's notes"})
        writer.write({"__key__": "b", "png": image, "json": {"url": "x"}})
        writer.write({"__key__": "c", "txt": "alone"})
    assert OpenShard(tmp_path / "0.tar", "").captions(0) == ["told"]
    found = check_data(tmp_path)
    assert (found["kind"], found["examples"]) == ("webdataset", 1)
    assert found["problems"] == ["b in 0.tar has no caption", "c in 0.tar has no image"]


@shared_files
@given(st.floats(0, 1), st.sampled_from([1, 512]))
def test_a_shard_cut_anywhere_is_noticed_and_gives_only_true_pairs(shards, share, unit):
    path = shards(sizes=[4]) / "00000.tar"
    with tarfile.open(path) as tar:
        ends = [member.offset_data + 512 for member in tar if member.name.endswith(".txt")]
    length = int(share * ends[-1]) // unit * unit
    path.write_bytes(path.read_bytes()[:length])
    opened = OpenShard(path, path.name)
    assert not opened.whole and len(opened) >= sum(end <= length for end in ends)
    for n in range(len(opened) - 1):  # the last may have lost its image
        image, (caption,) = opened.image(n), opened.captions(n)
        assert image.getpixel((0, 0))[0] == int(caption) == n


def test_a_corrupt_header_does_not_pass_for_the_end(shards):
    path = shards(sizes=[9], stats=False) / "00000.tar"
    with tarfile.open(path) as tar:
        offset = tar.getmembers()[12].offset
    content = path.read_bytes()
    path.write_bytes(content[:offset] + b"rubbish" + content[offset + 7 :])
    assert check_data(path.parent)["problems"] == ["the shard 00000.tar is damaged after 4 pairs"]


@pytest.mark.parametrize("stats", [True, False])
@pytest.mark.parametrize("size, lanes", [(6, 3), (10, 64), (5, 1)])
def test_each_epoch_holds_each_pair_once_in_a_new_order(shards, stats, size, lanes):
    pairs = find_pairs(shards(sizes=(9, 0, 14, 7), stats=stats))
    both, other = (drawn(PairOrder(pairs, size, lanes, seed), range(60 // size)) for seed in (0, 1))
    assert sorted(both[:30]) == sorted(both[30:]) == list(range(30))
    assert both[:30] != both[30:] and both != other


def test_two_folders_are_mixed_and_sources_chooses_among_them(shards):
    data = shards("cc3m", sizes=[10]).parent
    shards("cc12m/train", sizes=[20, 20], first=100)
    shards("cc3m_valid", sizes=[4], first=200)
    (data / "cc3m.tsv").write_text("a cat\thttp://example.invalid/a.jpg\n")
    pairs = find_pairs(data)
    assert pairs.notes[0] == "training pairs: 40 in cc12m/train/*.tar, 10 in cc3m/*.tar"
    for step in range(5):
        batch = drawn(PairOrder(pairs, 10, 5, 0), [step])
        assert Counter(n // 100 for n in batch) == {0: 2, 1: 8}
    assert len(find_pairs(data, ["cc3m", "cc3m/00000.tar", str(data / "cc3m_valid")])) == 14
    with pytest.raises(UsageError, match="laion, which does not exist"):
        find_pairs(data, ["laion"])


def test_shards_are_opened_only_in_their_turn_and_few_are_remembered(shards, monkeypatch):
    opened, members = [], module._members
    monkeypatch.setattr(module, "_members", lambda *args: opened.append(args) or members(*args))
    (shard,) = find_pairs(shards(sizes=[4])).parts
    assert opened == []
    order = PairOrder(Pairs([shard] * 40_000), batch_size=8, lanes=8, seed=0)
    for step in range(70_000, 70_200):
        order.read(step, 5, Faults())
    assert len(opened) == 50 and len(order.cache) <= 32


def test_without_statistics_most_shards_are_estimated(shards, monkeypatch):
    monkeypatch.setattr(module, "COUNTED_BYTES", 0)
    pairs = find_pairs(shards(sizes=(20, 20, 20, 20, 40, 8), stats=False))
    assert [part.estimated for part in pairs.parts] == [False] * 4 + [True] * 2
    assert [part.size for part in pairs.parts[4:]] == pytest.approx([40, 8], abs=3)
    for guess in (5, 12):  # a wrong guess is not damage, and hides no pair for ever
        faults, part = Faults(), Shard(pairs.parts[5].path, "", guess, estimated=True)
        assert len(set(drawn(PairOrder(Pairs([part]), guess, 1, 0), range(9), faults))) == 8
        assert faults == Faults()


@pytest.mark.parametrize("stats", [True, False])
def test_damage_is_replaced_counted_and_named(shards, stats, capsys):
    folder = shards(sizes=(10, 10, 10), bad=[3], stats=stats)
    (folder / "00002.tar").write_bytes(b"not a tar file")
    found, counter = batches(folder, range(5))
    for images, captions in found:
        assert len(captions) == 6 and torch.equal(images[:, 0, 0, 0].long(), captions)
    assert set(torch.cat([captions for _, captions in found]).tolist()) == set(range(20)) - {3}
    assert (int(counter.skipped), counter.damaged.tolist()) == (11, [False, False, True])
    assert sorted(capsys.readouterr().err.splitlines()) == [
        "skipped: the image 000000003 in 00000.tar is damaged or cannot be read",
        "skipped: the shard 00002.tar is damaged after 0 pairs",
    ]
    assert len(check_data(folder)["problems"]) == 2


@pytest.mark.parametrize(
    "bad, most, cause",
    [([7], 0.0, "max_skipped=0.0"), (range(7), 0.2, "7 of the first"), (range(30), 1, "in a row")],
)
def test_too_much_damage_stops_the_run(shards, bad, most, cause):
    with pytest.raises(UsageError, match=cause):
        batches(shards(bad=bad), range(5), most=most)


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_and_the_first_step_change_no_batch(shards):
    folder, before = shards(bad=[2, 20]), torch.get_rng_state()
    alone, _ = batches(folder, range(12))
    torch.testing.assert_close(batches(folder, range(3, 12), workers=2)[0], alone[3:])
    assert torch.equal(torch.get_rng_state(), before)


def test_other_archives_are_not_taken_for_shards(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "0.png")
    with tarfile.open(tmp_path / "pets.tar", "w") as tar:
        tar.add(tmp_path / "cat", "cat")
    (tmp_path / "labels.csv").write_text("file,label\ncat/0.png,cat\n")
    assert check_data(tmp_path)["kind"] == "class-folders"
    (tmp_path / "cat/0.tar.gz").touch()
    with pytest.raises(UsageError, match="compressed"):
        find_pairs(tmp_path / "cat")


def test_real_coco_gives_each_of_an_images_captions(real_data):
    pairs = find_pairs(real_data("coco"))
    (part,) = pairs.parts
    assert len(pairs) == 50 and len(set(part.captions(0))) == 5
    found = check_data(real_data("coco"))
    assert (found["kind"], found["examples"], found["problems"]) == ("coco", 50, [])
    assert check_data(real_data("sugar_crepe"))["kind"] == "sugarcrepe"


def samples_in(path, names):
    """Each sample's key, and its members' positions in `names`."""
    with tarfile.open(path, "w") as tar:
        for place, name in enumerate(names):
            member = tarfile.TarInfo(name)
            member.size = place
            tar.addfile(member, io.BytesIO(bytes(place)))
    return [sorted(size for _, size in spans.values()) for _, spans in module.tar_samples(path)[0]]


@pytest.mark.parametrize(
    "names, samples",
    [
        ("a.v2.0.jpg a.v2.0.txt a.v2.1.jpg a.v2.1.txt", [[0, 1], [2, 3]]),
        ("a.cat.jpg a.dog.jpg a.cat.txt a.dog.txt", [[0, 2], [1, 3]]),
        ("0.jpg 0.txt 0.jpg 0.txt 0.txt 0.png", [[0, 1], [2, 3], [4, 5]]),
        ("0.jpg 0.jpg 0.txt 0.txt", [[0, 2], [1, 3]]),
        ("0.jpg 1.jpg 1.txt 0.jpg 0.txt", [[0], [1, 2], [3, 4]]),
        ("0.left.jpg 0.caption.txt 1.jpg 1.jpg.txt", [[0, 1], [2, 3]]),
        ("0.mask.png 0.jpg 0.json 0.en.txt 0.fr.txt", [[1, 2, 3]]),
        ("0.jpg 0.png 0.txt", [[0, 2]]),
        ("a.0.jpg a.1.txt", [[0], [1]]),
    ],
)
def test_members_are_paired_whatever_their_names(tmp_path, names, samples):
    assert samples_in(tmp_path / "0.tar", names.split()) == samples


@shared_files
@given(
    st.lists(st.from_regex(r"[ab](\.[ab0]){0,2}", fullmatch=True)),
    st.sampled_from([(".jpg", ".txt"), (".TXT", ".png"), (".left.jpg", ".caption.txt")]),
)
def test_no_sample_is_lost(tmp_path, keys, suffixes):
    names = [key + suffix for key in keys for suffix in suffixes]
    assert samples_in(tmp_path / "0.tar", names) == [[2 * n, 2 * n + 1] for n in range(len(keys))]


def test_sizes_come_from_the_hubs_info_file(shards, monkeypatch):
    folder = shards(sizes=(3, 5), stats=False)
    listed = {"filenames": ["00000.tar", "00001.tar"], "shard_lengths": [3, 5]}
    (folder / "_info.json").write_text(json.dumps({"splits": {"train": listed}}))
    monkeypatch.setattr(module, "OpenShard", None)
    assert [part.size for part in find_pairs(folder).parts] == [3, 5]


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_batch_sent_in_small_pieces_is_the_same(shards, monkeypatch):
    whole, _ = batches(shards(), range(4))
    monkeypatch.setattr("cogbottle.data.captions.batches.MAX_CHUNK", 2)
    for workers in (0, 2, 4):
        torch.testing.assert_close(batches(shards(), range(4), workers)[0], whole)


def test_a_shard_that_vanishes_after_it_is_indexed_counts_as_damaged(shards):
    path = shards(sizes=[2]) / "00000.tar"
    opened = OpenShard(path, path.name)
    path.unlink()
    with pytest.raises(module.DamagedShard, match="cannot read the shard 00000.tar"):
        opened.image(0)
