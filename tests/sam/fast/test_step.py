"""Where running the groups together would be wrong, the loop takes over, with no trace."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from cogbottle.sam import OBF, sam_backward

CALLS = 0


class Doubled(torch.autograd.Function):
    """Its backward pass disagrees with its forward pass, as a straight-through estimator's does."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x: x * 1)
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = staticmethod(lambda ctx, grad: grad * 2)


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: grad.clamp(-0.03, 0.03))


def counting(self, h):
    self.calls += 1
    return h * self.calls


def counting_in_a_list(self, h):
    self.seen["sizes"].append(len(h))
    return h * len(self.seen["sizes"])


def counting_in_a_global(self, h):
    global CALLS
    CALLS += 1
    return h * CALLS


def clipping_its_gradient(self, h):
    if h.requires_grad:
        h.register_hook(lambda grad: grad / grad.norm())
    return h


def clamping_a_weight(self, h):
    self.gain.detach().mul_(0.9)
    return h * self.gain


def catching_errors(self, h):
    try:
        return h * h.sum().item()
    except Exception:
        return h


MIDDLES = {
    "examples mix": lambda s, h: h - h.mean(0) + (h @ h.T).softmax(1) @ h,
    "the batch's size matters": lambda s, h: h / len(h) if h.shape[0] > 2 else -h,
    "the batch is second": lambda s, h: s.last(torch.stack([h, -h]))[0, :, :1] * h,
    "Python's generator": lambda s, h: h * random.random(),
    "NumPy's generator": lambda s, h: h * np.random.rand(),
    "a branch on the data": lambda s, h: h if h.sum() > 0 else -h,
    "a mask that the data chooses": lambda s, h: h * h[h > 0].mean(),
    "statistics read after": lambda s, h: s.norm(h) + s.norm.running_mean,
    "a weight that is overwritten": clamping_a_weight,
    "a weight's data": lambda s, h: h * s.gain * s.gain.data,
    "a clipped gradient": lambda s, h: Clipped.apply(h),
    "a hook on a tensor": clipping_its_gradient,
    "a weight in a custom function": lambda s, h: h * Doubled.apply(s.gain),
    "checkpointing": lambda s, h: checkpoint(lambda t: t * s.gain, h, use_reentrant=False),
    "a caught error": catching_errors,
    "a padded embedding": lambda s, h: h * F.embedding((h > 0).long(), s.gain[:2, None], 0)[..., 0],
}


@pytest.mark.parametrize("name", MIDDLES)
def test_forwards(both_paths, around, batch, name):
    def build():
        return around(MIDDLES[name], norm=nn.BatchNorm1d(24))

    assert "runs in a loop" in both_paths(build, batch, m=2)


def with_a_hook(model):
    model.gain.register_hook(lambda grad: grad.sign())
    return model


def with_an_alias(model):
    alias = model.gain.detach()
    model.middle = lambda s, h: h * alias * s.gain
    return model


def with_shared_memory(model):
    model.first.bias.data = model.gain.data
    return model


def with_part(part):
    def change(model):
        model.part, model.middle = part().double(), lambda s, h: s.part(h)
        return model

    return change


def with_a_learned_loss(model):
    temperature = torch.ones((), requires_grad=True)
    return model, lambda z, y: F.cross_entropy(z * temperature, y)


CHANGES = {
    "a hook on a weight": with_a_hook,
    "an alias of a weight": with_an_alias,
    "two weights in one place": with_shared_memory,
    "spectral norm": with_part(lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(24, 24))),
    "a loss with its own weight": with_a_learned_loss,
}


@pytest.mark.parametrize("name", CHANGES)
def test_models_and_losses(both_paths, around, batch, name):
    def build():
        return CHANGES[name](around(lambda s, h: h * s.gain))

    assert "runs in a loop" in both_paths(build, batch, m=2, perturb_loss=OBF())


def with_own_generator(model):
    generator, numbers = random.Random(0), itertools.count()
    return model, lambda z, y: F.cross_entropy(z * (generator.random() + next(numbers)), y)


def with_a_recording_hook(model):
    seen = []
    model.first.register_forward_hook(lambda layer, x, h: seen.append(h))
    return model, lambda z, y: F.cross_entropy(z, y) + seen[-1].square().mean() / len(seen)


def with_middle(middle):
    def change(model):
        model.middle, model.calls, model.seen = middle, 0, {"sizes": []}
        return model, F.cross_entropy

    return change


@pytest.mark.parametrize(
    "change",
    [
        *map(with_middle, [counting, counting_in_a_list, counting_in_a_global]),
        with_own_generator,
        with_a_recording_hook,
    ],
)
def test_state_in_python_cannot_be_rewound_so_it_takes_the_loop(around, batch, change, caplog):
    caplog.set_level("INFO", "cogbottle.sam")
    sam_backward(*change(around(lambda s, h: h)), *batch, m=2)
    assert "runs in a loop" in caplog.text


@pytest.mark.parametrize("middle", [counting, MIDDLES["examples mix"]])
def test_a_model_that_changes_after_it_was_probed(around, batch, middle, caplog):
    caplog.set_level("INFO", "cogbottle.sam")
    model = around(lambda s, h: h, calls=0)
    sam_backward(model, F.cross_entropy, *batch, m=3)
    assert caplog.text == ""
    model.middle = middle
    sam_backward(model, F.cross_entropy, *batch, m=3)
    assert "runs in a loop" in caplog.text


@pytest.mark.parametrize(
    "middle",
    [
        lambda s, h: s.mixing[: len(h), : len(h)] @ h,
        lambda s, h: torch.einsum("ab,bi->ai", s.mixing[: len(h), : len(h)], h),
        lambda s, h: h.softmax(s.axis),
    ],
    ids=["matmul", "einsum", "axis"],
)
def test_mixing_that_begins_later_with_the_same_operations(around, batch, middle):
    model = around(middle, mixing=torch.eye(10).double(), axis=1)
    sam_backward(model, F.cross_entropy, *batch, m=3)
    model.mixing, model.axis = model.mixing + 0.3, 0
    found = []
    for path in ("auto", "loop"):
        model.zero_grad()
        sam_backward(model, F.cross_entropy, *batch, rho=0.5, m=3, path=path)
        found.append(model.first.weight.grad)
    torch.testing.assert_close(*found)


def in_mixed_precision(self, h):
    with torch.autocast("cpu"):
        return h + (h.float() @ torch.eye(24)).double()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "middle, within",
    [
        (in_mixed_precision, 1e-2),
        (lambda s, h: s.cell(h), 1e-9),
        (lambda s, h: s.norm.running_mean[None] * 1 + s.norm(h), 1e-9),
    ],
    ids=["autocast inside", "a recurrent cell", "statistics read before"],
)
def test_forwards_that_may_take_either_path(is_sam, around, batch, middle, within):
    model = around(middle, cell=nn.GRUCell(24, 24), norm=nn.BatchNorm1d(24))
    for path in ("auto", "loop"):
        is_sam(model, F.cross_entropy, *batch, m=2, within=within, paths=[path])


def test_rows_that_cancel_loop_for_that_batch_alone(both_paths, caplog):
    model = nn.Linear(20, 20, bias=False).double()
    x, y = torch.randn(4, 20).double().repeat_interleave(2, 0), torch.tensor([1, -1] * 4)

    def loss(z, y):
        return (z[:, 0] * y).mean() + 1e-6 * z.square().mean()

    assert "cancel" in both_paths(lambda: (nn.Linear(20, 20).double(), loss), (x, y), m=2)
    sam_backward(model, loss, x, y, m=2)
    caplog.clear()
    sam_backward(model, loss, x, y.abs(), m=2)
    assert caplog.text == ""


def test_a_wrong_label_gives_the_loops_error_and_does_not_slow_later_steps(
    both_paths, network, batch, caplog
):
    model, (x, y) = network(), batch
    with pytest.raises(IndexError, match="out of bounds"):
        sam_backward(model, F.cross_entropy, x, y + 1, m=2)
    assert all(weight.grad is None for weight in model.parameters())
    caplog.clear()
    sam_backward(model, F.cross_entropy, x, y, m=2)
    assert caplog.text == ""
