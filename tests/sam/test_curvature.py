import math
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from cogbottle.sam import sharpness
from cogbottle.sam.backward.dataset_loss import loss_terms
from cogbottle.sam.curvature import lanczos


def exact(model, x, y):
    model = deepcopy(model).eval()
    named = {name: w for name, w in model.named_parameters() if w.requires_grad}

    def loss(flat):
        parts = zip(named.items(), flat.split([w.numel() for w in named.values()]), strict=True)
        weights = {name: part.view_as(w) for (name, w), part in parts}
        return F.cross_entropy(functional_call(model, weights, x), y)

    with sdpa_kernel(SDPBackend.MATH):
        hessian = torch.autograd.functional.hessian(loss, parameters_to_vector(named.values()))
    return float(torch.linalg.eigvalsh(hessian)[-1])


@pytest.mark.parametrize("size", [10, 7, 3])
def test_equals_the_exact_hessian_however_the_batches_are_cut(network, batch, size):
    once = zip(batch[0].split(size), batch[1].split(size), strict=True)
    found = sharpness(network(), F.cross_entropy, once)
    assert found == pytest.approx(exact(network(), *batch), abs=1e-9)


def test_single_precision(network, batch):
    found = sharpness(network().float(), F.cross_entropy, [(batch[0].float(), batch[1])])
    assert found == pytest.approx(exact(network(), *batch), rel=1e-4)


@given(st.integers(1, 40), st.integers(0, 99), st.floats(-20, 20))
def test_lanczos_finds_the_largest_eigenvalue_not_the_largest_size(size, seed, shift):
    generator = torch.Generator().manual_seed(seed)
    start, *rows = torch.randn(size + 1, size, generator=generator, dtype=torch.float64)
    matrix = torch.stack(rows) + torch.stack(rows).T + shift * torch.eye(size)
    expected = float(torch.linalg.eigvalsh(matrix)[-1])
    assert lanczos(matrix.mv, start)[0] == pytest.approx(expected, abs=1e-8)


def test_measuring_leaves_no_trace(network, batch):
    model = network(nn.BatchNorm1d(8), nn.Dropout())
    F.cross_entropy(model(batch[0]), batch[1]).backward()
    model[0].eval()

    def snapshot():
        grads, modes = [w.grad for w in model.parameters()], [m.training for m in model.modules()]
        return deepcopy([model.state_dict(), grads, modes, torch.get_rng_state()])

    before = snapshot()
    found = sharpness(model, F.cross_entropy, [batch])
    assert_close(snapshot(), before, rtol=0, atol=0)
    assert found == pytest.approx(exact(model, *batch))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_works_inside_an_evaluation_loop(network, batch, mode):
    model = network(nn.BatchNorm1d(8))
    with mode():
        found = sharpness(model, F.cross_entropy, [(batch[0].clone(), batch[1].clone())])
    assert found == pytest.approx(exact(model, *batch))


def test_frozen_weights_are_left_out_and_unused_ones_are_flat(network, batch):
    model = network()
    model[0].requires_grad_(False)
    expected = exact(model, *batch)
    model.unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    assert sharpness(model, F.cross_entropy, [batch]) == pytest.approx(expected)


def test_attention_and_sparse_embeddings():
    block = nn.TransformerEncoderLayer(4, 1, 4, batch_first=True)
    model = nn.Sequential(nn.Embedding(3, 4), block, nn.Flatten()).double()
    x, y = torch.randint(3, (4, 2)), torch.arange(4)
    expected, model[0].sparse = exact(model, x, y), True
    assert sharpness(model, F.cross_entropy, [(x, y)]) == pytest.approx(expected)
    assert model[0].sparse


def test_a_linear_loss_is_flat_and_a_broken_one_is_nan(batch):
    model = nn.Linear(5, 3).double()
    assert sharpness(model, lambda z, y: z.mean(), [batch]) == 0
    assert math.isnan(sharpness(model, F.cross_entropy, [(batch[0] * torch.nan, batch[1])]))


def test_no_batches_is_explained(network):
    with pytest.raises(ValueError, match="no examples"):
        sharpness(network(), F.cross_entropy, iter([]))


def cut(batch, *sizes):
    return list(zip(batch[0].split(sizes), batch[1].split(sizes), strict=True))


def assert_as_one_batch(model, loss_fn, batches, whole, rel=1e-8):
    """Also returns the most rows that the model saw at once."""
    expected, rows = sharpness(model, loss_fn, [whole]), []
    first = next(m for m in model.modules() if isinstance(m, nn.Linear | nn.Embedding))
    with first.register_forward_pre_hook(lambda _, args: rows.append(len(args[0]))):
        assert sharpness(model, loss_fn, iter(batches)) == pytest.approx(expected, rel=rel)
    return max(rows)


def dice(z, y):
    p, hot = z.softmax(1), F.one_hot(y, 3)
    return 1 - (2 * (p * hot).sum(0) / (p + hot).sum(0)).mean()


CLASS_WEIGHTS = torch.tensor([0.1, 1.0, 5.0], dtype=torch.float64)
LOSSES = {
    "sum": nn.CrossEntropyLoss(reduction="sum"),
    "class weights": nn.CrossEntropyLoss(CLASS_WEIGHTS),
    "ignored": nn.CrossEntropyLoss(CLASS_WEIGHTS, ignore_index=0),
    "masked": lambda z, y: (z.logsumexp(1) * (y > 0)).sum() / (y > 0).sum(),
    "dice": dice,
    "contrastive": lambda z, y: F.cross_entropy(z @ z.T, torch.arange(len(z))),
    "root": lambda z, y: F.mse_loss(z[:, 0], y.double()).sqrt(),
}


@settings(max_examples=4)
@given(cuts=st.sets(st.integers(1, 9), min_size=1, max_size=3))
@example(cuts={1, 6})  # The first batch has only an ignored label.
@example(cuts=set(range(1, 10)))
@pytest.mark.parametrize("loss_fn", LOSSES.values(), ids=LOSSES)
def test_any_loss_however_the_batches_are_cut(network, loss_fn, cuts):
    batch = torch.linspace(0, 99, 50).double().sin().view(10, 5), torch.arange(10) % 3
    sizes = torch.tensor([0, *sorted(cuts), 10]).diff().tolist()
    assert assert_as_one_batch(network(), loss_fn, cut(batch, *sizes), batch) == max(sizes)


def test_only_a_coupled_loss_needs_all_the_batches_at_once(network, batch):
    for name, count in (("sum", 3), ("ignored", 3), ("dice", 1)):
        assert len(loss_terms(network(), LOSSES[name], cut(batch, 3, 3, 4))) == count


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_penalty_on_the_weights_counts_once(network, batch, reduction):
    model = network()

    def penalised(z, y):
        return (
            F.cross_entropy(z, y, CLASS_WEIGHTS, reduction=reduction) + model[0].weight.pow(4).sum()
        )

    assert_as_one_batch(model, penalised, cut(batch, 2, 5, 3), batch)


def test_a_model_that_mixes_its_examples(network, batch):
    model = network(nn.BatchNorm1d(8, track_running_stats=False))
    assert_as_one_batch(model, F.cross_entropy, cut(batch, 5, 5), batch)


def test_targets_that_are_strings(network, batch):
    def loss_fn(z, names):
        return F.cross_entropy(z, torch.tensor(["abc".index(n) for n in names]), CLASS_WEIGHTS)

    x, names = batch[0], list("aaabcabcca")
    assert_as_one_batch(network(), loss_fn, [(x[:3], names[:3]), (x[3:], names[3:])], (x, names))


def sequences(padding):
    """Six sequences in one padded batch, and a function that cuts and trims it."""
    lengths = torch.tensor([2, 3, 6, 1, 4, 4])
    real = torch.arange(6) < lengths[:, None]
    words, labels = torch.randint(1, 5, (6, 6)), torch.randint(1, 3, (6, 6))
    whole = {"input_ids": words * real, "attention_mask": real.long()}
    whole["labels"] = labels.where(real, padding)

    def trimmed(size):
        parts = (slice(start, start + size) for start in range(0, 6, size))
        return [{k: t[rows, : lengths[rows].max()] for k, t in whole.items()} for rows in parts]

    return whole, trimmed


@pytest.mark.parametrize(
    "padding, size, loss_fn",
    [
        (-100, 2, lambda z, y: F.cross_entropy(z.mT, y)),
        (255, 1, lambda z, y: F.cross_entropy(z.mT, y, ignore_index=255)),
        (-1, 2, lambda z, y: F.cross_entropy(z[y >= 0], y[y >= 0])),
        (0, 2, lambda z, y: dice(z[y > 0], y[y > 0])),
    ],
)
def test_tokens_in_batches_padded_to_different_lengths(network, padding, size, loss_fn):
    model, (whole, trimmed) = (
        nn.Sequential(nn.Embedding(5, 5), network()).double(),
        sequences(padding),
    )
    whole, *batches = [(each["input_ids"], each["labels"]) for each in (whole, *trimmed(size))]
    assert assert_as_one_batch(model, loss_fn, batches, whole) == size


def test_a_language_models_own_loss_on_dict_batches():
    build = pytest.importorskip("transformers").LlamaForCausalLM
    sizes = {"vocab_size": 5, "hidden_size": 4, "intermediate_size": 4, "initializer_range": 0.5}
    model = build(build.config_class(num_hidden_layers=1, num_attention_heads=1, **sizes))
    whole, trimmed = sequences(-100)
    assert assert_as_one_batch(model, lambda out, _: out.loss, trimmed(2), whole, rel=1e-3) == 4


def test_batches_that_no_padding_can_join():
    model = nn.Linear(2, 1).double()
    batches = [(torch.randn(n, length, 2).double(), None) for n, length in ((2, 3), (3, 5))]
    model.forward = lambda x: F.linear(x, model.weight, model.bias).tanh()
    examples = [(row[None], None) for x, _ in batches for row in x]
    found = [sharpness(model, lambda z, _: z.exp().mean(), each) for each in (batches, examples)]
    assert found[0] == pytest.approx(found[1])
    with pytest.raises(ValueError, match="couples its examples.*cannot be joined"):
        sharpness(model, lambda z, _: z.exp().mean().log(), batches)


def test_one_broken_batch_among_several_gives_nan(network, batch):
    batch[0][7] = torch.nan
    assert math.isnan(sharpness(network(), F.cross_entropy, cut(batch, 5, 5)))


def test_a_batch_of_another_form_is_explained(network, batch):
    with pytest.raises(ValueError, match=r"a pair \(x, y\), or a dict"):
        sharpness(network(), F.cross_entropy, batch)


def test_a_cached_table_stays_as_long_as_its_module_believes(around, batch):
    def cached(self, h):
        if self.length < 24:
            self.length, self.table = 24, torch.arange(24.0)
        return h * self.table

    model = around(cached, length=2)
    model.register_buffer("table", torch.arange(2.0))
    expected = deepcopy(model)(batch[0])
    sharpness(model, F.cross_entropy, [batch])
    assert_close(model(batch[0]), expected)


def test_a_recurrent_model():
    model = nn.Sequential(nn.GRU(2, 3, batch_first=True)).double()
    model.register_forward_hook(lambda _, __, output: output[0][:, -1])
    x, y = torch.randn(4, 3, 2).double(), torch.arange(4) % 3
    assert sharpness(model, F.cross_entropy, cut((x, y), 1, 3)) == pytest.approx(exact(model, x, y))


def test_a_setting_that_travels_with_each_batch(network, batch):
    def scaled(loss_fn):
        return lambda z, target: loss_fn(z * target["scale"], target["y"])

    def with_scales(*scales):
        parts = zip(cut(batch, 4, 6), scales, strict=True)
        return [(x, {"y": y, "scale": torch.tensor(scale)}) for (x, y), scale in parts]

    whole = batch[0], {"y": batch[1], "scale": torch.tensor(2.0)}
    assert_as_one_batch(network(), scaled(dice), with_scales(2.0, 2.0), whole)
    with pytest.raises(ValueError, match="a Tensor differs between them"):
        sharpness(network(), scaled(dice), with_scales(2.0, 3.0))


def test_it_warns_when_lanczos_does_not_settle(network, batch, monkeypatch):
    monkeypatch.setattr(lanczos, "__defaults__", (2,))
    with pytest.warns(UserWarning, match="did not settle"):
        sharpness(network(), F.cross_entropy, [batch])
