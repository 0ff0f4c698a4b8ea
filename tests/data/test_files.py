import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.data.files import decode, read_array, read_lines
from cogbottle.lab.errors import UsageError


@pytest.mark.parametrize(
    "saved", [b"a\n\nb", b"a\n\nb\n\n\n", b"\xef\xbb\xbfa\r\n\r\nb\r\n", b"a \r\r\tb\r"]
)
def test_lines_read_alike_however_they_were_saved(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    assert read_lines(tmp_path / "file") == ["a", "", "b"]


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_unicode_text_is_decoded_exactly(text, encoding):
    assert str(decode(text.encode(encoding))) == text


@pytest.mark.parametrize("rows", [0, 300, 700_000])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_few_accents_are_not_taken_for_another_language(rows, encoding):
    for caption in ("naïve – “ok”", "niño €5", "a’s dog", "½ ° ©", "é"):
        text = "image,caption\n" + "a.jpg,a dog runs\n" * rows + f"b.jpg,{caption}\n"
        assert str(decode(text.encode(encoding))) == text


@given(st.binary())
def test_any_bytes_open(content):
    assert len(str(decode(content))) <= len(content)


def test_unreadable_text_names_the_file(tmp_path):
    with pytest.raises(UsageError, match="cannot read .*absent"):
        read_lines(tmp_path / "absent")


def test_arrays_are_read_but_never_unpickled(tmp_path):
    np.save(tmp_path / "numbers.npy", np.arange(3))
    assert read_array(tmp_path / "numbers.npy").tolist() == [0, 1, 2]
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    with pytest.raises(UsageError, match="objects.npy"):
        read_array(tmp_path / "objects.npy")


@pytest.mark.parametrize("keep", [0, 20, 140])
def test_a_truncated_array_names_the_file(tmp_path, keep):
    np.save(path := tmp_path / "cut.npy", np.arange(30))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UsageError, match="cut.npy is damaged"):
        read_array(path)
