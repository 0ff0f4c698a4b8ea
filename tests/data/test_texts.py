"""Tables of labelled texts: which rows land in which split, however the files were saved."""

import csv
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.cli.checking import check_data
from cogbottle.data.texts import TextOptions, read_texts
from cogbottle.lab.errors import UsageError

ROWS = [(f'Café {n}, "open"\nlate', "ab"[n // 20]) for n in range(40)]
TESTS = [("first", "a"), ("second", "b")]


def write(path, rows, header=("text", "label"), encoding="utf-8", **options):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path.parent


def pairs(folder, held_out=None, **request):
    read = read_texts(folder, TextOptions(**request), held_out)
    return {
        name: [(text, read.classes[n]) for text, n in zip(some.texts, some.labels, strict=True)]
        for name, some in read.splits.items()
    }


def notes(folder):
    return "\n".join(read_texts(folder, TextOptions()).notes)


def test_two_tables_and_a_column_of_splits_give_the_same(tmp_path, tmp_path_factory):
    write(tmp_path / "test.csv", TESTS)
    found = pairs(write(tmp_path / "train.csv", ROWS))
    assert found["test"] == TESTS and sorted(found["train"] + found["validation"]) == sorted(ROWS)
    assert sorted(label for _, label in found["validation"]) == list("aabb")
    rows = [(*row, "Train") for row in ROWS] + [(*row, "TEST") for row in TESTS]
    one = write(tmp_path_factory.mktemp("one") / "all.csv", rows, ("text", "label", "split"))
    assert pairs(one) == found


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ";", "encoding": "cp1252"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"header": ("Review Text", "Sentiment"), "encoding": "utf-8-sig"},
    ],
)
def test_the_way_of_saving_and_the_order_of_rows_change_nothing(tmp_path, options):
    clean = pairs(write(tmp_path / "data.csv", ROWS))
    rows = [(text.replace("\n", "\r\n"), label) for text, label in Random(0).sample(ROWS, 40)]
    assert pairs(write(tmp_path / "data.csv", [*rows, ("", "")], **options)) == clean


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans(), st.sampled_from("abc")), max_size=60))
def test_no_text_is_in_two_splits_and_no_row_is_lost(tmp_path_factory, drawn):
    rows = [(f"TEXT  {n}" if loud else f"text {n}", label) for n, loud, label in drawn] + ROWS
    found = pairs(write(tmp_path_factory.mktemp("copies") / "data.csv", rows))
    keys = [{" ".join(text.lower().split()) for text, _ in some} for some in found.values()]
    assert len(keys) == 3 and sum(map(len, keys)) == len(set.union(*keys))
    assert sorted(sum(found.values(), [])) == sorted(rows)


def test_a_test_text_is_never_trained_on(tmp_path):
    write(tmp_path / "test.csv", TESTS)
    found = pairs(write(tmp_path / "train.csv", [*ROWS, ("FIRST", "b")]), validation=0)
    assert sorted(found["train"]) == sorted(ROWS) and found["test"] == TESTS
    assert "line 82 of train.csv" in notes(tmp_path)


def test_a_limit_keeps_the_classes_in_proportion(tmp_path):
    rows = [*ROWS, *((f"more {n}", "b") for n in range(40)), ("rare", "c")]
    labels = [label for _, label in pairs(write(tmp_path / "a.csv", rows), limit=21)["train"]]
    assert [labels.count(label) for label in "abc"] == [5, 15, 1]


def test_a_test_split_that_comes_later_leaves_the_others_as_they_were(tmp_path):
    before = pairs(write(tmp_path / "train.csv", ROWS))
    after = pairs(write(tmp_path / "dev.csv", TESTS), ("test", "validation"))
    assert after == before | {"test": TESTS}


@pytest.mark.parametrize(
    "header, rows, note",
    [
        (("id", "text"), [(1, "first")], "no column of labels"),
        (("text",), [("first",)], "no column of labels"),
        (("text", "label"), [("first", "")], "without text or label: 1"),
        (("text", "label"), [("first", "-1")], "every test label is -1"),
    ],
)
def test_test_texts_without_labels_are_not_scored(tmp_path, header, rows, note):
    alone = pairs(write(tmp_path / "train.csv", ROWS))
    write(tmp_path / "sample_submission.csv", [(1, "a")], ("id", "label"))
    assert pairs(write(tmp_path / "test.csv", rows, header)) == alone
    assert note in notes(tmp_path)


@pytest.mark.parametrize(
    "labels, classes",
    [
        (["10", "2", "2.0", "02"], ["2", "10"]),
        (["-1", "1", "-1.0", "1.0"], ["-1", "1"]),
        (["spam", "Ham", "Ham", "ham"], ["Ham", "spam"]),
    ],
)
def test_spellings_of_one_label_are_one_class(tmp_path, labels, classes):
    write(tmp_path / "a.csv", [(f"text {n}", labels[n % 4]) for n in range(40)])
    assert read_texts(tmp_path, TextOptions()).classes == classes


def test_the_table_and_its_columns_can_be_chosen(tmp_path):
    expected = pairs(write(tmp_path / "old.csv", ROWS))
    write(tmp_path / "new.csv", [(*row, "x", "y") for row in ROWS], ("q", "a", "text", "label"))
    assert pairs(tmp_path, table="new.csv", text_column="q", label_column="a") == expected


@pytest.mark.parametrize(
    "files, cause",
    [
        ({}, "no CSV or TSV table"),
        ({"a.csv": ROWS, "b.csv": ROWS}, "table= one of a.csv, b.csv"),
        ({"train.csv": ROWS, "dev.csv": TESTS, "val.csv": TESTS}, "both the validation split"),
        ({"train.csv": ROWS, "test.csv": [("new", "0")]}, "line 2 of test.csv: no training text"),
        ({"train.csv": ROWS, "test.csv": ROWS}, "every train text is also in another split"),
        ({"a.csv": []}, "no labelled text"),
        ({"a.csv": ROWS[:20]}, "1 distinct labels"),
        ({"a.csv": [(f"text {n}", n / 7) for n in range(40)]}, "40 distinct labels"),
        ({"a.csv": TESTS * 9}, "too few"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_by_name(tmp_path, files, cause):
    for name, rows in files.items():
        write(tmp_path / name, rows)
    with pytest.raises(UsageError, match=cause):
        read_texts(tmp_path, TextOptions())


def test_unknown_columns_and_splits_are_shown(tmp_path):
    with pytest.raises(UsageError, match="begins 'v1,v2'.*text_column="):
        pairs(write(tmp_path / "a.csv", ROWS, ("v1", "v2")))
    with pytest.raises(UsageError, match="line 2 of a.csv: the split is 'fold 1'"):
        pairs(write(tmp_path / "a.csv", [("x", "a", "fold 1")], ("text", "label", "split")))


def test_data_check_counts_the_splits_and_gives_the_problem(tmp_path):
    found = check_data(write(tmp_path / "train.csv", ROWS))
    assert (found["kind"], found["examples"], found["problems"]) == ("text-table", 40, [])
    assert found["splits"]["test"] == {"examples": 4, "classes": 2}
    (problem,) = check_data(write(tmp_path / "test.csv", [("new", "c")]))["problems"]
    assert "line 2 of test.csv" in problem


def test_banking77(real_data):
    read = read_texts(real_data("banking77"), TextOptions())
    sizes = {name: len(some.texts) for name, some in read.splits.items()}
    assert sizes == {"train": 8996, "validation": 1000, "test": 3080}  # 7 are test texts too
    assert len(read.classes) == 77
