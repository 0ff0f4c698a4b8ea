"""Both forms of SAM in other people's models, against a step written out by hand."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cogbottle.sam import OBF, SAM, sam_backward

pytestmark = pytest.mark.trains
RHO = 0.5


def literal_backward(model, x, y, m=None, climbed=F.cross_entropy, weight=1.0, bf16=False):
    """SAM's gradient by way of a perturbed copy, with none of the library's machinery."""

    def loss(model, loss_fn, x, y):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            return loss_fn(model(x), y)

    for chunk in zip(x.split(m or len(x)), y.split(m or len(x)), strict=True):
        twin, noise = deepcopy(model), torch.get_rng_state()
        g = torch.autograd.grad(loss(model, climbed, *chunk), list(model.parameters()))
        length = torch.cat([part.flatten() for part in g]).norm()
        for w, part in zip(twin.parameters(), g, strict=True):
            w.data += RHO * (part / length)
        torch.set_rng_state(noise)
        share = weight * len(chunk[1]) / len(y)
        h = torch.autograd.grad(share * loss(twin, F.cross_entropy, *chunk), [*twin.parameters()])
        for w, part in zip(model.parameters(), h, strict=True):
            w.grad = part if w.grad is None else w.grad + part


def small(dtype=torch.float64):
    torch.manual_seed(3)
    layers = nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
    return nn.Sequential(*layers).to(dtype)


def batches(dtype=torch.float64):
    x = torch.randn(3, 8, 5, generator=torch.Generator().manual_seed(4), dtype=dtype)
    return [(part, part[:, :3].argmax(1)) for part in x]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(12, 3)
        self.lstm = nn.LSTM(4, 6, num_layers=2, batch_first=True, bidirectional=True, dropout=0.2)

    def forward(self, words):
        return self.head(self.lstm(self.embed(words))[0].mean(1))


def model_and_inputs(name):
    if name == "lstm":
        return Reader().double(), torch.randint(7, (6, 5))
    import timm

    options = {"img_size": 32, "depth": 2} if "vit" in name else {}
    options |= {"drop_path_rate": 0.3, "drop_rate": 0.2} if name.endswith("+noise") else {}
    model = timm.create_model(name.removesuffix("+noise"), num_classes=3, **options)
    return model.double(), torch.randn(6, 3, 32, 32, dtype=torch.float64)


def by_function(model, x, y, **options):
    sam_backward(model, F.cross_entropy, x, y, rho=RHO, **options)
    torch.optim.SGD(model.parameters(), lr=0.05).step()


def by_optimizer(model, x, y):
    optimizer = SAM(model.parameters(), torch.optim.SGD, rho=RHO, model=model, lr=0.05)
    optimizer.step(lambda: F.cross_entropy(model(x), y).backward())


def by_hand(model, x, y, m=None, perturb_loss=F.cross_entropy):
    literal_backward(model, x, y, m, perturb_loss)
    torch.optim.SGD(model.parameters(), lr=0.05).step()


def assert_steps_as_by_hand(step, model, x, options, wrap=lambda model: model):
    twin, y = deepcopy(model), torch.arange(len(x)) % 3
    for take_step, each in ((step, wrap(model)), (by_hand, twin)):
        for seed in range(2):  # The second step is the one that would meet anything cached.
            torch.manual_seed(seed)
            each.zero_grad()
            take_step(each, x, y, **options)
    assert_close(model.state_dict(), twin.state_dict())


every_form = pytest.mark.parametrize(
    ("step", "options"),
    [
        (by_optimizer, {}),
        (by_function, {}),
        (by_function, {"m": 2}),
        (by_function, {"m": 4, "perturb_loss": OBF()}),
    ],
    ids=["SAM", "whole", "m=2", "obf,m=4"],
)


@every_form
@pytest.mark.parametrize("name", ["test_vit", "test_vit+noise", "test_resnet", "lstm"])
def test_timm_models_and_an_lstm(name, step, options):
    assert_steps_as_by_hand(step, *model_and_inputs(name), options)


@every_form
def test_a_compiled_model(step, options):
    def compiled(model):
        return torch.compile(model, backend="aot_eager", dynamic=False)

    assert_steps_as_by_hand(step, small(), batches()[0][0], options, compiled)


@pytest.mark.parametrize(
    ("name", "together"),
    [("test_vit", True), ("test_resnet", True), ("test_vit+noise", False), ("lstm", False)],
)
def test_which_models_run_their_chunks_together(both_paths, caplog, name, together):
    assert_steps_as_by_hand(by_function, *model_and_inputs(name), {"m": 2, "perturb_loss": OBF()})
    assert ("runs in a loop" not in caplog.text) == together, caplog.text
