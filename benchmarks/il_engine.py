"""How much faster is the batched execution engine than running one tree at a time?

Times whole engines, forward and backward, on SHAPES and at CLEVR's shape.
"""

import argparse
import statistics
from copy import deepcopy
from functools import partial

import torch
import torch.nn.functional as F
from il_cases import Case, clevr_case, shapes_case
from timing import full_precision, race, set_up
from torch import Tensor, nn

from cogbottle.il.modules import LIBRARIES, TokenConvolution


class SeparateConvolutions(nn.Module):
    """One node's convolution as published code does it, with a tensor of its own for each token.

    Picking one token from stacked weights would charge the loop for a gradient of all of them.
    """

    def __init__(self, stacked: TokenConvolution) -> None:
        super().__init__()
        self.weights = nn.ParameterList(w.permute(0, 3, 1, 2) for w in stacked.weight.detach())
        self.biases = nn.ParameterList(stacked.bias.detach().unbind())

    def forward(self, tokens: Tensor, maps: Tensor) -> Tensor:
        weight, bias = self.weights[int(tokens)], self.biases[int(tokens)]
        convolved = F.conv2d(maps.permute(0, 3, 1, 2), weight, bias, padding=weight.shape[-1] // 2)
        return convolved.permute(0, 2, 3, 1)


def as_published(case: Case) -> Case:
    engine = deepcopy(case.engine)
    for name, layer in list(engine.library.named_children()):
        if isinstance(layer, TokenConvolution):
            setattr(engine.library, name, SeparateConvolutions(layer))
    return case._replace(engine=engine)


def compare(name: str, case: Case, repeats: int, device: torch.device) -> None:
    case = case.to(device)
    loop = as_published(case)
    few = Case(deepcopy(case.engine).double(), case.images[:4], case.programs[:4])
    torch.testing.assert_close(few.step(), few.step(literal=True), rtol=1e-9, atol=1e-9)
    with torch.no_grad(), full_precision():
        logits = [each.engine(each.images, each.programs, each is loop) for each in (case, loop)]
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
