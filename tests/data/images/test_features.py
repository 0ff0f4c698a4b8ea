import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from cogbottle.data.images import features
from cogbottle.data.images.features import Backbone, cached_features, load_backbone
from cogbottle.lab.errors import UsageError

CPU = torch.device("cpu")


class Patches(nn.Conv2d):
    """A stand-in network that counts the images it is shown, and can be stopped."""

    seen, stop_at = 0, None

    def forward(self, pixels):
        if self.seen == self.stop_at:
            raise KeyboardInterrupt
        self.seen += len(pixels)
        return [super().forward(pixels)]


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Patches(3, 4, 16, stride=16)


@pytest.fixture
def frozen(network):
    frozen = Backbone(network, [0.5] * 3, [0.25] * 3)
    network.seen = 0
    return frozen


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "BATCH", 2)
    paths = [tmp_path / f"{number}.png" for number in range(9)]
    for number, path in enumerate(paths):
        Image.new("RGB", (30, 20), (25 * number, 0, 200)).save(path)
    return paths


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def test_features_are_extracted_once_and_equal_the_backbones(images, frozen, cache, capsys):
    first = cached_features(images, frozen, CPU, cache)
    assert "the features of 9 images need 14.2kB of disk" in capsys.readouterr().err
    second = cached_features(images, frozen, CPU, cache)
    assert (frozen.network.seen, capsys.readouterr().err) == (9, "")
    assert isinstance(second, np.memmap) and not second.flags.writeable
    assert first.shape == (9, 14, 14, 4)
    np.testing.assert_allclose(second, frozen(images, CPU), rtol=1e-3, atol=1e-4)


def test_the_pixels_are_scaled_as_the_network_expects(images, frozen, network):
    pixels = (torch.tensor([75.0, 0, 200]) / 255 - 0.5) / 0.25
    expected = network.weight.sum((2, 3)) @ pixels + network.bias
    torch.testing.assert_close(frozen(images[3:4], CPU)[0, 5, 9], expected, rtol=0, atol=1e-4)


def test_a_changed_image_or_weight_is_never_served_stale(images, frozen, network, cache):
    before = np.array(cached_features(images, frozen, CPU, cache))
    written = images[4].stat().st_mtime_ns
    Image.new("RGB", (30, 20), "white").save(images[4])
    os.utime(images[4], ns=(written, written + 10**9))
    after = np.array(cached_features(images, frozen, CPU, cache))
    assert (before != after).any((1, 2, 3)).nonzero()[0].tolist() == [4]
    other = deepcopy(network)
    other.bias.data += 1
    changed = cached_features(images, Backbone(other, [0.5] * 3, [0.25] * 3), CPU, cache)
    np.testing.assert_allclose(changed, after + 1, atol=0.01)


def test_content_decides_and_not_names_sizes_or_times(frozen, network, cache, tmp_path):
    def features_of(folder, colour, time=0):
        (image := tmp_path / folder / "photos/a.bmp").parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), colour).save(image)
        os.utime(image, (time, time))
        return np.array(cached_features([image], frozen, CPU, cache)).tobytes()

    red, blue = features_of("spring", "red"), features_of("autumn", "blue")
    assert red != blue == features_of("spring", "blue")
    assert features_of("moved", "red", time=5) == red and network.seen == 2


@pytest.mark.parametrize("stop_at, redone", [(0, 9), (2, 7), (6, 3), (8, 3)])
def test_an_interrupted_extraction_resumes(images, frozen, network, cache, stop_at, redone):
    network.stop_at = stop_at
    with pytest.raises(KeyboardInterrupt):
        cached_features(images, frozen, CPU, cache)
    assert list(cache.rglob("*.npy")) == []
    with next(cache.rglob("*.partial")).open("ab") as file:
        file.write(b"half a batch")
    network.seen, network.stop_at = 0, None
    resumed = cached_features(images, frozen, CPU, cache)
    assert network.seen == redone
    assert np.array_equal(resumed, cached_features(images, frozen, CPU, cache / "unbroken"))


def test_of_two_callers_only_one_extracts(images, frozen, cache):
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: cached_features(images, frozen, CPU, cache), range(2)))
    assert frozen.network.seen == 9 and np.array_equal(*both)


def test_too_little_disk_is_refused_before_any_work(images, frozen, cache, monkeypatch):
    usage = shutil.disk_usage(images[0].parent)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UsageError, match=r"need 14.2kB of disk .* is free; .* cache=DIR"):
        cached_features(images, frozen, CPU, cache)
    assert frozen.network.seen == 0


def test_damage_is_named(images, frozen, cache):
    with pytest.raises(UsageError, match="cannot write .*cache=DIR"):
        cached_features(images, frozen, CPU, images[0])
    cached_features(images, frozen, CPU, cache)
    os.truncate(next(cache.rglob("*.npy")), 500)
    with pytest.raises(UsageError, match=r"\.npy is damaged.*delete it"):
        cached_features(images, frozen, CPU, cache)
    images[3].write_bytes(images[3].read_bytes()[:50])
    with pytest.raises(UsageError, match=r"3\.png is damaged"):
        cached_features(images, frozen, CPU, cache)


@pytest.mark.parametrize("mode", ["L", "RGBA", "P"])
def test_any_mode_of_image_is_read(images, frozen, mode):
    Image.new("RGB", (7, 9), "white").save(images[0])
    Image.new("RGB", (7, 9), "white").convert(mode).save(images[1])
    assert torch.allclose(*frozen(images[:2], CPU))


def test_the_default_cache_is_the_users(images, frozen, cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    cached_features(images, frozen, CPU)
    assert len(list(cache.glob("cogbottle/features-v2/*.npy"))) == 1


def test_loading_a_backbone_leaves_the_random_state(backbone):
    state = torch.get_rng_state()
    assert load_backbone(backbone).shape[:2] == (14, 14)
    assert torch.equal(state, torch.get_rng_state())


def test_a_backbone_brings_its_own_mean_and_std_and_is_read_afresh(backbone, tmp_path):
    folder = shutil.copytree(backbone.removeprefix("local-dir:"), tmp_path / "net")
    first = load_backbone(name := f"local-dir:{folder}")
    assert (first.mean.tolist(), first.std.tolist()) == ([0.5] * 3, [0.25] * 3)
    weights = load_file(folder / "model.safetensors")
    save_file({key: 2 * each for key, each in weights.items()}, folder / "other")
    (folder / "other").replace(folder / "model.safetensors")
    second = load_backbone(name)
    described = json.loads((folder / "config.json").read_text())
    described["pretrained_cfg"]["mean"] = [0, 0, 0]
    (folder / "config.json").write_text(json.dumps(described))
    third = load_backbone(name)
    assert (
        third.mean.tolist() == [0, 0, 0] and len({first.digest, second.digest, third.digest}) == 3
    )


def test_a_backbone_that_cannot_be_had_gets_one_line(monkeypatch):
    import timm

    def unreachable(*words, **options):
        raise OSError("no route\nand a page of advice")

    monkeypatch.setattr(timm, "create_model", unreachable)
    with pytest.raises(
        UsageError,
        match=r"^cannot load backbone=resnet101 \(OSError: no route and a page of advice\);.*$",
    ):
        load_backbone("resnet101")
    with pytest.raises(UsageError, match="did you mean 'resnet50'"):
        load_backbone("ResNet-50")
