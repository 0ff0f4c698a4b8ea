"""Short runs of the recipes on a device, through the real training loop."""

import shutil
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import torch
from gpu_data import tiny_words, untrained_backbone, write_questions
from timing import finished_at
from torch import Tensor

from cogbottle.cli.catalogue import find_recipe
from cogbottle.lab.training.loop import Result, fit
from cogbottle.lab.training.recipe import Run, Trainer
from cogbottle.lab.training.settings import override

Step = Callable[[int], Mapping[str, Tensor]]
Watcher = Callable[[Step, int], Mapping[str, Tensor]]  # takes the step of that number


def watched_fit(
    name: str,
    arm: str,
    words: Sequence[str],
    device: torch.device,
    watch: Watcher,
    *,
    steps: int | None = None,
    preset: str | None = None,
    checkpoint: Path | None = None,
) -> Result:
    """Train, for at most `steps`, and evaluate. `words` are overrides, and perhaps `--data=DIR`."""
    recipe = find_recipe(name)
    folders = [Path(word.removeprefix("--data=")) for word in words if word.startswith("--data=")]
    settings = override(recipe.preset(preset), [w for w in words if not w.startswith("--data=")])

    def build(settings: Any, run: Run) -> Trainer:
        trainer: Any = recipe.trainer(settings, run)
        if {weight.device for weight in trainer.model.parameters()} != {device}:
            raise AssertionError(f"the model is not on {device}")
        step, trainer.steps = trainer.step, min(steps or trainer.steps, trainer.steps)
        trainer.step = lambda number: watch(step, number)
        built: Trainer = trainer
        return built

    with patch(
        "cogbottle.lab.training.loop.choose_device", lambda name: device
    ):  # which refuses meta
        data = folders[-1] if folders else None
        return fit(replace(recipe, trainer=build), settings, arm, data=data, checkpoint=checkpoint)


class _Stop(Exception):
    pass


# Five steps of iterated learning then pass through every phase.
BRIEF = ("generations=2", "interact_steps=1", "generator_steps=1", "engine_steps=1")
TINIER = {
    **dict.fromkeys(("il-shapes", "il-clevr", "il-gqa"), BRIEF),
    "sam-forgetting": ("batch_size=8", "epochs=1"),
    "outlook-slots": ("steps=5", "pupil_steps=1", "listener_steps=1"),
}


def tiny_run(
    name: str, arm: str, options: Sequence[str], device: torch.device, scratch: Path
) -> dict[str, Any]:
    """Five steps of the tests' tiny run of a recipe: stopped after two, resumed, and evaluated."""
    checkpoint, taken = Path(mkdtemp(dir=scratch)) / "checkpoint.safetensors", list[int]()

    def watch(step: Step, number: int) -> Mapping[str, Tensor]:
        taken.append(number)
        if len(taken) == 3:
            raise _Stop
        return step(number)

    words = [*tiny_words(scratch)[name], *TINIER.get(name, ()), *options, "checkpoint_seconds=0"]
    attempt = partial(watched_fit, name, arm, words, device, watch, steps=5, checkpoint=checkpoint)
    with suppress(_Stop):
        attempt()
    result = attempt()
    if taken[3] != 2:
        raise AssertionError(f"the run resumed at step {taken[3]}, not 2")
    return {"metrics": result.metrics}


# Two generations of iterated learning, so that every phase is taken.
PHASES = ("generations=2", "interact_steps=4", "generator_steps=2", "engine_steps=2")
# The published model and m, with one GPU's share of the batch. Four steps allow no warm-up,
# so the rate is low; and an epoch of a miniature is a small part of a batch.
SHORT: dict[str, tuple[str, ...]] = {
    "il-clevr": (*PHASES, "transmit_questions=512"),
    "il-gqa": (*PHASES, "transmit_questions=64"),
    "sam-imagenet": ("batch_size=512", "epochs=9999", "lr=1e-4", "sharpness_images=0"),
    "sam-cifar10": ("epochs=9999", "lr=1e-4", "sharpness_images=0"),
    "sparo-clip": ("batch_size=256", "micro_batch=128", "steps=4", "workers=2"),
}


def _words(name: str, scratch: Path, rehearsal: bool) -> list[str]:
    data, *tiny = tiny_words(scratch)[name]
    words = [data, *SHORT[name]]
    if name.startswith("il-"):
        own = Path(mkdtemp(dir=scratch))
        folder = Path(shutil.copytree(data.removeprefix("--data="), own / "data"))
        write_questions(name, folder, *[32] * rehearsal)
        backbone = untrained_backbone("test_resnet" if rehearsal else "resnet101", scratch)
        words += [f"--data={folder}", f"backbone={backbone}", f"cache={own / 'cache'}"]
    return [*words, *tiny] if rehearsal else words


def short_run(
    name: str,
    arm: str,
    preset: str | None,
    options: Sequence[str],
    device: torch.device,
    scratch: Path,
    rehearsal: bool,
) -> dict[str, Any]:
    """A few steps at the published size, or in a rehearsal at the tests' size, with their cost."""
    seconds, losses = list[float](), list[float]()

    def watch(step: Step, number: int) -> Mapping[str, Tensor]:
        began = finished_at()
        logged = step(number)
        if loss := [value for key, value in logged.items() if key in ("loss", "answer_loss")]:
            seconds.append(finished_at() - began)
            losses.append(float(loss[0].detach()))
        return logged

    words, steps = _words(name, scratch, rehearsal), None if name.startswith("il-") else 4
    watched_fit(name, arm, [*words, *options], device, watch, steps=steps, preset=preset)
    return {
        "changed": [*SHORT[name], *options],
        "first_step_seconds": round(seconds[0], 4),  # with starting workers, and compiling
        "seconds_a_step": round(statistics.median(seconds[1:]), 4),
        "losses": losses,
    }
