"""Caches of format 1 keep their good rows, and serve no other.

`stored/caches1` is what the first release wrote when given `features` and `tokens`, on the images
of `plain` and of `mixed`.
"""

import math
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cogbottle.data.images import features as feature_cache
from cogbottle.data.images.features import Backbone
from cogbottle.data.images.splits import Subset
from cogbottle.sparo import create_encoder
from cogbottle.sparo.recipes.frozen import cached_splits

CPU, STORED = torch.device("cpu"), Path(__file__).parent / "stored/caches1"


class Patches(torch.nn.Conv2d):
    def forward(self, pixels):
        return [super().forward(pixels)]


def fixed(network):
    """Weights that do not depend on a version's random numbers."""
    for weights in network.parameters():
        steps = torch.arange(weights.numel()) ** 2 % 17 - 8
        weights.data = (steps / 64).view_as(weights)
    return network


def features(images, cache):
    backbone = Backbone(fixed(Patches(3, 1, 56, stride=56)), [0.5] * 3, [0.25] * 3)
    return np.array(feature_cache.cached_features(images, backbone, CPU, cache))


def tokens(images, cache):
    backbone = fixed(create_encoder("test_vit", "cls", image_size=16, pretrained=False).backbone)
    pool = Subset(images, torch.zeros(len(images)), torch.arange(len(images)))
    return np.array(cached_splits({"train": pool}, backbone, CPU, cache)[0]["train"].cached)


def draw(path, shade, mode="RGB", **options):
    """A file whose size and time of writing say nothing about `shade`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new(mode, (8, 8), (shade, 0, 200, 255)[: len(mode)])
    image.paste(0, (0, 0, 4, 2))
    if path.stem == "opaque":
        image.putalpha(255)
    image.save(path, compress_level=0, **options)
    os.truncate(path, 1000)
    os.utime(path, (0, 0))
    return path


def plain(root, first=0):
    images = [draw(root / f"photos/{n}.png", first + 30 * n) for n in range(4)]
    return [*images, draw(root / "photos/opaque.png", 255, "RGBA")]


def mixed(root):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    return [
        *plain(root),
        draw(root / "photos/sideways.png", 9, exif=sideways),
        draw(root / "photos/transparent.png", 9, "RGBA"),
    ]


@pytest.fixture(params=[features, tokens])
def rows(request):
    return request.param


@pytest.fixture
def install(rows, tmp_path):
    def install(count):
        """The cache as the release has just left it, and the file that has `count` rows."""
        cache = shutil.copytree(STORED, tmp_path / "cache", copy_function=shutil.copyfile)
        files = cache.glob(f"{rows.__name__}-v1/*.npy")
        return cache, next(file for file in files if len(np.load(file)) == count)

    return install


def assert_fresh(found, rows, images, tmp_path):
    np.testing.assert_allclose(found, rows(images, tmp_path / "empty"), rtol=2e-3, atol=1e-3)


def test_ordinary_images_need_no_new_file(rows, install, tmp_path, capsys):
    images = plain(tmp_path)
    cache, former = install(5)
    assert np.array_equal(rows(images, cache), np.load(former))
    (present,) = cache.glob("*-v2/*.npy")
    assert present.samefile(former) and "extracting" not in capsys.readouterr().err


def test_images_that_are_now_shown_differently_get_new_rows(rows, install, tmp_path, capsys):
    images = mixed(tmp_path)
    cache, former = install(7)
    found = rows(images, cache)
    assert "extracting the 2 that" in capsys.readouterr().err
    assert np.array_equal(found[:5], np.load(former)[:5]) and (found != np.load(former)).any()
    assert former.read_bytes() == (STORED / former.relative_to(cache)).read_bytes()
    assert_fresh(found, rows, images, tmp_path)


def test_a_file_replaced_with_its_time_preserved_gets_a_new_row(
    rows, install, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(feature_cache, "RECHECKED", 1)
    images = plain(tmp_path)
    cache, _ = install(5)
    time.sleep(0.02)  # a tick of the file system's clock
    draw(images[2], 250)
    found = rows(images, cache)
    assert "extracting the 1 that" in capsys.readouterr().err
    assert_fresh(found, rows, images, tmp_path)


def test_an_older_folder_of_the_same_names_gets_its_own_rows(rows, install, tmp_path, capsys):
    images = plain(tmp_path, first=100)
    found = rows(images, install(5)[0])
    assert "checking which rows" in capsys.readouterr().err
    assert_fresh(found, rows, images, tmp_path)


def test_an_interrupted_extraction_carries_on(rows, install, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(feature_cache, "BATCH", 1)
    images = plain(tmp_path)
    cache, former = install(5)
    row = 2 * math.prod(np.load(former).shape[1:])
    os.truncate(former.rename(former.with_suffix(".partial")), former_size := 128 + 4 * row + 3)
    found = rows(images, cache)
    assert "extracting the 2 that" in capsys.readouterr().err
    assert former.with_suffix(".partial").stat().st_size == former_size
    assert_fresh(found, rows, images, tmp_path)
