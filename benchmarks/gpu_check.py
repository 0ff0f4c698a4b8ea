"""Check the methods and recipes on a CUDA GPU, in under 8 minutes, and write a record.

It needs no network or data set. Without a GPU it looks for misplaced tensors on the meta device.
"""

import argparse
import json
import multiprocessing
import os
import re
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import atomic_write

RECORD_FORMAT = 1
SECONDS, PART_SECONDS = 450.0, 150.0  # on a GPU: for everything, and for any one part
Outcome = dict[str, Any]


def anonymous(text: str) -> str:
    """The first line of an error, without this machine's folders or name."""
    line = text.strip().partition("\n")[0]
    line = re.sub(r"(?<![\w.])(?:[A-Za-z]:)?[/\\][^'\":]*[/\\]", "", line)
    return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "HOST", line)[:300]


def _attempt(job: Callable[[str], Outcome], name: str) -> Outcome:
    multiprocessing.set_start_method(None, force=True)  # data loaders start as in a user's run
    try:
        return {"status": "passed", **job(name)}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return {"status": "failed", "error": anonymous(f"{type(error).__name__}: {error}")}


class Worker:
    """A process for the parts. It is replaced after a failure, as a CUDA error spoils it."""

    def __init__(self) -> None:
        self.pool: ProcessPoolExecutor | None = None

    def run(self, job: Callable[[str], Outcome], name: str, seconds: float | None) -> Outcome:
        try:
            if self.pool is None:
                self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self.pid = self.pool.submit(os.getpid).result()
            outcome = self.pool.submit(_attempt, job, name).result(seconds)
        except TimeoutError:
            outcome = {"status": "unfinished", "error": f"stopped after {seconds:.0f} seconds"}
        except BrokenProcessPool:
            self.pool = None
            return {"status": "failed", "error": "its process died"}
        if outcome["status"] != "passed":
            self.close()
        return outcome

    def close(self) -> None:
        if self.pool is not None:
            for child in multiprocessing.active_children():
                if child.pid == self.pid:
                    child.kill()
            self.pool.shutdown()
        self.pool = None


def outcomes(
    job: Callable[[str], Outcome], names: Iterable[str], seconds: float | None
) -> Iterator[Outcome]:
    """Each part's outcome in turn, all within `seconds`. A failure costs only its own part."""
    start = time.monotonic()
    with closing(Worker()) as worker:
        for name in names:
            began = time.monotonic()
            left = None if seconds is None else min(seconds - (began - start), PART_SECONDS)
            if left is not None and left <= 0:
                outcome = {"status": "unfinished", "error": "no time was left to start it"}
            else:
                outcome = worker.run(job, name, left)
            yield {"name": name, **outcome, "seconds": round(time.monotonic() - began, 1)}


def _line(outcome: Outcome) -> str:
    found = [outcome["error"]] if "error" in outcome else []
    found += [f"{dtype} within {e:.0e}" for dtype, e in outcome.get("difference", {}).items()]
    found += [f"{outcome[key]} {key}" for key in ("seconds_a_step", "peak_mib") if key in outcome]
    head = f"{outcome['status']:11}{outcome['name']}" + (f" ({', '.join(found)})" if found else "")
    return "\n    ".join([head, *outcome.get("table", [])])


def _write(record: dict[str, Any], path: Path) -> None:
    with atomic_write(path) as partial_file:
        partial_file.write_text(json.dumps(record, indent=1) + "\n", "utf-8")


def check(args: argparse.Namespace, scratch: Path) -> int:
    began = time.monotonic()
    # Here, so that --help is quick, and so that the time to load them is counted.
    import torch
    from gpu_parts import parts, run_part

    from cogbottle.lab.training.distributed import choose_device
    from cogbottle.lab.training.runs import environment

    if args.rehearse:
        mode, device = "rehearsal", torch.device("cpu")
        print("Rehearsing the GPU's checks on the CPU, at tiny sizes. This says nothing of a GPU.")
    elif torch.cuda.is_available():
        mode, device = "gpu", choose_device("cuda")
    else:
        mode, device = "no-gpu", torch.device("meta")
        print("No CUDA GPU was found: its agreement, benchmarks and full-scale runs are skipped.")
        print("Looking for misplaced tensors on the meta device instead.")
    names = [name for name in parts(device, scratch) if args.only in name]
    if not names:
        raise UsageError(f"--only {args.only!r} is in the name of no part that can run here")
    provenance = environment(device, 1) | {"cuda": torch.version.cuda, "only": args.only}
    done = {name: {"name": name, "status": "unfinished"} for name in names}

    def save() -> Counter[str]:
        counts = Counter(outcome["status"] for outcome in done.values())
        seconds = round(time.monotonic() - began, 1)
        head = {"format": RECORD_FORMAT, "mode": mode, "passed": counts["passed"] == len(done)}
        rest = {"provenance": provenance | {"seconds": seconds}, "parts": list(done.values())}
        _write(head | rest, args.out)
        return counts

    counts = save()
    seconds = SECONDS - (time.monotonic() - began) if mode == "gpu" and not args.only else None
    for outcome in outcomes(partial(run_part, device=device, scratch=scratch), names, seconds):
        print(_line(outcome), flush=True)
        done[outcome["name"]] = outcome
        counts = save()
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + f". See {args.out}")
    return int(counts["passed"] < len(done))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/gpu-check.json"), help="default: %(default)s")
    add(
        "--only",
        default="",
        metavar="TEXT",
        help="the parts with TEXT in their name; no time limit",
    )
    add("--rehearse", action="store_true", help="take the GPU's branch on the CPU, at tiny sizes")
    args = parser.parse_args()
    try:
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return check(args, Path(scratch))
    except UsageError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
