"""`create_encoder`: the backbone stays as it was, and its tokens are the network's own."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.checkpoints import load_checkpoint, save_checkpoint
from cogbottle.sparo import load, save
from cogbottle.sparo.models.encoder import create_encoder
from cogbottle.sparo.models.readouts import READOUTS

SIZES = {"slots": 3, "slot_dim": 4, "attn_dim": 5, "heads": 2, "image_size": 64}
IMAGES = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def small(name, readout="sparo", **changes):
    return create_encoder(name, readout, **{"pretrained": False, **SIZES, **changes})


def folder_of(folder, architecture, **options):
    """An untrained network, saved as timm saves one, and its name."""
    folder.mkdir()
    network = timm.create_model(architecture, **options)
    save_file(network.state_dict(), folder / "model.safetensors")
    described = {"mean": [0.1, 0.2, 0.3], "std": [0.5] * 3, "crop_pct": 1.0}
    config = {"architecture": architecture, "model_args": options, "pretrained_cfg": described}
    (folder / "config.json").write_text(json.dumps(config), "utf-8")
    return f"local-dir:{folder}", network.eval()


def test_training_moves_the_read_out_and_nothing_in_the_backbone(backbone):
    encoder = small(backbone, pretrained=True)
    assert any("running_mean" in name for name in encoder.state_dict())
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    torch.nn.Sequential(encoder).train()
    optimizer = torch.optim.AdamW(encoder.parameters(), weight_decay=0.5)
    encoder(IMAGES).square().sum().backward()
    optimizer.step()
    moved = {name for name, value in encoder.state_dict().items() if not value.equal(before[name])}
    assert moved == {name for name in before if name.startswith("readout.")}
    assert moved == {name for name, weight in encoder.named_parameters() if weight.requires_grad}


def moved_by_a_step(encoder):
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    optimizer = torch.optim.AdamW(encoder.parameters(), weight_decay=0)
    encoder(IMAGES).square().sum().backward()
    optimizer.step()
    return {name for name, value in encoder.state_dict().items() if not value.equal(before[name])}


@pytest.mark.parametrize("part", ["backbone", "backbone.network.layer4"])
def test_what_is_unfrozen_learns_with_its_statistics_and_is_saved(part, tmp_path):
    encoder = small("test_resnet", "gap")
    for name, weight in encoder.named_parameters():
        if name.endswith(("bn2.weight", "bn3.weight")):  # at zero, it would shut off its branch
            weight.fill_(1)
    encoder.get_submodule(part).requires_grad_(True)
    assert moved_by_a_step(encoder) == {n for n in encoder.state_dict() if n.startswith(part)}
    assert not any("running" in name for name in moved_by_a_step(encoder.eval()))
    save(encoder, tmp_path / "tuned.safetensors")
    assert load(tmp_path / "tuned.safetensors")(IMAGES).equal(encoder(IMAGES))


def test_dropout_is_on_only_where_weights_learn_and_a_mode_set_by_hand_stays(tmp_path):
    rates = {"pos_drop_rate": 0.5, "proj_drop_rate": 0.5}
    encoder = small(folder_of(tmp_path / "vit", "test_vit", depth=2, **rates)[0])
    network = encoder.backbone.network
    assert encoder(IMAGES).equal(encoder(IMAGES))
    network.blocks[1].requires_grad_(True)
    assert not encoder(IMAGES).equal(encoder(IMAGES))
    assert not (network.pos_drop.training or network.blocks[0].mlp.drop1.training)
    encoder.train()
    network.blocks[1].eval()
    assert encoder(IMAGES).equal(encoder(IMAGES))
    encoder.train().requires_grad_(False)
    assert encoder(IMAGES).equal(encoder(IMAGES))


def test_gradients_pass_through_a_frozen_backbone_to_the_images():
    images = IMAGES.clone().requires_grad_()
    small("test_vit")(images).sum().backward()
    assert images.grad.any()


def test_a_folders_own_size_is_the_one_that_its_network_was_built_for(tmp_path):
    name, network = folder_of(tmp_path / "vit", "test_vit", depth=1, img_size=32)
    encoder = small(name, "cls", pretrained=True, image_size=None)
    pixels = encoder.preprocess(Image.new("RGB", (50, 40)))
    assert_close(pixels, torch.tensor([-0.2, -0.4, -0.6])[:, None, None].expand(3, 32, 32))
    assert_close(encoder(pixels[None]), network.forward_features(pixels[None])[:, 0])


@pytest.mark.parametrize(
    ("name", "place"),
    [("test_resnet", lambda f: f[:, :, 0, 1]), ("test_mambaout", lambda f: f[:, 0, 1])],
)
def test_a_map_is_read_row_by_row_wherever_its_channels_are(name, place):
    encoder = small(name)
    features = encoder.backbone.network.forward_features(IMAGES)
    assert encoder.prefix == 0
    assert_close(encoder.tokens(IMAGES)[:, 1], place(features))


def test_a_swin_map_whose_side_equals_its_width_is_read_channels_last(tmp_path):
    options = {"embed_dim": 16, "depths": [1], "num_heads": [1], "window_size": 4}
    name, _ = folder_of(tmp_path / "swin", "swin_tiny_patch4_window7_224", **options)
    encoder = small(name, "gap", pretrained=True)
    features = encoder.backbone.network.forward_features(IMAGES)
    assert features.shape == (2, 16, 16, 16)
    assert_close(encoder(IMAGES), features.mean(dim=(1, 2)))


def test_cls_and_gap_are_the_networks_own_and_the_average_leaves_registers_out(tmp_path):
    name, network = folder_of(tmp_path / "vit", "test_vit", reg_tokens=2, img_size=64)
    tokens = network.forward_features(IMAGES)
    cls, gap, sparo = (small(name, kind, pretrained=True) for kind in ("cls", "gap", "sparo"))
    assert_close(cls(IMAGES), network.forward_head(tokens, pre_logits=True))
    assert_close(gap(IMAGES), network.pool(tokens, "avg"))
    assert (sparo.prefix, sparo.attention(IMAGES).shape) == (3, (2, 3, 3 + 16))


def test_the_attention_shown_is_the_attention_used():
    encoder = small("test_vit")
    tokens = torch.layer_norm(encoder.tokens(IMAGES), [64])
    keys = encoder.readout.key(tokens).unflatten(-1, (3, 5))
    slots = encoder.readout.out(torch.einsum("bln,bnld->bld", encoder.attention(IMAGES), keys))
    assert_close(encoder(IMAGES), slots.flatten(1))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK", "P", "RGBA"])
def test_preprocessing_is_the_backbones_own_for_any_kind_of_image(backbone, mode):
    image = Image.new("RGB", (48, 32), "white").convert(mode)
    assert_close(small(backbone).preprocess(image), torch.full((3, 64, 64), (1 - 0.5) / 0.25))


def test_a_photograph_taken_sideways_is_turned_upright(tmp_path):
    upright, notes = Image.linear_gradient("L"), Image.Exif()
    notes[0x0112] = 6
    upright.rotate(90).save(tmp_path / "sideways.png", exif=notes)
    preprocess = small("test_resnet").preprocess
    with Image.open(tmp_path / "sideways.png") as sideways:
        assert_close(preprocess(sideways), preprocess(upright))
    assert_close(pickle.loads(pickle.dumps(preprocess))(upright), preprocess(upright))  # workers


@pytest.mark.parametrize("readout", READOUTS)
def test_a_saved_encoder_opens_after_its_backbones_folder_has_gone(tmp_path, readout):
    name, _ = folder_of(tmp_path / "vit", "test_vit", depth=1, reg_tokens=1)
    encoder = small(name, readout, pretrained=True)
    assert str(tmp_path) not in json.dumps(encoder.blueprint)
    save(encoder, tmp_path / "encoder.safetensors")
    shutil.rmtree(tmp_path / "vit")
    opened, image = load(tmp_path / "encoder.safetensors"), Image.radial_gradient("L")
    assert opened(IMAGES).shape == (2, encoder.dim)
    assert opened(IMAGES).equal(encoder(IMAGES))
    assert opened.preprocess(image).equal(encoder.preprocess(image))
    assert not opened.train().backbone.network.training


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name: {"architecture": name}, "unknown backbone"),
        (lambda name: {"options": {"pretrained": True}}, "not allowed"),
        (lambda name: {"options": {"checkpoint_path": "weights"}}, "not allowed"),
        (lambda name: {"options": {"act_layer": {"file": name}}}, "not allowed"),
        (lambda name: {"options": {"act_layer": "none_such"}}, "cannot build"),
        (lambda name: {"colour": "red"}, "cannot rebuild .*colour"),
    ],
)
def test_a_blueprint_cannot_name_a_file_or_ask_for_weights(backbone, change, message, tmp_path):
    save(small("test_resnet"), path := tmp_path / "encoder.safetensors")
    saved = load_checkpoint(path)
    saved["blueprint"]["arguments"]["backbone"] |= change(backbone)
    save_checkpoint(saved, path)
    with pytest.raises(UsageError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: small("resnet_18"), "did you mean 'resnet18'"),
        (lambda: small("resnet18.none_such"), "cannot load backbone=resnet18.none_such"),
        (lambda: small("local-dir:none_such"), "cannot load backbone=local-dir:none_such"),
        (lambda: small(str(Path(__file__).parent)), "give backbone=local-dir:|unknown source"),
        (lambda: small(3), "must be a module, or a name"),
        (lambda: small("test_vit", pretrained="mine.pt"), "pretrained must be True or False"),
        (lambda: small("test_vit", "spar"), "did you mean 'sparo'"),
        (lambda: small("test_vit", slots=0), "slots must be a positive"),
        (lambda: small("test_vit", image_size=0), "image_size must be a positive"),
        (lambda: small("test_vit", image_size=8), "smaller than one patch"),
        (lambda: small("test_vit", image_size=40), "cannot take image_size=40: .*divisible"),
        (lambda: small("test_resnet", "cls"), "has no class token"),
        (lambda: small("test_vit", "gap").attention(IMAGES), "only readout='sparo'"),
        (lambda: small("test_vit")(IMAGES[0]), r"\(batch, 3, 64, 64\)"),
        (lambda: small("test_vit")(IMAGES[..., :32]), r"\(batch, 3, 64, 64\)"),
        (lambda: small("test_resnet")(IMAGES.byte()), "must be floats"),
    ],
)
def test_a_mistake_is_named_in_one_line(mistake, message):
    with pytest.raises(UsageError, match=message) as raised:
        mistake()
    assert "\n" not in str(raised.value)


@pytest.fixture(scope="module")
def dinov2():
    try:
        return create_encoder("facebook/dinov2-small")
    except UsageError as error:
        if "cannot load" not in str(error) or "RuntimeError" in str(error):
            raise
        pytest.skip("the weights of facebook/dinov2-small cannot be fetched")


@pytest.mark.trains
def test_dinov2_gives_the_tokens_that_transformers_gives(dinov2):
    image = torch.linspace(0, 2000, 3 * 224 * 224).sin().view(1, 3, 224, 224)
    # last_hidden_state[0, [0, 1, 256], :3] of transformers 5.27's Dinov2Model
    theirs = [[-3.1536, 1.2776, -0.6806], [-1.6132, -3.2431, -2.1642], [-1.2472, 1.2066, -1.288]]
    assert_close(dinov2.tokens(image)[0, [0, 1, 256], :3], torch.tensor(theirs), atol=5e-3, rtol=0)


@pytest.mark.trains
@pytest.mark.usefixtures("dinov2")
def test_dinov2s_positions_are_antialiased_for_small_images():
    stored = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    grid = stored["embeddings.position_embeddings"][:, 1:].mT.unflatten(-1, (37, 37))
    expected = torch.nn.functional.interpolate(grid, 8, mode="bicubic", antialias=True)
    network = create_encoder("facebook/dinov2-small", image_size=112).backbone.network
    assert_close(network.pos_embed[:, 1:], expected.flatten(2).mT)
