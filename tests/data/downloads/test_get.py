"""`cogbottle data get` when things go wrong."""

import errno
import hashlib
import random
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
from tqdm import tqdm

from cogbottle.data.downloads import transfer
from cogbottle.data.downloads.get import SOURCES, staging_folder

IMAGES = {f"images/{n}.jpg": random.Random(n).randbytes(900) for n in range(3)}
GQA = {"questions/train_balanced_questions.json": b"{}", **IMAGES}
CLEVR = {name: name.encode() for name in ("README", "images/1.png", "questions/q", "scenes/s")}


@pytest.fixture
def site(site, packed):
    site.files["questions1.2.zip"] = packed("zip", {"train_balanced_questions.json": b"{}"})
    site.files["images.zip"] = packed("zip", IMAGES)
    site.files["CLEVR_v1.0.zip"] = packed("zip", {f"CLEVR_v1.0/{k}": v for k, v in CLEVR.items()})
    return site


@pytest.mark.parametrize(
    "words, cause",
    [
        ("clever new/data", "did you mean 'clevr'"),
        ("clevr", "required: DIR"),
        ("clevr new/data more", "unexpected argument 'more'"),
        ("clevr new/data --form x", "did you mean '--from'"),
        ("clevr mine.zip", "is a file, not a folder"),
        ("clevr mine.zip/data", "cannot use mine.zip/data"),
        ("clevr --from nothing.zip new/data", "'nothing.zip', which does not exist"),
        ("clevr new/data --from mine.zip", "it has 4 bytes, not 19,021,600,724"),
        ("gqa new/data --from mine.zip", "one of: images.zip, questions1.2.zip"),
        ("gqa new/data --from .", "has no images.zip or questions1.2.zip"),
        ("imagenet new/data", "sign in at https://image-net.org"),
        ("objectnet new/data", "read its licence"),
        ("cc3m new/data image_size=64", "--from FILE; or give no settings"),
        ("laion400m new/data", "accept its terms"),
        ("cc12m new/data incremental_mode=overwrite", "unknown setting 'incremental_mode'"),
        ("cc12m new/data thread_count=0", "at least 1"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(get, tmp_path, words, cause):
    (tmp_path / "mine.zip").write_bytes(b"mine")
    status, line = get(words)
    assert (status, get.said) == (2, f"{line}\n") and cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["mine.zip"]


def test_the_list_loads_no_torch(python):
    code = "from cogbottle.cli.commands import main; main(['data', 'get'])"
    result = python("-c", f"import sys; {code}; sys.exit('torch' in sys.modules)")
    assert result.returncode == 0 and all(name in result.stdout for name in SOURCES)


def test_an_interrupt_may_bring_its_own_status(get, monkeypatch):
    class Terminated(KeyboardInterrupt):
        status = 143

    def stop(request, timeout):
        raise Terminated

    monkeypatch.setattr(transfer, "urlopen", stop)
    assert get("gqa out")[0] == 143


def test_only_what_is_missing_is_fetched(site, get, tree, tmp_path):
    images = site.files.pop("images.zip")
    assert "404 Not Found" in get("gqa out")[1]
    site.files["images.zip"] = images
    assert get("gqa out") == (0, "Done. Check it with: cogbottle data check out")
    assert get("gqa out")[0] == 0 and "is there already" in get.said
    assert [name for name, _ in site.asked] == ["questions1.2.zip", "images.zip", "images.zip"]
    assert tree(tmp_path / "out") == GQA and len(list((tmp_path / "out").iterdir())) == 2


@pytest.mark.parametrize("words, whole", [("gqa out", GQA), ("clevr out --no-checksum", CLEVR)])
@pytest.mark.parametrize(
    "fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")], ids=repr
)
def test_a_stop_at_any_moment_is_made_good_by_the_same_command(
    site, get, tree, tmp_path, monkeypatch, words, whole, fault
):
    def stopping(function):
        def call(*arguments):
            if next(calls) == moment:
                raise fault
            return function(*arguments)

        return call

    monkeypatch.setattr(transfer, "BLOCK", 1000)
    monkeypatch.setattr(tqdm, "update", stopping(tqdm.update))
    monkeypatch.setattr(Path, "rename", stopping(Path.rename))
    for moment in count():  # noqa: B007 (`stopping` reads it)
        calls = count()
        status, line = get(words)
        if not status:
            break
        assert (status, line) in (
            (130, "cogbottle: interrupted; the same command fetches what is left"),
            (2, "cogbottle: the disk of out is full: make room, and repeat the command"),
        )
        assert len(tree(tmp_path / "out/images")) in (0, sum("images/" in name for name in whole))
        assert get(words)[0] == 0 and tree(tmp_path / "out") == whole
        assert len(set(site.asked)) == len(site.asked), "something was fetched twice"
        shutil.rmtree(tmp_path / "out")
        site.asked.clear()
    assert moment > 12


def test_unpacking_resumes_but_only_from_the_same_archive(
    site, get, packed, tree, tmp_path, monkeypatch
):
    written, read = [], ZipFile.open

    def twice(archive, entry, mode="r"):
        if mode == "r":
            written.append("stop" if len(written) == 2 else Path(entry.filename).name)
            if written[-1] == "stop":
                raise KeyboardInterrupt
        return read(archive, entry, mode)

    monkeypatch.setattr(ZipFile, "open", twice)
    assert (get("gqa out")[0], get("gqa out")[0]) == (130, 0)
    assert written[1:] == ["0.jpg", "stop", "1.jpg", "2.jpg"]
    written.clear()
    (tmp_path / "images.zip").write_bytes(packed("zip", dict.fromkeys(IMAGES, b"other")))
    assert (get("gqa new")[0], get("gqa new --from images.zip")[0]) == (130, 0)
    assert tree(tmp_path / "new") == GQA | dict.fromkeys(IMAGES, b"other")


def test_the_users_files_stay(site, get, tree, tmp_path):
    mine = {"README": b"mine", "images/cat.png": b"mine", "scenes/.DS_Store": b"", "notes": b""}
    for name, content in mine.items():
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_bytes(content)
    assert get("clevr out --no-checksum")[0] == 0 and "images is there already" in get.said
    assert tree(tmp_path / "out") == mine | {k: CLEVR[k] for k in ("questions/q", "scenes/s")}


def test_a_link_to_an_empty_folder_is_refused_before_the_download(site, get, tmp_path):
    (tmp_path / "big").mkdir()
    (tmp_path / "images").symlink_to(tmp_path / "big")
    assert "is a link" in get("gqa .")[1] and not site.asked


def test_a_wrong_checksum_costs_a_download_but_never_the_users_copy(
    site, get, packed, tree, tmp_path, monkeypatch
):
    right, wrong = (packed("tar:gz", {"cifar-10-batches-py/batch": x}) for x in (b"1", b"2"))
    (part,) = (source := SOURCES["cifar10"]).parts
    file = replace(part.file, checksum=f"md5:{hashlib.md5(right).hexdigest()}")
    monkeypatch.setitem(SOURCES, "cifar10", replace(source, parts=[replace(part, file=file)]))
    site.files[file.name] = wrong
    (tmp_path / "mine.tgz").write_bytes(wrong)
    for words in ("cifar10 out", "cifar10 out --from mine.tgz"):
        assert "md5 checksum is" in get(words)[1] and tree(tmp_path) == {"mine.tgz": wrong}
    site.files[file.name] = right
    assert get("cifar10 out")[0] == get("cifar10 new --from mine.tgz --no-checksum")[0] == 0
    assert list(tree(tmp_path).values()) == [wrong, b"2", b"1"]


def test_a_damaged_download_without_a_checksum_is_fetched_afresh(site, get, tree, tmp_path):
    whole = site.files["images.zip"]
    site.files["images.zip"] = whole[:-30]
    assert "damaged" in get("gqa out")[1]
    site.files["images.zip"] = whole
    assert get("gqa out")[0] == 0 and tree(tmp_path / "out") == GQA


def test_two_files_for_one_name_are_refused(get, tmp_path):
    for name in ("a.zip", "b.zip"):
        (tmp_path / name).touch()
    line = get("closure out --from a.zip --from b.zip")[1]
    assert "both a.zip and b.zip are given as closure.zip" in line


def test_another_sets_archive_is_refused(site, get, tmp_path):
    (tmp_path / "mine.zip").write_bytes(site.files["images.zip"])
    assert "it holds no **/or_mat_val.json" in get("closure out --from mine.zip")[1]
    assert not (tmp_path / "out").exists()


def test_a_disk_too_small_to_unpack_on_is_refused(site, get, tmp_path, monkeypatch):
    for name, content in site.files.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2000))
    assert "too full: unpacking images.zip needs 2.70kB" in get("gqa out --from .")[1]
    assert not site.asked


def test_one_command_at_a_time_fetches_a_set(site, get, tmp_path):
    with staging_folder(tmp_path / "out", "gqa"):
        assert "another command is fetching gqa" in get("gqa out")[1]
        assert get("clevr out --no-checksum")[0] == 0
