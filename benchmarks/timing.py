"""What the benchmarks share: their options, and a fair race between two forms."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.distributed import choose_device


def set_up(
    description: str | None,
    batch: int | None,
    repeats: int,
    parser: argparse.ArgumentParser | None = None,
) -> argparse.Namespace:
    """Read the command line, given these defaults, and fix torch's threads and seed."""
    parser = parser or argparse.ArgumentParser()
    parser.description = description
    parser.add_argument("--batch", type=int, default=batch)
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    args = parser.parse_args()
    if any(n is not None and n < 1 for n in (args.batch, args.repeats, args.threads)):
        parser.error("--batch, --repeats and --threads must be at least 1")
    if not args.device.startswith(("cpu", "cuda")):
        parser.error("--device must be cpu, cuda or cuda:N")
    try:
        args.device = choose_device(args.device)
    except UsageError as error:
        parser.error(str(error))
    torch.get_device_module(args.device).set_device(args.device)
    args.where = f"{args.threads} CPU thread(s)" if args.device.type == "cpu" else str(args.device)
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    return args


@contextmanager
def full_precision() -> Iterator[None]:
    """For comparing results: by default, cuDNN rounds single precision to TF32's ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def finished_at() -> float:
    """The time once the GPU, if one is in use, has done all that it was given."""
    (torch.cuda if torch.cuda.is_initialized() else torch.cpu).synchronize()
    return time.perf_counter()


class Race(NamedTuple):
    literal_ms: float  # medians
    fast_ms: float
    ratios: list[float]  # one for each turn


def _milliseconds(step: Callable[[], object]) -> float:
    # A single thread's processor time leaves out the moments given to other programs.
    alone = torch.get_num_threads() == 1 and not torch.cuda.is_initialized()
    clock = time.process_time if alone else finished_at
    began = clock()
    step()
    return 1000 * (clock() - began)


def race(literal: Callable[[], object], fast: Callable[[], object], repeats: int) -> Race:
    """The forms take turns, so that a busy moment slows both. A first turn only warms up."""
    turns = [(_milliseconds(literal), _milliseconds(fast)) for _ in range(repeats + 1)][1:]
    literal_ms, fast_ms = map(statistics.median, zip(*turns, strict=True))
    return Race(literal_ms, fast_ms, [slow / quick for slow, quick in turns])


def relative_times(
    unit: Callable[[], object], steps: list[Callable[[], object]], repeats: int
) -> list[float]:
    """Each step's best time, as a multiple of `unit`'s. They take turns, and noise only adds."""
    turns = [[_when_warm(step) for step in (unit, *steps)] for _ in range(repeats + 1)][1:]
    first, *others = (min(column) for column in zip(*turns, strict=True))
    return [taken / first for taken in others]


def _when_warm(step: Callable[[], object]) -> float:
    """A brief step is timed again, as in training, where it follows one of its own kind."""
    cold = _milliseconds(step)
    return cold if cold > 300 else _milliseconds(step)
