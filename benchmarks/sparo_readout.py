"""How much time and memory does SPARO's folded read-out save over the literal one?

Measures the read-out alone, forward and backward. It is a small part of a whole tower.
"""

import statistics
from collections.abc import Callable
from functools import partial

import torch
from timing import race, set_up
from torch import Tensor

from cogbottle.lab.records.results import format_table
from cogbottle.sparo import SPARO
from cogbottle.sparo.readout import literal_readout

SLOTS, DIM = 64, 64
SHAPES = {"ViT-B/16 image": (197, 768), "ViT-B/32 image": (50, 768), "text, masked": (77, 512)}
Form = Callable[[], Tensor]


def backward(form: Form, leaves: list[Tensor]) -> None:
    torch.autograd.grad(form().square().sum(), leaves)


def kept_mib(form: Form, readout: SPARO) -> float:
    """The activations kept for the backward pass, inputs included, each counted once."""
    kept = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        form()
    weights = {parameter.data_ptr() for parameter in readout.parameters()}
    return sum(storage.nbytes() for at, storage in kept.items() if at not in weights) / 2**20


def compare(name: str, batch: int, repeats: int, device: torch.device) -> list[str]:
    n, width = SHAPES[name]
    readout = SPARO(width, SLOTS, DIM, DIM).to(device)
    tokens = torch.randn(batch, n, width, device=device, requires_grad=True)
    mask = None
    if "masked" in name:
        mask = (torch.arange(n) <= torch.randint(n, (batch, 1))).to(device)
    literal = partial(literal_readout, readout.query, readout.key, readout.out, tokens, mask)
    folded = partial(readout, tokens, mask)
    torch.testing.assert_close(folded(), literal(), rtol=0, atol=1e-4)

    leaves = [tokens, *readout.parameters()]
    literal_ms, folded_ms, ratios = race(
        partial(backward, literal, leaves), partial(backward, folded, leaves), repeats
    )
    literal_mib, folded_mib = kept_mib(literal, readout), kept_mib(folded, readout)
    return [
        f"{name}, {n} x {width}",
        f"{literal_ms:.1f}",
        f"{folded_ms:.1f}",
        f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
        f"{folded_mib:.0f} of {literal_mib:.0f} ({folded_mib / literal_mib:.2f})",
    ]


def main() -> None:
    args = set_up(__doc__, batch=32, repeats=7)
    print(f"{SLOTS} slots of {DIM}, batch {args.batch}, forward and backward")
    print(f"{args.where}, median of {args.repeats} (and range)\n")
    header = ["tokens", "literal ms", "folded ms", "times faster", "MiB kept by folded"]
    rows = [compare(name, args.batch, args.repeats, args.device) for name in SHAPES]
    print(format_table([header, *rows]))


if __name__ == "__main__":
    main()
