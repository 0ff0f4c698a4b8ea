from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from cogbottle import load_model
from cogbottle.data.files import read_lines
from cogbottle.il.datasets.shapes_syget import (
    check_shapes,
    load_shapes,
    read_scenes,
    shapes_splits,
    training_notes,
)
from cogbottle.il.programs import WORDS, decode, execute
from cogbottle.il.shapes import COLOURS, OOD_TEMPLATES, SHAPES, TRAIN_TEMPLATES, question_text
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.digests import one_command
from cogbottle.lab.training.runs import run_recipe


def contents(folder):
    return {name: vars(split) for name, split in load_shapes(folder).items()}


def set_line(path, number, text):
    lines = path.read_text().split("\n")
    lines[number - 1] = text
    path.write_text("\n".join(lines))


def test_a_clean_folder(folder):
    assert check_shapes(folder) == {
        "kind": "shapes-syget",
        "examples": 36,
        "splits": dict.fromkeys(("train", "val_iid", "val_ood"), {"examples": 12, "images": 12}),
        "splits_without_images": [],
        "checked": 36,
        "agreement": 1.0,
        "problems": [],
        "notes": [],
    }
    train = load_shapes(folder)["train"]
    assert decode(train.questions[1], WORDS) == "is a red shape left of a green shape".split()
    assert decode(train.programs[1]) == "and red scene left_of green scene".split()
    assert train.question_ids.tolist() == [0, 1, 2] * 4


def test_which_folders_are_recognised(folder):
    inner = folder / "repository/shapes_syget"
    inner.mkdir(parents=True)
    assert shapes_splits(folder) and not shapes_splits(inner.parent)
    with pytest.raises(UsageError, match="holds no SHAPES-SyGeT files"):
        check_shapes(inner)
    (folder / "train.query").rename(inner / "train.query")
    assert shapes_splits(inner.parent)


@pytest.mark.parametrize(
    "retype",
    [
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="crlf"),
        pytest.param(lambda text: "\ufeff" + text, id="bom"),
        pytest.param(lambda text: text + "\n\n", id="blank last line"),
        pytest.param(str.upper, id="capitals"),
        pytest.param(lambda text: text.replace(" ", "  ").replace("\n", " \n\t"), id="spaces"),
        pytest.param(lambda text: text.replace("shape\n", "shape?\n"), id="question marks"),
    ],
)
def test_untidy_files_read_like_clean_ones(folder, retype):
    findings, clean = check_shapes(folder), contents(folder)
    for path in folder.iterdir():
        if path.suffix != ".npy":
            path.write_bytes(retype(path.read_text()).encode())
    assert check_shapes(folder) == findings
    torch.testing.assert_close(contents(folder), clean)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("train.query", "(is red (left_of green)", "does not parse"),
        ("train.query", "(is red left_of green)", "does not parse"),
        ("train.query", "", "does not parse"),
        ("val_ood.query", "(is red (leftof green))", "did you mean 'left_of'"),
        ("train.query_str.txt", "is a red shape left of a purple shape", "unknown word 'purple'"),
        ("train.query_str.txt", "is a green shape left of a red shape", "has the query for"),
        ("val_iid.output", "maybe", "neither true nor false"),
    ],
)
def test_a_bad_line_is_named(folder, file, text, cause):
    set_line(folder / file, 5, text)
    (problem,) = check_shapes(folder)["problems"]
    assert problem.startswith(f"{file}, line 5: ") and cause in problem
    with pytest.raises(UsageError, match=f"{file}, line 5"):
        training_notes(folder)


def test_a_wrong_answer_lowers_the_agreement(folder):
    path = folder / "train.output"
    set_line(path, 1, "false" if path.read_text().startswith("true") else "true")
    findings = check_shapes(folder)
    assert findings["agreement"] == 35 / 36
    assert findings["problems"][0].startswith("train.output, line 1: the answer is")


def test_a_file_that_is_wrong_throughout_does_not_flood_the_report(folder):
    (folder / "train.output").write_text("1\n" * 12)
    assert check_shapes(folder)["problems"][5:] == ["train.output has 7 more like these"]


def test_unequal_lengths_are_named(folder):
    set_line(folder / "train.output", 12, "")
    findings = check_shapes(folder)
    assert "train.query has 12, train.output has 11" in findings["problems"][0]
    assert findings["checked"] == 24
    with pytest.raises(UsageError, match="train.output has 11"):
        load_shapes(folder)


def test_missing_files_and_splits_are_named(folder):
    (folder / "val_ood.query").unlink()
    assert "cannot read val_ood.query" in check_shapes(folder)["problems"][0]
    for path in folder.glob("val_ood.*"):
        path.unlink()
    with pytest.raises(UsageError, match="there is no val_ood split"):
        training_notes(folder)


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("the reader unpickled a file",)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([Unpickled()]), "not a .npy array of numbers"),
        (np.zeros((12, 30, 30, 3)), "float64"),
        (np.zeros((12, 3, 30, 30), np.uint8), "(12, 3, 30, 30)"),
        (np.zeros((11, 30, 30, 3), np.uint8), "train.input.npy has 11"),
    ],
)
def test_unusable_images_are_named(folder, array, cause):
    np.save(folder / "train.input.npy", array)
    (problem,) = check_shapes(folder)["problems"]
    assert "train.input.npy" in problem and cause in problem


def test_a_split_without_images_gets_scenes_and_answers_that_fit(folder):
    (folder / "train.input.npy").unlink()
    (folder / "train.output").write_text("true\n" * 12)
    assert check_shapes(folder)["splits_without_images"] == ["train"]
    (note,) = training_notes(folder)
    assert note.startswith("train has no images") and "generated scenes" in note
    train = load_shapes(folder)["train"]
    pairs = zip(train.programs[train.question_ids], read_scenes(train.images), strict=True)
    assert [int(execute(decode(p), scene[None])) for p, scene in pairs] == train.answers.tolist()


def test_the_executor_reproduces_every_real_label(real_data):
    findings = check_shapes(real_data("shapes_syget"))
    assert (findings["agreement"], findings["checked"], findings["problems"]) == (1.0, 1080, [])
    assert findings["examples"] == 7560 + 1080 + 6976
    assert findings["splits_without_images"] == ["train", "val_ood"]


def test_generated_questions_have_the_real_templates_and_wording(real_data):
    splits = load_shapes(real_data("shapes_syget"))
    kinds = dict.fromkeys(COLOURS, "C") | dict.fromkeys(SHAPES, "S")
    for name, templates in {"train": TRAIN_TEMPLATES, "val_ood": OOD_TEMPLATES}.items():
        programs = map(decode, splits[name].programs)
        questions = [tuple(t for t in program if t not in ("and", "scene")) for program in programs]
        assert Counter("".join(kinds.get(t, "T") for t in q) for q in questions) == templates
        real = [" ".join(decode(row, WORDS)) for row in splits[name].questions]
        assert list(map(question_text, questions)) == real


def test_training_reads_the_files_once_and_again_when_they_change(folder, monkeypatch):
    reads = []
    monkeypatch.setattr(
        "cogbottle.il.datasets.shapes_syget.read_lines", lambda p: reads.append(p) or read_lines(p)
    )
    with one_command():
        load_shapes(folder), load_shapes(folder)
    assert len(reads) == len(set(reads)) == 9
    (folder / "train.output").write_text("maybe\n")
    with pytest.raises(UsageError, match="train.output, line 1"):
        load_shapes(folder)


@pytest.mark.trains
@pytest.mark.parametrize("arm", ["il", "film"])
def test_a_run_knows_its_files(folder, small, tmp_path_factory, arm):
    recipe, settings, _ = small("il-shapes", "true_programs=2", "batch_size=4")
    out = tmp_path_factory.mktemp("run")

    def run():
        return run_recipe(recipe, settings, [arm], data=folder, out=out)

    images = (folder / "val_ood.input.npy").rename(out / "images.npy")
    before = run()["inputs"]["scored"]
    images.rename(folder / "val_ood.input.npy")
    after, fresh = run(), run_recipe(recipe, settings, [arm], data=folder)
    assert after["inputs"]["scored"] != before and after["provenance"]["notes"] == []
    assert after["runs"][0]["metrics"] == fresh["runs"][0]["metrics"]

    model, split = load_model(out), load_shapes(folder)["train"]
    scene = Image.fromarray(split.images[0].numpy()).resize((90, 90), Image.Resampling.NEAREST)
    pixels, words = model.preprocess(scene.convert("RGBA")), model.tokenize(["Is a circle red?"])
    assert torch.equal(pixels, split.images[0]) and torch.equal(words, split.questions[:1])
    assert model(words, pixels[None]).shape == (1, 2)

    np.save(folder / "train.input.npy", np.load(folder / "train.input.npy") | 1)
    with pytest.raises(UsageError, match="other training images:"):
        run()
