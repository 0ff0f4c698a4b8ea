"""CIFAR-10's batches are read however they were pickled, and a pickle never runs anything."""

import os
import pickle
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.cli.checking import check_data
from cogbottle.data.images.cifar import read_batch
from cogbottle.lab.errors import UsageError

PIXELS = np.random.default_rng(0).integers(256, size=(2, 3072)).astype(np.uint8)


def python2_batch():
    """The opcodes of the publisher's files, whose strings are Python 2's."""

    def text(content):
        return b"T" + struct.pack("<I", len(content)) + content

    kind = b"cnumpy\ndtype\n" + text(b"u1") + b"K\x00K\x01\x87R(K\x03" + text(b"|")
    kind += b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + text(b"b")
    array += b"\x87R(K\x01K\x02M\x00\x0c\x86" + kind + b"\x89" + text(PIXELS.tobytes()) + b"tb"
    return b"\x80\x02}(" + text(b"data") + array + text(b"labels") + b"](K\x03K\x08eu."


SAVED = {
    "python2": python2_batch(),
    **{f"protocol{n}": pickle.dumps({"data": PIXELS, "labels": [3, 8]}, n) for n in (2, 4, 5)},
    "arrays": pickle.dumps({b"data": np.asfortranarray(PIXELS), b"labels": np.array([3, 8])}),
    "batch.bin": np.column_stack([np.uint8([3, 8]), PIXELS]).tobytes(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_images(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    images, labels = read_batch(tmp_path / name)
    assert labels.tolist() == [3, 8]
    assert images[1, 2, 5, 7] == PIXELS[1, 2 * 1024 + 5 * 32 + 7]  # red, green, blue; row by row
    assert images.flatten(1).equal(torch.from_numpy(PIXELS))


def test_a_pickle_that_calls_a_function_is_refused_before_the_call(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = pickle.dumps({"data": PIXELS, "labels": [3, 8], "filenames": Hostile()})
    (tmp_path / "test_batch").write_bytes(content)
    with pytest.raises(UsageError, match="mkdir, which is refused"):
        read_batch(tmp_path / "test_batch")
    assert not (tmp_path / "ran").exists()
    pickle.loads(content)  # the file does work on an ordinary unpickler
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"data": PIXELS.astype(object), "labels": [3, 8]}, "not of whole numbers"),
        ({"data": PIXELS, "labels": [3]}, "for each label"),
        ({"data": PIXELS, "labels": [3, 10]}, "from 0 to 9"),
        ({"data": PIXELS, "fine_labels": [3, 80]}, "lacks data or labels"),
    ],
)
def test_a_wrong_batch_is_explained(tmp_path, batch, cause):
    (tmp_path / "test_batch").write_bytes(pickle.dumps(batch))
    with pytest.raises(UsageError, match=f"test_batch .*{cause}"):
        read_batch(tmp_path / "test_batch")


@given(name=st.sampled_from(sorted(SAVED)), kept=st.integers(0, 3072))
def test_a_cut_file_gives_one_line(tmp_path_factory, name, kept):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(SAVED[name][:kept])
    with pytest.raises(UsageError, match=r"^[^\n]* is damaged[^\n]*$"):
        read_batch(path)


def test_data_check_counts_the_images_and_names_bad_batches(cifar):
    folder = cifar / "cifar-10-batches-py"
    found = check_data(cifar)
    assert (found["kind"], found["examples"], found["problems"]) == ("cifar10", 48, [])
    assert check_data(folder) == found
    (folder / "data_batch_2").unlink()
    (folder / "test_batch").write_bytes(b"<html>")
    missing, damaged = check_data(cifar)["problems"]
    assert missing == "data_batch_2 is missing" and "test_batch is damaged" in damaged


def test_data_check_gives_the_same_keys_as_for_other_data(cifar, clevr, imagenet):
    assert check_data(cifar).keys() == check_data(clevr).keys() == check_data(imagenet).keys()
