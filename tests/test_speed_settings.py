"""The settings for GPUs, on a CPU: each is in force, and leaves the training what it was."""

import multiprocessing
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from cogbottle.data.captions import batches as pair_batches
from cogbottle.il.modules import TokenConvolution
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run

pytestmark = pytest.mark.trains

FEW_STEPS = {
    "il-clevr": ("generations=1", "interact_steps=4"),
    "sam-cifar10": ("epochs=1",),
    "sam-imagenet": ("epochs=4", "optimizer=adamw", "lr=1e-3"),
    "sparo-clip": ("steps=4",),
}
every_method = pytest.mark.parametrize(
    "name, arm", [("il-clevr", "il"), ("sam-cifar10", "gsam-obf"), ("sparo-clip", "sparo")]
)


@pytest.fixture
def trained(small):
    def train(name, arm, *words, change=lambda recipe: recipe, checkpoint=None):
        recipe, settings, data = small(name, *FEW_STEPS[name], *words)
        return fit(change(recipe), settings, arm, data=data, checkpoint=checkpoint)

    return train


@pytest.fixture
def first_step(small):
    """The gradient of the first step; and the type of every product made on the way."""

    def take(name, arm, *words):
        recipe, settings, data = small(name, *words)
        torch.manual_seed(0)
        trainer, made = recipe.trainer(settings, Run(arm, data=data)), []
        precision = (trainer.il.engine_optimizer if name == "il-clevr" else trainer).precision
        precision.scaler._init_scale = 64.0  # the first few steps would overflow, and be skipped
        for layer in trainer.model.modules():
            if (
                isinstance(layer, nn.Linear | nn.Conv2d | TokenConvolution)
                and "compile=true" not in words
            ):
                layer.register_forward_hook(lambda _, __, output: made.append(output.dtype))
        trainer.step(0)
        trainer.close()
        grads = [w.grad.flatten() for w in trainer.model.parameters() if w.grad is not None]
        return torch.cat(grads), made

    return take


def error(gradient, true):
    return float((gradient - true).norm() / true.norm())


@pytest.mark.parametrize("word, dtype", [("bf16", torch.bfloat16), ("fp16", torch.float16)])
@pytest.mark.parametrize(
    "name, arm",
    [*every_method.args[1], ("sam-cifar10", "plain"), ("sam-cifar10", "random")],
)
def test_half_precision_gives_nearly_the_gradient(first_step, name, arm, word, dtype):
    true, before = first_step(name, arm)
    gradient, made = first_step(name, arm, f"{word}=true")
    assert dtype in made and dtype not in before
    assert error(gradient, true) < (0.15 if word == "bf16" else 0.03)


@every_method
def test_recomputing_gives_the_gradient_with_more_passes(first_step, name, arm):
    whole = ["m=8"] if name == "sam-cifar10" else []  # so that both take the loop
    true, once = first_step(name, arm, *whole)
    gradient, twice = first_step(name, arm, *whole, "recompute=true")
    assert len(twice) > len(once) and error(gradient, true) < 1e-5


@pytest.mark.parametrize("name, arm", [*every_method.args[1], ("sam-imagenet", "plain")])
@pytest.mark.parametrize("word", ["fp16", "channels_last"])
def test_a_run_with_them_resumes_exactly(trained, interrupted, tmp_path, name, arm, word):
    words, path = [f"{word}=true", "checkpoint_seconds=0"], tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        trained(name, arm, *words, change=partial(interrupted, at=2), checkpoint=path)
    resumed, unbroken = trained(name, arm, *words, checkpoint=path), trained(name, arm, *words)
    weights = resumed.model.state_dict(), unbroken.model.state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    kernels = [m.weight for m in resumed.model.modules() if isinstance(m, nn.Conv2d)]
    last = all(kernel.is_contiguous(memory_format=torch.channels_last) for kernel in kernels)
    assert last == (word == "channels_last")


@every_method
def test_channels_last_gives_the_gradient(first_step, name, arm):
    assert error(first_step(name, arm, "channels_last=true")[0], first_step(name, arm)[0]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name, arm", [*every_method.args[1], ("sam-cifar10", "plain")])
def test_a_compiled_run_is_the_same_run(trained, name, arm):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    words = ["recompute=true", "channels_last=true"]
    compiled, eager = trained(name, arm, *words, "compile=true"), trained(name, arm)
    assert counters["stats"]["unique_graphs"] > 0
    assert compiled.model.state_dict().keys() == eager.model.state_dict().keys()
    assert compiled.history == [pytest.approx(point, rel=1e-3) for point in eager.history]


def test_workers_start_as_on_windows_and_macos(trained, monkeypatch):
    def spawning(*args, num_workers, **options):
        context = multiprocessing.get_context("spawn") if num_workers else None
        return DataLoader(
            *args, num_workers=num_workers, multiprocessing_context=context, **options
        )

    monkeypatch.setattr(pair_batches, "DataLoader", spawning)
    spawned, alone = (trained("sparo-clip", "sparo", f"workers={count}") for count in (1, 0))
    assert spawned.history == alone.history
    assert not multiprocessing.active_children()
