"""Each script against a local server that holds tiny archives of the published shape."""

import hashlib
import io
import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from cogbottle.cli.checking import check_data
from cogbottle.data.captions.coco import CATEGORIES
from cogbottle.data.captions.pairs import find_pairs
from cogbottle.data.downloads.get import SOURCES
from cogbottle.data.images.imagenet import read_imagenet
from cogbottle.sparo.benchmarks.folders import find_benchmarks

VAL, KIT = "ILSVRC2012_img_val.tar", "ILSVRC2012_devkit_t12.tar.gz"


@pytest.fixture
def fetch(root, site, tmp_path, monkeypatch):
    """Run a script, with the sizes and checksums of the site's files as the published ones."""
    monkeypatch.chdir(tmp_path)

    def ours(file):
        if not (file and file.checksum and (content := site.files.get(file.name))):
            return file
        kind = file.checksum.partition(":")[0]
        checksum = f"{kind}:{hashlib.new(kind, content).hexdigest()}"
        return replace(file, size=file.size and len(content), checksum=checksum)

    def run(name, folder, *words):
        parts = [replace(p, file=ours(p.file), devkit=ours(p.devkit)) for p in SOURCES[name].parts]
        monkeypatch.setitem(SOURCES, name, replace(SOURCES[name], parts=parts))
        monkeypatch.setattr(sys, "argv", [name, *words, folder])
        script = root / "data_scripts" / f"{name.replace('-', '_')}.py"
        with pytest.raises(SystemExit, match="^0$"):
            runpy.run_path(str(script), run_name="__main__")
        assert not list((tmp_path / folder).glob(".*"))
        found = check_data(tmp_path / folder)
        assert found["problems"] == []
        return found["kind"], found["examples"]

    return run


def test_every_set_has_a_script(root):
    scripts = {path.stem.replace("_", "-"): path for path in root.glob("data_scripts/*.py")}
    assert scripts.keys() == SOURCES.keys()
    for name, path in scripts.items():
        assert f'"get", "{name}", ' in path.read_text("utf-8")


def test_the_md5_sums_are_torchvisions():
    from torchvision.datasets import CIFAR10
    from torchvision.datasets.imagenet import ARCHIVE_META

    files = [f for name in ("cifar10", "imagenet") for p in SOURCES[name].parts for f in p.files()]
    theirs = {(CIFAR10.filename, CIFAR10.tgz_md5), *ARCHIVE_META.values()}
    assert {(file.name, file.checksum.removeprefix("md5:")) for file in files} == theirs


def test_clevr(site, packed, tree, fetch, clevr, tmp_path):
    site.files["CLEVR_v1.0.zip"] = packed("zip", tree(clevr, "CLEVR_v1.0/"))
    assert fetch("clevr", "my données") == ("clevr", 54)
    assert tree(tmp_path / "my données") == tree(clevr)


@pytest.mark.parametrize("top", ["closure/", ""])
def test_closure(site, packed, tree, fetch, clevr, tmp_path, top):
    site.files["closure.zip"] = packed("zip", tree(clevr.parent / "closure", top))
    assert fetch("closure", "got") == fetch("closure", "got") == ("closure", 63)
    assert tree(tmp_path / "got") == tree(clevr.parent / "closure") and len(site.asked) == 1


def test_gqa(site, packed, tree, fetch, gqa, tmp_path):
    images = tree((gqa / "images").rename(gqa.parent / "images"), "images/")
    site.files |= {
        "questions1.2.zip": packed("zip", tree(gqa)),
        "images.zip": packed("zip", images),
    }
    assert fetch("gqa", "got") == ("gqa", 90)
    assert tree(tmp_path / "got") == images | tree(gqa, "questions/")


def test_shapes_syget(site, packed, tree, fetch, tmp_path):
    commit = SOURCES["shapes-syget"].parts[0].file.url.rpartition("/")[2]
    top = f"SHAPES-SyGeT-{commit.removesuffix('.zip')}"
    lines = {
        "query_str.txt": b"is a red shape green",
        "query": b"(is red green)",
        "output": b"false",
    }
    files = {f"{s}.{end}": lines[end] for s in ("train", "val_iid", "val_ood") for end in lines}
    inside = {f"{top}/shapes_syget/{name}": content for name, content in files.items()}
    site.files[commit] = packed("zip", {f"{top}/README.md": b""} | inside)
    assert fetch("shapes-syget", "got") == ("shapes-syget", 3)
    assert tree(tmp_path / "got") == files


def test_cifar10(site, packed, tree, fetch, cifar, tmp_path):
    site.files["cifar-10-python.tar.gz"] = packed("tar:gz", tree(cifar))
    assert fetch("cifar10", "got") == ("cifar10", 48)
    assert tree(tmp_path / "got") == tree(cifar)


@pytest.fixture
def photo(imagenet):
    return next(imagenet.glob("val/*/*")).read_bytes()


@pytest.fixture
def ilsvrc(site, packed, tree, imagenet, tmp_path):
    """The three files of ILSVRC 2012, in `tmp_path`. The kit does not number classes in order."""
    ids = ["n09193705", "n01443537", "n01614925", "n00001740"]
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "children")]
    rows = [[(n, name, "words", "gloss", 3 * (n == 4))] for n, name in enumerate(ids, 1)]
    savemat(table := io.BytesIO(), {"synsets": np.array(rows, fields)})
    kit = {"meta.mat": table.getvalue(), "ILSVRC2012_validation_ground_truth.txt": b"3\n1\n2\n"}
    classes = {f"{path.name}.tar": packed("tar", tree(path)) for path in imagenet.glob("train/*")}
    site.files |= {
        "ILSVRC2012_img_train.tar": packed("tar", classes),
        VAL: packed("tar", {path.name: path.read_bytes() for path in imagenet.glob("val/*/*")}),
        KIT: packed("tar:gz", {f"ILSVRC2012_devkit_t12/data/{k}": v for k, v in kit.items()}),
    }
    for name, content in site.files.items():
        (tmp_path / name).write_bytes(content)


def test_imagenet_and_its_shifted_sets(
    site, packed, tree, fetch, imagenet, ilsvrc, photo, tmp_path
):
    assert fetch("imagenet", "got", "--from", VAL, "--from", KIT) == ("imagenet", 3)
    assert fetch("imagenet", "got", "--from", ".") == ("imagenet", 9) and not site.asked
    everything = tree(imagenet) | {"imagenet-a/n01498041/0.1_cello _ cello_0.9.jpg": photo}
    everything |= {"imagenet-a/README.txt": b"", "imagenet-r/README.txt": b""}
    for name, file, kind, top in (
        ("v2", "imagenetv2-matched-frequency.tar.gz", "tar", "imagenetv2-"),
        ("sketch", "ImageNet-Sketch.zip", "zip", "sketch/"),
        ("a", "imagenet-a.tar", "tar", "imagenet-a/"),
        ("r", "imagenet-r.tar", "tar", "imagenet-r/"),
    ):
        site.files[file] = packed(kind, {k: v for k, v in everything.items() if k.startswith(top)})
        assert fetch(f"imagenet-{name}", "got")[0] == "imagenet"
    assert tree(tmp_path / "got") == everything
    assert read_imagenet(tmp_path / "got").keys() == {"train", "v1", "real", "v2", "r", "sketch"}
    assert find_benchmarks(tmp_path / "got").imagenet.keys() == {"v1", "v2", "r", "sketch", "a"}


def test_imagenets_faults(get, packed, ilsvrc, tmp_path):
    def fault(name, content):
        (tmp_path / name).write_bytes(content)
        status, line = get("imagenet got --no-checksum --from .")
        assert status == 2 and not (tmp_path / "got/train").exists()
        return line

    assert f"val/ also needs {KIT}" in get(f"imagenet got --from {VAL}")[1]
    assert "md5 checksum" in get("imagenet got --from .")[1]
    train, inner = "ILSVRC2012_img_train.tar", packed("tar", {"a.JPEG": b"a", "../b.JPEG": b"b"})
    assert "would land outside" in fault(train, packed("tar", {"n01443537.tar": inner}))
    assert "n01443537.tar in" in fault(train, packed("tar", {"n01443537.tar": inner[:1024]}))
    assert "no tar for each class" in fault(train, inner[:1024] + bytes(1024))
    shutil.rmtree(tmp_path / "got")
    assert "has 3 labels" in fault(VAL, packed("tar", {"ILSVRC2012_val_00000004.JPEG": b""}))
    assert "holds no images such as" in fault(VAL, packed("tar", {"cat.JPEG": b""}))
    assert "lacks a readable meta.mat" in fault(KIT, packed("tar:gz", {"meta.mat": b"?"}))


@pytest.mark.skipif(not shutil.which("zip"), reason="needs the program zip")
def test_objectnet(site, get, fetch, photo, tmp_path):
    for name, content in {
        "images/banana/0.png": photo,
        "mappings/folder_to_objectnet_label.json": b'{"banana": "Banana"}',
        "mappings/objectnet_to_imagenet_1k.json": b'{"Banana": "banana"}',
    }.items():
        (path := tmp_path / "objectnet-1.0" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    subprocess.run(["zip", "-qr", "-P", "word", "o.zip", "objectnet-1.0"], check=True)
    site.files["objectnet-1.0.zip"] = (tmp_path / "o.zip").read_bytes()
    assert "--password is wrong" in get("objectnet got --password wrong")[1]
    assert fetch("objectnet", "got", "--password", "word") == ("imagenet", 1)
    assert len(site.asked) == 1
    assert find_benchmarks(tmp_path / "got").imagenet["objectnet"].labels.tolist() == [954]


@pytest.fixture
def coco(site, packed, photo):
    annotations = {"annotations/instances_val2017.json": b"{}"}
    for split, numbers in {"val2017": (1, 2), "train2017": (3, 4, 5)}.items():
        images = [{"id": n, "file_name": f"{n:012}.jpg"} for n in numbers]
        told = [{"image_id": n, "caption": "a thing"} for n in numbers]
        content = json.dumps({"images": images, "annotations": told})
        annotations[f"annotations/captions_{split}.json"] = content.encode()
        files = {f"{split}/{image['file_name']}": photo for image in images}
        site.files[f"{split}.zip"] = packed("zip", files)
    site.files["annotations_trainval2017.zip"] = packed("zip", annotations)
    item = {"filename": f"{1:012}.jpg", "caption": "a thing", "negative_caption": "nothing"}
    site.files |= {f"{name}.json": json.dumps({"0": item}).encode() for name in CATEGORIES}


def test_coco(site, fetch, coco, tmp_path):
    assert fetch("coco", "whole") == ("coco", 5) and len(site.asked) == 3
    assert fetch("coco-val", "got") == ("coco", 2)
    assert fetch("coco", "got") == ("coco", 5) and len(site.asked) == 3 + 2 + 2
    assert len(find_pairs(tmp_path / "got")) == 3


def test_sugarcrepe_borrows_cocos_images_if_it_can(site, fetch, coco, tmp_path):
    assert fetch("sugarcrepe", "alone/sugar_crepe") == ("sugarcrepe", 7)
    fetch("coco-val", "got/coco")
    site.asked.clear()
    assert fetch("sugarcrepe", "got/sugar_crepe") == ("sugarcrepe", 7) and len(site.asked) == 7
    found = find_benchmarks(tmp_path / "got")
    assert (len(found.coco), len(found.sugarcrepe.items)) == (2, 7)
