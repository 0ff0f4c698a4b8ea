"""il-clevr and il-gqa, on generated files in the published layouts and on the real samples."""

import json
import re
import shutil
from dataclasses import fields

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from cogbottle import load_model
from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.commands import main
from cogbottle.data.images.features import load_backbone
from cogbottle.il.datasets.clevr_gqa import CATEGORIES
from cogbottle.il.recipes.clevr_gqa import CLEVR_RECIPE as RECIPE
from cogbottle.il.recipes.clevr_gqa import ImageGroups
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe
from cogbottle.lab.training.settings import Settings, override

TRAIN, VAL = (f"questions/CLEVR_{split}_questions.json" for split in ("train", "val"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small(tiny, tmp_path):
    return [*tiny["il-clevr"][1:], f"cache={tmp_path / 'cache'}"]


@pytest.fixture
def run(small, out, capsys):
    """Run a recipe briefly, and give the status, the output and the errors."""

    def command(name, data, *words):
        where = ["--data", str(data)] if data else []
        status = main(["run", name, *where, "--out", str(out), "--arms", "il", *small, *words])
        return status, *capsys.readouterr()

    return command


def metrics(out):
    return read_record(out / "results.json")["runs"][0]["metrics"]


def predictions(out, split):
    return json.loads((out / f"il-seed0/predictions-{split}.json").read_bytes())["predictions"]


@pytest.mark.parametrize("name", ["il-clevr", "il-gqa"])
def test_every_setting_is_marked_as_published_or_ours(name):
    machine = {declared.name for declared in fields(Settings)}
    meanings = [
        d.metadata["help"] for d in fields(find_recipe(name).settings) if d.name not in machine
    ]
    assert [text for text in meanings if not re.search(r"\[(ours|published.*)\]$", text)] == []


@pytest.mark.parametrize(
    "name, lose, words, cause",
    [
        ("il-gqa", None, [], "holds no GQA files"),
        ("il-clevr", "questions", [], "holds no CLEVR files"),
        ("il-clevr", TRAIN, [], "has no training questions"),
        ("il-clevr", "images", [], "question 0: its image CLEVR_train_000000.png is missing"),
        ("il-clevr", "images/val/CLEVR_val_000002.png", [], "val_questions.json, question 12: its"),
        ("il-clevr", None, ["true_programs=7"], "there are 6 training questions"),
        ("il-clevr", None, ["closure=nowhere"], "folder 'nowhere' does not exist"),
        ("il-clevr", None, ["closure_split=test"], "such as or_mat_test.json"),
        ("il-clevr", None, ["modules=vectors"], "did you mean 'vector'"),
        ("il-clevr", None, ["backbone=resnet1001"], "did you mean 'resnet101'"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(run, clevr, tmp_path, name, lose, words, cause):
    if lose:
        (clevr / lose).rename(clevr / "lost")
    status, printed, errors = run(name, clevr, *words)
    assert (status, printed, len(errors.splitlines())) == (2, "", 1) and cause in errors, errors
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize("name", ["il-clevr", "il-gqa"])
def test_data_is_required(run, name):
    assert run(name, None)[2].startswith(f"cogbottle: {name} needs --data DIR")


def test_a_training_question_needs_its_answer(run, clevr, edited):
    with edited(clevr / TRAIN) as stored:
        del stored["questions"][5]["answer"]
    assert (
        "train_questions.json, question 5: training needs its answer" in run("il-clevr", clevr)[2]
    )


def test_transmission_holds_every_true_program_and_a_fresh_sample(small, clevr):
    trainer = RECIPE.trainer(override(RECIPE.settings, small), Run("il", data=clevr))
    known = set(trainer.il.known.nonzero()[:, 0].tolist())
    samples = [trainer.il.transmit_ids(generation).tolist() for generation in range(6)]
    assert all(len(set(rows)) == 2 + 3 and known < set(rows) for rows in samples)
    assert set().union(*samples) == set(range(6))


def test_each_question_is_shown_its_own_image(small, clevr, backbone):
    trainer = RECIPE.trainer(
        override(RECIPE.settings, [*small, "curriculum=0"]), Run("il", data=clevr)
    )
    paths = [clevr / "images/train" / e.image for e in trainer.corpus.splits["train"].examples]
    literal = load_backbone(backbone)(paths, torch.device("cpu"))
    rows = trainer.il.sample(trainer.il.known_examples, trainer.settings.true_share, 0)
    batch, _ = trainer.il.batch()
    shown = batch.images[batch.image_ids].float()
    torch.testing.assert_close(shown, literal[rows], rtol=2e-3, atol=1e-4)
    assert not torch.allclose(literal[0], literal[-1], rtol=2e-3, atol=1e-4)


def test_batches_that_are_read_ahead_are_those_of_their_steps(small, clevr):
    trainer = RECIPE.trainer(
        override(RECIPE.settings, [*small, "curriculum=0"]), Run("il", data=clevr)
    )
    for step in (0, 1, 2, 9, 10, 3):
        rows, batch = (
            trainer.il.sample(trainer.il.known_examples, 0.05, step),
            trainer.il.load_batch(step),
        )
        assert torch.equal(batch.answers, trainer.il.train.answers[rows])
        shown = batch.images[batch.image_ids].numpy()
        assert (shown == trainer.features[trainer.il.train.images[rows]]).all()
        assert list(trainer._pending) == [step + 1, step + 2]
    trainer.close()


@pytest.mark.parametrize("limit, cut", [(17, True), (18, False), (0, False)])
def test_scoring_part_of_a_split_is_noted(small, gqa, limit, cut):
    recipe = find_recipe("il-gqa")
    settings = override(recipe.settings, [*small, f"limit={limit}"])
    notes = " ".join(recipe.trainer(settings, Run("il", data=gqa)).notes)
    assert (
        ("only the first 17 questions of train, val, testdev" in notes) == cut == ("only" in notes)
    )


@pytest.fixture
def own_backbone(backbone, tmp_path):
    return shutil.copytree(backbone.removeprefix("local-dir:"), tmp_path / "net")


def change_weights(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, folder / "other")
    (folder / "other").replace(folder / "model.safetensors")


@pytest.mark.trains
def test_changed_training_inputs_are_refused_by_name(run, gqa, edited, own_backbone):
    def again():
        return run("il-gqa", gqa, f"backbone=local-dir:{own_backbone}")

    assert again()[0] == 0
    with edited(gqa / "train_balanced_questions.json"):
        pass  # written again, and no different
    assert again()[0] == 0
    change_weights(own_backbone)
    assert "other backbone weights:" in again()[2]
    shutil.copy(gqa / "images/traired.jpg", gqa / "images/traiblue.jpg")
    assert "other training images" in again()[2]
    with edited(gqa / "train_balanced_questions.json") as stored:
        stored["0100"]["answer"] = "no"
    assert "other training questions" in again()[2]


@pytest.mark.trains
def test_what_is_added_or_changed_later_is_scored(run, clevr, out, tmp_path, edited):
    assert run("il-clevr", clevr, "--out", str(tmp_path / "whole"))[0] == 0
    late = [clevr / "images/val", clevr / "questions/CLEVR_test_questions.json"]
    for path in late:
        path.rename(tmp_path / path.name)
    closure = (clevr.parent / "closure").rename(tmp_path / "elsewhere")
    assert run("il-clevr", clevr)[0] == 0 and "accuracy_iid" not in metrics(out)
    for path in late:
        (tmp_path / path.name).rename(path)
    status, _, said = run("il-clevr", clevr, f"closure={closure}")
    assert status == 0 and "already trained" in said
    assert metrics(out) == metrics(tmp_path / "whole")
    assert predictions(out, "test") == predictions(tmp_path / "whole", "test")
    with edited(clevr / VAL) as stored:
        for item in stored["questions"]:
            item["answer"] = "eleven"
    assert run("il-clevr", clevr, f"closure={closure}")[0] == 0
    assert metrics(out)["accuracy_iid"] == 0 < metrics(tmp_path / "whole")["accuracy_iid"]


@pytest.mark.trains
def test_a_loaded_model_prepares_images_with_its_own_backbone(
    run, small, clevr, out, own_backbone, monkeypatch
):
    assert run("il-clevr", clevr, f"backbone=local-dir:{own_backbone}")[0] == 0
    model, path = load_model(out), clevr / "images/train/CLEVR_train_000000.png"
    with pytest.raises(UsageError, match="local-dir:net .* set model.backbone"):
        model.preprocess(Image.open(path))
    model.backbone = f"local-dir:{own_backbone}"
    features = model.preprocess(Image.open(path).convert("RGBA"))
    cached = RECIPE.trainer(override(RECIPE.settings, small), Run("il", data=clevr)).features[0]
    torch.testing.assert_close(features, torch.tensor(cached).float(), rtol=2e-3, atol=1e-4)
    assert model.ask(["Is there a red thing?"], features[None])[0].answer
    change_weights(own_backbone)
    monkeypatch.chdir(own_backbone.parent)
    with pytest.raises(UsageError, match="local-dir:net is not this model's backbone"):
        load_model(out).preprocess(Image.open(path))


@pytest.mark.trains
def test_one_command_gives_the_table_for_both_kinds_of_module(run, clevr, out, tmp_path):
    arms = ["baseline", "il", "baseline-vector", "il-vector"]
    closure = (clevr.parent / "closure").rename(tmp_path / "elsewhere")
    status, printed, _ = run("il-clevr", clevr, "--arms", ",".join(arms), f"closure={closure}")
    rows = [line.split() for line in printed.splitlines()]
    assert (status, rows[0][1:]) == (0, arms)
    assert [row[0] for row in rows[5:12]] == list(CATEGORIES)
    assert all(0 <= float(cell) <= 1 for row in rows[3:13] for cell in row[-4:])
    kinds = [type(load_model(out, arm=arm).engine.library).__name__ for arm in arms]
    assert kinds == ["TensorLibrary"] * 2 + ["VectorLibrary"] * 2
    record = read_record(out / "results.json")
    assert ["imitation_loss" in each["history"][0] for each in record["runs"]] == [False, True] * 2
    found = metrics(out)
    mean = sum(found[f"accuracy_{category}"] for category in CATEGORIES) / 7
    assert found["accuracy_ood"] == pytest.approx(mean)
    assert "/" not in json.dumps([record["config"], record["provenance"]["command"]])


@pytest.mark.trains
def test_the_model_learns_to_look_and_loads_without_its_data(run, clevr, out, backbone):
    longer = ["generations=1", "interact_steps=150", "true_programs=6", "batch_size=16"]
    rates = ["engine_lr=0.003", "generator_lr=0.03", "channels=16", "hidden=64"]
    assert run("il-clevr", clevr, *longer, *rates)[0] == 0
    assert metrics(out)["accuracy_iid"] == 1.0  # two thirds is the most without the image
    truths = [item["answer"] for item in json.loads((clevr / VAL).read_bytes())["questions"]]
    assert [item["answer"] for item in predictions(out, "test")] == truths
    red = load_backbone(backbone)([clevr / "images/val/CLEVR_val_000000.png"], torch.device("cpu"))
    shutil.rmtree(clevr.parent)
    state = torch.get_rng_state()
    (prediction,) = load_model(out).ask(["  IS there a RED thing ?"], red)
    assert prediction == (("exist", "filter_color[red]", "scene"), "yes")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.trains
def test_unseen_words_answers_and_programs_only_count_as_wrong(run, clevr, out, edited):
    with edited(clevr / VAL) as stored:
        for item in stored["questions"]:
            item |= {"question": "Zebras, " * 40, "answer": "eleven"}
            item["program"][2:] = [{"function": "union", "inputs": [0, 1]}]
    assert run("il-clevr", clevr)[0] == 0
    assert (metrics(out)["accuracy_iid"], metrics(out)["program_accuracy_iid"]) == (0, 0)


@pytest.mark.trains
def test_what_is_absent_is_noted_and_not_scored(run, clevr, out):
    for folder in (clevr / "images/val", clevr / "images/test", clevr.parent / "closure"):
        shutil.rmtree(folder)
    status, _, said = run("il-clevr", clevr)
    assert status == 0 and "no images for val, test" in said and "CLOSURE is not" in said
    assert set(metrics(out)) == {"program_accuracy_iid", "program_accuracy_train", "accuracy_train"}
    assert {item["answer"] for item in predictions(out, "test")} == {None}


@pytest.mark.trains
def test_gqa_predicts_for_the_splits_without_answers(run, gqa, out):
    assert run("il-gqa", gqa, "limit=7")[0] == 0
    written = sorted(path.name for path in out.glob("*/predictions*"))
    assert written == ["predictions-submission.json", "predictions-test.json"]
    items = predictions(out, "submission")
    assert [item["id"] for item in items] == [f"0{number}" for number in range(100, 107)]
    assert all(item["answer"] in ("yes", "no") and "scene" in item["program"] for item in items)


@pytest.mark.trains
def test_a_run_resumes_with_another_cache_but_not_other_data(
    small, clevr, out, interrupted, edited
):
    def resume(stop, *changes):
        settings = override(RECIPE.settings, [*small, "checkpoint_seconds=0", *changes])
        run_recipe(interrupted(RECIPE, stop), settings, ["il"], data=clevr, out=out)

    for stop, changes in ((2, []), (4, [f"cache={out.parent / 'moved'}"])):
        with pytest.raises(KeyboardInterrupt):
            resume(stop, *changes)
    with edited(clevr / TRAIN) as stored:
        stored["questions"][0]["question"] = "Count the red things."
    with pytest.raises(UsageError, match="other training questions"):
        resume(0)


@pytest.mark.trains
@pytest.mark.parametrize("name, scored", [("clevr", 11), ("gqa", 2)])
def test_the_real_samples_run(run, real_data, out, name, scored):
    status, _, said = run(f"il-{name}", real_data(name), "limit=20")
    assert (status, len(metrics(out))) == (0, scored) and "note: " in said
    assert "accuracy_iid" not in metrics(out)


def test_batches_by_image_favour_no_question():
    image_of = torch.tensor([0, 1, 2, 1, 2, 2, 3, 2])
    groups, known, rng = ImageGroups(image_of), torch.arange(8) == 6, torch.Generator()
    allowed = torch.ones(10_000, dtype=torch.bool)
    rows = torch.stack([groups.sample(known, allowed, 100, 0.2, rng) for _ in range(200)])
    shares = rows.flatten().bincount() / rows.numel()
    torch.testing.assert_close(shares, 0.1 + 0.2 * known, rtol=0, atol=0.01)
    many = ImageGroups(torch.arange(10_000) // 10).sample(~allowed, allowed, 40, 0.2, rng)
    assert (many // 10).unique_consecutive(return_counts=True)[1].tolist() == [10] * 4


@pytest.mark.trains
def test_a_new_argument_is_counted_and_an_answer_takes_a_photograph(
    run, gqa, edited, out, backbone
):
    with edited(gqa / "testdev_balanced_questions.json") as questions:
        questions["0100"]["semantic"][0]["argument"] = "zebra (1)"
    status, *printed = run("il-gqa", gqa, "by_image=true")
    assert status == 0 and "1 programs of testdev have an operation or argument" in "".join(printed)
    model, image = load_model(out), Image.new("RGB", (50, 40), "red")
    model.backbone = backbone
    answer, program, outputs = model.answer("Is the zebra red?", image)
    features = model.preprocess(image)[None]
    assert [(program.prefix(), answer)] == model.ask(["Is the zebra red?"], features)
    assert outputs[program].shape == (4,)
