import json

import numpy as np
import pytest
import torch

import cogbottle
from cogbottle.cli.commands import main


@pytest.mark.trains
def test_run_does_what_the_command_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = torch.get_rng_state()
    with torch.no_grad():
        record = cogbottle.run(
            "sam-digits",
            arms="plain,sam",
            first_seed=np.int64(2),
            steps=np.int64(4),
            width=8,
            rho_sam=1,
        )
    assert torch.equal(torch.get_rng_state(), before)
    (saved,) = tmp_path.glob("runs/*/results.json")
    assert record == json.loads(saved.read_text())

    words = "run sam-digits --arms plain,sam --first-seed 2 steps=4 width=8 rho_sam=1".split()
    assert main(words) == 0
    assert capsys.readouterr().err.count("was already trained") == 2
    assert main([*words, "--out", "again"]) == 0
    again = json.loads((tmp_path / "again/results.json").read_text())
    assert [run["metrics"] for run in again["runs"]] == [run["metrics"] for run in record["runs"]]


@pytest.mark.parametrize(
    "mistake, cause",
    [
        ({"recipe": "sam-digit"}, "did you mean 'sam-digits'"),
        ({"step": 3}, "did you mean 'steps'"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"steps": None}, "whole number"),
        ({"lr": -1}, "out of range"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 2]}, "seeds must be"),
        ({"first_seed": -1}, "first_seed must be"),
        ({"arms": ["sma"]}, "did you mean 'sam'"),
        ({"arms": []}, "arms is empty"),
        ({"preset": "fast"}, "unknown preset"),
        ({"data": "nowhere"}, "does not exist"),
    ],
)
def test_a_mistake_raises_and_leaves_nothing(tmp_path, monkeypatch, mistake, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause):
        cogbottle.run(**{"recipe": "sam-digits"} | mistake)
    assert list(tmp_path.iterdir()) == []
