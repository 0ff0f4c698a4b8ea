import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.il.datasets import questions
from cogbottle.il.datasets.clevr_gqa import CLEVR, GQA, clevr_folder, closure_near, read_clevr
from cogbottle.il.datasets.questions import read_questions, words_of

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
    assert words_of("".join(typed) + rng.choice(["", "?", ".", "\r\n"])) == tuple(words)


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
    parsed, read_json = [], questions.read_json
    monkeypatch.setattr(questions, "BYTES_A_QUESTION", 16)
    monkeypatch.setattr(
        questions, "read_json", lambda path, hook: parsed.append(path.name) or read_json(path, hook)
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
            assert first.cut_short == (limit < 18) and not (limit == 1 and whole_parses)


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
        assert (len(split.examples), split.problems, split.cut_short) == (limit, [], True)


def test_folders_are_found_where_archives_put_them(clevr):
    assert clevr_folder(clevr) == clevr_folder(clevr.parent) == clevr
    assert clevr_folder(clevr / "images") is None
    assert closure_near(clevr) == clevr.parent / "closure"
    inside = (clevr.parent / "closure").rename(clevr / "CLOSURE")
    assert closure_near(clevr) == inside
    shutil.rmtree(inside)
    assert closure_near(clevr) is None
