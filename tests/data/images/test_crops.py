from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional

from cogbottle.data.images.loading import Crop, CroppedImages, random_box
from cogbottle.lab.errors import UsageError

sides = st.integers(1, 200)


def noise(width, height):
    shape = (height, width, 3)
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, shape, dtype=np.uint8))


@given(sides, sides, st.sampled_from(["bilinear", "bicubic"]))
def test_the_test_view_is_torchvisions(width, height, interpolation):
    image, mode = noise(width, height), functional.InterpolationMode(interpolation)
    expected = functional.center_crop(functional.resize(image, 32, mode), 28)
    assert Crop(28, interpolation=interpolation)(image).tobytes() == expected.tobytes()


@given(sides, sides, st.integers(0, 2**62))
def test_a_random_box_lies_inside_the_image(width, height, seed):
    left, top, w, h = random_box(width, height, 0.05, Random(seed))
    assert 0 <= left < left + w <= width and 0 <= top < top + h <= height


def test_training_views_span_the_published_range_and_half_are_mirrored():
    boxes = np.array([random_box(500, 500, 0.05, Random(seed)) for seed in range(1000)])
    area, shape = boxes[:, 2] * boxes[:, 3] / 500**2, boxes[:, 2] / boxes[:, 3]
    assert (area.min(), area.max()) == pytest.approx((0.05, 0.98), abs=0.02)
    assert (shape.min(), shape.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.02)
    ramp = Image.linear_gradient("L").rotate(90)
    views = [np.array(Crop(2)(ramp, seed)) for seed in range(200)]
    assert 80 < sum(view[0, 0] > view[0, 1] for view in views) < 120


def test_a_view_depends_on_its_seed_and_not_on_the_workers_or_the_order(tmp_path):
    paths = [tmp_path / f"{n}.png" for n in range(3)]
    for n, path in enumerate(paths[:2]):
        noise(30 + n, 20).save(path)
    indices, seeds = torch.tensor([0, 1, 0, 0]), torch.tensor([5, 5, 6, 5])
    alone = CroppedImages(paths, Crop(8), workers=1)(indices, seeds)
    assert alone[0].equal(alone[3]) and not alone[0].equal(alone[2])
    many = CroppedImages(paths, Crop(8), workers=4)
    many.prefetch(indices.flip(0), seeds.flip(0))
    assert many(indices, seeds).equal(alone) and not many.pending
    with pytest.raises(UsageError, match="2.png"):  # only now that it is asked for
        many(torch.tensor([2]))
