"""The trainer that the image recipes share, and `sam-cifar10`'s data."""

import shutil
from copy import deepcopy
from dataclasses import fields, replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from cogbottle import load_model
from cogbottle.cli.commands import main
from cogbottle.data.images.splits import choose_splits
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import read_record
from cogbottle.lab.training.recipe import Run, derive_seed
from cogbottle.lab.training.runs import run_recipe
from cogbottle.lab.training.settings import Settings, override
from cogbottle.sam.recipes.cifar import RECIPE, read_splits
from cogbottle.sam.recipes.classifier import ARMS, ClassifierTrainer, learning_rate, sam_options
from cogbottle.sam.recipes.classifier_models import ClassifierSettings
from cogbottle.sam.recipes.imagenet import RESNET50
from cogbottle.sam.recipes.methods import classification_loss


@pytest.fixture
def small(tiny):
    return replace(override(RECIPE.settings, tiny["sam-cifar10"][1:]), warmup=0.0, epochs=0.4)


def built(settings, arm, data):
    torch.manual_seed(0)
    return RECIPE.trainer(settings, Run(arm, data=data))


def splits_of(data, **changes):
    chosen = choose_splits(RECIPE.preset(**changes), Run("", data=data), RECIPE.name)
    return read_splits(chosen, 8)[0], chosen.notes


def weights_after(steps, settings, arm, data):
    trainer = built(settings, arm, data)
    for step in range(steps):
        trainer.step(step)
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()


def test_the_schedules_pass_through_the_published_values():
    vit, resnet = ClassifierSettings(), ClassifierSettings(**RESNET50)
    rates = [learning_rate(vit, epoch, 300) for epoch in (0, 16, 32, 299)]
    assert rates == pytest.approx([0, 1.5e-3, 3e-3, 3e-5])
    assert [learning_rate(resnet, epoch, 90) for epoch in (16, 89)] == pytest.approx([1.6, 0.016])
    for settings, published in [
        (vit, {"sam": (0.6, 0), "gsam": (0.6, 0), "obf": (0.6, 0.6), "asam": (6, 6)}),
        (resnet, {"sam": (0.04, 0.02), "asam": (0.8, 0.4), "asam-obf": (0.8, 0.8)}),
    ]:
        for arm, ends in published.items():
            radii = [sam_options(settings, arm, settings.lr * share)["rho"] for share in (1, 0.01)]
            assert radii == pytest.approx(ends, abs=1e-9)
    assert sam_options(vit, "obf", vit.lr)["perturb_loss"].probs == "sigmoid"


def test_the_plain_arm_is_adamw_with_clipping(small, cifar):
    trainer = built(replace(small, lr=1e-3), "plain", cifar)
    model = deepcopy(trainer.model)
    rest = dict(model.named_parameters())
    matrices = [rest.pop(name) for name in list(rest) if "weight" in name and "norm" not in name]
    groups = [{"params": matrices, "weight_decay": 0.3}, {"params": rest.values()}]
    optimizer = torch.optim.AdamW(groups, 1e-3, weight_decay=0)
    x, y = trainer.batch("train", *trainer.indices_and_seeds(0))
    classification_loss("sigmoid")(model(x), y).backward()
    assert torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0) > 1
    optimizer.step()
    trainer.step(0)
    torch.testing.assert_close(trainer.model.state_dict(), model.state_dict(), rtol=0, atol=2e-6)


@pytest.mark.parametrize("arm", ["plain", "gsam-obf", "asam"])
def test_micro_batches_give_the_whole_batchs_step(small, cifar, arm):
    whole = replace(small, optimizer="sgd", clip=0.0)
    uneven = replace(whole, micro_batch=3)
    torch.testing.assert_close(*(weights_after(2, s, arm, cifar) for s in (uneven, whole)))


def test_no_two_arms_train_alike(small, cifar):
    settings = replace(small, shrink=0.1, head_bias=0.0)
    found = {tuple(weights_after(2, settings, arm, cifar).tolist()) for arm in RECIPE.arms}
    assert len(found) == len(ARMS) + 1


@pytest.mark.parametrize("arm", ["plain", "obf", "random"])
def test_mixed_precision_takes_nearly_the_same_step(small, cifar, arm):
    settings = replace(small, optimizer="sgd", weight_decay=0.0)
    start, full = (weights_after(steps, settings, arm, cifar) for steps in (0, 1))
    half = weights_after(1, replace(settings, bf16=True), arm, cifar)
    assert 0 < (half - full).norm() < 0.1 * (full - start).norm()


def test_the_splits_share_no_image_and_validation_does_not_depend_on_limit(cifar):
    (whole, _), (part, notes) = (splits_of(cifar, validation=0.25, limit=n) for n in (0, 5))
    sizes = {name: len(labels) for name, (_, labels) in whole.items()}
    assert sizes == {"train": 30, "validation": 10, "test": 8}
    assert len(torch.cat([images for images, _ in whole.values()]).unique(dim=0)) == 48
    assert part["validation"][0].equal(whole["validation"][0]) and len(part["train"][0]) == 5
    assert notes == ["training on 5 of 30 images; limit=0 uses them all"]


def test_tuning_scores_no_test_image_and_changes_nothing_else(small, cifar):
    small = replace(small, sharpness_images=0)
    tuning, final = (built(replace(small, test=test), "plain", cifar) for test in (False, True))
    found = final.evaluate()
    assert 0 <= found.pop("accuracy") <= 1 and tuning.evaluate() == found


def test_decay_is_the_plain_arm_with_its_own_weight_decay(small, cifar):
    decay = weights_after(2, replace(small, decay=5.0), "decay", cifar)
    assert decay.equal(weights_after(2, replace(small, weight_decay=5.0), "plain", cifar))


def test_early_stopping_keeps_the_best_weights_across_a_resume(
    small, cifar, interrupted, tmp_path, monkeypatch
):
    settings = replace(small, epochs=4.0, lr=0.01, early_stopping=True, checkpoint_seconds=0)
    every = built(settings, "plain", cifar).log_every
    scripted, accuracy = iter([0.2, 0.9, 0.3]), ClassifierTrainer.accuracy
    monkeypatch.setattr(
        ClassifierTrainer,
        "accuracy",
        lambda self, split, most=None: accuracy(self, split, most) if most else next(scripted, 0.1),
    )
    with pytest.raises(KeyboardInterrupt):
        run_recipe(interrupted(RECIPE, 3 * every), settings, ["plain"], data=cifar, out=tmp_path)
    (run,) = run_recipe(RECIPE, settings, ["plain"], data=cifar, out=tmp_path)["runs"]
    assert [point["accuracy_validation"] for point in run["history"][:4]] == [0.2, 0.9, 0.3, 0.1]

    torch.manual_seed(derive_seed(0, "build"))
    stopped = RECIPE.trainer(replace(settings, early_stopping=False), Run("plain", data=cifar))
    for step in range(2 * every):
        stopped.step(step)
    torch.testing.assert_close(load_model(tmp_path).state_dict(), stopped.model.state_dict())


def test_early_stopping_needs_validation_images_and_keeps_to_them(small, cifar, tmp_path):
    settings = replace(small, early_stopping=True, validation=0.3)
    with pytest.raises(UsageError, match="needs validation images"):
        built(replace(settings, validation=0.0), "plain", cifar)
    run_recipe(RECIPE, settings, ["plain"], data=cifar, out=tmp_path)
    with pytest.raises(UsageError, match="validation images"):
        run_recipe(RECIPE, replace(settings, scored=1), ["plain"], data=cifar, out=tmp_path)


def test_shrinking_by_a_share_undoes_that_share_of_what_was_learned(small, cifar):
    settings = replace(small, shrink=0.25, lr=1e-12, weight_decay=0.0)
    trainer = built(settings, "shrink", cifar)
    weight = trainer.model.head.weight.detach()
    initial = weight.clone()
    weight += 1
    trainer.step(0)
    torch.testing.assert_close(weight, initial + 0.75)


def colours(folder, *splits):
    for split in splits:
        for colour in ("red", "blue"):
            (folder / split / colour).mkdir(parents=True)
            for number in range(10):
                Image.new("RGB", (9, 8 + number), colour).save(
                    folder / split / colour / f"{number}.PNG"
                )
    return folder


@pytest.mark.parametrize(
    ("splits", "sizes"),
    [
        (("train", "test"), (20, 2, 18)),
        (("train", "val"), (20, 2, 18)),
        (("Train", "valid", "test"), (20, 20, 20)),
        (("",), (2, 2, 16)),
    ],
)
def test_class_folders_in_their_usual_layouts(tmp_path, splits, sizes):
    found, _ = splits_of(colours(tmp_path, *splits))
    assert tuple(len(found[name][1]) for name in ("test", "validation", "train")) == sizes
    for images, labels in found.values():
        assert labels.equal((images[:, 0, 0, 0] == 255).long())  # blue, then red


@pytest.mark.trains
def test_it_learns_and_a_finished_run_can_be_fine_tuned(small, cifar, tmp_path):
    data, out = colours(tmp_path / "colours", "train", "test"), tmp_path / "first"
    settings = replace(small, classes=2, epochs=15.0, lr=0.03, head_bias=0.0, rho_obf=0.05)
    (run,) = run_recipe(RECIPE, settings, ["obf"], data=data, out=out)["runs"]
    assert run["metrics"]["accuracy"] == 1

    tuning = replace(small, init=str(out / "obf-seed0"))
    model = built(tuning, "sam", cifar).model
    torch.testing.assert_close(model.blocks.state_dict(), load_model(out).blocks.state_dict())
    assert model.head.bias.tolist() == pytest.approx([small.head_bias] * 10)
    with pytest.raises(UsageError, match="does not fit"):
        built(replace(tuning, width=16), "sam", cifar)

    run_recipe(RECIPE, tuning, ["sam"], data=cifar, out=tmp_path / "second")
    assert read_record(tmp_path / "second/results.json")["config"]["init"] == "first/obf-seed0"
    shutil.rmtree(out)
    assert load_model(tmp_path / "second").head.out_features == 10


def test_fine_tuning_starts_from_timms_weights(backbone, cifar):
    settings = RECIPE.preset("finetune", init=backbone)
    saved = load_file(f"{backbone.removeprefix('local-dir:')}/model.safetensors")
    model = RECIPE.trainer(settings, Run("sam", data=cifar)).model
    assert model.layer1[0].conv1.weight.equal(saved["layer1.0.conv1.weight"])
    assert model.fc.out_features == 10


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("classes=3", "give classes=10"),
        ("model=resnet_18", "did you mean 'resnet18'"),
        ("init=tim", "did you mean 'timm'"),
        ("heads=3", "divisible by num_heads"),
        ("patch=8", "smaller than one patch"),
        ("m=9", "larger than batch_size"),
        ("micro_batch=1", "larger than micro_batch"),
        ("validation=0.999", "left to train on"),
        ("--data=.", "unpack cifar-10-python.tar.gz first"),
    ],
)
def test_a_mistake_gets_one_line(tiny, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cifar-10-python.tar.gz").touch()
    assert main(["run", "sam-cifar10", *tiny["sam-cifar10"], words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_every_setting_is_marked_as_published_or_ours():
    for declared in fields(RECIPE.settings)[len(fields(Settings)) :]:
        assert declared.metadata["help"].endswith((" [published]", " [ours]")), declared.name
