"""Small copies of real architectures take the fast path, and give the definition on both paths."""

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from cogbottle.sam import sam_backward
from tests.sam.literal import assert_near, found_gradient, literal_gradient

SIZES = {"vocab_size": 17, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 12, "initializer_range": 0.3}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {"num_key_value_heads": 1, "head_dim": 4}
SINGLE = 1e-5  # Many of these models compute their norms or their loss in float32.


def language_model(architecture, **options):
    build = getattr(pytest.importorskip("transformers"), architecture)
    return build(build.config_class(**SIZES | options)).double().train()


def with_lora(model):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


@pytest.fixture
def text():
    mask = (torch.arange(6) < torch.tensor([[6], [6], [2], [4], [3]])).long()
    return {"input_ids": torch.randint(3, 17, (5, 6)) * mask, "attention_mask": mask}


def padded(labels, text):
    return labels.masked_fill(text["attention_mask"] == 0, -100)


def token_loss(z, labels):
    return F.cross_entropy(z.mT, labels)


def next_token_loss(z, labels):
    return token_loss(z[:, :-1], labels[:, 1:])


def logits(output):
    return output.logits


def own_loss(output, _):
    return output.loss


HEADS = {
    "SequenceClassification": (F.cross_entropy, lambda text: torch.tensor([0, 1, -100, -100, 1])),
    "TokenClassification": (token_loss, lambda text: padded(text["input_ids"] % 2, text)),
    "MaskedLM": (token_loss, lambda text: padded(text["input_ids"], text)),
    "CausalLM": (next_token_loss, lambda text: padded(text["input_ids"], text)),
    "LMHeadModel": (next_token_loss, lambda text: padded(text["input_ids"], text)),
}
LANGUAGE_MODELS = {
    "DistilBertForSequenceClassification": {"hidden_dim": 8},
    "BertForMaskedLM": {},
    "RobertaForTokenClassification": {},
    "AlbertForMaskedLM": {"embedding_size": 4, "num_hidden_layers": 2},
    "GPT2LMHeadModel": {},
    "LlamaForCausalLM": DECODER | {"attention_dropout": 0.1},
    "LlamaForSequenceClassification": DECODER,
}


def assert_own_loss_is_sam(is_sam, model, loss_fn, x, labels, **options):
    """On the fast path with dropout, and then on both paths without it."""
    given = own_loss, x | {"labels": labels}, None
    options |= {"given": given, "read": logits, "m": 2, "within": SINGLE}
    assert is_sam(model, loss_fn, x, labels, batch_noise=True, paths=["auto"], **options) == ""
    assert is_sam(model.eval(), loss_fn, x, labels, **options) == ""


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_models_with_their_own_loss(is_sam, text, name):
    [(loss_fn, labels)] = [head for ending, head in HEADS.items() if name.endswith(ending)]
    model = language_model(name, **LANGUAGE_MODELS[name])
    assert_own_loss_is_sam(is_sam, model, loss_fn, text, labels(text))


def test_t5(is_sam, text):
    model = language_model("T5ForConditionalGeneration", d_ff=8, d_kv=4, num_decoder_layers=1)
    x = text | {"decoder_input_ids": text["input_ids"][:, :4]}
    assert_own_loss_is_sam(is_sam, model, token_loss, x, padded(text["input_ids"], text)[:, 1:5])


def test_lora(is_sam, text):
    model = with_lora(language_model("LlamaForCausalLM", **DECODER))
    labels = padded(text["input_ids"], text)
    assert_own_loss_is_sam(is_sam, model, next_token_loss, text, labels, gsam_alpha=0.4)


def test_question_answering_when_an_answer_is_later_cut_off(is_sam, text):
    model, starts = language_model("BertForQuestionAnswering").eval(), torch.tensor([0, 1, 1, 0, 1])

    def read(output):
        return torch.stack([output.start_logits, output.end_logits], 2)

    def loss_fn(z, y):
        return sum(F.cross_entropy(z[..., i], y[:, i], ignore_index=6) for i in (0, 1)) / 2

    for ends in (starts + 1, torch.tensor([1, 6, 1, 2, 2])):
        given = own_loss, text | {"start_positions": starts, "end_positions": ends}, None
        y = torch.stack([starts, ends], 1)
        log = is_sam(model, loss_fn, text, y, given=given, read=read, m=2)
        assert (log == "") == (6 not in ends)


@pytest.mark.parametrize(
    "name, options",
    [
        ("XLNetLMHeadModel", {"d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 8, "n_layer": 1}),
        ("MixtralForCausalLM", DECODER | {"experts_implementation": "eager"}),
    ],
    ids=["sequence first", "a mixture of experts"],
)
def test_models_that_take_the_loop(is_sam, text, name, options):
    model, labels = language_model(name, **options).eval(), padded(text["input_ids"], text)
    given = lambda output, y: token_loss(output.logits, y), text, labels  # noqa: E731
    log = is_sam(model, token_loss, text, labels, given=given, read=logits, m=2, within=SINGLE)
    assert "first axis" in log


@pytest.mark.parametrize("m", [None, 2])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_nothing(text, reentrant, lora, m):
    model, labels = language_model("LlamaForCausalLM", **DECODER), padded(text["input_ids"], text)
    model = with_lora(model) if lora else model
    _, expected = literal_gradient(model, next_token_loss, text, labels, rho=0.4, m=m, read=logits)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.enable_input_require_grads()
    sam_backward(model, own_loss, text | {"labels": labels}, None, rho=0.4, m=m)
    assert_near(found_gradient(model), expected, SINGLE)


@pytest.mark.parametrize("precision", ["autocast", "weights"])
def test_bfloat16_stays_near_the_exact_gradient(text, precision, caplog):
    caplog.set_level("INFO", "cogbottle.sam")
    model, labels = language_model("BertForMaskedLM").eval(), padded(text["input_ids"], text)
    exact, plain = (
        literal_gradient(model, token_loss, text, labels, rho=rho, m=2, read=logits)[1]
        for rho in (0.5, 0.0)
    )
    model.to(torch.float32 if precision == "autocast" else torch.bfloat16)
    for path in ("auto", "loop"):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            sam_backward(model, own_loss, text | {"labels": labels}, None, rho=0.5, m=2, path=path)
        assert (found_gradient(model) - exact).norm() < 0.15 * (plain - exact).norm()
    assert caplog.text == ""


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=3, **options)


WINDOWS = {"img_size": 16, "embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 2}
IMAGE_MODELS = {
    "ViT": from_timm("test_vit", img_size=16, patch_size=8, depth=2, drop_path_rate=0.5),
    "Swin": from_timm("swin_tiny_patch4_window7_224", drop_path_rate=0.5, **WINDOWS),
    "ConvNeXt": lambda: timm.models.ConvNeXt(
        num_classes=3, depths=(1,) * 4, dims=(4,) * 4, patch_size=1, drop_path_rate=0.5
    ),
    "torchvision's ViT": lambda: torchvision.models.VisionTransformer(
        16, 8, 1, 2, 8, 8, dropout=0.0, num_classes=3
    ),
    "torchvision's Swin": lambda: torchvision.models.SwinTransformer(
        [4, 4], 8, [2], [2], [2, 2], stochastic_depth_prob=0.5, num_classes=3
    ),
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_models_with_drop_path(is_sam, name):
    model, x, y = IMAGE_MODELS[name]().double(), torch.randn(5, 3, 16, 16), torch.arange(5) % 3
    for weight in model.parameters():  # A head at zero would leave most gradients at zero.
        weight.data += 0.1 * torch.randn_like(weight)
    log = is_sam(model, F.cross_entropy, x.double(), y, m=2, batch_noise=True, paths=["auto"])
    assert log == ""


def test_a_resnet(is_sam):
    model = timm.models.ResNet(timm.models.resnet.BasicBlock, (1,) * 4, 3, channels=(4,) * 4)
    x, y = torch.randn(7, 3, 16, 16).double(), torch.arange(7) % 3
    assert is_sam(model.double(), F.cross_entropy, x, y, m=4) == ""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    assert {int(layer.num_batches_tracked) for layer in norms} == {2}  # once on each path
