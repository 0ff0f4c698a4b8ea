"""What `sam_backward` computes."""

import inspect
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from cogbottle.sam import OBF, sam_backward
from tests.sam.literal import literal_gradient


def flat_grad(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("path", ["auto", "loop"])
@pytest.mark.parametrize("number", range(27))
def test_matches_the_authors_code(oracle, number, path):
    reference = oracle("sam")
    assert len(reference["cases"]) == 27
    case = dict(reference["cases"][number])

    def tensors(named):
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in named.items()}

    model = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 4)).double()
    model.load_state_dict(tensors(reference["weights"]))
    x, y = torch.tensor(reference["x"], dtype=torch.float64), torch.tensor(reference["y"])
    expected, obf = tensors(case.pop("grad")), case.pop("obf")
    sam_backward(model, F.cross_entropy, x, y, perturb_loss=obf and OBF(**obf), path=path, **case)
    found = {name: weight.grad for name, weight in model.named_parameters()}
    assert_close(found, expected, rtol=0, atol=1e-9)


every_variant = st.fixed_dictionaries(
    {
        "rho": st.floats(0, 2),
        "m": st.integers(1, 12),
        "perturb_loss": st.sampled_from([None, OBF(), OBF(0.3, 0.1, "sigmoid")]),
        "gsam_alpha": st.sampled_from([0.0, 0.4]),
        "gsam_normalized": st.booleans(),
        "adaptive": st.sampled_from([None, False, True, "before", "after", "both", "kwon"]),
    }
)


@given(options=every_variant, size=st.integers(1, 9), path=st.sampled_from(["auto", "loop"]))
def test_every_variant_follows_the_equations_whether_or_not_m_divides(network, options, size, path):
    model, x, y = network(), torch.randn(size, 5).double(), torch.randint(3, (size,))
    _, expected = literal_gradient(model, F.cross_entropy, x, y, **options)
    loss = sam_backward(model, F.cross_entropy, x, y, path=path, **options)
    assert_close(flat_grad(model), expected, rtol=0, atol=1e-11)
    assert_close(loss, F.cross_entropy(model(x), y), rtol=0, atol=1e-12)
    assert not loss.requires_grad


@given(every_variant, st.sampled_from([torch.float64, torch.float32, torch.bfloat16, torch.half]))
def test_weights_come_back_bit_for_bit(network, options, dtype):
    model = network().to(dtype)
    model[0].bias.data[0] = -0.0

    def snapshot():
        return [(w.data_ptr(), w.data.view(torch.uint8).tolist()) for w in model.parameters()]

    before = snapshot()
    sam_backward(model, F.cross_entropy, torch.randn(3, 5).to(dtype), torch.arange(3), **options)
    assert snapshot() == before
    assert flat_grad(model).isfinite().all()


@pytest.mark.parametrize("path", ["auto", "loop"])
@pytest.mark.parametrize("m", [4, 10])
def test_kwons_asam_is_their_formula_and_moves_a_weight_at_zero(network, batch, m, path):
    """epsilon = rho T^2 g / |T g|, where T is |w| + 0.01 for a weight and 1 for a bias."""
    model, expected = network(nn.LayerNorm(8)), 0
    nn.init.zeros_(model[-1].weight)
    for x, y in zip(batch[0].split(m), batch[1].split(m), strict=True):
        twin = deepcopy(model)
        F.cross_entropy(twin(x), y).backward()
        t = {w: w.abs() + 0.01 if "weight" in n else 1 for n, w in twin.named_parameters()}
        length = torch.cat([(t[w] * w.grad).flatten() for w in t]).norm()
        for w in t:
            w.data += 0.5 * t[w] ** 2 * w.grad / length
        twin.zero_grad()
        F.cross_entropy(twin(x), y).backward()
        expected += flat_grad(twin) * len(y) / 10
    sam_backward(model, F.cross_entropy, *batch, rho=0.5, m=m, adaptive="kwon", path=path)
    assert_close(flat_grad(model), expected, rtol=0, atol=1e-12)
    assert model[0].weight.grad.any()


def test_a_radius_of_zero_is_plain_backward(network, batch):
    model, plain = network(), network()
    sam_backward(model, F.cross_entropy, *batch, rho=0.0, m=3)
    F.cross_entropy(plain(batch[0]), batch[1]).backward()
    assert_close(flat_grad(model), flat_grad(plain))


@pytest.mark.parametrize("gsam_alpha", [0.0, 0.4])
def test_accumulation_equals_groups_and_earlier_gradients_steer_nothing(network, batch, gsam_alpha):
    (x, y), whole, pieces = batch, network(), network()
    options = {"rho": 0.5, "gsam_alpha": gsam_alpha}
    sam_backward(whole, F.cross_entropy, x, y, m=5, **options)
    for group in zip(x.split(5), y.split(5), strict=True):
        loss = sam_backward(pieces, F.cross_entropy, *group, loss_weight=0.5, **options)
    assert_close(flat_grad(pieces), flat_grad(whole))
    assert_close(loss, F.cross_entropy(pieces(x[5:]), y[5:]))


def test_clipping_afterwards_sees_the_sam_gradient(network, batch):
    model = network()
    _, expected = literal_gradient(model, F.cross_entropy, *batch, rho=0.5)
    sam_backward(model, F.cross_entropy, *batch, rho=0.5)
    assert_close(nn.utils.clip_grad_norm_(model.parameters(), 0.01), expected.norm())


@pytest.mark.parametrize(
    "name, value",
    [
        ("rho", -0.1),
        ("rho", float("nan")),
        ("m", 0),
        ("m", True),
        ("gsam_alpha", -1.0),
        ("adaptive", "yes"),
        ("path", "fast"),
    ],
)
def test_a_bad_option_is_named_before_the_model_runs(network, batch, name, value):
    model = network()
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=f"^{name} must be"):
        sam_backward(model, F.cross_entropy, *batch, **{name: value})


def test_bad_models_losses_and_batches_are_explained(network, batch):
    x, y = batch
    with pytest.raises(ValueError, match=r"one number.*shape \(10,\)"):
        sam_backward(network(), nn.CrossEntropyLoss(reduction="none"), x, y)
    with pytest.raises(ValueError, match="same first dimension"):
        sam_backward(network(), F.cross_entropy, x, y[:8], m=4)
    with pytest.raises(ValueError, match="no parameter that requires a gradient"):
        sam_backward(network().requires_grad_(False), F.cross_entropy, x, y)
    with pytest.raises((ValueError, TypeError), match="2.5"):
        sam_backward(network(), F.cross_entropy, x, y, m=2.5)
    with pytest.raises(TypeError, match="Module"):
        sam_backward(network().forward, F.cross_entropy, x, y)


def test_the_options_are_keyword_only_with_the_promised_defaults():
    assert inspect.getfullargspec(inspect.unwrap(sam_backward)).kwonlydefaults == {
        "rho": 0.05,
        "m": None,
        "perturb_loss": None,
        "gsam_alpha": 0.0,
        "gsam_normalized": False,
        "adaptive": None,
        "scaler": None,
        "loss_weight": 1.0,
        "same_noise": True,
        "path": "auto",
    }


@pytest.mark.trains
def test_importing_the_method_loads_no_heavy_library():
    code = "import sys, cogbottle.sam; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torch" in loaded
    assert not loaded & {"matplotlib", "open_clip", "sklearn", "omegaconf", "nbdev", "IPython"}


@pytest.mark.parametrize("wrapper", ["FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"])
def test_sharded_weights_are_refused_by_name(batch, wrapper):
    sharded = type("Model", (type(wrapper, (), {}), nn.Linear), {})(5, 3).double()
    with pytest.raises(ValueError, match=f"{wrapper} shards"):
        sam_backward(sharded, F.cross_entropy, *batch)
