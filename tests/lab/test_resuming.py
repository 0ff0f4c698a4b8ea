import json
import signal
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records import checkpoints
from cogbottle.lab.records.checkpoints import (
    CheckpointFiles,
    Stopped,
    load_checkpoint,
    save_checkpoint,
)
from cogbottle.lab.training import loop as curves
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.runs import RunFolder, run_recipe


@pytest.fixture
def saves(tmp_path):
    return CheckpointFiles(tmp_path / "checkpoint.safetensors")


@pytest.fixture
def run(toy, saves):
    def fit_toy(recipe=toy, seconds=0, **changes):
        settings = toy.preset(checkpoint_seconds=seconds, **changes)
        return fit(recipe, settings, "adam", checkpoint=saves.newest)

    return fit_toy


@pytest.fixture
def stopped_at_7(toy, run, interrupted):
    with pytest.raises(KeyboardInterrupt):
        run(interrupted(toy, 7))


def after_step(recipe, at, action):
    """The recipe, with `action(trainer)` as the last part of that step."""

    def build(settings, run):
        trainer = recipe.trainer(settings, run)
        take_step = trainer.step

        def step(number):
            logged = take_step(number)
            if number == at:
                action(trainer)
            return logged

        trainer.step = step
        return trainer

    return replace(recipe, trainer=build)


def steps_in(saves):
    return [load_checkpoint(path)["progress"]["step"] for path in saves.present()]


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@given(st.data())
def test_no_changed_bit_changes_what_is_loaded(tmp_path_factory, data):
    path, state = tmp_path_factory.mktemp("bits") / "file", {"w": torch.arange(40.0), "step": 7}
    save_checkpoint(state, path)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(content)
    try:
        loaded = load_checkpoint(path)
    except UsageError as error:
        assert str(path) in str(error)
    else:
        torch.testing.assert_close(loaded, state, rtol=0, atol=0)


@pytest.mark.parametrize("damage", [flip_last_bit, lambda path: path.write_bytes(b"")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    toy, run, saves, stopped_at_7, interrupted, capsys, damage
):
    damage(saves.newest)
    with pytest.raises(KeyboardInterrupt):
        run(interrupted(interrupted(toy, 7), 5, AssertionError))
    assert "checkpoint.safetensors is damaged; going back" in capsys.readouterr().err
    assert steps_in(saves) == [7, 6]  # the damaged one has not pushed the good one out
    assert run().metrics == fit(toy, toy.settings, "adam").metrics


def test_a_kill_between_the_two_renames_loses_one_checkpoint(
    toy, run, saves, stopped_at_7, interrupted
):
    saves.newest.unlink()
    resumed = run(interrupted(toy, 5, AssertionError))
    assert resumed.metrics == fit(toy, toy.settings, "adam").metrics


def test_a_lone_damaged_checkpoint_is_kept_and_the_run_starts_again(toy, run, saves, capsys):
    saves.newest.write_bytes(b"spoilt")
    assert run().metrics == fit(toy, toy.settings, "adam").metrics
    assert "going back to the start" in capsys.readouterr().err
    assert saves.newest.with_suffix(".damaged").read_bytes() == b"spoilt"


def test_two_damaged_checkpoints_are_left_to_a_person(run, saves, stopped_at_7):
    for path in saves.present():
        flip_last_bit(path)
    with pytest.raises(UsageError, match="both checkpoints"):
        run()
    assert len(saves.present()) == 2


def test_a_newer_format_is_not_mistaken_for_damage(run, saves, stopped_at_7, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "CHECKPOINT_FORMAT", 99)
        saves.save({})
    with pytest.raises(UsageError, match="upgrade"):
        run()


def test_a_full_disk_leaves_both_checkpoints(run, saves, stopped_at_7):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (saves.newest.stat().st_size // 2, before[1]))
    try:
        with pytest.raises(UsageError, match="cannot write .*checkpoint") as raised:
            run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "too large" in str(raised.value) and steps_in(saves) == [7, 6]
    assert len(list(saves.newest.parent.iterdir())) == 3  # with the log, and no part of a file


@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_weights_that_broke_after_a_finite_loss_are_not_saved(toy, run, saves, broken):
    spoil = after_step(toy, 6, lambda trainer: trainer.model[2].bias.detach().fill_(broken))
    with pytest.raises(UsageError, match="diverged: a weight was"):
        run(spoil)
    assert steps_in(saves) == [6, 5]


def test_without_a_checkpoint_due_a_nan_stops_the_run_at_the_next_point(toy, run, saves):
    spoil = after_step(toy, 6, lambda trainer: trainer.model[2].bias.detach().fill_(torch.nan))
    with pytest.raises(UsageError, match="loss was nan by step 10"):
        run(spoil, seconds=999)
    assert not saves.present()


@pytest.mark.parametrize("numbers", [[signal.SIGINT], [signal.SIGTERM, signal.SIGTERM]])
def test_a_signal_saves_the_step_that_it_fell_in(toy, run, saves, numbers):
    handler = signal.getsignal(numbers[0])
    if handler == signal.SIG_IGN:
        pytest.skip("this process was started with the signal ignored")
    with pytest.raises(Stopped) as stop:
        run(after_step(toy, 6, lambda _: list(map(signal.raise_signal, numbers))), seconds=999)
    assert (stop.value.status, steps_in(saves)) == (128 + numbers[0], [7])
    assert signal.getsignal(numbers[0]) == handler
    assert run().metrics == fit(toy, toy.settings, "adam").metrics


def test_a_second_ctrl_c_does_not_wait(toy, run, saves):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    twice = after_step(toy, 6, lambda _: [signal.raise_signal(signal.SIGINT) for _ in "12"])
    try:
        with pytest.raises(KeyboardInterrupt):
            run(twice)
    finally:
        signal.signal(signal.SIGINT, before)
    assert steps_in(saves) == [6, 5]


def test_both_logs_hold_each_point_once(toy, run, saves, interrupted, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(KeyboardInterrupt):
        run(interrupted(toy, 7))
    with pytest.raises(KeyboardInterrupt):  # logs step 10, and saves nothing
        run(interrupted(toy, 11), seconds=999, tensorboard=True)
    history = run(tensorboard=True).history
    lines = (tmp_path / "log.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"format": 1, **point} for point in history]
    drawn = EventAccumulator(str(tmp_path)).Reload().Scalars("loss")
    assert [(e.step, e.value) for e in drawn] == [
        (point["step"], pytest.approx(point["loss"])) for point in history
    ]


def test_a_missing_tensorboard_is_named_before_training(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install tensorboard"):
        run_recipe(toy, toy.preset(tensorboard=True), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_is_refused_before_any_trainer_is_built(toy, tmp_path):
    run_recipe(toy, toy.settings, out=tmp_path)
    slow_to_build = replace(toy, trainer=lambda *_: pytest.fail("built"))
    with pytest.raises(UsageError, match="another experiment"):
        run_recipe(slow_to_build, toy.preset(lr=0.2), out=tmp_path)
    with RunFolder(tmp_path).locked(), pytest.raises(UsageError, match="in progress"):
        run_recipe(slow_to_build, toy.settings, out=tmp_path)


@pytest.mark.parametrize("then", [lambda saves: saves.save({}), lambda saves: saves.remove()])
def test_what_a_kill_left_half_written_is_cleared_away(tmp_path, then):
    (tmp_path / ".tmpVJ8GuA").write_bytes(b"half a checkpoint")
    then(CheckpointFiles(tmp_path / "checkpoint.safetensors"))
    assert list(tmp_path.glob(".tmp*")) == []
