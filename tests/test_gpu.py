"""What can be known of the GPU path without a GPU: on the meta device, and in a rehearsal."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

import gpu_agreement
import gpu_check
from gpu_agreement import CASES, agreement, build
from gpu_recipes import watched_fit
from pretend_gpu import CPU, META, Misplaced, pretend_gpu

from cogbottle.il import generator
from cogbottle.lab.training.recipe import Run
from cogbottle.sam import step as vectors
from cogbottle.sam import variants
from cogbottle.sam.fast import step as fast

QUICK = ("il vector", "obf vit fast", "gsam cnn loop", "sparo read-out", "clip sparo")
every_case = pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: x @ torch.ones(2, 2),
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: torch.ones(2)[x[0].long()],
        lambda x: torch.nn.functional.cross_entropy(x, torch.tensor([0, 1])),
        lambda x: torch.nn.Linear(2, 2)(x),
        lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_pretend_gpu_refuses_what_cuda_refuses(mistake):
    mistake(torch.eye(2))
    with pretend_gpu(), pytest.raises(Misplaced):
        mistake(torch.eye(2).to(META))


def test_it_allows_what_cuda_allows_and_keeps_the_values():
    with pretend_gpu():
        x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=META)
        x[0].mul_(torch.tensor(10.0))  # through a view, by a number on the CPU
        assert x.is_meta and x[torch.tensor([1, 0])][:, [1]].tolist() == [[4.0], [20.0]]
        assert torch.zeros(2).copy_(x[1]).numpy().tolist() == [3.0, 4.0]


@pytest.mark.parametrize(
    "read, count",
    [
        (lambda x: [x.sum().item(), bool(x[0]), x.tolist(), x.cpu()], 4),
        (lambda x: [x.nonzero(), x[x > 0], x.unique()], 3),
        (lambda x: [torch.ones(2).to(META), x.new_tensor([1.0])], 2),
        (lambda x: [torch.ones(2).to(META, non_blocking=True), x[x.long()], x.sum() * 2], 0),
    ],
)
def test_it_counts_each_wait(read, count):
    with pretend_gpu() as waits:
        read(torch.ones(2, device=META))
    assert waits.total() == count


@every_case
def test_no_method_misplaces_a_tensor(name):
    with pretend_gpu():
        assert agreement(name, META, torch.float64) < 1e-12


def test_a_tensor_left_on_the_cpu_is_found_with_its_line(monkeypatch):
    monkeypatch.setattr(generator, "allowed_tokens", lambda *given: torch.ones(1, 1).bool())
    with pretend_gpu(), pytest.raises(Misplaced, match=r"cogbottle\.il\.generator:\d+"):
        build("il vector").to(META).step()


@pytest.mark.parametrize("factor", [1.001, float("nan")])
def test_agreement_fails_on_a_device_that_computes_something_else(monkeypatch, factor):
    def unit(vector):
        return [part * (factor if part.is_meta else 1) for part in vectors.unit(vector)]

    monkeypatch.setattr(variants, "unit", unit)
    with pretend_gpu(), pytest.raises(AssertionError, match="differs from the CPU's"):
        agreement("sam cnn loop", META, torch.float64)


def test_agreement_fails_if_the_loop_covers_for_the_fast_path(monkeypatch):
    monkeypatch.setattr(fast, "both_passes", None)
    with pytest.raises(AssertionError, match="runs in a loop"):
        agreement("sam cnn fast", CPU, torch.float64)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_rounding_stays_well_inside_the_tolerance(name, monkeypatch):
    """Single against double precision stands in for a GPU's other order of summing."""
    dtypes, to = iter([torch.float64, torch.float32]), gpu_agreement.Case.to
    monkeypatch.setattr(gpu_agreement.Case, "to", lambda case, at, _: to(case, at, next(dtypes)))
    assert 0 < agreement(name, CPU, torch.float32) < gpu_agreement.TOLERANCES[torch.float32] / 10


def waits_in_a_step(name, **sizes):
    with pretend_gpu() as waits:
        case = build(name, **sizes).to(META)
        case.step()  # The first step of SAM also probes the model.
        waits.clear()
        case.step()
    return waits.total()


@every_case
def test_waits_grow_with_neither_the_batch_nor_the_parameters(name):
    small, large = waits_in_a_step(name), waits_in_a_step(name, batch=32, layers=2)
    more_groups = 2 * ("loop" in name)  # The loop waits once for each group.
    assert large <= small + more_groups
    levels = 20 * name.startswith("il tensor")  # these group the nodes of each level of the trees
    most = 11 if "loop" in name else 3 if "optimizer" in name else 2
    assert small <= (3 + 7 * levels if name.startswith("il") else most)


@pytest.mark.parametrize("name, count", [("sam", 1), ("obf", 1), ("gsam", 2)])
def test_the_fast_path_waits_only_to_check_its_norms(name, count):
    assert waits_in_a_step(f"{name} cnn fast", batch=12) == count


def test_a_wait_for_each_parameter_is_noticed(monkeypatch):
    def unit(vector):
        length = sum(float(part.square().sum()) for part in vector) ** 0.5
        return [part / length for part in vector]

    monkeypatch.setattr(variants, "unit", unit)
    assert waits_in_a_step("sam cnn loop", layers=2) > waits_in_a_step("sam cnn loop") > 11


@pytest.mark.trains
@pytest.mark.parametrize(
    "name, arm, same, larger",
    [
        pytest.param("il-gqa", "il", [], ["batch_size=32"], marks=pytest.mark.slow),
        (
            "sam-cifar10",
            "obf",
            ["sharpness_images=0", "batch_size=16"],
            ["batch_size=32", "depth=2"],
        ),
        pytest.param(
            "sparo-clip", "sparo", [], ["batch_size=12", "layers=3"], marks=pytest.mark.slow
        ),
    ],
)
def test_a_recipe_waits_no_more_when_larger(tiny, name, arm, same, larger):
    def waits_in_its_last_step(*words):
        counts = []

        def watch(step, number):
            waits.clear()
            logged = step(number)
            counts.append(waits.total())
            return logged

        with pretend_gpu() as waits:
            watched_fit(name, arm, [*tiny[name], *same, *words], META, watch, steps=2)
        return counts[-1]  # the first also copies constants

    assert waits_in_its_last_step(*larger) <= waits_in_its_last_step() < 20


@pytest.mark.trains
@pytest.mark.parametrize("name, arm", [("il-clevr", "il"), ("sparo-clip", "sparo")])
def test_a_recipe_misplaces_no_tensor(tiny, name, arm):
    """`gpu_check.py` does this for every recipe, for longer."""
    with pretend_gpu():
        result = watched_fit(name, arm, tiny[name], META, lambda step, n: step(n), steps=1)
    assert all(weight.is_meta for weight in result.model.parameters())


def test_iterated_learning_draws_its_noise_on_the_device(small, monkeypatch):
    recipe, settings, data = small("il-gqa")
    wanted = recipe.trainer(settings, Run("il", data=data)).il.noise(4)
    rand, devices = torch.rand, []

    def watched(*shape, **options):
        devices.append((drawn := rand(*shape, **options)).device)
        return drawn

    with pretend_gpu():
        trainer = recipe.trainer(settings, Run("il", device=META, data=data))
        monkeypatch.setattr(torch, "rand", watched)
        assert torch.equal(trainer.il.noise(4).cpu(), wanted) and devices == [META]


def test_a_failure_loses_no_other_part():
    # The job is `eval`, since a new process can import it. Each part's name is then its code.
    parts = ["1 / 0", "{'found': 1}", "__import__('os')._exit(3)", "{'found': 2}"]
    found = list(gpu_check.outcomes(eval, parts, None))
    assert [part["status"] for part in found] == ["failed", "passed", "failed", "passed"]
    assert [part.get("found") for part in found] == [None, 1, None, 2]
    assert found[0]["error"] == "ZeroDivisionError: division by zero"


def test_a_part_that_hangs_is_stopped_when_time_is_up():
    found = list(gpu_check.outcomes(eval, ["__import__('threading').Event().wait()", "{}"], 0.2))
    assert [part["status"] for part in found] == ["unfinished"] * 2


def test_an_error_names_no_folder_or_host():
    said = (
        f"cannot read '/home/a b/data/x.json' or C:\\Users\\me\\y on {socket.gethostname()}\nmore"
    )
    assert gpu_check.anonymous(said) == "cannot read 'x.json' or y on HOST"


@pytest.mark.slow
@pytest.mark.parametrize("mode, options", [("no-gpu", []), ("rehearsal", ["--rehearse"])])
def test_gpu_check_passes(root, tmp_path, mode, options):
    command = [sys.executable, root / "benchmarks/gpu_check.py", "--out", tmp_path / "r.json"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([*command, *options], env=hidden, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert ("No CUDA GPU" in done.stdout) == (mode == "no-gpu")
    text = (tmp_path / "r.json").read_text("utf-8")
    assert str(root) not in text and tempfile.gettempdir() not in text
    record = json.loads(text)
    assert (record["format"], record["mode"], record["passed"]) == (1, mode, True)
    runs = [part for part in record["parts"] if part["name"].startswith("run: ")]
    assert bool(runs) == (mode == "rehearsal")
    assert all(len(run["losses"]) > 1 and run["seconds_a_step"] > 0 for run in runs)


def test_gpu_check_fails_with_its_part_and_records_the_rest(monkeypatch, tmp_path, capsys):
    def run(worker, job, name, seconds):
        return {"status": "failed", "error": "wrong"} if "gap" in name else {"status": "passed"}

    monkeypatch.setattr(gpu_check.Worker, "run", run)
    out = tmp_path / "record.json"
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--only", "agreement: clip", "--out", str(out)])
    assert gpu_check.main() == 1
    record = json.loads(out.read_text("utf-8"))
    assert [part["status"] for part in record["parts"]] == ["passed", "failed", "passed"]
    assert not record["passed"] and "2 passed, 1 failed" in capsys.readouterr().out
