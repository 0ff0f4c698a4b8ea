"""What the image classifiers take from their data and first weights, and keep for `load_model`."""

import json
import shutil
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from cogbottle import load_model
from cogbottle.cli.catalogue import find_recipe
from cogbottle.cli.commands import main
from cogbottle.data.images.cifar import CLASSES, read_batch
from cogbottle.data.images.imagenet import wordnet_labels
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.checkpoints import load_checkpoint
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe
from cogbottle.sam.recipes.cifar import RECIPE
from cogbottle.sam.recipes.classifier import ARMS, PROBE_PENALTY, linear_probe
from cogbottle.sam.recipes.methods import classification_loss

VIT = {"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
BRIEF = {"epochs": 1.0, "batch_size": 4, "m": 2, "sharpness_images": 0, "device": "cpu"}
WNIDS = ["n01443537", "n01614925", "n09193705"]


def noise(folder, count=4, seed=0, size=(12, 20), classes=WNIDS):
    random = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for n in range(count):
            pixels = random.integers(256, size=(*size, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{n}.png")
    return folder


@pytest.fixture
def data(tmp_path):
    return noise(tmp_path / "data/train").parent


def save_vit(folder, seed=0):
    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    network = timm.create_model("vit_tiny_patch16_224", **VIT)
    save_file(network.state_dict(), folder / "model.safetensors")
    scaling = {"mean": [0.0, 0.5, 1.0], "std": [0.25] * 3, "first_conv": None}
    config = {"architecture": "vit_tiny_patch16_224", "model_args": VIT, "pretrained_cfg": scaling}
    (folder / "config.json").write_text(json.dumps(config | {"num_classes": 1000}))
    return f"local-dir:{folder}"


@pytest.fixture
def recipe_on(tmp_path):
    """`recipe_on(name)` gives a function that runs the recipe from a tiny ViT in `net`."""
    net = save_vit(tmp_path / "net")

    def build(name):
        recipe, words = find_recipe(name), {**BRIEF, "init": net}
        if name == "sam-forgetting":
            words |= {"m": 1, "measurements": 1}
        if name == "sparo-frozen":
            words = {"backbone": net, "cache": str(tmp_path / "cache"), "steps": 2, "batch_size": 4}
        arm = {"sam-forgetting": "m2", "sparo-frozen": "mlp"}.get(name, "plain")

        def run(out="out", **changes):
            settings = recipe.preset(**words | changes)
            return run_recipe(recipe, settings, [arm], data=tmp_path / "data", out=tmp_path / out)

        return run

    return build


every_classifier = pytest.mark.parametrize(
    "name", ["sam-cifar10", "sam-forgetting", "sam-imagenet", "sparo-frozen"]
)


@pytest.mark.trains
@every_classifier
def test_a_loaded_model_needs_neither_its_data_nor_its_source(name, recipe_on, data, tmp_path):
    table = [f"{path},{path.parent.name}" for path in data.rglob("*.png")]
    (tmp_path / "t.csv").write_text("\n".join(["path,label", *table]))
    record = recipe_on(name)(labels=str(tmp_path / "t.csv"))
    assert str(tmp_path) not in json.dumps(record) and record["config"]["labels"] == "t.csv"
    shutil.rmtree(data), shutil.rmtree(tmp_path / "net")
    model = deepcopy(load_model(tmp_path / "out"))
    assert model.classes == (list(wordnet_labels()) if name == "sam-imagenet" else WNIDS)
    white = model.preprocess(Image.new("RGBA", (50, 30)))  # transparent
    expected = torch.tensor([4.0, 2.0, 0.0])[:, None, None].expand(3, 16, 16)
    torch.testing.assert_close(white, expected)
    assert model(white[None]).shape == (1, len(model.classes))


@pytest.mark.trains
@every_classifier
def test_changed_inputs_are_refused_by_name_and_a_new_test_set_is_scored(
    name, recipe_on, data, tmp_path
):
    def relabel(shift):
        paths = enumerate(sorted(data.glob("train/*/*.png")))
        table = [f"{path},{WNIDS[(n + shift) % 3]}" for n, path in paths]
        (data / "t.csv").write_text("\n".join(["path,label", *table]))

    def run():
        return recipe_on(name)(labels="t.csv")["runs"][0]["metrics"]

    relabel(0)
    first = run()
    for change, cause in [
        (relabel, "training labels"),
        (lambda seed: noise(data / "train", seed=seed), "training images"),
        (lambda seed: save_vit(tmp_path / "net", seed), "(initial|backbone) weights"),
    ]:
        change(1)
        with pytest.raises(UsageError, match=f"begun with other {cause}:"):
            run()
        change(0)
    weights = load_model(tmp_path / "out").state_dict()
    noise(data / "val", count=7, seed=2)
    second, model = run(), load_model(tmp_path / "out")
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    right = [
        model.classes[model(model.preprocess(Image.open(path))[None]).argmax()] == path.parent.name
        for path in data.glob("val/*/*.png")
    ]
    assert second == first | {"accuracy": sum(right) / 21}


@pytest.mark.parametrize("size", [(12, 20), (40, 33)])
@pytest.mark.parametrize("name", ["sam-cifar10", "sam-imagenet"])
def test_preprocess_gives_exactly_what_evaluation_saw(name, size, tmp_path):
    noise(tmp_path / "train", size=size)
    (path,) = noise(tmp_path / "val", 1, size=(31, 25), classes=WNIDS[:1]).rglob("*.png")
    recipe, larger = find_recipe(name), {"eval_size": 20} if name == "sam-imagenet" else {}
    settings = recipe.preset(**BRIEF, **larger, model="test_resnet", image_size=16)
    trainer = recipe.trainer(settings, Run("plain", data=tmp_path))
    model = recipe.model(recipe.recorded(settings), "plain")
    model.load_state_dict(trainer.model.state_dict())
    (seen,), _ = trainer.batch("test", torch.tensor([0]))
    assert model.preprocess(Image.open(path)).equal(seen)


def test_preprocess_on_cifars_batches(cifar):
    trainer = RECIPE.trainer(RECIPE.settings, Run("plain", data=cifar))
    images = read_batch(next(cifar.glob("*/test_batch")))[0][
        trainer.data.splits.subsets["test"].indices
    ]
    ours = [trainer.model.preprocess(Image.fromarray(x.permute(1, 2, 0).numpy())) for x in images]
    assert torch.stack(ours).equal(trainer.batch("test", torch.arange(8))[0])
    assert trainer.model.classes == list(CLASSES)


def test_the_digits_model_prepares_a_picture_of_a_digit():
    recipe, pixels = find_recipe("sam-digits"), load_digits().images[3]
    model = recipe.model(recipe.settings, "sam")
    image = Image.fromarray(np.rint(pixels * 255 / 16).astype(np.uint8).repeat(3, 0).repeat(3, 1))
    assert model.preprocess(image).tolist() == (pixels / 16).flatten().tolist()
    assert model.classes[3] == "3"


@pytest.mark.trains
def test_a_run_passes_its_size_and_scaling_on_unless_a_size_is_given(recipe_on, data, tmp_path):
    run, image = recipe_on("sam-cifar10"), Image.new("RGB", (9, 9), "white")
    run("first", image_size=24)
    alone = shutil.move(tmp_path / "first/plain-seed0", tmp_path / "alone")
    for out, size, side in [("same", None, 24), ("other", 8, 8)]:
        assert run(out, init=str(alone), image_size=size)["config"]["image_size"] == side
        pixels = load_model(tmp_path / out).preprocess(image)
        assert pixels.shape == (3, side, side) and pixels[:, 0, 0].tolist() == [4, 2, 0]


def test_a_model_from_the_hub_brings_its_size():
    config = RECIPE.recorded(RECIPE.preset(model="vit_base_patch16_384", init="timm"))
    assert (config.image_size, config.width, config.average_pooling) == (384, 0, False)
    frozen = find_recipe("sparo-frozen")
    assert frozen.recorded(frozen.preset(backbone="resnet18.a1_in1k")).image_size == 224


def test_a_record_cannot_make_timm_read_a_file():
    network = {"architecture": "test_resnet", "image_size": 8, "mean": [0], "std": [1]}
    described = json.dumps(network | {"options": {"checkpoint_path": "weights.pt"}})
    with pytest.raises(UsageError, match="checkpoint_path is not allowed"):
        RECIPE.model(RECIPE.preset(described=described), "plain")


def test_a_stored_network_may_have_nested_options():
    network = {"architecture": "test_resnet", "image_size": 8, "mean": [0], "std": [1]}
    described = json.dumps(network | {"options": {"block_args": {"attn_layer": "se"}}})
    assert RECIPE.model(RECIPE.preset(described=described), "plain").layer1[0].se is not None


def test_a_folder_that_is_no_finished_run_is_refused_with_advice(tmp_path):
    with pytest.raises(UsageError, match="holds no finished run"):
        RECIPE.recorded(RECIPE.preset(init=str(tmp_path)))
    save_vit(tmp_path)
    with pytest.raises(UsageError, match="give init=local-dir:"):
        RECIPE.recorded(RECIPE.preset(init=str(tmp_path)))


def test_a_network_that_timm_cannot_recompute_is_refused(data):
    settings = RECIPE.preset(**BRIEF, model="dla46_c", recompute=True)
    with pytest.raises(UsageError, match="cannot recompute dla46_c"):
        RECIPE.trainer(settings, Run("plain", data=data))


def test_the_probe_is_scikit_learns_logistic_regression():
    torch.manual_seed(0)
    labels = torch.arange(60) % 3
    features = 40 + 7 * (torch.randn(60, 5) + labels[:, None])
    weight, bias = linear_probe(features, labels, 3, classification_loss("softmax"))
    strength = PROBE_PENALTY * float(features.var(0, correction=0).sum())
    theirs = LogisticRegression(C=1 / strength, tol=1e-8, max_iter=5000).fit(features, labels)
    ours = (features @ weight.T + bias).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(features), atol=0.01)


@pytest.mark.trains
@pytest.mark.parametrize("arm", RECIPE.default_arms)
def test_finetune_learns_from_fewer_images_than_a_batch(arm, backbone, tmp_path, interrupted):
    for split, colour in [(s, c) for s in ("train", "test") for c in ("blue", "green", "red")]:
        (folder := tmp_path / split / colour).mkdir(parents=True)
        for n in range(7):
            Image.new("RGB", (20 + n, 20), colour).save(folder / f"{n}.png")
    settings = RECIPE.preset("finetune", init=backbone, image_size=16, checkpoint_seconds=0.0)
    result = fit(RECIPE, settings, arm, data=tmp_path)
    assert result.metrics["accuracy"] == 1 and not result.model.bn1.running_mean.any()
    places = {"data": tmp_path, "checkpoint": tmp_path / "checkpoint.safetensors"}
    with pytest.raises(KeyboardInterrupt):
        fit(interrupted(RECIPE, 1), settings, arm, **places)
    resumed = fit(interrupted(RECIPE, 0, AssertionError), settings, arm, **places)
    torch.testing.assert_close(
        resumed.model.state_dict(), result.model.state_dict(), rtol=0, atol=0
    )


def test_the_imagenet_vit_starts_as_the_authors_does(data):
    recipe = find_recipe("sam-imagenet")
    settings = recipe.preset(**BRIEF, depth=1, image_size=64)
    vit = recipe.model(settings, "sam")
    attention, mlp = vit.blocks[0].attn, vit.blocks[0].mlp
    weights = vit.pos_embed, attention.qkv.weight, attention.proj.weight, mlp.fc1.weight
    variances = [float(w.detach().var()) for w in (*weights, vit.patch_embed.proj.weight)]
    assert variances == pytest.approx([1 / 384] * 3 + [2 / (5 * 384), 1 / 3072], rel=0.15)
    assert not vit.head.weight.any() and vit.head.bias.eq(-10).all()
    for arm in ARMS:  # with a head of zeros, most of the first gradient is zero
        trainer = recipe.trainer(replace(settings, width=6, patch=32), Run(arm, data=data))
        trainer.step(0), trainer.step(1)
        assert all(weight.isfinite().all() for weight in trainer.model.parameters())


def test_imagenet_holds_a_test_set_out_of_a_lone_folder_and_notes_its_caps(tmp_path):
    recipe, data = find_recipe("sam-imagenet"), noise(tmp_path, count=10)
    settings = recipe.preset(**BRIEF, model="test_resnet", image_size=16)
    splits = recipe.trainer(settings, Run("plain", data=data)).data.sets
    train, test = (set(splits[name].paths) for name in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (27, 3, 30)
    notes = recipe.trainer(replace(settings, limit=2), Run("plain", data=data)).notes
    assert "using 2 of the 3 images of V1; limit=0 uses them all" in notes


def test_imagenet_says_when_a_lone_folder_leaves_nothing_to_train_or_to_test_on(tmp_path):
    recipe, run = find_recipe("sam-imagenet"), Run("plain", data=noise(tmp_path))
    settings = recipe.preset(**BRIEF, model="test_resnet", image_size=16)
    with pytest.raises(UsageError, match="none is left to train on"):
        recipe.trainer(replace(settings, test_share=0.99), run)
    notes = recipe.trainer(replace(settings, test_share=0.0), run).notes
    assert notes == ["there is no val/, so accuracy is measured on the training images"]


def test_imagenet_takes_its_own_indices_and_refuses_positions(data):
    recipe, paths = find_recipe("sam-imagenet"), sorted(data.rglob("*.png"))
    settings = recipe.preset(**BRIEF, model="test_resnet", image_size=16, labels="t.csv")

    def labels(*given):
        table = [f"{path},{label}" for path, label in zip(paths, given, strict=True)]
        (data / "t.csv").write_text("\n".join(["path,label", *table]))
        return recipe.trainer(settings, Run("plain", data=data)).data.labels["train"].tolist()

    assert labels(*(noisy := [5, *[1] * 3, *[22] * 4, *[970] * 4])) == noisy
    with pytest.raises(UsageError, match="as positions among the folders"):
        labels(*[0] * 4, *[1] * 4, *[2] * 4)


@pytest.mark.trains
def test_a_stored_run_loads_resumes_as_it_was_and_can_be_fine_tuned(root, cifar, tmp_path):
    stored = root / "tests/stored/format1/with-data/sam-cifar10"
    out = shutil.copytree(stored, tmp_path / "out")
    model, weights = load_model(out), load_checkpoint(out / "sam-seed0/model.safetensors")
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert model.classes == list("0123456789")
    assert model.preprocess(Image.new("L", (9, 7), 255)).equal(torch.ones(3, 4, 4))

    words = "image_size=4 patch=2 width=8 depth=1 heads=1 epochs=2 batch_size=8 m=2 device=cpu"
    words = f"run sam-cifar10 --preset finetune --arms sam {words} init=scratch --seeds 2".split()
    words += ["model=vit_tiny_patch16_224", "sharpness_images=0", f"--data={cifar}", f"--out={out}"]
    assert main(words) == 0
    assert read_record(out / "results.json")["config"]["optimizer"] == "sgd"
    unbroken = load_checkpoint(stored / "unbroken-seed1.safetensors")
    resumed = load_model(out, seed=1).state_dict()
    torch.testing.assert_close({name: resumed[name] for name in unbroken}, unbroken)

    tuned = RECIPE.trainer(RECIPE.preset(init=str(out / "sam-seed0")), Run("sam", data=cifar))
    assert tuned.model.pos_embed.equal(weights["pos_embed"])
