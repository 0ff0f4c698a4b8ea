"""What does a SAM step cost, in plain steps, for each m?

Gives the time of `sam_backward` and of its loop over groups, the peak memory of the first, and with
m unset its time beside pytorch_optimizer's SAM. Models are in training mode, with their dropout.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from sam_cases import MODELS, SMALL, VARIANTS, Case, make_case
from timing import full_precision, relative_times, set_up
from torch.profiler import ProfilerActivity, profile

from cogbottle.sam.backward.batches import tensors_in

EXTRAS = ["agreement", "loop", "memory", "peer"]


def peak_bytes(case: Case, step: Callable[[], object]) -> int:
    """The weights and the batch, plus the most that tensors made during the step hold at once."""
    held = sum(tensor.nbytes for tensor in [*tensors_in(case.x), *case.model.parameters()])
    if case.y.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return held + torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        step()
    events = recording.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return int(max(accumulate((change for _, change in changes), initial=held)))


def require_agreement(name: str, options: dict[str, Any], device: torch.device) -> None:
    """In evaluation mode, since the two paths draw different dropout masks."""
    few = make_case(name, 3, device)
    few.model.eval()
    with full_precision():
        auto, loop = (few.sam_gradient(m=2, rho=0.5, path=p, **options) for p in ("auto", "loop"))
    if not (error := (auto - loop).norm() / loop.norm()) < 0.01:
        raise AssertionError(f"on {name}, the fast path is {error:.2%} from the loop")


def show(label: str, cells: list[float] | list[int], form: str) -> None:
    print(f"{label:30}" + "".join(f"{cell:7{form}}" for cell in cells), flush=True)


def compare(name: str, args: argparse.Namespace) -> None:
    """All of a model's steps take turns with one plain step."""
    case = make_case(name, args.batch, args.device, args.bf16)
    sizes = [m for m in args.m if MODELS[name].least_m <= m <= len(case.y)]
    rows: dict[str, list[Callable[..., object]]] = {}
    for variant in args.variants:
        if "agreement" not in args.skip:
            require_agreement(name, VARIANTS[variant], args.device)
        rows[variant] = [partial(case.sam_step, m=m, **VARIANTS[variant]) for m in sizes]
    first = rows[args.variants[0]]
    if "loop" not in args.skip:
        rows[f"{args.variants[0]} in a loop"] = [partial(step, path="loop") for step in first]
    if "peer" not in args.skip:
        rows["m unset; pytorch_optimizer"] = [case.sam_step, case.peer_step]
    steps = [step for row in rows.values() for step in row]
    times = iter(relative_times(case.plain_step, steps, args.repeats))
    show(f"{name}, batch {len(case.y)}, m =", sizes, "d")
    for label, row in rows.items():
        show(f"  {label}", [next(times) for _ in row], ".2f")
    if "memory" not in args.skip:
        plain = peak_bytes(case, case.plain_step)
        show("  peak memory", [peak_bytes(case, step) / plain for step in first], ".2f")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(SMALL))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--m", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    parser.add_argument("--skip", nargs="+", choices=EXTRAS, default=[])
    args = set_up(__doc__, batch=None, repeats=9, parser=parser)
    print(f"on {args.where}: best times, a plain step being 1")
    for name in args.models:
        compare(name, args)


if __name__ == "__main__":
    main()
