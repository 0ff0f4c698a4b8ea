import shutil

import pytest
import torch

from cogbottle import load_model
from cogbottle.cli.commands import main
from cogbottle.data.images.imagenet import wordnet_labels
from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import arms_of, load_record, read_record
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.sam.recipes import methods
from cogbottle.sam.recipes.classifier import learning_rate
from cogbottle.sam.recipes.imagenet import RECIPE, settings_for

SMALL = {"image_size": 32, "batch_size": 4, "m": 2, "sharpness_images": 0, "device": "cpu"}
VIT = {**SMALL, "patch": 16, "width": 8, "depth": 1, "heads": 1}
PUBLISHED = {  # rho at the peak and at the end; OBF's gamma; GSAM's alpha and norm; ASAM's scaling
    "plain": None,
    "sam": (0.6, 0, None, 0, False, None),
    "obf": (0.6, 0.6, 1, 0, False, None),
    "gsam": (0.6, 0, None, 0.4, False, None),
    "gsam-obf": (0.6, 0.6, 1, 0.4, True, None),
    "asam": (6, 6, None, 0, False, "after"),
    "asam-obf": (6, 6, 1e-12, 0, False, "after"),
    "resnet-plain": None,
    "resnet-sam": (0.04, 0.02, None, 0, False, None),
    "resnet-obf": (0.04, 0.04, 1e-12, 0, False, None),
    "resnet-gsam": (0.04, 0.02, None, 0.01, True, None),
    "resnet-gsam-obf": (0.04, 0.04, 1e-12, 0.01, False, None),
    "resnet-asam": (0.8, 0.4, None, 0, False, "before"),
    "resnet-asam-obf": (0.8, 0.8, 1e-12, 0, False, "before"),
}


@pytest.mark.parametrize("arm", PUBLISHED)
def test_each_row_of_the_table_has_the_published_settings(arm):
    s, resnet = settings_for(RECIPE.settings, arm), arm.startswith("resnet-")
    assert (s.model, s.loss, s.optimizer, s.epochs, s.weight_decay, s.clip) == (
        ("resnet50", "softmax", "sgd", 90, 1e-3, 0)
        if resnet
        else ("vit_small_patch32_224", "sigmoid", "adamw", 300, 0.3, 1)
    )
    assert (s.batch_size, s.m, s.momentum, s.sharpness_images) == (4096, 64, 0.9, 8192)
    assert (s.image_size, s.crop, s.init, s.limit) == (224, 0.875, "scratch", 0)
    assert s.eval_size == (288 if resnet else 224)
    steps, warm, peak = int(s.epochs * 313), *((16 * 313, 1.6) if resnet else (32 * 313, 3e-3))
    rates = [learning_rate(s, step, steps) for step in (0, warm // 2, warm, steps - 1)]
    assert rates == pytest.approx([0, peak / 2, peak, peak / 100], rel=1e-3)


@pytest.mark.parametrize("arm, row", PUBLISHED.items())
def test_each_row_hands_sam_the_published_options(arm, row, imagenet, monkeypatch):
    calls = []
    monkeypatch.setattr(
        methods, "sam_backward", lambda *_, **given: calls.append(given) or torch.zeros(())
    )
    network = {**SMALL, "model": "test_resnet"} if arm.startswith("resnet-") else VIT
    trainer = RECIPE.trainer(RECIPE.preset(**network, warmup=0), Run(arm, data=imagenet))
    trainer.step(0), trainer.step(trainer.steps - 1)
    if row is None:
        assert not calls
        return
    peak, end = calls
    obf = peak.get("perturb_loss")
    assert (peak["rho"], end["rho"]) == pytest.approx(row[:2]) and peak["m"] == 2
    assert (obf and obf.gamma, peak.get("gsam_alpha", 0)) == row[2:4]
    assert (peak.get("gsam_normalized", False), peak.get("adaptive")) == row[4:]
    assert obf is None or obf.probs == trainer.settings.loss


def test_the_published_networks():
    with torch.device("meta"):
        vit, resnet = (RECIPE.model(RECIPE.settings, arm) for arm in ("obf", "resnet-obf"))
    assert (vit.cls_token, vit.global_pool, vit.pos_embed.shape[1:]) == (None, "avg", (49, 384))
    assert len(vit.blocks) == 12 and sum(w.numel() for w in resnet.parameters()) == 25_557_032
    assert RECIPE.model(RECIPE.preset(**VIT), "obf").head.bias.eq(-10).all()


def test_a_given_setting_holds_for_both_networks_even_if_it_is_the_vits_default():
    assert settings_for(RECIPE.preset(epochs=300.0), "resnet-sam").epochs == 300
    assert settings_for(RECIPE.preset(model="resnet18"), "sam").lr == 1.6
    with pytest.raises(UsageError, match="resnet-sam needs a ResNet"):
        settings_for(RECIPE.preset(model="vit_tiny_patch16_224"), "resnet-sam")
    with pytest.raises(UsageError, match="eval_size=288"):
        settings_for(RECIPE.preset(eval_size=288), "sam")


def test_each_metric_follows_its_own_sets_rule(imagenet):
    trainer = RECIPE.trainer(RECIPE.preset(**VIT), Run("plain", data=imagenet))
    with torch.no_grad():  # whatever it sees, it answers 970, or failing that 1
        trainer.model.head.bias[[970, 1]] = torch.tensor([20.0, 10.0])
        metrics = trainer.evaluate()
    assert metrics == {
        **{"accuracy": 1 / 3, "accuracy_real": 1 / 2, "accuracy_v2": 0, "accuracy_sketch": 1 / 3},
        **{"accuracy_r": 1 / 2, "accuracy_r_all_classes": 0, "accuracy_train": 1 / 3},
    }


def run(data, out, *words):
    small = [f"{name}={value}" for name, value in VIT.items()]
    return main(["run", "sam-imagenet", f"--data={data}", f"--out={out}", *small, *words])


@pytest.mark.trains
def test_an_absent_set_is_said_to_be_absent_and_can_be_scored_later(imagenet, tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    sketch = (imagenet / "sketch").rename(tmp_path / "sketch")
    assert run(imagenet, first, "--arms=obf", "epochs=2", "workers=2") == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[1].split()[-3:-1] == ["absent", "-"] and "Sketch is absent" in err
    record = read_record(first / "results.json")
    assert "accuracy_sketch" not in record["runs"][0]["metrics"]
    assert record["config"]["workers"] == 0  # so that it may change on resuming

    assert run(sketch, second, "--arms=obf") == 2
    assert "has no train/" in capsys.readouterr().err
    scoring = "epochs=0", f"init={first / 'obf-seed0'}", "sharpness_images=2"
    assert run(sketch, second, "--arms=obf", *scoring) == 0
    assert list(read_record(second / "results.json")["runs"][0]["metrics"]) == ["accuracy_sketch"]
    weights = (load_model(folder).state_dict() for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.trains
def test_a_damaged_image_or_no_data_gets_one_line(imagenet, tmp_path, capsys):
    (imagenet / "train/n01443537/n01443537_0.JPEG").write_bytes(b"")
    assert run(imagenet, tmp_path / "out", "epochs=1") == 2
    assert "n01443537_0.JPEG is damaged" in capsys.readouterr().err.splitlines()[-1]
    assert main(["run", "sam-imagenet", f"--out={tmp_path / 'out'}", "model=test_resnet"]) == 2
    assert "needs --data" in capsys.readouterr().err


def test_every_arm_has_been_run_on_the_sample(root, monkeypatch):
    monkeypatch.chdir(root)
    assert set(arms_of(load_record("sam-imagenet/every-arm"))) == set(RECIPE.arms)


@pytest.mark.trains
def test_a_pretrained_resnet_scores_well_only_with_labels_from_the_ids(real_data, tmp_path):
    sample = real_data("imagenet_sample")
    for folder, first in zip(sorted(sample.glob("n*")), list(wordnet_labels())[:47], strict=True):
        shutil.copytree(folder, tmp_path / "val" / folder.name)
        shutil.copytree(folder, tmp_path / "sketch" / first)  # labelled by its position
    settings = RECIPE.preset(model="resnet50.a1_in1k", init="timm", epochs=0.0, device="cpu")
    try:
        metrics = fit(RECIPE, settings, "resnet-plain", data=tmp_path).metrics
    except UsageError as error:
        if "cannot load" not in str(error):
            raise
        pytest.skip("the weights of timm/resnet50.a1_in1k cannot be fetched")
    assert metrics["accuracy"] > 0.8 and metrics["accuracy_sketch"] < 0.05
