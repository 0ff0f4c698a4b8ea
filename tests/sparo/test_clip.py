import copy
import logging

import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import load_model, save_model
from torch.nn import functional as F
from torch.testing import assert_close

from cogbottle.lab.errors import UsageError
from cogbottle.sparo import create_clip
from cogbottle.sparo.evaluation import class_encodings
from cogbottle.sparo.models.readouts import READOUTS
from cogbottle.sparo.readout import join_slots

IMAGE = {"image_size": 16, "patch_size": 8, "width": 16, "head_width": 8, "layers": 3}
TEXT = {"context_length": 8, "width": 16, "heads": 2, "layers": 3}
TINY = {"embed_dim": 12, "vision_cfg": IMAGE, "text_cfg": TEXT}
START, END = 49406, 49407
# Id 0 is "!" to open_clip's tokenizer, as well as its padding.
IDS = torch.tensor([[START, 5, 0, 7, END, 0, 0, 0], [START, 9, END, 0, 0, 0, 0, 0]])
IMAGES = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def tiny(readout, seed=0, **options):
    torch.manual_seed(seed)
    return create_clip("ViT-B-32", readout, slots=4, slot_dim=3, attn_dim=5, **TINY | options)


@pytest.fixture(params=[*READOUTS, "gap_both"])
def readout(request):
    return request.param


@pytest.fixture(scope="module")
def tokenizer():
    return open_clip.get_tokenizer("ViT-B-32", context_length=8)


def gradients(model):
    model.zero_grad()
    open_clip.ClipLoss()(*model(IMAGES, IDS)).backward()
    return {name: p.grad for name, p in model.named_parameters()}


def test_vit_b_32_has_no_more_parameters_than_stock():
    with torch.device("meta"):
        models = {name: create_clip("ViT-B/32", name, device="meta") for name in ("cls", "gap")}
        models["sparo"] = create_clip("ViT-B-32", device="meta")
    counts = {name: sum(p.numel() for p in model.parameters()) for name, model in models.items()}
    assert counts["sparo"] <= counts["cls"] == counts["gap"] == 151_277_313
    assert models["sparo"].embed_dim == models["sparo"].visual.output_dim == 4096


@pytest.mark.trains
def test_no_vit_gains_parameters():
    shapes = {}  # one name for each pair of widths, on which alone the difference depends
    for name in open_clip.list_models():
        if name.startswith("ViT-") and "SigLIP" not in name and "CLIPA" not in name:
            config = open_clip.get_model_config(name)
            shapes[config["vision_cfg"]["width"], config["text_cfg"]["width"]] = name
    assert len(shapes) > 8
    for name in shapes.values():
        with torch.device("meta"):
            models = [create_clip(name, readout, device="meta") for readout in ("sparo", "cls")]
        ours, stock = (sum(p.numel() for p in model.parameters()) for model in models)
        assert ours <= stock, name


def test_the_variants_reach_both_towers():
    model = tiny("sparo", separate_values=True, group_size=2)
    for tower in (model.visual, model.text):
        assert tower.readout.value.out_features == 2 * 5
    assert all(gradient.any() for gradient in gradients(model).values())


def test_cls_is_the_stock_model():
    ours = tiny("cls")
    torch.manual_seed(0)
    assert_close(ours(IMAGES, IDS), open_clip.create_model("ViT-B-32", **TINY)(IMAGES, IDS))


def test_the_stock_loss_trains_every_parameter(readout):
    model = tiny(readout)
    assert isinstance(model, open_clip.CustomTextCLIP)
    assert all(g is not None and g.isfinite().all() and g.any() for g in gradients(model).values())


def test_sparo_replaces_the_last_block_and_normalises_each_slot():
    model = tiny("sparo")
    assert len(model.visual.transformer.resblocks) == len(model.text.transformer.resblocks) == 2
    for encoding in model(IMAGES, IDS)[:2]:
        assert_close(encoding.view(2, 4, 3).norm(dim=-1), torch.full((2, 4), 4**-0.5))


def test_forward_intermediates_gives_encodings_not_tokens(readout):
    model = tiny(readout)
    output = model.forward_intermediates(IMAGES, IDS, output_logits=True)
    assert_close((output["image_features"], output["text_features"]), model(IMAGES, IDS)[:2])
    assert_close(output["image_logits"], model.get_logits(IMAGES, IDS)[0])
    only = model.forward_intermediates(IMAGES, IDS, intermediates_only=True)
    assert only.keys() == {"image_intermediates", "text_intermediates"}


def test_id_0_is_read_inside_a_caption_and_not_after_it():
    text = tiny("sparo").text
    attention = text.readout.attention(text.tokens(IDS), text.mask(IDS))
    assert torch.equal(
        attention > 0, (torch.arange(8) < torch.tensor([[[5]], [[3]]])).expand(2, 4, 8)
    )


def test_padding_changes_no_encoding(readout):
    model = tiny(readout)
    assert_close(model.encode_text(IDS)[1:], model.encode_text(IDS[1:, :3]))


@pytest.mark.parametrize("projection", [{}, {"proj_bias": True}, {"proj_type": "none"}])
def test_gap_both_is_the_mean_of_the_stock_tokens_up_to_the_end_token(projection):
    stock, gap = (tiny(name, text_cfg=TEXT | projection) for name in ("cls", "gap_both"))
    stock.text.pool_type = stock.visual.pool_type = "none"
    assert_close(gap.encode_text(IDS)[0], stock.encode_text(IDS)[0, :5].mean(0))
    assert_close(gap.encode_image(IMAGES), stock.encode_image(IMAGES)[:, 1:].mean(1))


def test_gap_normalises_the_mean_of_all_image_tokens_and_keeps_the_end_token():
    """As `global_average_pool` does in ankitkv/sparo-clip, whose script sets it for images only."""
    stock, gap = tiny("cls"), tiny("gap")
    tower = stock.visual
    tokens = tower.transformer(tower._embeds(IMAGES))
    assert tokens.shape[1] == 1 + 4
    assert_close(gap.encode_image(IMAGES), tower.ln_post(tokens.mean(1)) @ tower.proj)
    assert_close(gap.encode_text(IDS), stock.encode_text(IDS))


def test_the_output_biases_start_at_zero_and_nothing_else_depends_on_that():
    zero, drawn = (tiny("sparo", zero_bias=each).state_dict() for each in (True, False))
    changed = [name for name in zero if not torch.equal(zero[name], drawn[name])]
    assert changed == ["visual.readout.out.bias", "text.readout.out.bias"]
    assert not any(zero[name].any() for name in changed)


def test_an_end_token_that_is_not_the_highest_id():
    text = tiny("sparo", text_cfg=TEXT | {"pool_type": "eos", "eos_id": 2}).text
    assert text.mask(torch.tensor([[9, 2, 2, 1]])).tolist() == [[True, True, False, False]]


def test_the_stock_transform_tokenizer_and_zero_shot_builder_work(readout, tokenizer):
    model = tiny(readout)
    config = open_clip.get_model_preprocess_cfg(model)
    transform = open_clip.image_transform(config["size"], False, config["mean"], config["std"])
    image = model.encode_image(transform(Image.new("RGB", (40, 30), "red"))[None])
    classes = open_clip.build_zero_shot_classifier(model, tokenizer, ["cat", "dog"], ["a {}"])
    assert_close(classes.T, model.encode_text(tokenizer(["a cat", "a dog"]), normalize=True))
    assert (image @ classes).shape == (1, 2)


def test_averaged_prompts_are_renormalised_slot_by_slot(tokenizer):
    model, names, templates = tiny("sparo"), ("cat",), ("a {}", "the {} again")
    mean = model.encode_text(tokenizer(["a cat", "the cat again"])).mean(0, keepdim=True)
    stock = open_clip.build_zero_shot_classifier(model, tokenizer, names, templates).T
    ours = class_encodings(model, tokenizer, names, templates)
    assert_close(stock, F.normalize(mean))
    assert_close(ours, join_slots(mean.view(1, 4, 3)))
    assert not torch.allclose(ours, stock, atol=1e-4)


def test_copies_and_saved_weights_give_the_same_encodings(readout, tmp_path):
    model, other = tiny(readout), tiny(readout, seed=1)
    expected, copied = model(IMAGES, IDS), copy.deepcopy(model)
    save_model(model, tmp_path / "weights.safetensors")
    load_model(other, tmp_path / "weights.safetensors")
    for parameter in model.parameters():
        parameter.detach().zero_()  # a copy that still used the original would now differ
    assert_close(copied(IMAGES, IDS), expected)
    assert_close(other(IMAGES, IDS), expected)


def test_pretrained_weights_fill_the_blocks_beneath_the_read_out(tmp_path):
    stock, path = tiny("cls", seed=1), tmp_path / "stock.safetensors"
    save_model(stock, path)
    weights = tiny("sparo", pretrained=str(path)).state_dict()
    kept = {name: value for name, value in weights.items() if ".readout." not in name}
    assert_close(kept, {name: stock.state_dict()[name] for name in kept})


def test_layer_groups_hold_each_parameter_once(readout):
    model = tiny(readout)
    for tower in (model.visual, model.text):
        members = [member for _, group in tower.layer_groups() for member in group]
        grouped = [p for m in members for p in ([m] if torch.is_tensor(m) else m.parameters())]
        assert sorted(map(id, grouped)) == sorted(map(id, tower.parameters()))


@pytest.mark.parametrize("unlocked", [0, 1, 2, 99])
def test_locking_leaves_exactly_the_top_groups_free(readout, unlocked):
    model = tiny(readout)
    model.lock_image_tower(unlocked)
    model.lock_text_tower(unlocked)
    for tower in (model.visual, model.text):
        for depth, (_, group) in enumerate(reversed(tower.layer_groups())):
            for m in group:
                parameters = [m] if torch.is_tensor(m) else m.parameters()
                assert {p.requires_grad for p in parameters} == {depth < unlocked}


def test_gradient_checkpointing_changes_no_gradient(readout):
    model = tiny(readout)
    expected = gradients(model)
    model.set_grad_checkpointing()
    assert model.visual.transformer.grad_checkpointing and model.text.transformer.grad_checkpointing
    assert_close(gradients(model), expected)


@pytest.mark.parametrize("precision", ["bf16", "pure_bf16", "autocast"])
def test_low_precision_stays_close(readout, precision):
    expected = tiny(readout)(IMAGES, IDS)[:2]
    model = tiny(readout, precision="fp32" if precision == "autocast" else precision)
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
        encodings = model(IMAGES.bfloat16(), IDS)[:2]
    assert_close(encodings, expected, rtol=0, atol=0.05, check_dtype=False)


def test_open_clips_own_options_apply():
    model = tiny("sparo", output_dict=True, force_image_size=None, force_custom_text=False)
    assert model(IMAGES, IDS)["text_features"].shape == (2, 12)


def test_a_model_from_scratch_logs_no_warning(caplog):
    with caplog.at_level(logging.WARNING):
        tiny("sparo")
        assert not caplog.records
        open_clip.create_model("ViT-B-32", **TINY)
    assert "No pretrained weights" in caplog.text  # open_clip's own logging is as it was


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("vit-b-32", {}, "did you mean 'ViT-B-32'"),
        ("ViT-B-32", {"readout": "sparrow"}, "did you mean 'sparo'"),
        ("ViT-B-16-SigLIP2-naflex", {}, "image tower"),
        ("ViT-B-32", {"pretrained": "opeanai"}, "neither a file nor one of the tags .*openai"),
        ("ViT-B-32", {"force_naflex_vision": True}, "image tower"),
        ("ViT-B-32", {"text_cfg": TEXT | {"embed_cls": True}}, "text tower"),
        ("coca_ViT-B-32", {}, "two-tower"),
        ("ViT-B-32", {"vision_cfg": IMAGE | {"attentional_pool": True}}, "attentional pool"),
        ("ViT-B-32", TINY | {"text_cfg": TEXT | {"layers": 1}}, "at least two"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(name, options, message):
    with pytest.raises(UsageError, match=message):
        create_clip(name, **options)


def test_with_one_seed_mixed_starts_from_sparos_own_heads():
    sparo, mixed = tiny("sparo"), tiny("mixed")
    for tower in ("visual", "text"):
        heads = getattr(mixed, tower).readout.heads
        assert_close(heads.state_dict(), getattr(sparo, tower).readout.state_dict())
