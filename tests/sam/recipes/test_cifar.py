"""CIFAR's augmentation, splits too large for memory, and the study of forgetting."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.settings import override
from cogbottle.sam.recipes import cifar as cifar_splits
from cogbottle.sam.recipes.cifar import (
    FORGETTING,
    CifarData,
    CifarSettings,
    OnDisk,
    correlations,
    flip_and_shift,
    study_table,
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Twenty images of noise, given how many bytes may stay in memory."""
    for n, noise in enumerate(np.random.default_rng(0).integers(256, size=(20, 9, 12, 3))):
        (tmp_path / str(n % 2)).mkdir(exist_ok=True)
        Image.fromarray(noise.astype(np.uint8)).save(tmp_path / str(n % 2) / f"{n}.png")
    monkeypatch.setattr(cifar_splits, "AT_ONCE", 3)

    def train(most):
        monkeypatch.setattr(cifar_splits, "IN_MEMORY", most)
        return CifarData(CifarSettings(image_size=8, augment=True), Run("", data=tmp_path))

    return train


def test_batches_from_disk_are_those_from_memory(read):
    held, kept = read(16 * 192), read(16 * 192 - 1)
    assert isinstance(held.read["train"][0], torch.Tensor) and isinstance(
        kept.read["train"][0], OnDisk
    )
    indices = torch.tensor([15, 0, 7, 7, 3])
    assert kept.pixels("train", indices, indices).equal(held.pixels("train", indices, indices))


def test_a_full_disk_gets_one_line(read, monkeypatch):
    class Full(io.BytesIO):
        def write(self, content):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(cifar_splits, "TemporaryFile", lambda: io.BufferedRandom(Full()))
    with pytest.raises(UsageError, match="No space left on device; set TMPDIR"):
        read(0)


@given(seed=st.integers(0, 2**62 - 1))
def test_augmentation_is_a_crop_of_the_padded_image_or_of_its_mirror(seed):
    image = torch.arange(1, 193, dtype=torch.uint8).view(1, 3, 8, 8)
    crops = F.pad(image, [1] * 4).unfold(2, 8, 1).unfold(3, 8, 1)
    crops = [crops[:, :, down, across] for down in range(3) for across in range(3)]
    moved = flip_and_shift(image, torch.tensor([seed]))
    assert sum(moved.equal(crop) + moved.equal(crop.flip(3)) for crop in crops) == 1


@pytest.mark.trains
def test_measuring_leaves_training_alone_and_a_zero_radius_forgets_nothing(tiny, cifar):
    settings = replace(
        override(FORGETTING.settings, tiny["sam-forgetting"][1:]), epochs=40.0, rho=1.0
    )
    settings = replace(settings, vit_init="timm")  # a head of zeros has nothing to forget yet
    once, often, still = (
        fit(FORGETTING, replace(settings, **change), "m256", data=cifar)
        for change in ({"measurements": 1}, {"measurements": 3}, {"rho": 0.0})
    )
    torch.testing.assert_close(once.model.state_dict(), often.model.state_dict(), rtol=0, atol=0)
    lost = [[v for k, v in run.metrics.items() if "forgetting" in k] for run in (often, still)]
    assert any(lost[0]) and not any(lost[1])
    with pytest.raises(UsageError, match="arm m256 needs batch_size=256"):
        fit(FORGETTING, replace(settings, batch_size=128), "m256", data=cifar)


def test_the_table_ranks_each_measure_against_accuracy():
    names = ("accuracy", "sharpness", "forgetting_0.1", "forgetting_0.5")
    rows = [(0.1, 9, 1, 0), (0.2, 5, 3, 0), (0.3, 1, 2, 0)]
    runs = [
        {"arm": f"m{2**n}", "seed": 0, "metrics": dict(zip(names, row, strict=True))}
        for n, row in enumerate(rows)
    ]
    assert correlations({"runs": runs})["forgetting_0.1"] == pytest.approx(1 / 3)
    lines = [line.split() for line in study_table({"runs": runs}).splitlines()]
    assert ["sharpness", "-1.00"] in lines and ["forgetting_0.5", "-"] in lines
    assert "more than one run" in study_table({"runs": runs[:1]})
