import pytest
import torch
from torch import nn

from cogbottle.lab.errors import UsageError
from cogbottle.motivation.simulations.networks import BatchedMLP, adam, cross_entropy, grad_step


@pytest.fixture
def networks():
    return BatchedMLP(3, [20, 50, 4], torch.Generator().manual_seed(0))


def test_a_stacked_run_trains_as_it_would_alone(networks):
    x = torch.randn(3, 16, 20, generator=networks.rng)
    y = torch.randint(4, (3, 16), generator=networks.rng)
    alone = nn.Sequential(nn.Linear(20, 50), nn.ReLU(), nn.Linear(50, 4))
    for layer, weight, bias in zip(alone[::2], networks.weights, networks.biases, strict=True):
        layer.load_state_dict({"weight": weight[1].T, "bias": bias[1, 0]})
    stacked, single = adam(networks, lr=0.01), torch.optim.Adam(alone.parameters(), 0.01)
    for _ in range(5):
        grad_step(stacked, cross_entropy(networks(x), y))
        grad_step(single, nn.functional.cross_entropy(alone(x[1]), y[1]))
    assert torch.allclose(networks(x)[1], alone(x[1]), atol=1e-4)


@pytest.mark.parametrize(
    ("keep_layers", "share", "changed"),
    [(0, 1, [1, 1]), (1, 1, [0, 1]), (2, 1, [0, 0]), (0, 0.3, [0.3] * 2)],
)
def test_a_reset_changes_what_it_should(networks, keep_layers, share, changed):
    before = [weight.clone() for weight in networks.weights]
    networks.reset(keep_layers, share)
    found = [(a != b).float().mean().item() for a, b in zip(before, networks.weights, strict=True)]
    assert found == pytest.approx(changed, rel=0.2)


@pytest.mark.parametrize("wrong", [{"keep_layers": -1}, {"keep_layers": 3}, {"share": 30}])
def test_an_impossible_reset_is_refused(networks, wrong):
    with pytest.raises(UsageError, match=f"{next(iter(wrong))} must be"):
        networks.reset(**wrong)


def test_no_runs_is_refused():
    with pytest.raises(UsageError, match="runs must be at least 1, not 0"):
        BatchedMLP(0, [2, 2], torch.Generator())
