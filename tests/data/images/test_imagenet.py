import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

from cogbottle.cli.commands import main
from cogbottle.data.images.imagenet import imagenet_notes, read_imagenet
from cogbottle.lab.errors import UsageError

V2 = "imagenetv2-matched-frequency-format-val"


def answering(*choices):
    """Logits that prefer each image's labels in the order given."""
    logits = torch.zeros(len(choices), 1000)
    for row, labels in enumerate(choices):
        logits[row, labels] = torch.arange(len(labels), 0, -1.0)
    return logits, torch.arange(len(choices))


def summary(folder):
    sets = read_imagenet(folder).items()
    return {key: {p.name: int(s.labels[i]) for i, p in enumerate(s.paths)} for key, s in sets}


def move(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


@pytest.fixture
def check(capsys):
    def run(path):
        return main(["data", "check", "--json", str(path)]), json.loads(capsys.readouterr().out)

    return run


def test_labels_come_from_names_and_not_from_positions(imagenet):
    labels = {key: images.labels.tolist() for key, images in read_imagenet(imagenet).items()}
    assert labels["train"] == [1, 1, 22, 22, 970, 970]
    assert labels["v1"] == labels["sketch"] == [1, 22, 970]
    assert labels["v2"] == [1, 100, 22]
    assert labels["r"] == [1, 22]


def test_real_goes_by_the_files_number_and_leaves_out_images_without_a_label(imagenet):
    # The published lists begin [], [970, 795], [230, 231]; our folders hold numbers 3, 1 and 2.
    real = read_imagenet(imagenet)["real"]
    assert [path.stem[-1] for path in real.paths] == ["3", "2"]
    assert real.is_correct(*answering([231], [795])).tolist() == [True, True]
    assert real.is_correct(*answering([1], [999])).tolist() == [False, False]
    assert real.subset(torch.tensor([1])).is_correct(*answering([795]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_real_json_of_ones_own_is_preferred(imagenet, encoding):
    (imagenet / "real.json").write_text("[[5], [], [6, 7, 8]]", encoding)
    real = read_imagenet(imagenet)["real"]
    assert (
        real.is_correct(*answering([8], [5])).all()
        and not real.is_correct(*answering([5], [999])).any()
    )


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[[1], [2]]", "2 entries, and none for ILSVRC2012_val_00000003"),
        ("[[1], [2], [1000]]", "labels from 0 to 999"),
        ("[1, 2, 3]", "labels from 0 to 999"),
        ("[[1]", "not valid JSON"),
    ],
)
def test_a_faulty_real_json_is_named(imagenet, text, cause):
    (imagenet / "real.json").write_text(text)
    with pytest.raises(UsageError, match=f"real.json .*{cause}"):
        read_imagenet(imagenet)


def test_r_is_answered_among_all_its_200_classes_even_if_some_folders_are_absent(imagenet):
    r = read_imagenet(imagenet)["r"]
    logits = answering([0, 1], [2, 22])  # 0 is not one of R's classes, but 2 is
    assert len(r.allowed_classes) == 200 and r.is_correct(*logits).tolist() == [True, False]
    assert not replace(r, allowed_classes=None).is_correct(*logits).any()


@pytest.mark.parametrize(
    "moves",
    [
        {"train": "ILSVRC/Data/CLS-LOC/train", "val": "ILSVRC/Data/CLS-LOC/val"},
        {"train": "ImageNet/ILSVRC2012_img_train", "val": "ImageNet/Validation"},
        {V2: f"ImageNetV2/{V2}", "sketch": "ImageNet-Sketch/sketch", "imagenet-r": "ImageNet_R"},
        {"train/n01443537": "train/n01443537 goldfish"},
    ],
)
def test_the_usual_arrangements_read_alike(imagenet, moves):
    before = summary(imagenet)
    for source, target in moves.items():
        move(imagenet / source, imagenet / target)
    assert summary(imagenet) == before


def test_loose_validation_images_need_kaggles_table(imagenet):
    before, rows = summary(imagenet), ["ImageId,PredictionString"]
    for path in list(imagenet.glob("val/*/*")):
        rows.append(f"{path.stem},{path.parent.name} 1 2 3 4 {path.parent.name} 5 6 7 8 ")
        move(path, imagenet / "val" / path.name)
    with pytest.raises(UsageError, match="have no labels.*LOC_val_solution.csv"):
        read_imagenet(imagenet)
    (imagenet / "LOC_val_solution.csv").write_text("\r\n".join(rows[:-1]), "utf-8-sig")
    with pytest.raises(UsageError, match=f"no WordNet id of ImageNet for {path.name}"):
        read_imagenet(imagenet)
    (imagenet / "LOC_val_solution.csv").write_text("\r\n".join(rows), "utf-8-sig")
    assert summary(imagenet) == before


@pytest.mark.parametrize(
    "source, target, cause",
    [
        ("train/n01443537", "train/n00000001", "n00000001 is not one of ImageNet's"),
        ("val/n01443537", "val/1", "named by a WordNet id"),
        (f"{V2}/1", f"{V2}/1000", "named by a number from 0 to 999"),
        ("imagenet-r/n01443537", "imagenet-r/n01440764", "n01440764 is not one of R's"),
    ],
)
def test_a_folder_of_no_known_class_is_named(imagenet, check, source, target, cause):
    move(imagenet / source, imagenet / target)
    with pytest.raises(UsageError, match=cause):
        read_imagenet(imagenet)
    status, found = check(imagenet)
    assert status == 1 and cause in found["problems"][0] and "sketch" in found["splits"]


def test_absent_and_partial_sets_are_told_apart(imagenet):
    shutil.rmtree(imagenet / "sketch")
    for path in list(imagenet.glob("val/*/*")):
        path.rename(path.with_stem("renamed"))
    notes = imagenet_notes(read_imagenet(imagenet))
    assert [note.split()[0] for note in notes if "is absent" in note] == ["ReaL", "Sketch"]
    assert "V1 has 3 images, where the release has 50,000" in notes


def test_data_check_knows_the_whole_and_each_part(imagenet, check):
    status, found = check(imagenet)
    assert (status, found["kind"], found["examples"]) == (0, "imagenet", 17)
    assert found["splits"]["train"] == {"examples": 6, "classes": 3}
    for name, sets in {"val": ["v1", "real"], V2: ["v2"], "imagenet-r": ["r"]}.items():
        assert list(check(imagenet / name)[1]["splits"]) == sets
    (imagenet / "sketch/n01443537/sketch_0.JPEG").write_bytes(b"<html>")
    status, found = check(imagenet)
    assert status == 1 and "sketch_0.JPEG is damaged" in found["problems"][0]


def test_other_class_folders_are_not_taken_for_imagenet(tmp_path, check):
    for name in ("train/0", "train/1", "val/1", "test/2"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / name / "a.png")
    status, found = check(tmp_path)
    assert (status, found["kind"], found["examples"]) == (1, "class-folders", 3)
    assert "unknown class '2'" in found["problems"][0] and "val lacks 1" in found["notes"][0]
    assert check(tmp_path / "train")[0] == 0


def test_the_real_sample(real_data, check):
    status, found = check(real_data("imagenet_sample"))
    assert (status, found["kind"], found["examples"]) == (0, "imagenet", 47)
