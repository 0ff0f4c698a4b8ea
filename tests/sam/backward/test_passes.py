"""`sam_backward` on models with noise, state, mixed precision and awkward parameters."""

from collections import namedtuple
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cogbottle.sam import OBF, sam_backward, sharpness


def grads(model):
    return [None if w.grad is None else w.grad.to_dense().clone() for w in model.parameters()]


def sam_grads(model, x, y, loss_fn=F.cross_entropy, rho=0.5, **options):
    model.zero_grad()
    sam_backward(model, loss_fn, x, y, rho=rho, **options)
    return grads(model)


def assert_same(a, b):
    assert_close(a, b, rtol=0, atol=0)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_moves_only_in_the_first_pass(network, batch, momentum):
    model, plain = (network(nn.BatchNorm1d(8, momentum=momentum)) for _ in range(2))
    sam_grads(model, *batch)
    plain(batch[0])
    assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=1e-14)


def test_a_buffer_that_the_model_replaces_moves_once(network, batch):
    model = network()
    model.register_buffer("calls", torch.tensor(0))
    model.register_forward_pre_hook(lambda module, _: setattr(module, "calls", module.calls + 1))
    sam_grads(model, *batch)
    assert model.calls == 1


@pytest.mark.parametrize("m", [None, 3])
@pytest.mark.parametrize("path", ["auto", "loop"])
def test_a_cached_table_stays_as_long_as_its_module_believes(around, batch, m, path):
    def cached(self, h):
        if self.length < 24:
            self.length, self.table = 24, torch.arange(24.0)
        return h * self.table

    model = around(cached, length=2)
    model.register_buffer("table", torch.arange(2.0))
    assert_close(*(sam_grads(model, *batch, m=m, path=path) for _ in range(2)))


@pytest.mark.parametrize("m", [None, 3])
def test_a_model_that_reads_a_moving_buffer_is_plain_at_a_radius_of_zero(network, batch, m):
    model = network(nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)))
    plain = deepcopy(model)
    F.cross_entropy(plain(batch[0]), batch[1]).backward()
    assert_close(sam_grads(model, *batch, rho=0.0, m=m), grads(plain), rtol=0, atol=1e-12)
    assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("m", [1, 3])
def test_batch_norm_on_one_example_is_explained(network, batch, m):
    model = network(nn.BatchNorm1d(8))
    with pytest.raises(ValueError, match="batch norm cannot train on a group of one example"):
        sam_grads(model, *batch, m=m)
    assert grads(model) == [None] * 6
    assert all(grad.isfinite().all() for grad in sam_grads(model.eval(), *batch, m=m))


def test_batch_norm_over_pixels_works_at_m_one():
    model = nn.Sequential(nn.Conv2d(1, 3, 2), nn.BatchNorm2d(3), nn.Flatten())
    sam_grads(model, torch.randn(4, 1, 3, 3), torch.arange(4), m=1)
    assert model[1].num_batches_tracked == 1


@pytest.mark.parametrize("same_noise", [True, False])
def test_dropout_is_shared_by_the_passes_only_when_asked(network, batch, same_noise):
    model, masks = network(nn.Dropout()), []
    model[1].register_forward_hook(lambda _, __, output: masks.append(output == 0))
    sam_grads(model, *batch, m=5, same_noise=same_noise, path="loop")
    masks = masks[-4:]
    assert torch.equal(masks[0], masks[1]) == torch.equal(masks[2], masks[3]) == same_noise
    assert not torch.equal(masks[0], masks[2])


def test_random_numbers_advance_as_in_plain_training(network, batch):
    model, start = network(nn.Dropout()), torch.get_rng_state()
    sam_grads(model, *batch)
    after_sam = torch.get_rng_state()
    torch.set_rng_state(start)
    model(batch[0])
    assert torch.equal(after_sam, torch.get_rng_state())


def test_one_autocast_block_sees_the_perturbation_and_then_the_way_back(network, batch):
    model, x, y = network().float(), batch[0].float(), batch[1]
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        uncached, plain = sam_grads(model, x, y, m=5), sam_grads(model, x, y, rho=0.0, m=5)
    with torch.autocast("cpu", torch.bfloat16):
        before = model(x)
        cached = sam_grads(model, x, y, m=5)
        assert_same(model(x), before)
    assert_same(cached, uncached)
    assert (cached[0] - plain[0]).norm() > 0.2 * plain[0].norm()


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gsam_alpha": 0.4, "m": 4, "loss_weight": 0.5},
        {"gsam_alpha": 0.4, "gsam_normalized": True, "perturb_loss": OBF()},
    ],
)
def test_a_scaler_changes_nothing_once_unscaled(network, batch, options, enabled):
    model, x, y = network().float(), batch[0].float(), batch[1]
    expected = sam_grads(model, x, y, **options)
    scaler = torch.amp.GradScaler("cpu", enabled=enabled)
    sam_grads(model, x, y, scaler=scaler, **options)
    scaler.unscale_(torch.optim.SGD(model.parameters()))
    assert_close(grads(model), expected)


def test_a_scaler_backs_off_until_half_precision_trains(network, batch):
    model, x, y = network().float(), batch[0].float(), batch[1]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    scaler, losses = torch.amp.GradScaler("cpu", init_scale=2.0**24), []
    for _ in range(30):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            losses.append(sam_backward(model, F.cross_entropy, x, y, scaler=scaler))
        scaler.step(optimizer)
        scaler.update()
    assert losses[0] == losses[1] > losses[-1] + 0.1
    assert scaler.get_scale() < 2.0**24


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_an_overflow_in_the_first_pass_alone_spares_the_weights_and_shows(network, batch, bad):
    model = network()
    found = sam_grads(model, *batch, perturb_loss=lambda z, y: z[0, 0] * bad)
    assert_same(model.state_dict(), network().state_dict())
    assert not found[0].isfinite().any()


@pytest.mark.parametrize("options", [{}, {"gsam_alpha": 0.4}, {"adaptive": True}])
def test_a_zero_gradient_stays_zero(network, batch, options):
    found = sam_grads(network(), *batch, loss_fn=lambda z, y: 0 * z.sum(), **options)
    assert all((grad == 0).all() for grad in found)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("m", [None, 5])
def test_an_exception_in_a_second_pass_changes_no_weight_or_gradient(network, batch, error, m):
    model = network()
    earlier = sam_grads(model, *batch)

    def loss_fn(z, y):
        if not torch.equal(model[0].weight, network()[0].weight):
            raise error
        return F.cross_entropy(z, y)

    with pytest.raises(error):
        sam_backward(model, loss_fn, *batch, rho=0.5, m=m, path="loop")
    assert_same(model.state_dict(), network().state_dict())
    assert_same(grads(model), earlier)


def test_frozen_and_unused_weights_are_left_alone(network, batch):
    (x, y), model = batch, network()
    model[0].requires_grad_(False)
    model[2].unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    head = sam_grads(network()[2], model[:2](x), y, gsam_alpha=0.4)
    assert_close(sam_grads(model, x, y, gsam_alpha=0.4), [None, None, *head, None])


class TakesTurns(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.calls = nn.ModuleList(nn.Linear(5, 3) for _ in range(2)).double(), 0

    def forward(self, x):
        self.calls += 1
        return self.layers[(self.calls - 1) % 2](x)


def test_weights_that_only_one_pass_reaches(batch):
    model = TakesTurns()
    second_alone = sam_grads(deepcopy(model.layers[1]), *batch, rho=0.0)
    assert_close(sam_grads(model, *batch), [None, None, *second_alone])


def test_a_shared_weight_is_perturbed_once(batch):
    class Twice(nn.Linear):
        def forward(self, x):
            return super().forward(super().forward(x))

    layer = Twice(5, 5).double()
    plain = nn.Linear(5, 5).double()
    plain.load_state_dict(layer.state_dict())
    assert_close(sam_grads(nn.Sequential(plain, plain), *batch), sam_grads(layer, *batch))


@pytest.mark.parametrize("options", [{}, {"m": 2, "adaptive": True, "gsam_alpha": 0.4}])
def test_sparse_gradients_stay_sparse_and_accumulate(options):
    sparse, x, y = nn.Embedding(9, 3, sparse=True), torch.tensor([1, 4, 4]), torch.arange(3)
    dense = nn.Embedding.from_pretrained(sparse.weight.detach().clone(), freeze=False)
    for model in (sparse, dense, sparse, dense):
        sam_backward(model, F.cross_entropy, x, y, rho=0.5, **options)
    assert sparse.weight.grad.coalesce().indices().tolist() == [[1, 4]]
    assert_close(grads(sparse), grads(dense))
    torch.optim.SparseAdam(sparse.parameters()).step()


def test_a_gradient_is_dense_if_the_training_loss_makes_it_so():
    model = nn.Embedding(9, 3, sparse=True)

    def penalised(z, y):
        return F.cross_entropy(z, y) + model.weight.square().sum()

    sam_backward(model, penalised, torch.arange(3), torch.arange(3), perturb_loss=OBF())
    assert not model.weight.grad.is_sparse


@pytest.mark.parametrize("perturb_loss", [None, OBF()])
def test_soft_labels(network, batch, perturb_loss):
    (x, y), options = batch, {"m": 4, "perturb_loss": perturb_loss}
    soft = sam_grads(network(), x, F.one_hot(y).double(), **options)
    assert_close(soft, sam_grads(network(), x, y, **options))


class TakesParts(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, left, right, name="default"):
        return self.inner(torch.cat([left, right], 1))


class TakesContainer(TakesParts):
    def forward(self, parts):
        return super().forward(*(parts.values() if isinstance(parts, dict) else parts))


Parts = namedtuple("Parts", "left right")


@pytest.mark.parametrize("m", [None, 3])
@pytest.mark.parametrize("kind", [TakesParts, TakesContainer])
@pytest.mark.parametrize(
    "pack", [lambda *p: p, lambda *p: list(p), Parts, lambda a, b: dict(left=a, right=b, name="n")]
)
def test_tuples_lists_and_dicts_as_inputs_and_labels(network, batch, kind, pack, m):
    x, y = batch

    def loss_fn(z, target):
        return F.cross_entropy(z, target["label"]) * target["weight"]

    target = {"label": y, "weight": torch.tensor(1.0)}
    found = sam_grads(kind(network()), pack(x[:, :2], x[:, 2:]), target, loss_fn, m=m)
    assert_close(found, sam_grads(network(), x, y, m=m))


def test_what_comes_before_the_model_gets_the_second_gradient_once(network, batch):
    (x, y), model, plain = batch, network(), network()
    sam_backward(model[2], F.cross_entropy, model[:2](x), y, rho=0.0, m=4)
    F.cross_entropy(plain(x), y).backward()
    assert_close(grads(model), grads(plain))


def test_activation_checkpointing_recomputes_at_the_perturbed_weights(network, batch):
    class Checkpointed(TakesParts):
        def forward(self, x):
            return checkpoint(self.inner, x, use_reentrant=False)

    assert_close(sam_grads(Checkpointed(network()), *batch), sam_grads(network(), *batch))


def test_a_packed_sequence_reaches_an_lstm_whole():
    lstm, y = nn.LSTM(2, 3), torch.tensor([1])
    steps = torch.randn(4, 1, 2)
    packed = nn.utils.rnn.pack_padded_sequence(steps, [4])

    def loss_fn(output, y):
        return F.cross_entropy(output[1][0][0], y)

    assert_close(sam_grads(lstm, packed, y, loss_fn), sam_grads(lstm, steps, y, loss_fn))


@pytest.mark.trains
def test_a_compiled_model_gives_the_same_gradient_and_sharpness(network, batch):
    compiled = torch.compile(network(nn.BatchNorm1d(8)), backend="aot_eager")
    model = network(nn.BatchNorm1d(8))
    assert_close(sam_grads(compiled, *batch, m=5), sam_grads(model, *batch, m=5))
    assert_close(*(sharpness(each, F.cross_entropy, [batch]) for each in (compiled, model)))
