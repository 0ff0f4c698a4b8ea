"""Folders written by a release open, whole, in every later one. Never regenerate them.

Each holds a finished run (seed 0), and a run (seed 1) that was stopped before step 8.
"""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cogbottle import load_model
from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.commands import main
from cogbottle.cli.running import settings_of
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe
from cogbottle.lab.training.settings import experiment

STORED = Path(__file__).parent / "stored"
every_folder = pytest.mark.parametrize(
    "folder",
    sorted(record.parent for record in STORED.glob("*/*/results.json")),
    ids=lambda path: path.relative_to(STORED).as_posix(),
)


@pytest.mark.trains
@every_folder
def test_a_stored_model_scores_what_its_record_says(folder):
    record = read_record(folder / "results.json")
    (run,) = record["runs"]
    trainer = find_recipe(record["recipe"]).trainer(settings_of(record), Run(run["arm"]))
    trainer.model.load_state_dict(load_model(folder).state_dict())
    trainer.model.eval()
    with torch.no_grad():
        measured = trainer.monitor()
    measured.pop("generation", None)  # where training stood, and no score of the model
    then = {name: value for name, value in run["history"][-1].items() if name in measured}
    assert then and {name: measured[name] for name in then} == pytest.approx(then, abs=0.02)


@pytest.mark.trains
@every_folder
def test_a_stored_checkpoint_resumes(folder, interrupted, tmp_path):
    out = shutil.copytree(folder, tmp_path / "run")
    before = read_record(out / "results.json")
    from_the_checkpoint_only = interrupted(find_recipe(before["recipe"]), 0)
    arms = [before["runs"][0]["arm"]]
    after = run_recipe(from_the_checkpoint_only, settings_of(before), arms, range(2), out=out)
    assert [run["seed"] for run in after["runs"]] == [0, 1]
    assert after["runs"][0] == before["runs"][0]


@pytest.mark.trains
@every_folder
def test_the_command_that_began_a_stored_run_finishes_it(folder, tmp_path):
    out = shutil.copytree(folder, tmp_path / "run")
    before = read_record(out / "results.json")
    command = [*shlex.split(before["provenance"]["command"])[1:], "--out", str(out), "device=cpu"]
    assert [main(command), main(command)] == [0, 0]
    after = read_record(out / "results.json")
    assert len(after["runs"]) == 2 and after["runs"][0] == before["runs"][0]
    assert experiment(before["config"]).items() <= after["config"].items()


def test_a_setting_that_an_old_folder_lacks_cannot_change_its_experiment(tmp_path, capsys):
    out = shutil.copytree(STORED / "format1/il-shapes", tmp_path / "run")
    stored = experiment(read_record(out / "results.json")["config"])
    same = [f"{name}={value}" for name, value in stored.items()]
    assert main(["run", "il-shapes", "--out", str(out), *same, "modules=vector"]) == 2
    assert "modules is attention there and vector here" in capsys.readouterr().err


@pytest.mark.trains
@pytest.mark.parametrize("name", ["clevr", "gqa"])
def test_a_stored_run_on_files_opens_and_resumes(name, request, backbone, interrupted, tmp_path):
    out = shutil.copytree(STORED / f"format1/with-data/il-{name}", tmp_path / "run")
    before = read_record(out / "results.json")
    assert load_model(out).ask(["Is the cup red?"])[0].program

    weights = shutil.copytree(backbone.removeprefix("local-dir:"), tmp_path / "backbone")
    settings = replace(settings_of(before), backbone=f"local-dir:{weights}", cache=str(tmp_path))
    recipe, data = interrupted(find_recipe(before["recipe"]), 0), request.getfixturevalue(name)
    after = run_recipe(recipe, settings, ["il"], range(2), data=data, out=out)
    assert len(after["runs"]) == 2 and after["runs"][0] == before["runs"][0]
