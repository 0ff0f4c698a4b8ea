import json

import pytest

from cogbottle.cli.commands import main

SCENES = "scenes/CLEVR_val_scenes.json"


@pytest.fixture
def check(capsys):
    """The status of `cogbottle data check --json`, and its findings or else its error."""

    def run(*words):
        status = main(["data", "check", "--json", *map(str, words)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else err

    return run


def brief(status, found):
    return status, found["kind"], found["examples"], found["checked"], found["agreement"]


def test_each_layout_is_recognised(check, clevr, gqa):
    closure = clevr.parent / "closure"
    assert brief(*check(clevr)) == (0, "clevr", 54, 36, 1.0)
    assert brief(*check(closure, "--scenes", clevr / SCENES)) == (0, "closure", 63, 63, 1.0)
    assert brief(*check(closure)) == (0, "closure", 63, 0, None)
    assert "--scenes" in check(closure)[1]["notes"][0]
    assert brief(*check(gqa)) == (0, "gqa", 90, 0, None)


def test_a_wrong_answer_lowers_the_agreement(check, clevr, edited):
    with edited(clevr / "questions/CLEVR_train_questions.json") as stored:
        stored["questions"][4]["answer"] = "7"
    status, found = check(clevr)
    assert (status, found["agreement"]) == (1, 35 / 36)
    assert found["problems"] == [
        "CLEVR_train_questions.json, question 4: the answer is '7', "
        "but the program gives '0' on its scene"
    ]


def test_too_few_scenes_lower_the_agreement(check, clevr, edited):
    with edited(clevr / SCENES) as stored:
        stored["scenes"].pop()
    status, found = check(clevr)
    assert (status, found["agreement"]) == (1, 30 / 36)
    assert "question 12: CLEVR_val_scenes.json has no scene for" in found["problems"][0]


def test_other_scenes_replace_only_those_of_their_split(check, clevr, tmp_path, edited):
    (tmp_path / "other.json").write_bytes((clevr / SCENES).read_bytes())
    with edited(tmp_path / "other.json") as stored:
        stored["scenes"][0]["objects"][0]["color"] = "cyan"
    assert check(clevr, "--scenes", tmp_path / "other.json")[1]["agreement"] == 34 / 36


def test_a_missing_image_and_a_broken_scenes_file_are_problems(check, clevr):
    (clevr / "images/test/CLEVR_test_000001.png").unlink()
    (clevr / SCENES).write_text("{")
    status, found = check(clevr)
    assert status == 1
    assert "question 6: its image CLEVR_test_000001.png is missing" in found["problems"][0]
    assert found["problems"][1].startswith("CLEVR_val_scenes.json is not valid JSON")


def test_a_misused_scenes_option_gets_one_line(check, clevr, gqa):
    for words, cause in [
        ((gqa, "--scenes", clevr / SCENES), "is for CLEVR and CLOSURE"),
        ((clevr, "--scenes", clevr / "scenes"), "needs a file"),
        ((clevr, "--scenes", gqa / "val_balanced_questions.json"), "no list of scenes"),
    ]:
        status, error = check(*words)
        assert (status, len(error.splitlines())) == (2, 1) and cause in error


def test_every_answer_of_the_real_samples_is_reproduced(check, real_data):
    clevr, closure = real_data("clevr"), real_data("closure")
    assert brief(*check(clevr)) == (0, "clevr", 1160, 1160, 1.0)
    assert brief(*check(closure, "--scenes", clevr / SCENES)) == (0, "closure", 602, 602, 1.0)
    assert brief(*check(real_data("gqa"))) == (0, "gqa", 2, 0, None)


def test_a_folder_of_no_known_kind_gets_the_list_of_kinds(check, tmp_path):
    status, error = check(tmp_path)
    assert status == 2 and "holds no data set" in error and "webdataset shards" in error
