import io

import open_clip
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision.transforms.functional import to_tensor

from cogbottle.lab.errors import UsageError
from cogbottle.sparo import attention_maps, create_clip, create_encoder, explore_slots
from cogbottle.sparo.plots.figures import denormalise

TOWERS = {
    "vision_cfg": {"width": 8, "head_width": 4, "layers": 2, "patch_size": 8, "patch_dropout": 0.5}
    | {"image_size": (16, 24)},
    "text_cfg": {"width": 8, "heads": 2, "layers": 2, "context_length": 12},
}
CAPTIONS = open_clip.tokenize(["a dog $^$ at $5", "!"], context_length=12)
IMAGES = torch.randn(3, 3, 16, 24, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return create_clip("ViT-B-32", slots=3, slot_dim=4, attn_dim=4, **TOWERS)


def test_the_maps_are_the_weights_of_the_equation_laid_out_as_the_patches_are(model):
    on_patches, on_words = attention_maps(model.eval(), IMAGES, CAPTIONS)
    readout = model.visual.readout
    keys = readout.key(model.visual.tokens(IMAGES)).unflatten(-1, (3, 4))
    weights = (torch.einsum("bnsd,sd->bsn", keys, readout.query) / 2).softmax(-1)
    assert_close(on_patches, weights[..., 1:].view(3, 3, 2, 3))
    assert_close(on_words.sum(-1), torch.ones(2, 3))
    assert on_words[1, :, :3].all() and not on_words[1, :, 3:].any()


def test_a_model_in_training_shows_every_patch_and_keeps_its_modes(model):
    expected = attention_maps(model.eval(), IMAGES, CAPTIONS)
    model.train().text.eval()
    assert_close(attention_maps(model, IMAGES, CAPTIONS), expected)
    assert model.visual.patch_dropout.training and not model.text.training


@pytest.mark.parametrize("readout", ["cls", "gap"])
def test_a_model_without_slots_is_refused(readout):
    with pytest.raises(UsageError, match="only a SPARO model"):
        attention_maps(create_clip("ViT-B-32", readout, **TOWERS), IMAGES, CAPTIONS)


def test_the_slider_picks_the_slot_and_the_caption_stays_text(model):
    widget = explore_slots(model, IMAGES[0], CAPTIONS[0])
    before = widget.picture.value
    widget.controls["slot"].value = 99
    assert widget.controls["slot"].value == 2 and widget.picture.value != before
    Image.open(io.BytesIO(widget.picture.value)).verify()
    bars = widget.draw(slot=2).axes[-1]
    words = [label.get_text() for label in bars.get_yticklabels()]
    assert "".join(words) == "<start_of_text>adog$^$at$5<end_of_text>"
    on_words = attention_maps(model, IMAGES, CAPTIONS)[1][0, 2, : len(words)]
    assert_close(torch.tensor([float(bar.get_width()) for bar in bars.patches]), on_words)


@pytest.mark.parametrize("colour", [(200, 30, 90), (255, 255, 255), (0, 0, 0)])
def test_the_picture_is_shown_in_its_own_colours(model, colour):
    photo = Image.new("RGB", (16, 16), colour)
    for image in (open_clip.image_transform(16, is_train=False)(photo), to_tensor(photo)):
        assert_close(denormalise(model, image), to_tensor(photo))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IMAGES[0], 3), "must be one or more strings"),
        ((), "needs images, captions or both"),
        ((IMAGES, CAPTIONS), "one image"),
        ((IMAGES[0].byte(), CAPTIONS[0]), "must be floats"),
        ((IMAGES[0], CAPTIONS[0], "a dog"), "words must be a list"),
        ((IMAGES[0], CAPTIONS[1], ["!"]), "names 1 tokens, and the caption has 3"),
    ],
)
def test_the_widget_names_a_mistake(model, arguments, message):
    with pytest.raises(UsageError, match=message):
        explore_slots(model, *arguments)


def test_photographs_paths_and_strings_give_the_maps_of_their_tensors(model, tmp_path):
    photo, texts = Image.radial_gradient("L").resize((60, 40)), ["a dog", "two cats asleep"]
    photo.save(tmp_path / "photo.png")
    expected = attention_maps(model, model.preprocess(photo)[None], model.tokenizer(texts))
    for image in (photo, [photo], tmp_path / "photo.png", str(tmp_path / "photo.png")):
        assert_close(attention_maps(model, image, texts), expected)
    assert_close(attention_maps(model, photo), (expected[0], None))
    assert_close(attention_maps(model, captions=texts[0]), (None, expected[1][:1]))


@pytest.mark.parametrize("name, grid", [("test_vit", (4, 4)), ("test_resnet", (2, 2))])
def test_an_encoder_shows_its_slots(name, grid):
    encoder = create_encoder(name, slots=3, image_size=64, pretrained=False)
    photo = Image.new("RGB", (90, 70), (200, 30, 90))
    on_patches, _ = attention_maps(encoder, photo)
    weights = encoder.eval().attention(encoder.preprocess(photo)[None])
    assert_close(on_patches, weights[..., encoder.prefix :].view(1, 3, *grid))
    shown, _ = explore_slots(encoder, photo).draw(slot=1).axes
    assert shown.images[0].get_array()[5, 5].tolist() == pytest.approx(
        [200 / 255, 30 / 255, 90 / 255], abs=1e-5
    )
    with pytest.raises(UsageError, match="does not read captions"):
        attention_maps(encoder, photo, "a dog")
