"""`create_encoder` on a user's own module, and on the models of `transformers`."""

import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

from cogbottle.lab.errors import UsageError
from cogbottle.sparo import attention_maps, create_encoder, explore_slots, load, save
from cogbottle.sparo.models.readouts import READOUTS

transformers = pytest.importorskip("transformers")
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
TEXTS = ["the cup is very very red", "a hat"]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def small(backbone, readout="sparo", **options):
    return create_encoder(
        backbone, readout, slots=3, slot_dim=2, attn_dim=4, heads=2, **options
    ).eval()


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("kind", ["BertModel", "BertForSequenceClassification"])
def test_a_texts_encoding_ignores_its_padding_and_outlasts_a_save(
    text_model, kind, readout, tmp_path
):
    encoder = small(getattr(transformers, kind).from_pretrained(text_model(kind)), readout)
    batch = encoder.tokenizer(TEXTS)
    expected = torch.cat([encoder(**encoder.tokenizer(text)) for text in TEXTS])
    for inputs in [(batch,), (batch["input_ids"],), (batch["input_ids"], batch["attention_mask"])]:
        assert_close(encoder(*inputs), expected)
    save(encoder, tmp_path / "saved")
    assert str(tmp_path) not in (tmp_path / "saved/config.json").read_text()
    assert_close(load(tmp_path / "saved")(**batch), expected)


def test_a_text_encoder_shows_its_words(text_model):
    encoder = small(transformers.AutoModel.from_pretrained(text_model()))
    _, on_words = attention_maps(encoder, captions=TEXTS)
    assert (on_words > 0).sum(dim=2).tolist() == [[8] * 3, [4] * 3]
    (bars,) = explore_slots(encoder, caption=TEXTS[1]).draw(slot=0).axes
    assert [label.get_text() for label in bars.get_yticklabels()] == ["[CLS]", "a", "hat", "[SEP]"]
    with pytest.raises(UsageError, match="apply its tokenizer first"):
        encoder(TEXTS)


def test_decoders_are_left_out_and_a_causal_models_first_token_is_no_summary(tmp_path):
    t5 = transformers.T5Model(transformers.T5Config(vocab_size=9, d_model=8, d_ff=8, num_layers=1))
    ids = torch.tensor([[3, 4, 1]])
    assert_close(small(t5, "gap")(ids), t5.encoder(ids).last_hidden_state.mean(dim=1))
    save(encoder := small(t5), tmp_path / "t5.safetensors")
    assert_close(load(tmp_path / "t5.safetensors")(ids), encoder(ids))
    gpt = transformers.GPT2Model(transformers.GPT2Config(n_embd=8, n_head=2, n_layer=1))
    with pytest.raises(UsageError, match="GPT2Model has no class token"):
        small(gpt, "cls")


def test_an_image_model_brings_its_preprocessing(tmp_path):
    config = transformers.ViTConfig(image_size=32, patch_size=8, **SIZES)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    model = transformers.AutoModel.from_pretrained(tmp_path)
    tokens, encoder = model(IMAGES).last_hidden_state, small(model)
    assert_close(small(model, "cls")(IMAGES), tokens[:, 0])
    assert_close(small(model, "gap")(pixel_values=IMAGES), tokens[:, 1:].mean(dim=1))
    assert_close(encoder.preprocess(Image.new("L", (50, 40), 255)), torch.ones(3, 32, 32))
    assert attention_maps(encoder, Image.new("RGB", (9, 9)))[0].shape == (1, 3, 4, 4)


def test_your_own_network_is_frozen_under_a_read_out_that_learns():
    network = nn.Sequential(nn.Conv2d(3, 6, 8, stride=8), nn.BatchNorm2d(6))
    encoder = small(network, image_size=32).train()
    encoder(IMAGES).sum().backward()
    assert all(
        (weight.grad is None) == ("backbone" in name) for name, weight in encoder.named_parameters()
    )
    assert not network[1].running_mean.any()
    assert attention_maps(encoder, IMAGES[..., :16])[0].shape == (2, 3, 4, 2)
    assert_close(small(network, "gap")(IMAGES), network(IMAGES).mean(dim=(2, 3)))


def test_your_own_text_network_gets_the_mask_if_it_asks_for_one():
    class Words(nn.Embedding):
        def forward(self, ids, mask=None):
            self.seen = mask
            return super().forward(ids)

    ids, mask = torch.tensor([[1, 2, 3]]), torch.tensor([[1, 1, 0]])
    for network in (nn.Embedding(4, 6), Words(4, 6)):
        encoder = small(network, example=ids)
        assert_close(encoder(ids[:, :2]), encoder(ids, mask))
    assert network.seen is mask


def test_a_timm_object_is_read_as_its_name_is():
    by_name = create_encoder("test_vit", "gap", pretrained=False).eval()
    network, photo = timm.create_model("test_vit", num_classes=0), Image.radial_gradient("L")
    network.load_state_dict(by_name.backbone.network.state_dict())
    encoder = small(network, "gap")
    assert_close(encoder(encoder.preprocess(photo)[None]), by_name(by_name.preprocess(photo)[None]))


def test_a_mistake_is_named(tmp_path):
    for mistake, message in [
        (lambda: small(nn.Embedding(4, 6)), "pass a batch that it takes as example="),
        (lambda: small(nn.Flatten()), "neither tokens nor a feature map"),
        (lambda: save(small(nn.Conv2d(3, 4, 8, 8)), tmp_path), "save the state_dict instead"),
        (lambda: attention_maps(small(nn.Conv2d(3, 4, 8, 8)), "a.png"), "has no preprocess"),
    ]:
        with pytest.raises(UsageError, match=message):
            mistake()
