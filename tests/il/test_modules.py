import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cogbottle.il.modules import LIBRARIES, ExecutionEngine, PoolingHead, TokenConvolution, convolve
from cogbottle.il.networks.light_modules import Move
from cogbottle.il.programs import ARITIES, GRAMMAR, TOKENS, generated_splits
from cogbottle.il.recipes.shapes import build_engine
from cogbottle.il.shapes import DIRECTIONS, random_scenes, render, shift

from .trees import batches, encoded, with_gradients

every_kind = pytest.mark.parametrize("kind", LIBRARIES)
EXACT = {"rtol": 1e-9, "atol": 1e-9}
sides = st.integers(1, 6)


def assert_batching_changes_nothing(engine, images, programs):
    weights = list(engine.double().parameters())
    fast, slow = (
        with_gradients(engine(images, programs, literal=loop), weights) for loop in (False, True)
    )
    torch.testing.assert_close(fast, slow, **EXACT)


@every_kind
@pytest.mark.parametrize("blocks", ["light", "published"])
@settings(max_examples=10)
@given(batches)
def test_every_shapes_engine_matches_the_loop(kind, blocks, programs):
    rng = torch.manual_seed(0)
    images = render(random_scenes(len(programs), rng), rng)
    assert_batching_changes_nothing(build_engine(kind, blocks, 4), images, encoded(programs))


@every_kind
@settings(max_examples=10)
@given(batches)
def test_large_maps_match_the_loop(kind, programs):
    torch.manual_seed(0)
    engine = ExecutionEngine(
        GRAMMAR,
        nn.Identity(),
        3,
        range(5),
        modules=kind,
        hidden=8,
        stabilised=False,
        channels_last=True,
    )
    features = torch.randn(len(programs), 5, 6, 3, dtype=torch.double)
    assert_batching_changes_nothing(engine, features, encoded(programs))


def conv(layer, token, maps):
    """PyTorch's own convolution of one map, with channels last."""
    stacked = isinstance(layer, TokenConvolution)
    weight = layer.rescale(layer.weight[token]).permute(0, 3, 1, 2) if stacked else layer.weight
    bias = layer.bias[token] if stacked else layer.bias
    return F.conv2d(maps.permute(2, 0, 1), weight, bias, padding="same").permute(1, 2, 0)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6), sides, sides, st.sampled_from([1, 3]))
def test_small_and_large_maps_get_pytorchs_convolution(tokens, height, width, size):
    torch.manual_seed(0)
    layer, shared = TokenConvolution(4, 2, 3, size), nn.Conv2d(2, 3, size, padding=size // 2)
    nn.init.normal_(layer.double().bias)
    maps = torch.randn(len(tokens), height, width, 2, dtype=torch.double, requires_grad=True)
    leaves = [maps, *layer.parameters()]
    literal = torch.stack([conv(layer, t, one) for t, one in zip(tokens, maps, strict=True)])
    found = with_gradients(layer(torch.tensor(tokens), maps), leaves)
    torch.testing.assert_close(found, with_gradients(literal, leaves), **EXACT)
    literal = torch.stack([conv(shared.double(), None, one) for one in maps])
    torch.testing.assert_close(convolve(shared, maps), literal, **EXACT)


def by_the_equation(kind, stabilised, library, token, image, first, second):
    arity = library.arities[token]

    def norm(x):
        centred = x - x.mean(-1, keepdim=True)
        return (
            centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() if stabilised else x
        )

    if kind == "vector":
        condition = torch.cat(
            [library.embed.weight[token], norm(first), norm(second) * (arity == 2)]
        )
        g1, b1, g2, b2 = library.adapt(condition).chunk(4)
        h = norm(conv(library.inner, token, (1 + 2 * g1.tanh()) * image + b1)).relu()
        change = norm(conv(library.outer, token, (1 + 2 * g2.tanh()) * h + b2))
        return (image + change).relu().amax((0, 1))
    own = library.arities[:token].count(2) if kind == "tensor" else 0
    x = conv(library.mix, own, torch.cat([first, second], -1)).relu() if arity == 2 else first
    g1 = b1 = g2 = b2 = 0
    if kind == "tensor-film":
        g1, b1, g2, b2 = ((10 if stabilised else 1) * library.adapt.weight[token]).chunk(4)
    h = ((1 + g1) * norm(conv(library.inner, token, x)) + b1).relu()
    return (x + (1 + g2) * norm(conv(library.outer, token, h)) + b2).relu()


@every_kind
@pytest.mark.parametrize("side", [3, 5])
@pytest.mark.parametrize("stabilised", [False, True])
def test_each_module_is_its_equation(kind, side, stabilised):
    torch.manual_seed(0)
    arities = (0, 0, 2, 1, 2)
    library = LIBRARIES[kind](arities, 4, stabilised).double()
    library.arities, tokens = arities, torch.tensor([4, 1, 3, 2, 4])
    images = torch.randn(5, side, side, 4, dtype=torch.double)
    first, second = (torch.randn_like(library.leaf_input(images)) for _ in range(2))
    nodes = zip(tokens.tolist(), images, first, second, strict=True)
    expected = torch.stack([by_the_equation(kind, stabilised, library, *node) for node in nodes])
    torch.testing.assert_close(library(tokens, images, first, second), expected, **EXACT)


@every_kind
def test_a_stabilised_kernel_starts_with_its_weight_at_the_centre(kind):
    torch.manual_seed(0)
    library, impulse = LIBRARIES[kind](ARITIES, 32, True), torch.zeros(3, 3, 32)
    impulse[1, 1] = 1
    for layer in (library.inner, library.outer):
        response = (conv(layer, 2, impulse) - conv(layer, 2, 0 * impulse)).square().sum(-1)
        assert response[1, 1] > 0.95 * response.sum()


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_light_block_can_shift_exactly(direction):
    move, (down, right) = Move(1).requires_grad_(False), DIRECTIONS[direction]
    move.kernel.zero_()[0, 4 - 3 * down - right] = 10
    cells = random_scenes(4, torch.Generator().manual_seed(0))
    moved = move(torch.zeros(4, dtype=torch.long), cells.flatten(2).mT.float())
    torch.testing.assert_close(moved, shift(cells, direction).flatten(2).mT.float())


@every_kind
def test_the_arithmetic_is_linear_in_batch_size_and_program_length(kind):
    engine, images = build_engine(kind, "published", 4), generated_splits()["train"].images

    def flops(batch, length):
        chain = ["above"] * (length - 1) + ["scene"]
        with FlopCounterMode(display=False) as counter:
            engine(images[:batch], encoded([chain] * batch)).sum().backward()
        return counter.get_total_flops()

    assert flops(6, 4) - flops(4, 4) == flops(4, 4) - flops(2, 4) > 0
    assert flops(2, 12) - flops(2, 8) == flops(2, 8) - flops(2, 4) > 0


@every_kind
@pytest.mark.parametrize("side", [3, 5])
@pytest.mark.parametrize("stabilised", [False, True])
def test_published_modules_train_in_mixed_precision(kind, side, stabilised):
    engine = ExecutionEngine(
        GRAMMAR, nn.Identity(), 4, range(3), modules=kind, stabilised=stabilised, channels_last=True
    )
    programs = encoded([["and", "red", "scene", "scene"], ["scene"], [TOKENS[-1], "scene"]])
    with torch.autocast("cpu", torch.bfloat16):
        engine(torch.randn(3, side, side, 4), programs).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in engine.parameters())


@pytest.mark.parametrize("kind", LIBRARIES)
def test_a_step_moves_a_stabilised_kernel_less_around_its_centre(kind):
    layer = LIBRARIES[kind]((0, 0, 1), 4, stabilised=True).inner

    def kernel():  # with its 3 by 3 axes last
        return layer.rescale(layer.weight[0]).movedim(-1, 1) if kind == "tensor" else layer.weight

    before = kernel().detach().clone()
    kernel().sum().backward()
    torch.optim.Adam(layer.parameters(), lr=1.0).step()
    moved = torch.tensor([[0.3, 0.3, 0.3], [0.3, 1.0, 0.3], [0.3, 0.3, 0.3]])
    torch.testing.assert_close(before - kernel(), moved.expand(4, 4, 3, 3))


def test_only_a_head_with_sums_tells_one_object_from_two():
    one, two = torch.zeros(2, 1, 3, 3, 8)
    one[0, 0, 0] = two[0, 0, 0] = two[0, 2, 2] = 1
    torch.manual_seed(0)
    plain, summing = PoolingHead(8, 16, 5), PoolingHead(8, 16, 5, summed=8)
    torch.testing.assert_close(plain(one), plain(two))
    assert (summing(one) - summing(two)).abs().max() > 1e-3
