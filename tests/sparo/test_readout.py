import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from cogbottle.lab.errors import UsageError
from cogbottle.sparo import SPARO
from cogbottle.sparo.readout import join_slots, literal_readout


def double(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("number", [0, 1], ids=["unmasked", "masked"])
def test_matches_the_authors_code(oracle, number):
    data = oracle("sparo")
    case = data["cases"][number]
    readout = SPARO(data["width"], data["slots"], data["slot_dim"], data["attn_dim"]).double()
    readout.load_state_dict({name: double(value) for name, value in data["weights"].items()})
    tokens = double(data["tokens"]).requires_grad_()
    mask = None if case["mask"] is None else torch.tensor(case["mask"])
    slots = readout(tokens, mask)
    slots.square().sum().backward()
    ours = {
        "slots": slots,
        "attention": readout.attention(tokens, mask),
        "encoding": join_slots(slots),
        "tokens_grad_of_sum_of_squared_slots": tokens.grad,
    }
    for name, value in ours.items():
        assert_close(value, double(case[name]), rtol=0, atol=1e-9)


@given(st.tuples(*[st.integers(1, 5)] * 6), st.booleans(), st.integers(0, 999))
def test_folded_equals_literal_in_values_and_every_gradient(sizes, masked, seed):
    batch, n, *dims = sizes
    torch.manual_seed(seed)
    readout = SPARO(*dims).double()
    torch.nn.init.normal_(readout.key.bias)  # at zero, a mistake with the bias would not show
    tokens = torch.randn(batch, n, readout.width, dtype=torch.float64, requires_grad=True)
    mask = None
    if masked:
        mask = torch.rand(batch, n) < 0.5
        mask[:, seed % n] = True
    folded = readout(tokens, mask)
    literal = literal_readout(readout.query, readout.key, readout.out, tokens, mask)
    assert_close(folded, literal, rtol=0, atol=1e-10)
    inputs, direction = [tokens, *readout.parameters()], torch.randn_like(folded)
    gradients = [torch.autograd.grad(slots, inputs, direction) for slots in (folded, literal)]
    assert_close(*gradients, rtol=0, atol=1e-10)


def slot_by_slot(readout, tokens, mask):
    """The variants' equation, with every key and value formed."""
    dim, slots = readout.attn_dim, []
    for slot, query in enumerate(readout.query):
        start = slot // readout.group_size * dim
        keys, values = (
            layer(tokens)[..., start : start + dim]
            for layer in (readout.key, readout.value or readout.key)
        )
        weights = (keys @ query / dim**0.5).masked_fill(~mask, -torch.inf).softmax(dim=1)
        slots.append(readout.out((weights[..., None] * values).sum(dim=1)))
    return torch.stack(slots, dim=1)


@given(st.tuples(*[st.integers(1, 4)] * 6), st.booleans(), st.integers(0, 999))
def test_separate_values_and_grouped_heads_equal_their_literal_form(sizes, separate, seed):
    n, width, heads, group, *dims = sizes
    torch.manual_seed(seed)
    readout = SPARO(width, heads * group, *dims, separate_values=separate, group_size=group)
    torch.nn.init.normal_((readout.double().value or readout.key).bias)
    tokens = torch.randn(3, n, width, dtype=torch.float64, requires_grad=True)
    mask = (torch.rand(3, n) < 0.5) | (torch.arange(n) == seed % n)
    inputs = [tokens, *readout.parameters()]  # grad refuses a parameter that is never used
    forms = readout(tokens, mask), slot_by_slot(readout, tokens, mask)
    results = ([y, *torch.autograd.grad(y.sin().sum(), inputs)] for y in forms)
    assert_close(*results, rtol=0, atol=1e-10)
    assert len(readout.key.weight) == heads * dims[1] and (readout.value is not None) == separate


def test_slots_must_fall_into_whole_groups():
    with pytest.raises(UsageError, match="slots=6 must be a multiple of group_size=4"):
        SPARO(8, 6, 4, 4, group_size=4)


@pytest.fixture
def readout():
    torch.manual_seed(0)
    return SPARO(width=8, slots=3, slot_dim=4, attn_dim=5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_fully_masked_row_gives_zeros_and_finite_gradients(readout, dtype):
    readout.to(dtype)
    tokens = torch.randn(2, 6, 8, dtype=dtype, requires_grad=True)
    mask = torch.tensor([[True] * 6, [False] * 6])
    slots = readout(tokens, mask)
    encoding = join_slots(slots)
    encoding.sum().backward()
    assert not slots[1].any() and not encoding[1].any() and not tokens.grad[1].any()
    assert not readout.attention(tokens, mask)[1].any()
    assert all(p.grad.isfinite().all() for p in readout.parameters())
    assert_close(slots[0], readout(tokens)[0])


def test_masked_tokens_and_token_order_make_no_difference(readout):
    tokens = torch.randn(2, 6, 8)
    padded = torch.cat([1e4 * torch.randn(2, 3, 8), tokens.flip(1)], dim=1)
    assert_close(readout(padded, (torch.arange(9) >= 3).expand(2, 9)), readout(tokens))


@pytest.mark.parametrize("junk", [torch.nan, torch.inf])
def test_junk_under_the_mask_reaches_no_slot_and_no_gradient(readout, junk):
    clean, mask = torch.randn(3, 6, 8), torch.arange(6) < torch.tensor([[0], [2], [6]])
    results = []
    for tokens in (clean, clean.masked_fill(~mask[..., None], junk)):
        slots = readout(tokens.requires_grad_(), mask)
        gradients = torch.autograd.grad(slots.square().sum(), [tokens, *readout.parameters()])
        results.append([slots, readout.attention(tokens, mask), *gradients])
    assert_close(*results)


def test_parameters_start_as_published():
    torch.manual_seed(0)
    readout = SPARO(width=96, slots=64, slot_dim=8, attn_dim=64)
    assert float(readout.query.detach().std()) == pytest.approx(1, abs=0.05)
    xavier_bound = (6 / (96 + 64 * 64)) ** 0.5
    assert float(readout.key.weight.detach().abs().max()) == pytest.approx(xavier_bound, rel=1e-3)
    assert not readout.key.bias.any()


def test_bfloat16_autocast_stays_close(readout):
    tokens, mask = torch.randn(4, 6, 8), torch.arange(6) < torch.tensor([[0], [1], [3], [6]])
    with torch.autocast("cpu", torch.bfloat16):
        slots = readout(tokens, mask)
    slots.sum().backward()
    assert slots.dtype == torch.bfloat16
    assert_close(slots.float(), readout(tokens, mask), rtol=0, atol=0.03)
    assert all(p.grad.isfinite().all() for p in readout.parameters())


def test_similarity_is_the_mean_of_the_slots_cosines():
    a, b = torch.randn(2, 5, 3, 4, generator=torch.Generator().manual_seed(0))
    cosines = F.cosine_similarity(a, b, dim=-1)
    assert_close((join_slots(a) * join_slots(b)).sum(1), cosines.mean(1))


def test_runs_on_another_device_and_on_an_empty_batch(readout):
    assert readout(torch.zeros(0, 6, 8)).shape == (0, 3, 4)
    with torch.device("meta"):
        tokens, mask = torch.zeros(2, 6, 8), torch.ones(2, 6, dtype=torch.bool)
    assert readout.to("meta")(tokens, mask).is_meta


@pytest.mark.parametrize("shape", [(6, 8), (2, 6, 7), (2, 0, 8), (2, 3, 3, 8)])
@pytest.mark.usefixtures("unannotated")
def test_wrong_token_shapes_are_named(readout, shape):
    with pytest.raises(UsageError, match=r"tokens must have shape \(batch, n, 8\)"):
        readout(torch.zeros(shape))


@pytest.mark.usefixtures("unannotated")
def test_wrong_masks_are_named(readout):
    tokens = torch.zeros(2, 6, 8)
    hidden = (torch.arange(6) > 3).expand(2, 6)
    for mask, cause in [
        (torch.zeros(2, 6).masked_fill(hidden, -torch.inf), "holds -inf: for an additive mask"),
        (-10000 * hidden, "holds -10000: for an additive mask"),
        (torch.zeros(2, 6), "all zeros, as an additive mask that hides nothing"),
        (0.5 * hidden, "holds 0.5"),
        (torch.full((2, 6), torch.nan), "holds nan"),
        (torch.arange(12).view(2, 6), "holds 2"),
        (hidden.tolist(), "mask must be a tensor"),
    ]:
        for read in (readout, readout.attention):
            with pytest.raises(UsageError, match=cause):
                read(tokens, mask)
    with pytest.raises(UsageError, match=r"mask must have shape \(2, 6\), not \(1, 6\)"):
        readout(tokens, torch.ones(1, 6, dtype=torch.bool))


@pytest.mark.parametrize("slots", [0, -1, 2.0, True, None])
@pytest.mark.usefixtures("unannotated")
def test_wrong_sizes_are_named(slots):
    with pytest.raises(UsageError, match="slots must be a positive whole number"):
        SPARO(8, slots, 4, 4)
