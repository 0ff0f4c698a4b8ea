"""The faults that other SAM libraries have, where `m` is set and the groups may run together."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cogbottle.sam import OBF, sam_backward

both_losses = pytest.mark.parametrize("ascent", [None, OBF()], ids=["standard", "obf"])


@pytest.fixture(autouse=True)
def log(both_paths, caplog):
    """Empty for as long as the groups run together, which `both_paths` lets the smallest do."""
    return caplog


def step(model, x, y, loss_fn=F.cross_entropy, **options):
    model.zero_grad()
    sam_backward(model, loss_fn, x, y, **{"rho": 0.5, "m": 4} | options)
    return grads(model)


def grads(model):
    return [None if w.grad is None else w.grad.clone() for w in model.parameters()]


def assert_same(a, b):
    assert_close(a, b, rtol=0, atol=0)


@pytest.mark.parametrize("path", ["auto", "loop"])
@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_normalises_each_group_and_moves_once(
    is_sam, network, batch, momentum, path, log
):
    model, plain = (network(nn.BatchNorm1d(8, momentum=momentum)) for _ in range(2))
    for _ in range(2):
        assert is_sam(model, F.cross_entropy, *batch, m=4, paths=[path]) == ""
        plain(batch[0])
    assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=1e-14)


@pytest.mark.parametrize("m", [1, 3, 9])
def test_batch_norm_on_a_lone_example_is_explained_and_moves_no_weight(network, batch, m):
    model = network(nn.BatchNorm1d(8))
    with pytest.raises(ValueError, match="batch norm cannot train on a group of one example"):
        step(model, *batch, m=m)
    assert_same([*model.parameters()], [*network(nn.BatchNorm1d(8)).parameters()])


@pytest.mark.parametrize("same_noise", [True, False])
def test_dropout_is_shared_only_when_asked(network, batch, same_noise):
    model, plain, start = network(nn.Dropout()), network(nn.Dropout()), torch.get_rng_state()
    found = step(model, *batch, rho=0.0, m=5, same_noise=same_noise)
    torch.set_rng_state(start)
    for x, y in zip(batch[0].split(5), batch[1].split(5), strict=True):
        (F.cross_entropy(plain(x), y) / 2).backward()
    assert torch.allclose(found[0], plain[0].weight.grad) == same_noise


@pytest.mark.parametrize("m", [3, 4, 9])
def test_the_examples_left_over_count_as_much_as_the_others(network, batch, m, log):
    plain = network()
    F.cross_entropy(plain(batch[0]), batch[1]).backward()
    assert_close(step(network(), *batch, rho=0.0, m=m), grads(plain))
    assert log.text == ""


@both_losses
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_one_autocast_block_sees_the_perturbation(network, batch, dtype, ascent):
    model, x, y = network().float(), batch[0].float(), batch[1]
    exact, plain = (step(model, x, y, rho=rho, perturb_loss=ascent)[0] for rho in (0.5, 0.0))
    with torch.autocast("cpu", dtype):
        before = model(x)
        auto, loop = (step(model, x, y, perturb_loss=ascent, path=p) for p in ("auto", "loop"))
        assert_same(model(x), before)
    for found in (auto, loop):
        assert (found[0] - exact).norm() < 0.1 * (plain - exact).norm()


@pytest.mark.parametrize("half", [False, True])
def test_a_scaler_skips_the_steps_that_overflow_and_then_trains(network, batch, half):
    model, x, y = network().float(), batch[0].float(), batch[1]
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
    scaler = torch.amp.GradScaler("cpu", 2.0**24 if half else 2.0**127, backoff_factor=2.0**-12)

    def loss_fn(z, y):
        return 16 * F.cross_entropy(z, y)

    for _ in range(12):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16, enabled=half):
            options = {"m": 2, "scaler": scaler, "loss_weight": 1 / 16}
            losses.append(sam_backward(model, loss_fn, x, y, **options).item())
        scaler.step(optimizer)
        scaler.update()
    assert losses[0] == pytest.approx(losses[1], rel=1e-6) and losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_one_bad_example_shows_in_the_gradient_and_spoils_no_later_step(network, batch, bad, log):
    model, (x, y) = network(), batch
    spoiled = x.index_fill(0, torch.tensor(5), bad)
    assert not step(model, spoiled, y)[0].isfinite().all()
    assert_same(model.state_dict(), network().state_dict())
    log.clear()
    assert_close(step(model, x, y), step(network(), x, y, path="loop"))
    assert log.text == ""


@pytest.mark.parametrize("options", [{}, {"gsam_alpha": 0.4}, {"adaptive": True}], ids=str)
def test_a_group_without_a_gradient_adds_nothing(network, batch, options, log):
    def loss_fn(z, y):
        return (F.cross_entropy(z, y[0], reduction="none") * y[1]).mean()

    (x, y), counts = batch, (torch.arange(10) < 5).double()
    found = step(network(), x, (y, counts), loss_fn, m=5, **options)
    assert_close(found, step(network(), x[:5], y[:5], m=5, loss_weight=0.5, **options))
    assert log.text == ""


def test_accumulating_and_then_clipping(network, batch, log):
    (x, y), model = batch, network()
    expected = step(network(), x, y, m=2, path="loop")
    for rows in (slice(4), slice(4, 10)):
        share = len(y[rows]) / 10
        sam_backward(model, F.cross_entropy, x[rows], y[rows], rho=0.5, m=2, loss_weight=share)
    length = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    assert_close(length, nn.utils.get_total_norm(expected))
    assert_close(grads(model), [0.01 * part / (length + 1e-6) for part in expected])
    assert log.text == ""


def test_frozen_and_unused_weights_get_no_gradient_even_after_thawing(network, batch, log):
    (x, y), model = batch, network()
    model[0].requires_grad_(False)
    model[2].unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    head = step(network()[2], model[:2](x), y, gsam_alpha=0.4, path="loop")
    assert_close(step(model, x, y, gsam_alpha=0.4), [None, None, *head, None])
    model.requires_grad_(True)
    assert_close(step(model, x, y), [*step(network(), x, y, path="loop"), None])
    assert log.text == ""


@pytest.mark.parametrize("gsam_alpha", [0.0, 0.4])
@pytest.mark.parametrize("reached_by", ["first", "second"])
def test_a_weight_that_only_one_pass_reaches(network, batch, reached_by, gsam_alpha):
    def run(path):
        model = network()
        model.extra = nn.Parameter(torch.tensor([0.5, 1.0, 2.0]).double())
        losses = [F.cross_entropy, lambda z, y: F.cross_entropy(z * model.extra, y)]
        ascent, loss_fn = losses[::-1] if reached_by == "first" else losses
        options = {"perturb_loss": ascent, "gsam_alpha": gsam_alpha, "path": path}
        return step(model, *batch, loss_fn, **options)

    found = run("auto")
    assert_close(found, run("loop"))
    assert (found[0] is None) == (reached_by == "first" and not gsam_alpha)


@pytest.mark.parametrize("sparse", [False, True])
def test_an_embeddings_gradient_keeps_its_layout(sparse):
    model = nn.Sequential(nn.Embedding(9, 4, sparse=sparse), nn.Linear(4, 3)).double()
    x, y = torch.tensor([1, 4, 4, 7, 1, 2]), torch.arange(6) % 3
    found = step(model, x, y, m=2)
    assert found[0].is_sparse == sparse
    assert_close(found, step(model, x, y, m=2, path="loop"))


@both_losses
def test_soft_labels(network, batch, ascent, log):
    x, soft = batch[0], torch.rand(10, 3).double().softmax(1)
    auto, loop = (step(network(), x, soft, perturb_loss=ascent, path=p) for p in ("auto", "loop"))
    assert_close(auto, loop)
    assert log.text == ""


class TwoInputs(nn.Sequential):
    def forward(self, left, right):
        return super().forward(torch.cat([left, right], 1))


@pytest.mark.parametrize("pack", [lambda *parts: parts, lambda a, b: {"right": b, "left": a}])
def test_inputs_and_labels_in_tuples_or_dicts(network, batch, pack, log):
    def loss_fn(z, target):
        return F.cross_entropy(z, target["label"])

    x, y = batch
    found = step(TwoInputs(*network()), pack(x[:, :2], x[:, 2:]), {"label": y}, loss_fn)
    assert_close(found, step(network(), x, y, path="loop"))
    assert log.text == ""


def test_an_interrupt_in_the_second_pass_leaves_no_trace(network, batch, log):
    model, calls = network(nn.BatchNorm1d(8)), []
    earlier, state = step(model, *batch), deepcopy(model.state_dict())
    assert log.text == ""

    def loss_fn(z, y):
        calls.append(len(y))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return F.cross_entropy(z, y)

    with pytest.raises(KeyboardInterrupt):
        sam_backward(model, loss_fn, *batch, rho=0.5, m=4)
    assert_same((model.state_dict(), grads(model)), (state, earlier))
    assert_close(step(model, *batch), earlier)
    assert log.text == ""


def test_training_resumes_exactly_in_a_model_that_was_never_probed(network, batch, log):
    def parts():
        model = network(nn.BatchNorm1d(8))
        optimizer = torch.optim.Adadelta(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def advance(model, optimizer, schedule):
        for _ in range(2):
            step(model, *batch)
            optimizer.step()
            schedule.step()
        return model.state_dict()

    first, second = parts(), parts()
    advance(*first)
    for new, old in zip(second, first, strict=True):
        new.load_state_dict(deepcopy(old.state_dict()))
    assert_same(advance(*second), advance(*first))
    assert log.text == ""


def test_an_error_on_a_group_says_that_it_was_a_group():
    def squeezing(logits, y):
        return F.cross_entropy(logits, y.squeeze())

    with pytest.raises((ValueError, RuntimeError), match="With m=1"):
        step(nn.Linear(5, 3), torch.randn(8, 5), torch.arange(8) % 3, squeezing, m=1)
