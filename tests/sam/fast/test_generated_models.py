"""Whatever the model does, and whenever it starts doing it, the step is the definition's."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from cogbottle.sam import OBF, sam_backward

WIDTH = 4  # also a possible number of examples, tokens and words, so that axes can be confused


class MixedGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, h: h.clone())
    backward = staticmethod(lambda ctx, grad: grad + grad.roll(1, 0))


def swapped(h):
    return h.transpose(0, 1)


# Each takes the model and activations of shape (examples, tokens, WIDTH).
INDEPENDENT = {
    "linear": lambda s, h: s.linear(h),
    "low rank": lambda s, h: s.down(s.up(h).tanh()),
    "flattened": lambda s, h: s.linear(h.flatten(0, 1)).view_as(h),
    "norm": lambda s, h: s.norm(h),
    "convolution": lambda s, h: s.conv(h[:, None])[:, 0],
    "attention": lambda s, h: s.attention(h, h, h, need_weights=False)[0],
    "positions": lambda s, h: h + s.words(torch.arange(h.shape[1])),
    "a raw parameter": lambda s, h: h * s.gain,
    "a class token": lambda s, h: torch.cat([s.gain.expand(len(h), 1, -1), h[:, 1:]], 1),
    "tied": lambda s, h: F.linear(h, s.words.weight),
    "outside its layer": lambda s, h: h @ s.linear.weight + s.norm.bias.exp(),
    "a gate at zero": lambda s, h: h + s.gate * s.linear(h),
}
AWKWARD = {
    "sequence first": lambda s, h: swapped(s.linear(swapped(h))),
    "sequence first, raw": lambda s, h: swapped(swapped(h) * s.gain),
    "flattened sequence first": lambda s, h: swapped(
        s.linear(swapped(h).flatten(0, 1)).view_as(swapped(h))
    ),
    "reversed": lambda s, h: s.linear(h.flip(0)).flip(0),
    "centred": lambda s, h: h - h.mean(0),
    "centred without gradient": lambda s, h: h - h.detach().mean(0),
    "mixed in the backward pass": lambda s, h: MixedGradient.apply(h),
    "mixed behind a gate at zero": lambda s, h: h + s.gate * h.roll(1, 0),
    "mixed behind a closed gate": lambda s, h: h + (s.gate - 0.1).relu() * h.flip(0),
    "mixed behind a buffer": lambda s, h: h + s.ramp * h.softmax(0),
    "mixed from the second step": lambda s, h: h + h.cumsum(0) if s.step else h,
    "mixed by a rising factor": lambda s, h: h + 0.5 * s.step * h.roll(1, 0),
    "mixed where it is large": lambda s, h: h + (h.roll(1, 0) * (1 + 99 * s.ramp) - 20).relu() / 99,
    "sorted": lambda s, h: s.linear(h[order := h[:, 0, 0].argsort()])[order.argsort()],
}


class Generated(nn.Module):
    def __init__(self, names, zero_head):
        super().__init__()
        self.blocks, self.step = [(INDEPENDENT | AWKWARD)[name] for name in names], 0
        self.words, self.norm = nn.Embedding(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.linear, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3)
        self.up, self.down = nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)
        self.conv = nn.Conv2d(1, 1, 3, padding=1)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.gain, self.gate = nn.Parameter(torch.randn(WIDTH)), nn.Parameter(torch.zeros(()))
        self.register_buffer("ramp", torch.zeros(()))
        if zero_head:
            nn.init.zeros_(self.head.weight)

    def forward(self, words):
        h = self.words(words)
        for block in self.blocks:
            h = block(self, h)
        return self.head(h.tanh().mean(1))


def assert_trains_as_defined(is_sam, names, size=4, tokens=4, zero_head=False, seed=0, **options):
    torch.manual_seed(seed)
    model, log = Generated(names, zero_head).double(), ""
    for model.step in range(3):
        x, y = torch.randint(WIDTH, (size, tokens)), torch.randint(3, (size,))
        log += is_sam(
            model, F.cross_entropy, x, y, paths=["auto"], within=1e-7, mixes=True, **options
        )
        torch.optim.SGD(model.parameters(), lr=0.3).step()
        model.gate.data.fill_(0.5)
        model.ramp += 0.5
    return log


@settings(
    max_examples=25,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    names=st.lists(st.sampled_from([*INDEPENDENT]), min_size=1, max_size=4),
    awkward=st.none() | st.sampled_from([*AWKWARD]),
    size=st.integers(4, 6),
    tokens=st.integers(1, 4),
    zero_head=st.booleans(),
    seed=st.integers(0, 99),
    m=st.integers(1, 3),
    options=st.sampled_from([{}, {"gsam_alpha": 0.4}, {"perturb_loss": OBF()}, {"adaptive": True}]),
)
def test_generated_models(is_sam, names, awkward, size, tokens, zero_head, seed, m, options):
    if awkward:
        names.insert(seed % (len(names) + 1), awkward)
    log = assert_trains_as_defined(is_sam, names, size, tokens, zero_head, seed, m=m, **options)
    assert awkward or log == ""


@pytest.mark.parametrize("name", AWKWARD)
def test_each_awkward_block_where_every_axis_has_the_same_length(is_sam, name):
    assert "runs in a loop" in assert_trains_as_defined(is_sam, [name], zero_head=True, m=2)


@pytest.mark.parametrize(
    "loss_fn, options",
    [
        (F.cross_entropy, {}),
        (F.cross_entropy, {"gsam_alpha": 0.4, "perturb_loss": OBF()}),
        (F.cross_entropy, {"path": "loop"}),
        (lambda z, y: (z @ z.T).logsumexp(1).mean(), {}),
        (lambda z, y: F.cross_entropy(z, y) * torch.nan, {}),
    ],
    ids=["fast", "GSAM and OBF", "loop", "coupled", "not finite"],
)
def test_a_step_leaves_nothing_for_the_garbage_collector(loss_fn, options):
    x, y = torch.randint(WIDTH, (6, 3)), torch.arange(6) % 3
    sam_backward(Generated(INDEPENDENT, False), loss_fn, x, y, m=2, **options)  # PyTorch's imports
    model, kept = Generated(INDEPENDENT, False), []
    model.head.register_forward_pre_hook(lambda _, h: kept.append(weakref.ref(h[0])))
    gc.disable()
    try:
        for _ in range(2):
            sam_backward(model, loss_fn, x, y, m=2, **options)
        kept += map(weakref.ref, model.parameters())
        del model
        assert not any(reference() is not None for reference in kept)
    finally:
        gc.enable()
