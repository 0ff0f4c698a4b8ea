"""A split too large for memory is kept in a temporary file."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from cogbottle.data.images.splits import choose_splits
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.recipe import Run
from cogbottle.sam.recipes import cifar as cifar_splits
from cogbottle.sam.recipes.cifar import CifarDataSettings, OnDisk, Stored, read_splits


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The training split of twenty images of noise, given how many bytes may stay in memory."""
    for n, noise in enumerate(np.random.default_rng(0).integers(256, size=(20, 9, 12, 3))):
        (tmp_path / str(n % 2)).mkdir(exist_ok=True)
        Image.fromarray(noise.astype(np.uint8)).save(tmp_path / str(n % 2) / f"{n}.png")
    monkeypatch.setattr(cifar_splits, "AT_ONCE", 3)

    def train(most):
        monkeypatch.setattr(cifar_splits, "IN_MEMORY", most)
        chosen = choose_splits(CifarDataSettings(), Run("", data=tmp_path), "sam-cifar10")
        return Stored(*read_splits(chosen, 8)[0]["train"], 16, True)

    return train


def test_batches_from_disk_are_those_from_memory(read):
    held, kept = read(16 * 192), read(16 * 192 - 1)
    assert isinstance(held.images, torch.Tensor) and isinstance(kept.images, OnDisk)
    indices = torch.tensor([15, 0, 7, 7, 3])
    assert kept.pixels(indices, indices).equal(held.pixels(indices, indices))


def test_a_full_disk_gets_one_line(read, monkeypatch):
    class Full(io.BytesIO):
        def write(self, content):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(cifar_splits, "TemporaryFile", lambda: io.BufferedRandom(Full()))
    with pytest.raises(UsageError, match="No space left on device; set TMPDIR"):
        read(0)
