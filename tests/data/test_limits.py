"""At a limit a file is read. Beyond it, one line names the file and the limit."""

import io
import json
import struct
import tarfile
import zlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cogbottle.cli.checking import check_data
from cogbottle.data.captions.batches import Faults, PairOrder
from cogbottle.data.captions.pairs import find_pairs
from cogbottle.data.files import OverLimit, parse_json
from cogbottle.data.images.class_folders import read_class_folders
from cogbottle.data.images.features import Backbone, cached_features, read_image
from cogbottle.data.images.loading import open_header, open_image
from cogbottle.il.datasets.clevr_gqa import GQA, to_prefix

PIXELS = "has more pixels than the limit of 178,956,970"


def claiming(width, height):
    """A PNG's header without its pixels: a reader that began to decode would call it damaged."""
    chunks = b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0), b"IDAT"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


HUGE = claiming(20_000, 20_000)


@pytest.mark.parametrize("read", [open_image, read_image])
@pytest.mark.parametrize("pillows_own", [Image.MAX_IMAGE_PIXELS, None])
def test_an_image_is_refused_from_its_header(tmp_path, monkeypatch, read, pillows_own):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_own)
    for content, cause in (HUGE, PIXELS), (claiming(1001, 1), "is 1,001 x 1 .* limit of 1 to 1000"):
        (tmp_path / "a.png").write_bytes(content)
        with pytest.raises(OverLimit, match=f"a.png {cause}$"):
            read(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(13_377, 13_377), (1, 1000)])
def test_an_image_just_within_the_limits_is_let_through(size):
    with open_header(claiming(*size)) as image:
        assert image.size == size


def test_each_check_names_a_huge_image(clevr, gqa, imagenet, tmp_path):
    listed = tmp_path / "listed"
    listed.mkdir()
    (listed / "train.csv").write_text("filepath,title\na.png,a")
    for image, folder in {
        "images/val/CLEVR_val_000001.png": clevr,
        "images/val_red.jpg": gqa,
        "sketch/n01443537/sketch_0.JPEG": imagenet,
        "a.png": listed,
    }.items():
        (folder / image).write_bytes(HUGE)
        (problem,) = check_data(folder)["problems"]
        assert (folder / image).name in problem and problem.endswith(PIXELS)


def test_no_feature_is_extracted_before_a_huge_image_is_refused(tmp_path):
    class Patches(torch.nn.Conv2d):
        def forward(self, pixels):
            return [super().forward(pixels)]

    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(HUGE)
    backbone = Backbone(Patches(3, 1, 16, stride=16), [0.5] * 3, [0.5] * 3)
    images = [tmp_path / "a.png"] * 40 + [tmp_path / "b.png"]
    with pytest.raises(OverLimit, match="b.png"):
        cached_features(images, backbone, torch.device("cpu"), tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_a_shards_pairs_beyond_a_limit_are_skipped_and_counted(shards):
    folder = shards(sizes=[6], stats=False)
    extra = {"huge.png": HUGE, "huge.txt": b"a", "deep.png": b"", "deep.json": b"[" * 100_000}
    with tarfile.open(folder / "00000.tar", "a") as tar:
        for name, content in extra.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    order, faults = PairOrder(find_pairs(folder), 8, 1, seed=0), Faults()
    assert {order.read(0, row, faults)[1] for row in range(8)} == set("012345")
    assert sorted(faults.reasons) == sorted(check_data(folder)["problems"])
    assert sorted(faults.reasons) == [
        "deep.json in 00000.tar is nested deeper than the limit of 100 levels",
        f"the image huge in 00000.tar {PIXELS}",
    ]


@given(st.text('[]{}"\\é,'), st.integers(98, 103), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_json_is_measured_by_its_levels_whatever_its_strings_hold(text, levels, encoding):
    value = text
    for level in range(levels):
        value = [text, value, ""] if level % 2 else {text: value}
    content = json.dumps(value, ensure_ascii=False).encode(encoding)
    if levels <= 100:
        assert parse_json("a.json", content) == value
    else:
        with pytest.raises(OverLimit, match="a.json is nested deeper than the limit of 100"):
            parse_json("a.json", content)


def as_clevr(inputs):
    names = "scene", "unique", "union"
    return [{"function": names[len(each)], "inputs": each} for each in inputs]


def as_gqa(inputs):
    return [{"operation": "and", "dependencies": each} for each in inputs]


def chain(steps):
    return [[], *([n] for n in range(steps - 1))]


def test_a_program_may_be_nested_up_to_the_limit():
    assert len(to_prefix(as_clevr(chain(100)))) == 100
    assert len(to_prefix(as_gqa(chain(99)), GQA)) == 100  # with the `scene` beneath it
    assert len(to_prefix(as_clevr([[], *([n, n] for n in range(8))]))) == 511  # long, but shallow


@pytest.mark.parametrize(
    "inputs, cause",
    [
        (chain(101), "deep; the limit is 100"),
        ([[]] * 1001, "more than 1000 steps, which is the limit"),
        ([[], *([n, n] for n in range(90))], "more than 1000 tokens, which is the limit"),
    ],
)
def test_a_program_beyond_a_limit_is_named(clevr, gqa, edited, inputs, cause):
    closure = clevr.parent / "closure"
    for folder, file in (clevr, "questions/CLEVR_val_questions.json"), (closure, "or_mat_val.json"):
        with edited(folder / file) as stored:
            stored["questions"][3]["program"] = as_clevr(inputs)
        (problem,) = check_data(folder)["problems"]
        assert problem.startswith(f"{(folder / file).name}, question 3: ") and cause in problem
    with edited(gqa / "val_balanced_questions.json") as stored:
        stored["0107"]["semantic"] = as_gqa(inputs)
    (problem,) = check_data(gqa)["problems"]
    assert problem.startswith("val_balanced_questions.json, question 0107: ") and cause in problem


def test_a_step_with_very_many_inputs_is_measured_before_it_is_spelt():
    with pytest.raises(OverLimit, match="1000 tokens"):
        to_prefix(as_gqa([[], *([n, n] for n in range(8)), [8] * 100_000]), GQA)


def test_endless_text_is_named(gqa, edited, tmp_path):
    with edited(gqa / "val_balanced_questions.json") as stored:
        stored["0100"]["question"] = "a " * 501
        stored["0101"]["semantic"][0]["argument"] = "not(" * 100_000
    (tmp_path / "train.query").write_text("(is red " + "(above " * 10_000)
    for name in ("query_str.txt", "output"):
        (tmp_path / f"train.{name}").write_text("a" * 1001)
    problems = check_data(gqa)["problems"] + check_data(tmp_path)["problems"]
    assert [problem.endswith("characters; the limit is 1000") for problem in problems] == [True] * 5


def test_folders_within_a_class_are_limited(tmp_path):
    tmp_path.joinpath("cat", *"a" * 101).mkdir(parents=True)
    with pytest.raises(OverLimit, match="cat are nested deeper than the limit of 100"):
        read_class_folders(tmp_path)
