import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il.datasets import clevr_gqa
from cogbottle.il.datasets.clevr_gqa import (
    CLEVR,
    GQA,
    clevr_folder,
    closure_near,
    gqa_arity,
    read_clevr,
    read_gqa,
    read_questions,
    to_prefix,
)
from cogbottle.il.engine import depths
from cogbottle.il.networks.words import split_words

VAL = "questions/CLEVR_val_questions.json"


def test_the_published_layout_is_read(clevr):
    splits = read_clevr(clevr)
    assert {name: (len(s.examples), len(s.images), s.problems) for name, s in splits.items()} == {
        name: (18, 3, []) for name in ("train", "val", "test")
    }
    words, image, program, answer, *_ = splits["val"].examples[1]
    assert (" ".join(words), image, answer) == (
        "is there a red thing",
        "CLEVR_val_000000.png",
        "yes",
    )
    assert program == ("exist", "filter_color[red]", "scene")
    assert {(e.program, e.answer) for e in splits["test"].examples} == {(None, None)}


def test_the_generators_dialect_reads_like_the_release(clevr, edited):
    release = read_clevr(clevr)["val"].examples
    with edited(clevr / VAL) as stored:
        for item in stored["questions"]:
            item["answer"] = {"yes": True, "no": False, "0": 0, "1": 1}[item["answer"]]
            item["question"] = f"  {item['question'].upper().replace(' ', '  ')[:-1]} ?? "
            for step in item["program"]:
                step |= {"type": step.pop("function"), "_output": "wrong"}
    assert read_clevr(clevr)["val"].examples == release


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(clevr, encoding):
    clean = read_clevr(clevr)["val"]
    text = (clevr / VAL).read_text("utf-8").replace("\n", "\r\n") + "\r\n\r\n"
    (clevr / VAL).write_bytes(text.encode(encoding))
    assert read_clevr(clevr)["val"] == clean


@given(st.lists(st.sampled_from(["is", "a", "cube", ";", "red"]), min_size=1), st.randoms())
def test_typing_does_not_change_the_words(words, rng):
    typed = [rng.choice([str.upper, str.title])(word) + " " * rng.randint(1, 3) for word in words]
    assert split_words("".join(typed) + rng.choice(["", "?", ".", "\r\n"])) == tuple(words)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"question": "?"}, "no words"),
        ({"question": None}, "no words"),
        ({"image_filename": None}, "no image's name"),
        ({"image_filename": "../train/CLEVR_train_000000.png"}, "no image's name"),
        ({"image_filename": "gone.png"}, "its image gone.png is missing from val/"),
        ({"answer": [1]}, "its answer is [1]"),
        ({"program": "count scene"}, "does not parse"),
        ({"program": [{"function": "count", "inputs": []}]}, "does not parse"),
        ({"program": [{"function": "scenery", "inputs": []}]}, "did you mean 'scene'"),
    ],
)
def test_a_fault_names_the_file_and_the_question(clevr, edited, change, cause):
    with edited(clevr / VAL) as stored:
        stored["questions"][7] |= change
    (problem,) = read_clevr(clevr)["val"].problems
    assert problem.startswith("CLEVR_val_questions.json, question 7: ") and cause in problem


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "not valid JSON"),
        (b'{"questions": [{"question": "Is', "not valid JSON"),
        (b"\xff\xff\xff", "not valid JSON"),
        (b"[]", "holds no questions"),
        (b'{"questions": []}', "holds no questions"),
        (b'{"questions": [3]}', "question 0: it is not a JSON object"),
    ],
)
def test_a_broken_file_is_named(clevr, content, cause):
    (clevr / VAL).write_bytes(content)
    (problem,) = read_clevr(clevr)["val"].problems
    assert problem.startswith("CLEVR_val_questions.json") and cause in problem


def test_many_faults_are_counted_and_not_listed(clevr, edited):
    with edited(clevr / VAL) as stored:
        for item in stored["questions"]:
            del item["image_filename"]
    problems = read_clevr(clevr)["val"].problems
    assert len(problems) == 6 and "13 more" in problems[-1]


def test_a_split_may_have_no_images_at_all(clevr):
    shutil.rmtree(clevr / "images/val")
    split = read_clevr(clevr)["val"]
    assert (len(split.examples), split.images, split.problems) == (18, [], [])


@pytest.fixture
def whole_parses(monkeypatch):
    """The files that went to the ordinary parser. Small ones are streamed, as large ones are."""
    parsed, read_json = [], clevr_gqa.read_json
    monkeypatch.setattr(clevr_gqa, "BYTES_A_QUESTION", 16)
    monkeypatch.setattr(
        clevr_gqa, "read_json", lambda path, hook: parsed.append(path.name) or read_json(path, hook)
    )
    return parsed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_limit_gives_the_first_questions_of_the_whole(clevr, gqa, whole_parses, encoding):
    for path, form in (clevr / VAL, CLEVR), (gqa / "val_balanced_questions.json", GQA):
        path.write_bytes(path.read_text("utf-8").replace("Is ", "Ïs 𝑥 ").encode(encoding))
        whole = read_questions([path], form, clevr / "none").examples
        for limit in range(1, 20):
            whole_parses.clear()
            first = read_questions([path], form, clevr / "none", limit)
            assert (first.examples, first.problems) == (whole[:limit], [])
            assert first.truncated == (limit < 18) and not (limit == 1 and whole_parses)


@pytest.mark.parametrize(
    "old, new",
    [
        (b'"How many things are red?"', b"7"),
        (b'"question_index": 0', b'"question_index": 0, "score": NaN'),
        (b'"question_index": 0', b'"question_index": 0,,'),
        (b"things", b"th\xffngs"),
        (b'"split": "val"', b'"split": ' + b"[" * 200 + b"]" * 200),
        (b'"questions"', b'"answers"'),
    ],
)
def test_a_limit_changes_no_verdict_on_the_start_of_a_file(clevr, whole_parses, old, new):
    (clevr / VAL).write_bytes((clevr / VAL).read_bytes().replace(old, new, 1))
    assert read_clevr(clevr, limit=2)["val"].problems == read_clevr(clevr)["val"].problems


def test_a_limit_spans_files_and_opens_no_more_than_it_needs(clevr):
    paths = [clevr / VAL, clevr / VAL, clevr / "absent.json"]
    for limit in (18, 20):
        split = read_questions(paths, CLEVR, clevr / "images/val", limit)
        assert (len(split.examples), split.problems, split.truncated) == (limit, [], True)


def test_folders_are_found_where_archives_put_them(clevr):
    assert clevr_folder(clevr) == clevr_folder(clevr.parent) == clevr
    assert clevr_folder(clevr / "images") is None
    assert closure_near(clevr) == clevr.parent / "closure"
    inside = (clevr.parent / "closure").rename(clevr / "CLOSURE")
    assert closure_near(clevr) == inside
    shutil.rmtree(inside)
    assert closure_near(clevr) is None


def as_prefix(*steps):
    keys = ("operation", "argument", "dependencies")
    return " ".join(to_prefix([dict(zip(keys, step, strict=True)) for step in steps], GQA))


CUP = ("select", "cup (1,22)", [])


@pytest.mark.parametrize(
    "steps, expected",
    [
        ([("select", "scene", []), ("query", "place", [0])], "query [place] select scene"),
        ([("select", "Hot Dog (-) ", []), ("exist", "?", [0])], "exist select [hot_dog] scene"),
        ([CUP, ("filter color", "not(red)", [0])], "filter_color [not] [red] select [cup] scene"),
        ([CUP, ("relate", "_,on top of,o (3)", [0])], "relate [on_top_of,o] select [cup] scene"),
        (
            [CUP, ("choose rel", "man,left of|right of,s (7)", [0])],
            "choose_rel [man] [left_of,s] [right_of,s] select [cup] scene",
        ),
        ([CUP, ("same color", "", [0])], "same_color select [cup] scene"),
        ([CUP, ("same color", "", [0, 0])], "same_color/2 select [cup] scene select [cup] scene"),
        ([("select", "", []), ("or", "", [0, 0, 0])], "or/2 or/2" + " select scene" * 3),
    ],
)
def test_steps_become_tokens(steps, expected):
    assert as_prefix(*steps) == expected


@given(st.data())
def test_any_steps_become_a_program_that_the_engine_parses(data):
    steps = []
    for number in range(data.draw(st.integers(1, 5))):
        sources = data.draw(st.lists(st.integers(0, number - 1), max_size=3)) if number else []
        argument = data.draw(st.text("ab/2,|()_ 1", max_size=8))
        steps.append((data.draw(st.sampled_from(["and", "verify rel"])), argument, sources))
    program = as_prefix(*steps).split()
    arities = torch.tensor([0, *map(gqa_arity, program)])
    assert depths(torch.arange(1, len(arities))[None], arities).min() == 0


def test_the_published_layout_of_gqa_is_read(gqa):
    splits = read_gqa(gqa)
    assert list(splits) == ["train", "val", "testdev", "test", "submission"]
    assert {(len(s.examples), len(s.images), len(s.problems)) for s in splits.values()} == {
        (18, 3, 0)
    }
    first, unlabelled = splits["val"].examples[0], splits["submission"].examples[0]
    assert (first.id, first.image, first.answer) == ("0100", "val_red.jpg", "yes")
    assert " ".join(first.program) == "verify_color [red] select [cup] scene"
    assert (unlabelled.program, unlabelled.answer) == (None, None)


def test_an_accent_may_be_stored_apart_from_its_letter(gqa, edited):
    with edited(gqa / "val_balanced_questions.json") as stored:
        stored["0100"] |= {"question": "Which cafe\u0301s?", "answer": "cafe\u0301"}
        stored["0100"]["semantic"][0]["argument"] = "cafe\u0301"
    words, _, program, answer, *_ = read_gqa(gqa)["val"].examples[0]
    assert (words[1], program[-2], answer) == ("caf\xe9s", "[caf\xe9]", "caf\xe9")


def test_numbered_files_are_together_the_training_split(gqa):
    (gqa / "questions").mkdir()
    for number, path in enumerate(sorted(gqa.glob("*.json"))[-2:]):
        path.rename(gqa / f"questions/questions{number}.json")
    for path in gqa.glob("*.json"):
        path.unlink()
    assert {name: len(s.examples) for name, s in read_gqa(gqa).items()} == {"train": 36}


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"imageId": "gone"}, "its image gone.jpg is missing from images/"),
        ({"semantic": "select: cup"}, "does not parse"),
        ({"semantic": [{"operation": "and", "dependencies": [0, 1]}]}, "must be earlier steps"),
        ({"semantic": [{"argument": "cup"}]}, "no name under 'operation'"),
        ({"semantic": [{"operation": "select", "argument": 3}]}, "not text"),
    ],
)
def test_a_fault_in_gqa_names_the_file_and_the_question(gqa, edited, change, cause):
    with edited(gqa / "val_balanced_questions.json") as stored:
        stored["0107"] |= change
    (problem,) = read_gqa(gqa)["val"].problems
    assert problem.startswith("val_balanced_questions.json, question 0107: ") and cause in problem


def test_the_real_sample(real_data):
    (split,) = read_gqa(real_data("gqa")).values()
    assert ([e.answer for e in split.examples], len(split.images)) == (["picture", "yes"], 2)
    first, second = (example.program for example in split.examples)
    assert " ".join(first) == "query [name] relate [hanging_above,s] select [chalkboard] scene"
    assert (second[0], second.count("[water]")) == ("and/2", 2)
