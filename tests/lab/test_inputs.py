"""A result is never credited to data or weights that did not make it."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records import digests as inputs
from cogbottle.lab.records.digests import cached_per_command, digest, files_digest, one_command
from cogbottle.lab.training.runs import run_recipe


def written(folder, contents):
    paths = [folder / str(n) for n in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
        os.utime(path, ns=(0, 0))
    return paths


few_files = st.lists(st.text("ab", max_size=3).map(str.encode), max_size=3)


@given(few_files, few_files)
def test_files_have_the_same_digest_only_if_they_are_the_same(tmp_path_factory, one, other):
    first, second = (files_digest(written(tmp_path_factory.mktemp("d"), c)) for c in (one, other))
    assert (first == second) == (one == other)


def test_large_data_are_sampled_throughout_and_every_length_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "READ_IN_FULL", 100)
    monkeypatch.setattr(inputs, "BLOCK", 5)
    contents = [bytes(10)] * 40
    before = files_digest(written(tmp_path, contents))

    def noticed(n, content):
        return (
            files_digest(written(tmp_path, [*contents[:n], content, *contents[n + 1 :]])) != before
        )

    assert [noticed(n, b"x" * 10) for n in range(40)] == [True, False] * 20
    assert all(noticed(n, bytes(11)) for n in range(40))


def test_a_digest_tells_weights_apart_by_name_shape_and_value():
    zeros = torch.zeros(2, 2)
    parts = [{"a": zeros}, {"b": zeros}, {"a": zeros.view(4)}, {"a": zeros.bfloat16()}]
    assert len({digest(part) for part in [*parts, {"a": torch.eye(2)}]}) == 5
    assert digest(torch.arange(4).view(2, 2).T) == digest(torch.tensor([[0, 2], [1, 3]]))


def test_nothing_that_was_read_outlives_its_command():
    read = cached_per_command(lambda name: object())
    with one_command():
        first = read("a")
        assert read("a") is first and read("b") is not first
    with one_command():
        assert read("a") is not first
    assert read("a") is not read("a")


@pytest.fixture
def reader(toy):
    """The toy recipe, which trains on the file `train` and scores each file in `tests/`."""

    class Reader(toy.trainer):
        def training_inputs(self):
            return {"training data": files_digest([self.run.data / "train"])}

        def scored_inputs(self):
            return {path.name: files_digest([path]) for path in self.run.data.glob("tests/*")}

        def evaluate(self):
            sets = {path.name: float(path.read_text()) for path in self.run.data.glob("tests/*")}
            return {"error": float(self.error(self.x)), **sets}

    return replace(toy, trainer=Reader, check_data=lambda path: [])


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/tests").mkdir(parents=True)
    (tmp_path / "data/train").write_text("1")
    (tmp_path / "data/tests/a").write_text("1")
    return tmp_path / "data"


@pytest.mark.parametrize("finished", [True, False])
def test_other_training_data_are_refused_and_moved_data_are_not(
    reader, data, interrupted, tmp_path, finished
):
    settings, out = reader.preset(checkpoint_seconds=0), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        run_recipe(interrupted(reader, 5), settings, ["sgd"], data=data, out=out)
    if finished:
        run_recipe(reader, settings, ["sgd"], data=data, out=out)
    moved = shutil.copytree(data, tmp_path / "elsewhere/data", copy_function=shutil.copyfile)
    (data / "train").write_text("2")
    before = (out / "results.json").read_bytes()
    for arm in ("sgd", "adam"):
        with pytest.raises(UsageError, match="begun with other training data"):
            run_recipe(reader, settings, [arm], data=data, out=out)
    assert (out / "results.json").read_bytes() == before
    assert (
        len(run_recipe(interrupted(reader, 0), settings, ["sgd"], data=moved, out=out)["runs"]) == 1
    )


def test_new_and_changed_test_sets_are_scored_without_training(reader, data, interrupted, tmp_path):
    first = run_recipe(reader, reader.settings, data=data, out=tmp_path / "out")
    errors = [run["metrics"]["error"] for run in first["runs"]]

    def again(recipe):
        record = run_recipe(recipe, reader.settings, ["sgd"], data=data, out=tmp_path / "out")
        assert record == json.loads((tmp_path / "out/results.json").read_text())
        assert [run["metrics"].pop("error") for run in record["runs"]] == errors
        return [run["metrics"] for run in record["runs"]]

    (data / "tests/b").write_text("2")
    assert again(interrupted(reader, 0)) == [{"a": 1, "b": 2}] * 2
    (data / "tests/a").unlink()
    assert again(interrupted(reader, "evaluate")) == [{"a": 1, "b": 2}] * 2
    (data / "tests/b").write_text("3")
    assert again(interrupted(reader, 0)) == [{"a": 1, "b": 3}] * 2


def test_another_scoring_setting_renews_the_scores_of_a_record_without_digests(
    reader, data, tmp_path
):
    reader = replace(reader, scoring=("clip",))
    record = run_recipe(reader, reader.settings, ["sgd"], data=data, out=tmp_path / "out")
    del record["inputs"]
    record["runs"][0]["metrics"] |= {"a": 7.0, "gone": 5.0}
    (tmp_path / "out/results.json").write_text(json.dumps(record))
    after = run_recipe(reader, reader.preset(clip=1.0), ["sgd"], data=data, out=tmp_path / "out")
    assert after["runs"][0]["metrics"].items() >= {"a": 1, "gone": 5}.items()


def test_a_record_without_digests_keeps_its_scores_and_gains_the_new_ones(reader, data, tmp_path):
    record = run_recipe(reader, reader.settings, ["sgd"], data=data, out=tmp_path / "out")
    del record["inputs"]
    record["runs"][0]["metrics"]["error"] = 7.0
    (tmp_path / "out/results.json").write_text(json.dumps(record))
    (data / "tests/b").write_text("2")
    after = run_recipe(reader, reader.settings, ["sgd"], data=data, out=tmp_path / "out")
    assert after["runs"][0]["metrics"] == {"error": 7, "a": 1, "b": 2}
    (data / "train").write_text("2")
    with pytest.raises(UsageError, match="other training data"):
        run_recipe(reader, reader.settings, ["sgd"], data=data, out=tmp_path / "out")
