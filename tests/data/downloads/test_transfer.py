import hashlib
import random
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cogbottle.data.downloads import transfer
from cogbottle.data.downloads.transfer import Damaged, PublishedFile, download, verify
from cogbottle.lab.errors import UsageError

OLD, NEW = (random.Random(seed).randbytes(5000) for seed in (0, 1))
FILE = PublishedFile("a.zip", "https://publisher.invalid/a.zip")
CHECKED = replace(FILE, size=len(OLD), checksum=f"sha256:{hashlib.sha256(OLD).hexdigest()}")


def break_off(site, folder, file=FILE):
    """Leave the first 3,000 bytes, as a command that gave up does."""
    site.files["a.zip"], site.cuts = OLD, [3000, *[0] * 9]
    with pytest.raises(UsageError, match="cannot fetch https://publisher.invalid/a.zip"):
        download(file, folder)
    assert not (folder / "a.zip").exists()
    site.asked, site.cuts = [], []


@pytest.mark.parametrize("mark", ["ETag", "Last-Modified"])
@pytest.mark.parametrize("redirects", [False, True])
def test_a_second_command_asks_only_for_the_rest(site, tmp_path, mark, redirects):
    site.mark, site.redirects = mark, redirects
    break_off(site, tmp_path)
    assert download(FILE, tmp_path).read_bytes() == OLD
    assert site.asked == [("a.zip", 3000)]
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_a_download_stopped_at_its_last_byte_is_not_repeated(site, tmp_path):
    break_off(site, tmp_path)
    (tmp_path / "a.zip.partial").write_bytes(OLD)
    assert download(FILE, tmp_path).read_bytes() == OLD and site.asked == [("a.zip", 4999)]


def test_a_connection_is_reopened_for_as_long_as_that_helps(site, tmp_path):
    site.files["a.zip"], site.cuts, site.errors = OLD, [600] * 7, [503, 502]
    assert download(FILE, tmp_path).read_bytes() == OLD
    assert [start for _, start in site.asked] == [0, 0, 0, *range(600, 4201, 600)]


def test_a_server_that_always_breaks_at_the_same_byte_is_given_up(site, tmp_path):
    site.files["a.zip"], site.cuts, site.heeds_range = OLD, [1000] * 99, False
    with pytest.raises(UsageError, match="closed after 1,000 bytes"):
        download(FILE, tmp_path)
    assert len(site.asked) == 4


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    habits=st.fixed_dictionaries(
        {key: st.booleans() for key in ("heeds_range", "heeds_if_range", "chunked", "redirects")}
        | {"mark": st.sampled_from(["ETag", "Last-Modified", None])}
    ),
    now=st.sampled_from([OLD, NEW, NEW[:100], NEW + OLD]),
    cuts=st.lists(st.integers(0, 5010), max_size=2),
)
def test_whatever_the_server_does_the_file_is_its_present_one(
    site, tmp_path_factory, habits, now, cuts
):
    vars(site).update(habits)
    break_off(site, folder := tmp_path_factory.mktemp("download"))
    site.files["a.zip"], site.cuts = now, cuts
    assert download(FILE, folder).read_bytes() == now


def test_a_checksum_allows_resuming_from_a_server_that_marks_no_version(site, tmp_path):
    site.mark = None
    break_off(site, tmp_path, CHECKED)
    verify(download(CHECKED, tmp_path), CHECKED)
    assert site.asked == [("a.zip", 3000)]


@pytest.mark.parametrize("status, cause", [(200, "a web page"), (403, "403 Forbidden")])
def test_an_error_page_is_named_and_spares_the_partial_file(site, tmp_path, status, cause):
    break_off(site, tmp_path)
    site.errors = [status]
    with pytest.raises(UsageError, match=f"{cause}.*--from"):
        download(FILE, tmp_path)
    assert download(FILE, tmp_path).read_bytes() == OLD
    assert site.asked == [("a.zip", 3000)] * 2


def test_a_wrong_size_or_a_small_disk_is_refused_before_the_download(site, tmp_path, monkeypatch):
    site.files["a.zip"] = OLD + NEW
    with pytest.raises(UsageError, match="10,000 bytes, not 5,000"):
        download(CHECKED, tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=9000))
    with pytest.raises(UsageError, match="too full: fetching a.zip needs 10.0kB, .* has 9.00kB"):
        download(FILE, tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "content, cause", [(NEW, "sha256 checksum"), (OLD[:9], "9 bytes"), (b"\n<HTML>", "web page")]
)
def test_verify_names_the_difference(tmp_path, content, cause):
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(Damaged, match=cause):
        verify(tmp_path / "a.zip", CHECKED)


def test_progress_counts_from_what_was_kept(site, tmp_path, monkeypatch):
    break_off(site, tmp_path)
    bars, progress = [], transfer._progress
    monkeypatch.setattr(transfer, "_progress", lambda *how: bars.append(progress(*how)) or bars[-1])
    download(FILE, tmp_path)
    assert [(bar.initial, bar.n, bar.total) for bar in bars] == [(3000, 5000, 5000)]
