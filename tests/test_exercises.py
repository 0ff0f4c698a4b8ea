"""Every lesson has its exercises, and the test of their checks can fail."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from cogbottle.lab.teaching.exercises import check
from tools.attempts import attempt
from tools.exercise_tests import mistakes

ROOT = Path(__file__).parents[1]
TEACHING = [p for p in sorted(ROOT.glob("nbs/ch*/l[0-9]*.ipynb")) if p.stem != "l00_questions"]


@pytest.mark.parametrize("lesson", TEACHING, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_lesson_has_two_or_three_exercises_each_with_a_mistake(lesson):
    sources = ["".join(cell["source"]) for cell in json.loads(lesson.read_bytes())["cells"]]
    solutions = sum("#| solution" in source.splitlines() for source in sources)
    assert solutions == sum("solved = check(" in source for source in sources)
    assert solutions in (2, 3) and solutions == len(mistakes(ROOT, lesson))
    assert all(len(each["says"].split()) > 1 for each in mistakes(ROOT, lesson))


@pytest.mark.parametrize(
    "checked, says, complaint",
    [
        ("answer, 4", "too low", "of the solution"),
        ("answer or 3, 3", "too low", "of the blank"),
        ("answer, 3.0, tolerance=1", "too low", "of the mistake"),
        ("answer, 3", "too high", "of the mistake"),
    ],
)
def test_a_bad_check_is_caught(checked, says, complaint):
    exercise = f"answer = None\nsolved = check({checked}, hint='')"
    with pytest.raises(AssertionError, match=complaint):
        attempt({"check": check, "answer": 3}, exercise, "answer = 2", says)


@pytest.mark.trains
def test_the_attempts_run_in_the_lessons_kernel(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    blank = "from cogbottle.lab.teaching.exercises import check\nx = None\nsolved = check(x, 3, '')"
    cells = [nbformat.v4.new_code_cell(source) for source in (blank, "#| solution\nx = 3") * 3]
    for folder in ("chapter", "tests/mistakes"):
        (tmp_path / folder).mkdir(parents=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "chapter/lesson.ipynb")
    listed = "".join(f'[[lesson]]\nmistake = "x = {x}"\nsays = "too low"\n' for x in (2, 3))
    (tmp_path / "tests/mistakes/chapter.toml").write_text(listed, "utf-8")
    command = [sys.executable, "-m", "pytest", "chapter"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"^FAILED \S+::(Exercise \d)", result.stdout, re.M) == [
        "Exercise 2",
        "Exercise 3",
    ]
