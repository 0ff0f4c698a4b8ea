"""The parts of `gpu_check.py`, by name. Each gives its findings, or raises."""

import gc
import io
import runpy
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from gpu_agreement import CASES, TOLERANCES, agreement
from gpu_recipes import short_run, tiny_run
from pretend_gpu import META, pretend_gpu

from cogbottle.cli.catalogue import RECIPES, find_recipe

Part = Callable[[], dict[str, Any]]

# A recipe and its arm, then any settings. A recipe that is not here runs its last default arm.
TINY = (
    *("il-shapes il", "il-shapes il blocks=published engine_restart=early", "il-shapes film"),
    *("il-closure mixed", "il-clevr il", "il-gqa il fp16=true recompute=true channels_last=true"),
    *("sam-digits obf", "sam-cifar10 gsam-obf fp16=true channels_last=true", "sam-cifar10 random"),
    *("sam-cifar10 shrink", "sam-forgetting m2", "sam-imagenet resnet-asam channels_last=true"),
    *("sam-text obf", "sam-text sam lora_rank=2 fp16=true recompute=true"),
    *("sparo-shapes sparo", "sparo-frozen sparo", "sparo-clip sparo fp16=true recompute=true"),
    *("outlook-bottleneck adaptive", "outlook-forgetting reset", "outlook-slots il"),
)
# A script's options at the published shapes, and in a rehearsal.
BENCHMARKS = {
    "il_engine": ("--clevr-only --batch 128 --repeats 5", "--clevr-only --batch 1 --repeats 1"),
    "il_step": ("--batch 128 --repeats 3", "--batch 1 --repeats 1"),
    "sam_step": (
        "--models vit-s/32 --variants obf --m 4 16 64 --batch 128 --repeats 2",
        "--models vit --variants obf --m 2 --batch 4 --repeats 1",
    ),
    "sparo_readout": ("--batch 256 --repeats 9", "--batch 1 --repeats 1"),
    "sparo_step": (
        "--models ViT-B-32 ViT-B-16 --batch 64 --classes 50 --repeats 3",
        "--models ViT-S-32-alt --batch 2 --classes 1 --repeats 1",
    ),
}
# `bf16` becomes `fp16` on a GPU without it. Compiling takes longest, so it comes last.
FULL_SCALE = (
    *("il-clevr il", "il-clevr il-vector bf16=true", "il-gqa il fp16=true recompute=true"),
    *("sam-imagenet obf", "sam-imagenet gsam-obf bf16=true recompute=true"),
    *("sam-imagenet resnet-asam-obf fp16=true channels_last=true", "sam-cifar10 obf"),
    *("sparo-clip sparo bf16=true", "sparo-clip cls model=ViT-B-32 fp16=true recompute=false"),
    *("sam-cifar10 obf bf16=true compile=true", "il-clevr il bf16=true compile=true"),
)
PRESETS = {"sam-cifar10": "full", "sparo-clip": "cc15m"}


def _agreements(name: str, device: torch.device) -> dict[str, Any]:
    dtypes = [torch.float64] if device == META else TOLERANCES  # pretending rounds as the CPU does
    errors = {str(dtype): agreement(name, device, dtype) for dtype in dtypes}
    return {"difference": {dtype.removeprefix("torch."): error for dtype, error in errors.items()}}


def _benchmark(script: str, options: str, device: torch.device) -> dict[str, Any]:
    words = [f"{script}.py", *options.split(), "--device", str(device)]
    threads = torch.get_num_threads()
    try:
        with patch("sys.argv", words), redirect_stdout(io.StringIO()) as printed:
            runpy.run_module(script, run_name="__main__")
    finally:
        torch.set_num_threads(threads)
    return {
        "command": "python benchmarks/" + " ".join(words),
        "table": printed.getvalue().splitlines(),
    }


def _full_scale(line: str, device: torch.device, scratch: Path) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False):
        line = line.replace("bf16=true", "fp16=true")
    name, arm, *options = line.split()
    return short_run(name, arm, PRESETS.get(name), options, device, scratch, not on_gpu)


def parts(device: torch.device, scratch: Path) -> dict[str, Part]:
    """Everything to check on `device`. The CPU is a rehearsal, and meta has nothing to time."""
    listed = {line.split()[0] for line in TINY}
    others = [
        f"{name} {find_recipe(name).default_arms[-1]}" for name in RECIPES if name not in listed
    ]
    found: dict[str, Part] = {f"agreement: {n}": partial(_agreements, n, device) for n in CASES}
    for line in (*TINY, *others):
        name, arm, *options = line.split()
        found[f"tiny: {line}"] = partial(tiny_run, name, arm, options, device, scratch)
    if device != META:
        for script, (published, small) in BENCHMARKS.items():
            options_ = published if device.type == "cuda" else small
            found[f"benchmark: {script}"] = partial(_benchmark, script, options_, device)
        found |= {
            f"run: {line}": partial(_full_scale, line, device, scratch) for line in FULL_SCALE
        }
    return found


def run_part(name: str, device: torch.device, scratch: Path) -> dict[str, Any]:
    """The findings of one part, with the most GPU memory that it held."""
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device)
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with pretend_gpu() if device == META else nullcontext():
        findings = parts(device, scratch)[name]()
    if on_gpu and name.startswith("run: "):
        findings["peak_mib"] = torch.cuda.max_memory_allocated() // 2**20
    return findings
