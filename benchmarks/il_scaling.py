"""Does the cost of the engine and of decoding grow linearly with batch size and program length?

If so, the time for each token falls or stays level as either grows.
"""

from collections.abc import Callable
from functools import partial

import torch
from il_cases import shapes_case
from timing import race, set_up

from cogbottle.il.generator import shapes_generator
from cogbottle.il.modules import LIBRARIES
from cogbottle.il.programs import MAX_WORDS, TOKENS, WORDS, encode

Timed = Callable[[], object]


def engine_step(kind: str, device: torch.device, batch: int, length: int) -> Timed:
    chain = encode([["above"] * (length - 1) + ["scene"]], TOKENS, length)  # the deepest tree
    case = shapes_case(kind, "published", batch)._replace(programs=chain.repeat(batch, 1))
    return case.to(device).step


def decoding_step(device: torch.device, batch: int, length: int) -> Timed:
    generator = shapes_generator(length=length).to(device)
    questions = torch.randint(1, len(WORDS), (batch, MAX_WORDS), device=device)
    return lambda: generator(questions).log_prob.sum().backward()


def main() -> None:
    args = set_up(__doc__, batch=128, repeats=7)
    steps: dict[str, Callable[[int, int], Timed]] = {
        "decoding": partial(decoding_step, args.device)
    }
    steps |= {kind: partial(engine_step, kind, args.device) for kind in LIBRARIES}
    print(f"time as a multiple of that at batch {args.batch} and length 8, forward and backward")
    print(f"{'':12} batch x2  batch x4 length x2 length x4")
    for name, step in steps.items():
        sizes = [(2 * args.batch, 8), (4 * args.batch, 8), (args.batch, 16), (args.batch, 32)]
        races = [race(step(*size), step(args.batch, 8), args.repeats) for size in sizes]
        print(f"{name:12}", *(f"{large / small:8.2f} " for large, small, _ in races), flush=True)


if __name__ == "__main__":
    main()
