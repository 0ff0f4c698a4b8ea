"""`sam-text`: its step, the models that it starts from, and the one that it leaves."""

import shutil
import sys
from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import cogbottle
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.loop import train
from cogbottle.lab.training.recipe import Run
from cogbottle.sam import OBF
from cogbottle.sam.recipes.text import add_label_noise, pretrained_classifier

transformers = pytest.importorskip("transformers")
CLASSES = ["blue", "green", "red"]
SENTENCES = ["the cup is very very red", "a hat", "the [SEP] is </s> blue"]


@pytest.fixture
def trainer(small):
    def build(arm, *words, seed=0):
        recipe, settings, data = small("sam-text", *words)
        torch.manual_seed(0)
        return recipe.trainer(settings, Run(arm, seed, data=data))

    return build


@pytest.fixture
def run(texts, tmp_path):
    def run(model, arms="plain", **settings):
        settings = {"model": model, "epochs": 1, "batch_size": 8, "device": "cpu"} | settings
        return cogbottle.run("sam-text", texts, tmp_path / "run", arms, **settings)

    return run


def gradient(trainer):
    return torch.cat([weight.grad.flatten() for weight in trainer.weights])


@pytest.mark.parametrize(
    "arm, words",
    [("sam", []), ("obf", ["loss=sigmoid"]), ("sam", ["lora_rank=2", "recompute=true"])],
)
def test_a_step_takes_the_gradient_of_the_definition(trainer, arm, words):
    built = trainer(arm, "rho=0.3", "rho_obf=0.2", "clip=0", *words)
    rho, ascent = (0.2, OBF(probs="sigmoid")) if arm == "obf" else (0.3, built.loss_fn)
    expected = 0
    for group in built.run.batch(0, 8, len(built.train.texts)).split(2):
        model, x, y = deepcopy(built.model), built.encode(built.train, group), built.train.labels
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        ascent_gradient = torch.autograd.grad(ascent(model(**x), y[group]), weights)
        for weight, part in zip(weights, ascent_gradient, strict=True):
            weight.data += rho * part / torch.nn.utils.get_total_norm(ascent_gradient)
        parts = torch.autograd.grad(built.loss_fn(model(**x), y[group]) / 4, weights)
        expected = expected + torch.cat([part.flatten() for part in parts])
    built.step(0)
    assert (gradient(built) - expected).norm() < 1e-4 * expected.norm()


def test_half_precision_gives_nearly_the_gradient(trainer):
    full, half = trainer("sam"), trainer("sam", "bf16=true")
    full.step(0), half.step(0)
    assert 0 < (gradient(half) - gradient(full)).norm() < 0.15 * gradient(full).norm()


def test_only_the_arm_decay_has_the_larger_weight_decay(trainer):
    for arm, decay in [("decay", 3), ("plain", 0.01)]:
        groups = trainer(arm, "decay=3").optimizer.param_groups
        assert {group["weight_decay"] for group in groups} == {0, decay}


@given(st.floats(0, 0.99), st.integers(2, 5), st.integers(1, 50))
def test_noise_changes_just_its_share_of_the_labels(share, classes, count):
    clean = torch.arange(count) % classes
    noisy = add_label_noise(clean, share, classes, torch.Generator().manual_seed(count))
    assert (noisy != clean).sum() == round(share * count) and noisy.max() < classes


def test_arms_share_their_noise_and_the_test_labels_have_none(trainer):
    plain, sam, other = trainer("plain"), trainer("sam"), trainer("plain", seed=1)
    clean = plain.clean.splits
    changed = {n: int((s.labels != clean[n].labels).sum()) for n, s in plain.splits.items()}
    assert changed == {"train": 8, "validation": 1, "test": 0}
    assert plain.train.labels.equal(sam.train.labels)
    assert not plain.train.labels.equal(other.train.labels)


def test_early_stopping_keeps_the_weights_that_were_best_on_validation(trainer):
    built, seen = trainer("plain", "epochs=1"), []

    def scores(most):
        seen.append(deepcopy(built.model.state_dict()))
        return {"accuracy_validation": 0.9 if len(seen) == 2 else 0.1}

    built.fit_scores = scores
    train(built, built.run)
    built.evaluate()
    torch.testing.assert_close(built.model.state_dict(), seen[1], rtol=0, atol=0)
    assert any(not seen[1][name].equal(seen[3][name]) for name in seen[1])


def without_a_pad_token(folder):
    vocabulary = ["<|endoftext|>", "Ġ", *"abcdefghijklmnopqrstuvwxyz"]
    numbers = {token: number for number, token in enumerate(vocabulary)}
    transformers.GPT2Tokenizer(numbers, [], padding_side="left").save_pretrained(folder)
    config = transformers.GPT2Config(vocab_size=28, n_embd=8, n_layer=1, n_head=2, n_positions=32)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "kind, rank",
    [("BertForMaskedLM", 2), ("DistilBertForSequenceClassification", 0), ("gpt2", 2)],
)
def test_the_trained_model_is_usable_without_the_one_it_began_from(
    run, text_model, texts, tmp_path, kind, rank
):
    options = {"num_labels": 5, "hidden_dim": 8}
    folder = (
        without_a_pad_token(tmp_path / "gpt") if kind == "gpt2" else text_model(kind, **options)
    )
    record = run(folder, "obf", lora_rank=rank, lr_lora=0.05)
    assert str(tmp_path) not in str(record)
    before = load_file(folder / "model.safetensors")
    shutil.rmtree(folder)
    model = cogbottle.load_model(tmp_path / "run")
    assert model.classes == CLASSES

    rows = [line.split(",") for line in (texts / "test.csv").read_text().splitlines()[1:]]
    guesses = model(**model.tokenize([text for text, _ in rows])).argmax(1)
    right = [CLASSES[guess] == label for guess, (_, label) in zip(guesses, rows, strict=True)]
    assert sum(right) / len(rows) == record["runs"][0]["metrics"]["accuracy"]
    logits = model(**(batch := model.tokenize(SENTENCES)))
    torch.testing.assert_close(model(**model.tokenize(SENTENCES[1]))[0], logits[1])  # unpadded

    model.save_pretrained(tmp_path / "out")
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(plain(**batch).logits, logits)
    assert plain.config.id2label == dict(enumerate(CLASSES))
    same = {
        n: w.equal(before[n]) for n, w in plain.state_dict().items() if w.ndim == 2 and n in before
    }
    frozen = [
        name for name in same if "embeddings" in name or name.endswith(("wte.weight", "wpe.weight"))
    ]
    assert [name for name in same if same[name]] == (frozen if rank else [])


def test_a_head_of_the_right_size_is_new_too(text_model):
    folder = text_model("BertForSequenceClassification", num_labels=3)
    old = load_file(folder / "model.safetensors")
    new = pretrained_classifier(str(folder), CLASSES, 8, loss="sigmoid").network.state_dict()
    assert {name for name in old if not old[name].equal(new[name])} == {
        *("classifier.weight", "classifier.bias")
    }
    torch.testing.assert_close(new["classifier.bias"].sigmoid(), torch.full((3,), 1 / 3))


def test_long_texts_are_cut_and_special_tokens_in_them_are_text(text_model, trainer):
    model = pretrained_classifier(str(text_model()), CLASSES, 512)
    tokens = model.tokenize(["a [SEP] " * 99])["input_ids"][0].tolist()
    assert len(tokens) == 16 and tokens.count(model.tokenizer.sep_token_id) == 1
    assert (
        trainer("plain", "max_length=5").notes[-1] == "about 100% of the texts are cut at 5 tokens"
    )


def test_t5_reads_only_the_end_marker_that_its_tokenizer_adds(tmp_path):
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>", "▁", "a")]
    transformers.T5Tokenizer(pieces, extra_ids=0).save_pretrained(tmp_path)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=5, decoder_start_token_id=0, **sizes)
    transformers.T5Model(config).save_pretrained(tmp_path)
    model = pretrained_classifier(str(tmp_path), CLASSES, 16)
    batch = model.tokenize(["a </s> a", "a"])
    assert (batch["input_ids"] == 1).sum(1).tolist() == [1, 1] and model(**batch).shape == (2, 3)


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def with_its_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    config = '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    (folder / "config.json").write_text(config)


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (pickled, "no model.safetensors"),
        (with_its_own_code, "custom code"),
        (shutil.rmtree, "does not exist"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no tokenizer"),
        (lambda folder: (folder / "model.safetensors").write_text("version 1"), "cannot load"),
        (lambda folder: save_file({"x": torch.ones(1)}, folder / "model.safetensors"), "not fit"),
    ],
)
def test_a_model_that_cannot_be_trusted_or_used_is_refused(run, text_model, tmp_path, spoil, cause):
    spoil(folder := text_model())
    with pytest.raises(UsageError, match=cause):
        run(folder)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"m": 9}, "m=9"),
        ({"validation": 0}, "early_stopping=false"),
        ({"max_length": 2}, "no room"),
    ],
)
def test_settings_that_cannot_work_are_refused(run, text_model, settings, cause):
    with pytest.raises(UsageError, match=cause):
        run(text_model(), "sam", **settings)


@pytest.mark.parametrize("package", ["transformers", "peft"])
def test_a_missing_extra_is_named(run, text_model, monkeypatch, package):
    folder = text_model()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf"package {package}.*cogbottle\[transformers\]"):
        run(folder, lora_rank=2)


def test_other_test_texts_are_scored_and_other_training_inputs_refused(run, text_model, texts):
    folder = text_model()
    assert "accuracy" not in run(folder, test=False)["runs"][0]["metrics"]
    (texts / "test.csv").write_text("text,label\n" + "".join(f"a,{c}\n" for c in CLASSES))
    assert run(folder)["runs"][0]["metrics"]["accuracy"] == pytest.approx(1 / 3)
    with pytest.raises(UsageError, match="other initial weights"):
        run(text_model(initializer_range=0.1))
    table = texts / "train.csv"
    table.write_text(table.read_text().replace("cup", "map cup"))
    with pytest.raises(UsageError, match="other training texts"):
        run(text_model())
