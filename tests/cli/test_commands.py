import json
import os
import runpy
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest

from cogbottle.cli.catalogue import RECIPES, find_recipe
from cogbottle.cli.commands import main
from cogbottle.lab.records.results import read_record


@pytest.fixture
def cogbottle(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and give its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize(
    "line, cause",
    [
        ("rnu", "did you mean 'run'"),
        ("run", "required: RECIPE"),
        ("run sam-digit", "unknown recipe 'sam-digit'; did you mean 'sam-digits'"),
        ("recipes il_shapes", "did you mean 'il-shapes'"),
        ("run sam-digits --arms plain,obff", "unknown arm 'obff'; did you mean 'obf'"),
        ("run sparo-shapes --arms SPARO", "did you mean 'sparo'"),
        ("run sam-digits --arms ,", "at least one name"),
        ("run sam-digits stpes=3", "unknown setting 'stpes'; did you mean 'steps'"),
        ("run sam-digits steps", "key=value"),
        ("run sam-digits steps=many", "steps must be a whole number"),
        ("run sam-digits steps=none", "steps must be a whole number"),
        ("run sam-digits steps=0", "steps=0 is out of range"),
        ("run sam-digits lr=nan", "lr=nan is out of range"),
        ("run sam-digits wrong_labels=1.5", "wrong_labels=1.5 is out of range"),
        ("run sam-digits device=gpu", "unknown device 'gpu'"),
        ("run sam-digits --preset quik", "did you mean 'quick'"),
        ("run sam-digits --seed 3", "did you mean '--seeds'"),
        ("run sam-digits --seeds 0", "--seeds 0 is out of range"),
        ("run sam-digits --seeds two", "--seeds"),
        ("run sam-digits --data .", "takes no --data"),
        ("run il-shapes true_programs=9999", "true_programs=9999 is out of range"),
        ("run il-shapes --data nowhere", "folder 'nowhere' does not exist"),
        ("run il-shapes --data .", "SHAPES"),
        ("run sparo-shapes width=50", "width=50"),
        ("data check nowhere", "folder 'nowhere' does not exist"),
        ("data check .", "no data set"),
        ("data chek .", "did you mean 'check'"),
        ("demo now", "unexpected argument 'now'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(cogbottle, tmp_path, line, cause):
    status, out, err = cogbottle(line)
    assert (status, out, len(err.splitlines())) == (2, "", 1), err
    assert cause in err
    assert list(tmp_path.iterdir()) == []


def test_a_missing_folder_suggests_its_neighbour(cogbottle, tmp_path):
    (tmp_path / "shapes_syget").mkdir()
    assert "did you mean 'shapes_syget'" in cogbottle("run il-shapes --data shapes-syget")[2]


def test_an_interrupt_says_how_to_go_on(cogbottle, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("cogbottle.cli.running.execute", interrupt)
    status, _, err = cogbottle("run sam-digits")
    assert status == 130 and "the same command resumes" in err


def test_the_status_reaches_the_shell(python):
    result = python("-m", "cogbottle", "run", "nothing")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_lists_and_describes(cogbottle, name):
    recipe, described = find_recipe(name), cogbottle(f"recipes {name}")[1]
    assert f"{name} " in cogbottle("recipes")[1]
    settings = [f"{declared.name}=" for declared in fields(recipe.settings)]
    expected = [*recipe.arms, *recipe.metrics, *settings, "quick", recipe.data]
    assert [words for words in expected if words not in described] == []


def test_the_recorded_command_repeats_the_run(cogbottle, tmp_path):
    status, out, _ = cogbottle("run sam-digits steps=3 --arms sam --first-seed 4 width=8 --out a")
    assert status == 0 and "accuracy" in out
    first = read_record(tmp_path / "a/results.json")
    cogbottle(first["provenance"]["command"].removeprefix("cogbottle ") + " --out b")
    second = read_record(tmp_path / "b/results.json")
    assert first["runs"][0]["seed"] == 4
    assert first["runs"][0]["metrics"] == second["runs"][0]["metrics"]


def test_each_experiment_gets_its_own_default_folder(cogbottle, tmp_path):
    lines = [f"run sam-digits --arms plain width=8 steps={steps}" for steps in (2, 3, 2)]
    said = [cogbottle(line)[2] for line in lines]
    assert ["already trained" in words for words in said] == [False, False, True]
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 2


def test_data_check_on_the_real_sample(cogbottle, real_data):
    folder = shlex.quote(str(real_data("shapes_syget")))
    status, out, _ = cogbottle(f"data check {folder} --json")
    found = json.loads(out)
    assert (status, found["agreement"], found["checked"], found["problems"]) == (0, 1.0, 1080, [])
    assert found["splits_without_images"] == ["train", "val_ood"]
    assert "1.0000 on 1,080" in cogbottle(f"data check {folder}")[1]


def test_a_reader_that_stops_early_gets_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "cogbottle", "data", "get"]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, "")


def test_the_command_reference_is_fresh(root):
    written = runpy.run_path(str(root / "tools/commands_page.py"))["page"]()
    page = (root / "docs/commands.md").read_text("utf-8")
    assert page == written, "run: python tools/commands_page.py"
