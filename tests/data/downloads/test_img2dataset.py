"""CC3M, CC12M and LAION: with a stand-in for img2dataset, and with the real one if it is there."""

import csv
import io
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cogbottle.cli.checking import check_data
from cogbottle.data.captions.pairs import find_pairs
from cogbottle.data.downloads.get import SOURCES, rewrite_tsv

CAPTIONS = ['"an open quote', "un café", "a\ttab"]
URLS = [f"https://images.invalid/{n}.jpg" for n in range(3)]


def tsv(*columns):
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)).encode()


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["url"], row["caption"]) for row in csv.DictReader(file, delimiter="\t")]


@pytest.fixture
def program(monkeypatch, shards, tmp_path):
    """Writes two shards into data/got, unless they are done; then does `afterwards` to it."""
    fake = SimpleNamespace(calls=[], status=0, afterwards=lambda folder: None, written=[])

    def run(command, stdout):
        fake.calls.append(options := dict(word[2:].split("=", 1) for word in command[1:]))
        folder, spare = Path(options["output_folder"]), shards("spare", sizes=(2, 1))
        for number in ("00000", "00001"):
            if not (folder / f"{number}_stats.json").exists():
                fake.written.append(number)
                for path in spare.glob(f"{number}*"):
                    shutil.copy(path, folder)
        fake.afterwards(folder)
        return SimpleNamespace(returncode=fake.status)

    monkeypatch.setattr(shutil, "which", lambda name, path=None: name)
    monkeypatch.setattr(subprocess, "run", run)
    (tmp_path / "mine.tsv").write_bytes(tsv(CAPTIONS, URLS))
    return fake


@pytest.mark.parametrize("words", ["cc3m got --from mine.tsv", "cc12m got"])
def test_the_tsv_lists(site, get, program, tmp_path, words):
    site.files["cc12m.tsv"] = tsv(URLS, CAPTIONS)
    assert get(f"{words} thread_count=8")[0] == 0 and "3 of 9 addresses" in get.said
    (options,) = program.calls
    (copy,) = Path(options["url_list"]).iterdir()
    assert rows(copy) == list(zip(URLS, [*CAPTIONS[:2], "a tab"], strict=True))
    assert (options["input_format"], copy.suffix, options["thread_count"]) == ("tsv", ".tsv", "8")
    found = check_data(tmp_path / "got")
    assert (found["kind"], found["examples"], found["problems"]) == ("webdataset", 3, [])
    assert get(words.removesuffix(" --from mine.tsv"))[0] == 0
    assert len(program.written) == 2 and len(site.asked) == ("cc12m" in words)


def test_laions_lists_may_grow_but_not_change(get, program, tree, tmp_path):
    (tmp_path / "meta").mkdir()
    for n in range(2):
        (tmp_path / f"meta/part-{n}.parquet").write_bytes(b"PAR1%dPAR1" % n)
    assert get("laion400m got --from meta/part-0.parquet")[0] == 0
    assert get("laion400m got --from meta")[0] == 0
    assert program.calls[-1]["input_format"] == "parquet"
    kept = tree(Path(program.calls[-1]["url_list"]))
    assert list(kept.values()) == list(tree(tmp_path / "meta").values())
    assert "come from other lists" in get("laion400m got --from meta/part-1.parquet")[1]
    assert "not a Parquet file" in get("laion400m new --from mine.tsv")[1]
    assert len(find_pairs(tmp_path / "got")) == 3


@pytest.mark.parametrize("stats", [None, "{", json.dumps({"count": 10_000, "successes": 0})])
def test_a_failed_shard_is_reported_and_done_again(get, program, stats):
    def fail(folder):
        path = folder / "00001_stats.json"
        path.write_text(stats) if stats else path.unlink()

    program.afterwards = fail
    assert "1 of 2 shards failed" in get("cc3m got --from mine.tsv")[1]
    program.afterwards = lambda folder: None
    assert get("cc3m got")[0] == 0 and program.written == ["00000", "00001", "00001"]


@pytest.mark.parametrize("name", ["00000.tar", "notes.json", "_tmp"])
def test_what_img2dataset_would_harm_is_refused(get, program, tree, tmp_path, name):
    (tmp_path / "got").mkdir()
    (tmp_path / "got" / name).write_bytes(b"mine")
    assert "in img2dataset's way" in get("cc3m got --from mine.tsv")[1]
    assert tree(tmp_path / "got") == {name: b"mine"} and not program.calls


def test_other_faults(get, program, monkeypatch, tmp_path):
    assert "no rows of url and caption" in get("cc12m got --from mine.tsv")[1]
    program.status = 1
    assert "failed with status 1" in get("cc3m got --from mine.tsv")[1]
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None)
    assert "pipx install img2dataset" in get("cc12m new --from mine.tsv")[1]
    assert not (tmp_path / "new").exists()


def test_a_dead_list_points_to_the_finished_shards(site, get, program):
    site.errors = [403]
    assert "finished shards are fetched instead" in get("cc12m got retries=2")[1]


@pytest.mark.parametrize(
    "name, count, last", [("cc3m", 593, "train-0575"), ("cc12m", 2177, "train-2175")]
)
def test_the_addresses_of_the_finished_shards(name, count, last):
    files, hub = [part.file for part in SOURCES[name].parts], "https://huggingface.co/datasets"
    assert len({file.name for file in files}) == count
    assert files[-1].url == f"{hub}/pixparse/{name}-wds/resolve/main/{name}-{last}.tar"


@pytest.fixture
def hub(site, shards, monkeypatch):
    """pixparse/cc3m-wds in miniature: one shard of validation pairs, and two to train on."""
    parts = [SOURCES["cc3m"].parts[place] for place in (0, 1, 17, 18)]
    monkeypatch.setitem(SOURCES, "cc3m", replace(SOURCES["cc3m"], parts=parts))
    names, tars = [part.into for part in parts[1:]], shards("spare", sizes=(2, 4, 3)).glob("*.tar")
    splits = {
        "validation": {"filenames": names[:1], "shard_lengths": [2], "num_samples": 2},
        "train": {"filenames": names[1:], "shard_lengths": [4, 3], "num_samples": 7},
    }
    site.files = {name: tar.read_bytes() for name, tar in zip(names, sorted(tars), strict=True)}
    site.files["_info.json"] = json.dumps({"name": "cc3m", "splits": splits}).encode()
    site.redirects = True
    return site


def test_finished_shards_are_fetched_once_and_need_no_program(hub, get, tree, tmp_path):
    last = hub.files.pop("cc3m-train-0001.tar")
    assert "cc3m-train-0001.tar: the server answers 404" in get("cc3m got")[1]
    hub.files["cc3m-train-0001.tar"], hub.cuts, hub.asked = last, [1000], []
    assert get("cc3m got")[0] == 0 and tree(tmp_path / "got") == hub.files
    assert hub.asked == [("cc3m-train-0001.tar", 0), ("cc3m-train-0001.tar", 1000)]
    assert check_data(tmp_path / "got")["problems"] == []
    assert len(find_pairs(tmp_path / "got")) == 7


@pytest.mark.parametrize("given", ["own", "own/cc3m-train-0000.tar"])
def test_own_copies_of_shards_are_used_and_kept(hub, get, tree, tmp_path, given):
    (own := tmp_path / "own/cc3m-train-0000.tar").parent.mkdir()
    own.write_bytes(hub.files.pop(own.name))
    assert get(f"cc3m got --from {given}")[0] == 0
    assert tree(tmp_path / "got") == hub.files | tree(own.parent) and own.exists()


def test_two_copies_of_a_set_are_never_mixed(hub, get, program, shards):
    assert "00000.tar is not a shard of this set" in get(f"cc3m {shards()}")[1]
    assert get("cc3m got")[0] == 0
    assert "in img2dataset's way" in get("cc3m got --from mine.tsv")[1]


@given(captions=st.lists(st.text('a "\t\r\\é\u2028', max_size=6), min_size=3, max_size=3))
def test_no_caption_disturbs_another_row(tmp_path_factory, captions):
    path, copy = (tmp_path_factory.getbasetemp() / name for name in ("list.tsv", "copy.tsv"))
    text = b"caption\turl\n" + tsv(captions, URLS) + b"local\tfile:///a.jpg\n\n"
    path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    rewrite_tsv(path, ("caption", "url"), copy)
    assert rows(copy) == [(url, " ".join(c.split())) for url, c in zip(URLS, captions, strict=True)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("img2dataset"), reason="img2dataset is not installed")
def test_the_real_img2dataset(site, get, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or it looks for a newer release
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    urls = [f"{site.url}/{n}.jpg" for n in range(3)]
    site.files["cc12m.tsv"] = tsv(urls, CAPTIONS)
    assert "no image came" in get("cc12m 'my données' processes_count=1")[1]
    Image.new("RGB", (600, 300), "red").save(photo := io.BytesIO(), "JPEG")
    site.files |= {"0.jpg": photo.getvalue(), "1.jpg": photo.getvalue()}
    assert get("cc12m 'my données' processes_count=1")[0] == 0 and "2 of 3" in get.said
    assert check_data(tmp_path / "my données")["problems"] == []
    shard = find_pairs(tmp_path / "my données").parts[0].open()
    pairs = sorted((*shard.captions(n), shard.image(n).size) for n in range(2))
    assert pairs == [(caption, (512, 256)) for caption in CAPTIONS[:2]]
