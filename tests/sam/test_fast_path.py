"""Where the chunks run together, they give what the loop gives."""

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
        "adaptive": st.sampled_from([None, "before", "after", "both"]),
        "loss_weight": st.sampled_from([1.0, 0.3]),
        "scaler": st.sampled_from([None, torch.amp.GradScaler("cpu", 1024.0)]),
    }
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(options=every_variant)
def test_every_variant(both_paths, around, batch, options):
    def build():
        return around(lambda s, h: s.norm(s.wide(h * s.gain)), **parts())

    def parts():
        return {"wide": nn.Linear(24, 24, bias=False), "norm": nn.LayerNorm(24)}

    assert both_paths(build, batch, **options) == ""


@pytest.mark.parametrize("m", [None, 10, 11])
@pytest.mark.parametrize("climb", [None, OBF()], ids=["standard", "obf"])
@pytest.mark.parametrize("factor", [1.0, 0.0, 1e-15, float("inf")])
def test_a_single_chunk(both_paths, network, batch, m, climb, factor):
    def build():
        return network(nn.Dropout(0.2)), lambda z, y: factor * F.cross_entropy(z, y)

    assert both_paths(build, batch, m=m, perturb_loss=climb, loss_weight=0.3) == ""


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
    "examples mix": lambda s, h: h - h.mean(0) + (h @ h.T).softmax(1) @ h,
    "the batch's size matters": lambda s, h: h / len(h) if h.shape[0] > 2 else -h,
    "a layer is used twice": lambda s, h: s.square(s.square(h).tanh()),
    "a weight is also transposed": lambda s, h: s.square(h) @ s.square.weight,
    "a weight is read without gradient": lambda s, h: s.square(h) * s.square.weight.detach().norm(),
    "a layer runs without gradient first": without_gradient,
    "a layer's input is a weight": lambda s, h: h * s.square(s.gain),
    "a layer's input is constant": lambda s, h: h * s.square(torch.ones(24).double()),
    "a bias is computed": lambda s, h: F.linear(h, s.square.weight, s.gain * 2),
    "the batch is second": lambda s, h: s.square(torch.stack([h, -h]))[0],
    "an output is overwritten": lambda s, h: s.square(h[:, None]).relu_()[:, 0],
    "a result is dropped": lambda s, h: (s.square(h), h)[1],
    "attention has a mask": masked_attention,
}


@pytest.mark.parametrize("options", [{"m": 1}, {"m": 3, "gsam_alpha": 0.4}], ids=str)
@pytest.mark.parametrize("name", MIDDLES)
def test_unusual_forwards(both_paths, around, batch, name, options):
    def build():
        return around(MIDDLES[name], square=nn.Linear(24, 24))

    assert both_paths(build, batch, **options) == ""


def one_hot(y):
    return (y[:, None] == torch.arange(3)).double()


LOSSES = {
    "sum": lambda z, y: F.cross_entropy(z, y, reduction="sum"),
    "class weights": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 5.0]).double()),
    "smoothed and ignored": nn.CrossEntropyLoss(label_smoothing=0.2, ignore_index=1),
    "soft": lambda z, y: F.cross_entropy(z, one_hot(y), label_smoothing=0.1),
    "sigmoid": lambda z, y: F.binary_cross_entropy_with_logits(z, one_hot(y)),
    "worst example": lambda z, y: F.cross_entropy(z, y, reduction="none").max(),
    "contrastive": lambda z, y: F.cross_entropy(z @ z.T, torch.arange(len(z))),
    "flat": lambda z, y: 0 * z.sum(),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.filterwarnings("ignore:with m set, class weights")
def test_losses(both_paths, network, batch, name):
    assert both_paths(lambda: (network(), LOSSES[name]), batch, gsam_alpha=0.4) == ""


def test_a_penalty_on_the_weights_sees_them_perturbed(both_paths, network, batch):
    def build():
        weights = list((model := network()).parameters())
        return model, lambda z, y: F.cross_entropy(z, y) + sum(w.square().sum() for w in weights)

    assert both_paths(build, batch, perturb_loss=OBF()) == ""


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
