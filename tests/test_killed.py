"""Real processes, really stopped: the same command again ends where an unbroken run does."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import pytest
import torch

from cogbottle import load_model
from cogbottle.cli.commands import main
from cogbottle.lab.records.checkpoints import load_checkpoint
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.loop import fit

pytestmark = [pytest.mark.trains, pytest.mark.skipif(os.name != "posix", reason="POSIX signals")]

LONGER = {
    "il-shapes": ("il", "generations=8"),
    "sam-digits": ("obf", "steps=100"),
    "sparo-shapes": ("sparo", "steps=60"),
    "sparo-clip": ("sparo", "steps=60", "workers=2"),
}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


class Experiment:
    def __init__(self, name, tiny, small, out):
        self.arm, *changes = LONGER[name]
        self.out, self.folder = out, out / f"{self.arm}-seed0"
        self.words = ["run", name, f"--arms={self.arm}", f"--out={out}", *tiny[name], *changes]
        self.recipe, self.settings, self.data = small(name, *changes)

    def points(self):
        with suppress(FileNotFoundError):
            return (self.folder / "log.jsonl").read_text().count("\n")
        return -1

    @contextmanager
    def running(self, points, *words, launcher=()):
        """The command, in a group of its own, once it has logged that many points."""
        command = [sys.executable, *launcher, "-m", "cogbottle", *self.words, *words]
        env = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        hears = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # even under a shell's &
        with subprocess.Popen(
            command, env=env, start_new_session=True, preexec_fn=hears
        ) as process:
            try:
                deadline = time.monotonic() + 300
                while self.points() < points:
                    assert process.poll() is None and time.monotonic() < deadline
                    time.sleep(0.002)
                yield process
                process.wait(timeout=120)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise

    def assert_ends_as_if_unbroken(self):
        assert main(self.words) == 0
        (run,) = read_record(self.out / "results.json")["runs"]
        unbroken = fit(self.recipe, self.settings, self.arm, data=self.data)
        assert (run["metrics"], run["history"]) == (unbroken.metrics, unbroken.history)
        weights = load_model(self.out).state_dict(), unbroken.model.state_dict()
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        logged = (self.folder / "log.jsonl").read_text().splitlines()
        assert list(map(json.loads, logged)) == [{"format": 1, **p} for p in run["history"]]
        assert {file.name for file in self.folder.iterdir()} == {"log.jsonl", "model.safetensors"}


@pytest.fixture
def experiment(tiny, small, tmp_path):
    return lambda name: Experiment(name, tiny, small, tmp_path / "run")


def moments():
    """A method, a point of its curve, and a delay. Much of the time goes on writing checkpoints."""
    draw, points = random.Random(0), {"il-shapes": 6, "sam-digits": 17, "sparo-shapes": 17}
    for number in range(20):
        name = list(points)[number % 3]
        moment = name, draw.randint(0, points[name]), round(draw.uniform(0, 0.03), 4)
        yield pytest.param(*moment, marks=[pytest.mark.slow])


@pytest.mark.parametrize(
    "name, points, delay",
    [("sparo-clip", 5, 0.01), *moments()],  # whose orphaned workers must not keep the folder locked
)
def test_a_killed_run_ends_as_if_unbroken(experiment, name, points, delay):
    run = experiment(name)
    with run.running(points, "checkpoint_seconds=0") as process:
        time.sleep(delay)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not read_record(run.out / "results.json")["runs"]
    run.assert_ends_as_if_unbroken()


@pytest.mark.parametrize(
    "number, status",
    [pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow), (signal.SIGTERM, 143)],
)
def test_a_signal_to_a_run_and_its_workers_saves_it(experiment, capfd, number, status):
    run = experiment("sparo-clip")
    with run.running(3, "checkpoint_seconds=9999") as process:
        os.killpg(process.pid, number)
    assert process.returncode == status
    assert "Traceback" not in capfd.readouterr().err
    assert 9 <= load_checkpoint(run.folder / "checkpoint.safetensors")["progress"]["step"] < 60
    run.assert_ends_as_if_unbroken()


@pytest.mark.slow
def test_torchrun_saves_on_sigterm_and_resumes(experiment, python):
    run, launcher = experiment("sparo-shapes"), [*TORCHRUN, "--nproc-per-node=2"]
    with run.running(3, "checkpoint_seconds=9999", launcher=launcher) as process:
        process.terminate()
    assert 9 <= load_checkpoint(run.folder / "checkpoint.safetensors")["progress"]["step"] < 60
    whole = run.out.with_name("whole")
    for out in (run.out, whole):
        result = python(*launcher, "-m", "cogbottle", *run.words, f"--out={out}")
        assert result.returncode == 0, result.stderr
    weights = (load_model(out).state_dict() for out in (run.out, whole))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
