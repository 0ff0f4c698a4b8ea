import random
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cogbottle.sam import sam_backward
from tests.sam.literal import assert_near, found_gradient, literal_gradient


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(1)
    return torch.randn(10, 5, generator=generator, dtype=torch.float64), torch.arange(10) % 3


@pytest.fixture(scope="session")
def network():
    """`network(*layers)` is always the same float64 MLP, with `layers` in its middle."""

    def build(*layers):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(2)
            return nn.Sequential(nn.Linear(5, 8), *layers, nn.Tanh(), nn.Linear(8, 3)).double()

    return build


def reasons(caplog):
    return "".join(text for name, _, text in caplog.record_tuples if name == "cogbottle.sam")


class Around(nn.Module):
    """Two linear layers with `middle(self, hidden)` between them, and any other `parts`."""

    def __init__(self, middle, **parts):
        super().__init__()
        self.first, self.last, self.middle = nn.Linear(5, 24), nn.Linear(24, 3), middle
        self.gain = nn.Parameter(torch.rand(24) + 0.5)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.last(self.middle(self, self.first(x)).tanh())


@pytest.fixture(scope="session")
def around():
    return lambda middle, **parts: Around(middle, **parts).double()


@pytest.fixture
def both_paths(caplog):
    """Assert that two steps end alike on both paths, and return why "auto" looped, if it did.

    `build()` gives a model, or a model and its loss.
    """
    caplog.set_level("INFO", "cogbottle.sam")

    def outcome(build, batch, options):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(3)
        built = build()
        model, loss_fn = built if isinstance(built, tuple) else (built, F.cross_entropy)
        x, y = deepcopy(batch)
        losses = [sam_backward(model, loss_fn, x, y, **options) for _ in range(2)]
        grads = {name: weight.grad for name, weight in model.named_parameters()}
        rng_draws = torch.rand(()), random.random(), np.random.rand()
        return losses, grads, model.state_dict(), rng_draws, x

    def compare(build, batch, **options):
        caplog.clear()
        options = {"rho": 0.4, "m": 3} | options
        auto, loop = (outcome(build, batch, options | {"path": p}) for p in ("auto", "loop"))
        torch.testing.assert_close(auto, loop, rtol=1e-9, atol=1e-10, equal_nan=True)
        return caplog.text

    return compare


@pytest.fixture
def is_sam(caplog):
    """Assert that both paths give the definition, and return why "auto" looped, if it did.

    `given` is the loss, `x` and `y` for `sam_backward`, where they differ from the definition's.
    """
    caplog.set_level("INFO", "cogbottle.sam")

    def check(model, loss_fn, x, y, given=None, within=1e-9, paths=("loop", "auto"), **options):
        mixes = options.pop("mixes", False)  # The loss is the whole batch's, run as one.
        options = {"rho": 0.4, "m": 3} | options
        loss, expected = literal_gradient(model, loss_fn, x, y, **options)
        options = {k: v for k, v in options.items() if k not in ("read", "batch_noise")}
        for path in paths:
            caplog.clear()
            model.zero_grad()
            found = sam_backward(model, *given or (loss_fn, x, y), path=path, **options)
            assert_near(found_gradient(model), expected, within)
            assert_near(found, loss_fn(model(x), y) if mixes else loss, within)
        return reasons(caplog)

    return check


@pytest.fixture
def scaler_on_the_cpu(monkeypatch):
    """Gives every `Accelerator` fp16 and this scaler, which it would make only for a GPU."""
    from accelerate import Accelerator

    scaler, set_up = torch.amp.GradScaler("cpu", init_scale=256.0), Accelerator.__init__

    def with_scaler(self, **options):
        set_up(self, **options | {"mixed_precision": "fp16"})
        self.native_amp, self.scaler = True, scaler

    monkeypatch.setattr(Accelerator, "__init__", with_scaler)
    return scaler
