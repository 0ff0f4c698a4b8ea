import random
import shutil
import subprocess
import tarfile
from zipfile import ZipInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cogbottle.data.downloads import transfer
from cogbottle.data.downloads.transfer import Damaged, open_archive, unpack
from cogbottle.lab.errors import UsageError

KINDS = ["zip", "tar", "tar:gz"]
FILES = {"top/a.txt": b"a" * 700, "top/café/b c.JPG": random.Random(0).randbytes(600)}


def extract(content, home, inside=".", password=""):
    (home / "archive").write_bytes(content)
    with open_archive(home / "archive", inside, password) as members:
        unpack(members, home / "deep/out", 0, "archive")
    return home / "deep/out"


def tar_entry(name, kind, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    return info


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_wanted_folder_arrives_and_without_leftovers(packed, tree, tmp_path, kind):
    strays = ["__MACOSX/top/._a.txt", "top/.DS_Store", "README", "topmost/x/a.txt"]
    out = extract(packed(kind, dict.fromkeys(strays, b"") | FILES), tmp_path, "**/a.txt")
    assert tree(out, "top/") == FILES


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["../x", "top/../../x", "..\\x", "{}/x", "C:/x", "top/C:x"])
def test_a_name_that_leaves_the_folder_stops_everything(packed, tree, tmp_path, kind, name):
    with pytest.raises(UsageError, match="would land outside"):
        extract(packed(kind, FILES | {name.format(tmp_path): b"x"}), tmp_path)
    assert list(tree(tmp_path)) == ["archive"]


@pytest.mark.parametrize("kind", ["zip", tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_are_never_made_or_followed(packed, tree, tmp_path, kind):
    (tmp_path / "mine").write_bytes(b"mine")
    if kind == "zip":
        link = ZipInfo("link")
        link.external_attr = 0o120777 << 16
        content = packed("zip", {link: b"../..", "link/mine": b"theirs", **FILES})
    else:
        target = "../../mine" if kind == tarfile.LNKTYPE else "../.."
        content = packed("tar", {tar_entry("link", kind, target): b"", "link/mine": b"x", **FILES})
    with pytest.raises(UsageError, match="'link' is a link or a device"):
        extract(content, tmp_path)
    assert tree(tmp_path) == {"archive": content, "mine": b"mine"}
    assert tree(extract(content, tmp_path, "top"), "top/") == FILES


def test_a_hard_link_within_the_archive_becomes_a_copy(packed, tmp_path):
    twin = tar_entry("top/twin", tarfile.LNKTYPE, "top/a.txt")
    out = extract(packed("tar", FILES | {twin: b""}), tmp_path, "top")
    assert (out / "twin").read_bytes() == FILES["top/a.txt"]


@pytest.mark.parametrize("kind", KINDS)
@given(kept=st.integers(0, 4095))
@example(kept=1536)  # between the tar's two entries
def test_a_cut_archive_is_damaged(packed, tmp_path_factory, kind, kept):
    content = packed(kind, FILES)
    with pytest.raises(Damaged):
        extract(content[: kept % len(content)], tmp_path_factory.mktemp("cut"))


@pytest.mark.parametrize("kind", ["zip", "tar:gz"])
@settings(max_examples=80)
@given(place=st.integers(0, 2000), flip=st.integers(1, 255))
def test_a_wrong_byte_never_gives_wrong_content(packed, tree, tmp_path_factory, kind, place, flip):
    content = bytearray(packed(kind, FILES))
    content[place % len(content)] ^= flip
    try:
        out = extract(content, tmp_path_factory.mktemp("flipped"))
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert set(tree(out).values()) <= set(FILES.values())


@pytest.mark.skipif(not (shutil.which("zip") and shutil.which("unzip")), reason="needs zip, unzip")
@pytest.mark.parametrize("unzip", [True, False])
def test_a_password(tree, tmp_path, monkeypatch, unzip):
    files = {name: random.Random(name).randbytes(70_000) for name in ("a.png", "[a].png")}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    subprocess.run(["zip", "-q0", "-nw", "-P", "word", "z.zip", *files], cwd=tmp_path, check=True)
    content, started, popen = (tmp_path / "z.zip").read_bytes(), [], subprocess.Popen
    monkeypatch.setattr(transfer, "Popen", lambda a, **k: started.append(a[-1]) or popen(a, **k))
    if not unzip:
        monkeypatch.setenv("PATH", "")
    flipped = content[:999] + bytes([content[999] ^ 1]) + content[1000:]
    for attempt, password in ((content, "wrong"), (flipped, "word")):
        with pytest.raises(UsageError, match="--password is wrong, or .* damaged") as caught:
            extract(attempt, tmp_path, password=password)
        assert not isinstance(caught.value, Damaged) and not tree(tmp_path / "deep/out")
    assert tree(extract(content, tmp_path, password="word")) == files
    assert set(started) == ({"a.png"} if unzip else set())
