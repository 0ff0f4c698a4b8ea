import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.checkpoints import load_checkpoint
from cogbottle.lab.training.distributed import World
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 99))
def test_each_epoch_holds_each_example_once(examples, size, seed):
    drawn = torch.cat([Run("a", seed).batch(step, size, examples) for step in range(examples)])
    assert torch.equal(drawn.view(size, examples).sort().values[-1], torch.arange(examples))
    assert drawn.bincount().tolist() == [size] * examples


@given(st.integers(1, 4), st.integers(1, 5), st.integers(0, 50))
def test_processes_share_out_the_batch_of_one(processes, each, step):
    runs = [Run("a", world=World(rank, processes)) for rank in range(processes)]
    shares = [run.batch(step, processes * each, 17) for run in runs]
    assert torch.equal(torch.cat(shares), Run("b").batch(step, processes * each, 17))


def test_a_batch_that_does_not_divide_is_refused():
    with pytest.raises(UsageError, match="batch of 8 does not divide among 3"):
        Run("a", world=World(0, 3)).batch(0, 8, 20)


def test_the_seed_alone_decides_the_run(toy):
    first = fit(toy, toy.settings, "adam", seed=1)
    torch.rand(5)
    assert fit(toy, toy.settings, "adam", seed=1).metrics == first.metrics
    assert fit(toy, toy.settings, "adam", seed=2).metrics != first.metrics
    assert [point["step"] for point in first.history] == [5, 10, 12]
    assert not first.model.training


def test_a_curve_point_is_the_mean_since_the_last(toy):
    result = fit(toy, toy.settings, "sgd")
    total = sum(point["loss"] * n for point, n in zip(result.history, (5, 5, 2), strict=True))
    assert total == pytest.approx(result.metrics["total"], rel=1e-4)


@pytest.mark.parametrize("stop", range(1, 12))
def test_resuming_from_any_step_changes_nothing(toy, tmp_path, interrupted, stop):
    settings, path = toy.preset(checkpoint_seconds=0), tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        fit(interrupted(toy, stop), settings, "adam", checkpoint=path)
    assert load_checkpoint(path)["progress"]["step"] == stop
    resumed = fit(interrupted(toy, 0), settings, "adam", checkpoint=path)  # step 0 is not retaken
    unbroken = fit(toy, settings, "adam")
    assert (resumed.metrics, resumed.history) == (unbroken.metrics, unbroken.history)


def test_divergence_stops_the_run_and_spares_the_checkpoint(toy, tmp_path):
    path = tmp_path / "checkpoint"
    with pytest.raises(UsageError, match="arm sgd, seed 0 diverged: loss"):
        fit(toy, toy.preset(lr=1e6, checkpoint_seconds=0), "sgd", checkpoint=path)
    assert all(total.isfinite() for total in load_checkpoint(path)["progress"]["sums"].values())


def test_a_bar_is_drawn_on_a_terminal_only(toy, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    fit(toy, toy.preset(steps=2), "sgd")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    fit(toy, toy.preset(steps=2), "sgd")
    assert "sgd, seed 0" in capsys.readouterr().err
