"""Where the groups run together, they give what the loop gives."""

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

from cogbottle.sam import OBF, sam_backward

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")
every_variant = st.fixed_dictionaries(
    {
        "rho": st.floats(0, 2),
        "m": st.integers(1, 9),
        "perturb_loss": st.sampled_from([None, OBF(), OBF(0.3, 0.1, "sigmoid")]),
        "gsam_alpha": st.sampled_from([0.0, 0.4]),
        "gsam_normalized": st.booleans(),
        "adaptive": st.sampled_from([None, "before", "after", "both", "kwon"]),
        "loss_weight": st.sampled_from([1.0, 0.3]),
        "scaler": st.sampled_from([None, torch.amp.GradScaler("cpu", 1024.0)]),
    }
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(options=every_variant)
def test_every_variant(both_paths, around, batch, options):
    def build():
        return around(lambda s, h: s.norm(s.wide(h * s.gain)), **parts())

    def parts():
        return {"wide": nn.Linear(24, 24, bias=False), "norm": nn.LayerNorm(24)}

    assert both_paths(build, batch, **options) == ""


@pytest.mark.parametrize("m", [None, 10, 11])
@pytest.mark.parametrize("ascent", [None, OBF()], ids=["standard", "obf"])
@pytest.mark.parametrize("factor", [1.0, 0.0, 1e-15, float("inf")])
def test_a_single_group(both_paths, network, batch, m, ascent, factor):
    def build():
        return network(nn.Dropout(0.2)), lambda z, y: factor * F.cross_entropy(z, y)

    assert both_paths(build, batch, m=m, perturb_loss=ascent, loss_weight=0.3) == ""


def vit(**options):
    sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 24, "depth": 1, "num_heads": 2}
    return timm.models.VisionTransformer(num_classes=3, **sizes | options)


def cnn(*norm, **options):
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, padding=1),
        *norm,
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 6, **{"kernel_size": 3} | options),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 3),
    )


def frozen(model, ending):
    for name, weight in model.named_parameters():
        weight.requires_grad_(not name.endswith(ending))
    return model


def transformer():
    layer = nn.TransformerEncoderLayer(64, 2, 16, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Flatten(2), layer, nn.Flatten(), nn.Linear(192, 3))


IMAGE_MODELS = {
    "vit": vit,
    "vit, pooled": lambda: vit(class_token=False, global_pool="avg", init_values=0.5),
    "vit, frozen biases": lambda: frozen(vit(), "bias"),
    "vit, frozen weights": lambda: frozen(vit(), "weight"),
    "vit, channels last": lambda: vit().to(memory_format=torch.channels_last),
    "cnn": cnn,
    "cnn, grouped and strided": lambda: cnn(groups=2, stride=2, padding=1, bias=False),
    "cnn, same padding": lambda: cnn(padding="same", dilation=2),
    "cnn, pointwise": lambda: cnn(kernel_size=1),
    "cnn, channels last": lambda: cnn().to(memory_format=torch.channels_last),
    "batch norm": lambda: cnn(nn.BatchNorm2d(6, momentum=0.3)),
    "batch norm, bare": lambda: cnn(nn.BatchNorm2d(6, affine=False, track_running_stats=False)),
    "batch norm, evaluating": lambda: cnn(nn.BatchNorm2d(6)).eval(),
    "group norm": lambda: cnn(nn.GroupNorm(2, 6)),
    "dropout, evaluating": lambda: cnn(nn.Dropout(0.5)).eval(),
    "torch's transformer": transformer,
    "compiled": lambda: torch.compile(cnn(), backend="eager"),
}


@pytest.mark.parametrize("options", [{"m": 1, "gsam_alpha": 0.4}, {"m": 3}], ids=str)
@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_models(both_paths, name, options):
    batch = torch.randn(7, 3, 8, 8).double(), torch.arange(7) % 3
    assert both_paths(lambda: IMAGE_MODELS[name]().double(), batch, **options) == ""


def masked_attention(self, h):
    q = h.view(-1, 2, 3, 4)
    return F.scaled_dot_product_attention(q, q, q, torch.ones(3, 3).tril().bool()).flatten(1)


def without_gradient(self, h):
    with torch.no_grad():
        target = self.square(h) * self.gain
    return self.square(h) * self.gain + target


MIDDLES = {
    "a layer is used twice": lambda s, h: s.square(s.square(h).tanh()),
    "a weight is also transposed": lambda s, h: s.square(h) @ s.square.weight,
    "a weight is read without gradient": lambda s, h: s.square(h) * s.square.weight.detach().norm(),
    "a layer runs without gradient first": without_gradient,
    "a layer's input is a weight": lambda s, h: h * s.square(s.gain),
    "a layer's input is constant": lambda s, h: h * s.square(torch.ones(24).double()),
    "a bias is computed": lambda s, h: F.linear(h, s.square.weight, s.gain * 2),
    "an output is overwritten": lambda s, h: s.square(h[:, None]).relu_()[:, 0],
    "a result is dropped": lambda s, h: (s.square(h), h)[1],
    "attention has a mask": masked_attention,
    "a buffer moves": lambda s, h: h + s.norm.running_mean.add_(0.5),
    "a counter in a buffer is read": lambda s, h: h * s.norm.num_batches_tracked.add_(1),
}


@pytest.mark.parametrize("options", [{"m": 1}, {"m": 3, "gsam_alpha": 0.4}], ids=str)
@pytest.mark.parametrize("name", MIDDLES)
def test_unusual_forwards(both_paths, around, batch, name, options):
    def build():
        return around(MIDDLES[name], square=nn.Linear(24, 24), norm=nn.BatchNorm1d(24))

    assert both_paths(build, batch, **options) == ""


PARTS = {
    "batch norm twice": lambda: nn.Sequential(*[nn.BatchNorm1d(24)] * 2),
    "a cumulative batch norm": lambda: nn.BatchNorm1d(24, momentum=None),
    "RMS norm": lambda: nn.RMSNorm(24),
}


@pytest.mark.parametrize("name", PARTS)
def test_unusual_layers(both_paths, around, batch, name):
    assert both_paths(lambda: around(lambda s, h: s.part(h), part=PARTS[name]()), batch, m=4) == ""


def test_a_model_that_overwrites_its_batch(both_paths, network, batch):
    assert both_paths(lambda: nn.Sequential(nn.ELU(inplace=True), network()), batch) == ""


NOISES = {
    "dropout": lambda s, h: F.dropout(h, 0.5),
    "noise": lambda s, h: h + torch.randn_like(h),
    "drop path": lambda s, h: h + timm.layers.drop_path(h * s.gain, 0.5, True),
    "attention": lambda s, h: F.scaled_dot_product_attention(
        *[h.view(-1, 2, 3, 4)] * 3, dropout_p=0.5
    ).flatten(1),
}


@pytest.mark.parametrize("m", [1, 4])
@pytest.mark.parametrize("name", NOISES)
def test_each_group_gets_its_rows_of_the_batchs_noise(is_sam, around, batch, name, m):
    model = around(NOISES[name])
    for _ in range(2):
        assert is_sam(model, F.cross_entropy, *batch, m=m, batch_noise=True, paths=["auto"]) == ""


@pytest.mark.parametrize("name", NOISES)
def test_a_radius_of_zero_is_plain_training_under_the_same_seed(around, batch, name):
    model, (x, y), outcomes = around(NOISES[name]), batch, []
    for backward in (
        lambda: F.cross_entropy(model(x), y).backward(),
        lambda: sam_backward(model, F.cross_entropy, x, y, rho=0.0, m=3),
    ):
        torch.manual_seed(4)
        model.zero_grad()
        backward()
        outcomes.append((model.first.weight.grad, torch.rand(3)))
    torch.testing.assert_close(*outcomes)


def test_the_other_devices_way_of_convolving_each_group(is_sam, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    batch = torch.randn(6, 3, 8, 8).double(), torch.arange(6) % 3
    for model in (cnn(nn.BatchNorm2d(6)), cnn(groups=2, stride=2)):
        for options in ({"m": 2}, {"m": 3, "gsam_alpha": 0.4}, {"m": 4}):
            assert is_sam(model.double(), F.cross_entropy, *batch, **options) == ""


def test_a_head_of_zeros_hides_nothing_once_it_has_moved(both_paths, network, batch):
    def build():
        model = network()
        nn.init.zeros_(model[-1].weight)
        return model

    assert both_paths(build, batch, m=1) == ""


def test_gradients_have_their_weights_layout(caplog):
    caplog.set_level("INFO", "cogbottle.sam")
    model = vit().to(memory_format=torch.channels_last)
    sam_backward(model, F.cross_entropy, torch.randn(32, 3, 8, 8), torch.arange(32) % 3, m=1)
    assert caplog.text == ""
    assert all(weight.grad.stride() == weight.stride() for weight in model.parameters())
