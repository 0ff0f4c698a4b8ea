"""A lesson that trains through a recipe takes the GPU, and its later cells must cope."""

import json
import re
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

from lesson_costs import LESSONS, run_between

PRETEND = f"""
import sys
sys.path.append({str(Path(__file__).parents[1] / "benchmarks")!r})
import pretend_gpu as _gpu
import cogbottle.lab.training.distributed as _processes
_choose = _processes.choose_device
_processes.choose_device = lambda name="auto": _gpu.META if name == "auto" else _choose(name)
_block = _gpu.pretend_gpu()
_waits = _block.__enter__()
"""


def tried_code(lesson):
    cells = json.loads(lesson.read_bytes())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return "\n".join(source for source in sources if "#| export" not in source)


TRAINING = [path for path in LESSONS if re.search(r"fit\(RECIPE|\.trainer\(", tried_code(path))]


def test_no_lesson_ties_a_recipe_to_the_cpu():
    assert [path.name for path in TRAINING if 'device="cpu"' in tried_code(path)] == []


@pytest.mark.slow
@pytest.mark.parametrize("lesson", TRAINING, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_runs_on_a_pretend_gpu(lesson):
    assert int(run_between(PRETEND, lesson, "print(_waits.total())")) > 0
