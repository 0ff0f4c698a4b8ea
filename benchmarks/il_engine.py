"""How much faster is the batched execution engine than running one tree at a time?

Times whole engines, forward and backward, on SHAPES and at CLEVR's shape.
"""

import argparse
import statistics
from copy import deepcopy
from functools import partial

import torch
from il_cases import Case, clevr_case, shapes_case, with_separate_convolutions
from timing import full_precision, race, set_up

from cogbottle.il.modules import LIBRARIES


def compare(name: str, case: Case, repeats: int, device: torch.device) -> None:
    case = case.to(device)
    loop = case._replace(engine=with_separate_convolutions(case.engine))
    few = Case(deepcopy(case.engine).double(), case.images[:4], case.programs[:4])
    torch.testing.assert_close(few.step(), few.step(literal=True), rtol=1e-9, atol=1e-9)
    with torch.no_grad(), full_precision():
        logits = [
            each.engine(each.images, each.programs, literal=each is loop) for each in (case, loop)
        ]
    torch.testing.assert_close(*logits, rtol=1e-4, atol=1e-4)

    literal_ms, batched_ms, ratios = race(partial(loop.step, True), case.step, repeats)
    ratio = f"{statistics.median(ratios):5.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    nodes = int(case.programs.count_nonzero())
    print(f"{name:30}{nodes:6}{literal_ms:10.1f}{batched_ms:10.1f}   {ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--clevr-only", action="store_true")
    args = set_up(__doc__, batch=128, repeats=15, parser=parser)
    print(f"batch {args.batch}, forward and backward on {args.where}, medians")
    print(f"{'engine':30}{'nodes':>6}{'loop ms':>10}{'ours ms':>10}   times faster (range)")
    if not args.clevr_only:
        how = args.repeats, args.device
        compare("SHAPES attention", shapes_case("attention", "light", args.batch), *how)
        for blocks in ("light", "published"):
            for kind in LIBRARIES:
                compare(f"SHAPES {kind}, {blocks}", shapes_case(kind, blocks, args.batch), *how)
    for kind in LIBRARIES:  # a step takes seconds here
        compare(
            f"CLEVR {kind}", clevr_case(kind, args.batch), max(1, args.repeats // 5), args.device
        )


if __name__ == "__main__":
    main()
