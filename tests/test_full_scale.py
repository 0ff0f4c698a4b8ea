"""The commands of docs/full-scale.md mean something, and its estimates are the script's."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

import gpu_hours

from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.commands import parse
from cogbottle.lab.training.settings import override

PAGE = (Path(__file__).parents[1] / "docs/full-scale.md").read_text("utf-8")
ESTIMATES = re.findall(r"^\| `([\w -]+)` \| ([\d,]+ \| .*) \|$", PAGE, re.MULTILINE)


@pytest.mark.parametrize("command", re.findall(r"^cogbottle (run .*)$", PAGE, re.MULTILINE))
def test_each_command_builds_its_settings(command):
    args = parse(shlex.split(command))
    recipe = find_recipe(args.recipe)
    override(recipe.preset(args.preset), args.overrides)
    assert set(args.arms or recipe.default_arms) <= recipe.arms.keys()
    assert args.data and recipe.check_data


@pytest.mark.parametrize(
    "name, cells",
    [
        row if "cifar10" in row[0] else pytest.param(*row, marks=pytest.mark.slow)
        for row in ESTIMATES
    ],
)
def test_each_estimate_is_the_scripts(name, cells):
    assert gpu_hours.row(name)[1:] == cells.split(" | ")


def test_flops_are_counted_as_pytorch_counts_them():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(6, 5))

    def step():
        model(torch.ones(2, 3, 8, 8)).sum().backward()

    with FlopCounterMode(display=False) as counter:
        step()
    assert gpu_hours.work_of(step).flops == counter.get_total_flops() > 0
