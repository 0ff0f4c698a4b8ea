import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records import checkpoints
from cogbottle.lab.records.checkpoints import load_checkpoint, save_checkpoint

keys = st.integers() | st.sampled_from(["tensor", "dict", "list", "é"])
nests = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(nests)
def test_any_nest_comes_back(tmp_path_factory, nest):
    path = tmp_path_factory.mktemp("nest") / "checkpoint"
    save_checkpoint({"nest": nest}, path)
    assert load_checkpoint(path) == {"nest": nest}


def test_shared_strided_and_empty_tensors_come_back(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    state = {
        "a": weight,
        "tied": weight,
        "t": weight.T,
        "none": weight[:0],
        "bf": weight.bfloat16(),
    }
    save_checkpoint(state, tmp_path / "checkpoint")
    torch.testing.assert_close(load_checkpoint(tmp_path / "checkpoint"), state, rtol=0, atol=0)


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b"", lambda b: pickle.dumps({})])
def test_a_damaged_file_is_named(tmp_path, damage):
    path = tmp_path / "checkpoint"
    save_checkpoint({"a": torch.ones(4)}, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match="checkpoint is missing, damaged"):
        load_checkpoint(path)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "CHECKPOINT_FORMAT", 99)
        save_checkpoint({}, tmp_path / "checkpoint")
    with pytest.raises(UsageError, match="format 99.*upgrade"):
        load_checkpoint(tmp_path / "checkpoint")


def test_a_failed_write_leaves_the_last_good_file(tmp_path, monkeypatch):
    def fill_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    save_checkpoint({"step": 1}, tmp_path / "checkpoint")
    monkeypatch.setattr(checkpoints, "save_file", fill_disk)
    with pytest.raises(UsageError, match="No space left"):
        save_checkpoint({"step": 2}, tmp_path / "checkpoint")
    assert load_checkpoint(tmp_path / "checkpoint") == {"step": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]


def test_a_checkpoint_is_as_readable_as_any_new_file(tmp_path):
    save_checkpoint({"weight": torch.ones(1)}, tmp_path / "checkpoint")
    (tmp_path / "other").touch()
    assert (tmp_path / "checkpoint").stat().st_mode == (tmp_path / "other").stat().st_mode
