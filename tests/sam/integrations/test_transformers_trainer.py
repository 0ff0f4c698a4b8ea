"""`SAMTrainer` with what users of `Trainer` do, against the definition and against `Trainer`."""

import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import cogbottle.sam
from cogbottle.lab.errors import UsageError
from cogbottle.sam import OBF, SAM, sam_backward
from tests.sam.frameworks import (
    CLASSES,
    LABELS,
    PLAIN_SGD,
    WORDS,
    assert_same_step,
    batches,
    examples,
    gpt2,
    next_token_loss,
    reset_accelerate,
    tiny,
    weighted_loss,
)
from tests.sam.literal import error, flat, literal_backward, literal_steps

pytestmark = pytest.mark.trains
RHO = 0.5
llama = partial(tiny, "LlamaForCausalLM")


def bert(head="Sequence", classes=3):
    model = tiny(f"BertFor{head}Classification", num_labels=classes)
    model.accepts_loss_kwargs = False  # It takes the count and ignores it, which misleads Trainer.
    return model


tagger = partial(bert, "Token", 13)
stock_bert = partial(tiny, "BertForSequenceClassification", num_labels=3)


def whole(labels=LABELS):
    """The two steps of `build`, for a loss that counts the labels of both accumulated batches."""
    return [[batch] for batch in batches(8, labels)]


def averaged(labels):
    """The same steps, for a loss that does not."""
    return [batches(4, labels)[:2], batches(4, labels)[2:]]


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    reset_accelerate()


@pytest.fixture
def build(tmp_path):
    """A trainer for two steps of SGD, each of which accumulates two batches of four."""
    from transformers import TrainingArguments

    def build(model, labels=LABELS, kind=None, settings=None, **options):
        usual = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
        args = TrainingArguments(tmp_path, logging_steps=1, **PLAIN_SGD | usual | (settings or {}))
        kind = kind or cogbottle.sam.SAMTrainer
        options = {"rho": RHO} | options if issubclass(kind, cogbottle.sam.SAMTrainer) else options
        return kind(model, args, **{"train_dataset": examples(labels)} | options)

    return build


@pytest.fixture
def train(build):
    def train(model, *args, **options):
        build(model, *args, **options).train()
        return flat(model.parameters())

    return train


def logged(trainer, name="loss"):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


@pytest.mark.parametrize("path", ["auto", "loop"])
@pytest.mark.parametrize("m", [None, 1, 2])
def test_accumulated_batches_count_each_token_once(train, m, path):
    expected = literal_steps(llama(), next_token_loss, whole(), rho=RHO, m=m or 4)
    assert_same_step(train(llama(), m=m, path=path), expected, llama())


@pytest.mark.parametrize("m", [None, 3])
def test_without_a_count_accumulated_batches_are_averaged(build, m):
    trainer = build(llama(), m=m)
    trainer.model_accepts_loss_kwargs = False
    trainer.train()
    expected = literal_steps(llama(), next_token_loss, averaged(LABELS), rho=RHO, m=m)
    assert_same_step(flat(trainer.model.parameters()), expected, llama())


def test_a_short_last_step_with_clipping_and_unlabelled_rows(train):
    labels = CLASSES.where(torch.arange(16) // 2 != 1, -100)
    found = train(
        bert(), labels, settings={"gradient_accumulation_steps": 3, "max_grad_norm": 0.2}, m=2
    )
    steps = [batches(4, labels)[:3], batches(4, labels)[3:]]
    expected = literal_steps(bert(), F.cross_entropy, steps, clip=0.2, rho=RHO, m=2)
    assert_same_step(found, expected, bert())


@pytest.mark.parametrize(
    ("model", "labels", "loss_fn", "steps"),
    [(bert, CLASSES, F.cross_entropy, averaged), (gpt2, LABELS, next_token_loss, whole)],
    ids=["classes", "tokens"],
)
def test_label_smoothing(train, model, labels, loss_fn, steps):
    found = train(model(), labels, settings={"label_smoothing_factor": 0.3}, m=2)
    smoothed = partial(loss_fn, label_smoothing=0.3)
    assert_same_step(found, literal_steps(model(), smoothed, steps(labels), rho=RHO, m=2), model())


def test_compute_loss_func(train):
    def loss_func(outputs, labels, num_items_in_batch):
        return next_token_loss(outputs.logits, labels, reduction="sum") / num_items_in_batch

    expected = literal_steps(llama(), next_token_loss, whole(), rho=RHO, m=2)
    assert_same_step(train(llama(), compute_loss_func=loss_func, m=2), expected, llama())


def dice_loss(logits, y):
    p, wanted = logits.softmax(1), F.one_hot(y, 3)
    return 1 - (2 * (p * wanted).sum(0) / (p + wanted).sum(0)).mean()


def subclass(loss_fn, returns_outputs=True):
    class Mine(cogbottle.sam.SAMTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs.pop("labels")
            outputs = model(**inputs)
            loss = loss_fn(outputs.logits.view(-1, model.config.num_labels), labels)
            return (loss, outputs) if return_outputs and returns_outputs else loss

    return Mine


@pytest.mark.parametrize("loss_fn", [weighted_loss, dice_loss])
def test_a_subclass_with_its_own_loss(train, loss_fn):
    found = train(bert(), CLASSES, subclass(loss_fn, returns_outputs=False), m=2)
    assert_same_step(found, literal_steps(bert(), loss_fn, averaged(CLASSES), rho=RHO, m=2), bert())


def test_a_subclass_may_say_that_its_loss_is_already_divided(train):
    kind = subclass(lambda logits, y: weighted_loss(logits, y) / 2)
    kind.loss_is_scaled_for_ga = True
    expected = literal_steps(bert(), weighted_loss, averaged(CLASSES), rho=RHO, m=2)
    assert_same_step(train(bert(), CLASSES, kind, m=2), expected, bert())


def tag_loss(logits, labels, **options):
    return F.cross_entropy(logits.mT, labels, **options)


def obf_of_tokens(logits, labels):
    return OBF()(logits.flatten(0, 1), labels.flatten())


def obf_of_next_tokens(logits, labels):
    return obf_of_tokens(logits[:, :-1], labels[:, 1:])


TASKS = {
    "classes": (bert, CLASSES, F.cross_entropy, OBF(), averaged),
    "tags": (tagger, LABELS, tag_loss, obf_of_tokens, averaged),
    "next token": (gpt2, LABELS, next_token_loss, obf_of_next_tokens, whole),
}


@pytest.mark.parametrize("smoothing", [0.0, 0.3])
@pytest.mark.parametrize("task", TASKS)
def test_obf_gets_the_labels_that_the_loss_does(train, task, smoothing):
    model, labels, loss_fn, obf, steps = TASKS[task]
    settings, loss_fn = (
        {"label_smoothing_factor": smoothing},
        partial(loss_fn, label_smoothing=smoothing),
    )
    found = train(model(), labels, settings=settings, m=2, perturb_loss=OBF())
    expected = literal_steps(model(), loss_fn, steps(labels), rho=RHO, m=2, perturb_loss=obf)
    assert_same_step(found, expected, model())


def test_a_perturbation_loss_gets_each_kind_of_label(train):
    def span_loss(output, labels):
        starts, ends = output.logits["start_logits"], output.logits["end_logits"]
        return F.cross_entropy(starts, labels["start_positions"]) + F.cross_entropy(
            ends, labels["end_positions"]
        )

    spans = [
        {"input_ids": w, "start_positions": at, "end_positions": at + 2}
        for w, at in zip(WORDS, CLASSES, strict=True)
    ]
    reader = partial(tiny, "BertForQuestionAnswering")
    found, expected = (
        train(reader(), train_dataset=spans, m=2, perturb_loss=loss) for loss in (span_loss, None)
    )
    assert_same_step(found, expected, reader())


def test_obf_without_the_outputs_is_refused(train):
    with pytest.raises(UsageError, match="return_outputs"):
        train(bert(), CLASSES, subclass(weighted_loss, returns_outputs=False), perturb_loss=OBF())


@pytest.mark.parametrize(
    "options",
    [
        {"adaptive": True},
        {"adaptive": "kwon"},
        {"gsam_alpha": 0.4},
        {"gsam_alpha": 0.4, "gsam_normalized": True},
        {"gsam_alpha": 0.4, "perturb_loss": OBF()},
    ],
    ids=str,
)
@pytest.mark.parametrize("m", [None, 2])
def test_variants_are_the_same_whether_or_not_the_loss_takes_a_count(train, options, m):
    """Every row has as many labels here, so that the count changes nothing."""
    model = llama()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for words in WORDS.split(8):
        optimizer.zero_grad()
        batch = {"input_ids": words, "labels": words}
        sam_backward(model, lambda out, _: out.loss, batch, words, rho=RHO, m=m or 4, **options)
        optimizer.step()
    assert_same_step(train(llama(), WORDS, m=m, **options), flat(model.parameters()), llama())


def with_lora(model):
    import peft

    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, lora)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, with_lora], ids=["whole", "lora"])
def test_gradient_checkpointing_and_peft(train, wrap, reentrant):
    settings = {"gradient_checkpointing": reentrant is not None}
    settings["gradient_checkpointing_kwargs"] = {"use_reentrant": reentrant}
    expected = literal_steps(wrap(llama()), next_token_loss, whole(), rho=RHO, m=2)
    assert_same_step(train(wrap(llama()), settings=settings, m=2), expected, wrap(llama()))


@pytest.mark.parametrize(
    ("task", "with_obf"), [("next token", False), ("next token", True), ("classes", True)]
)
def test_bfloat16(train, task, with_obf):
    build, labels, loss_fn, obf, steps = TASKS[task]
    model, types = build().float(), set()
    *_, head = (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear))
    head.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    found = train(
        model, labels, settings={"bf16": True}, m=2, perturb_loss=OBF() if with_obf else None
    )
    options = {"m": 2, "bf16": True, "perturb_loss": obf if with_obf else None}
    expected, plain = (
        literal_steps(build().float(), loss_fn, steps(labels), rho=rho, **options)
        for rho in (RHO, 0.0)
    )
    assert torch.bfloat16 in types
    assert error(found, expected) < 0.1 * error(plain, expected)


def test_float16_is_unscaled_before_clipping(train, scaler_on_the_cpu):
    found = train(llama(torch.float32), settings={"max_grad_norm": 0.5}, m=2)
    expected = literal_steps(llama(torch.float32), next_token_loss, whole(), clip=0.5, rho=RHO, m=2)
    assert_same_step(found, expected, llama(torch.float32), within=0.02)
    assert scaler_on_the_cpu.state_dict()["_growth_tracker"] == 2


def test_an_overflow_in_float16_skips_the_step(train, scaler_on_the_cpu):
    scaler_on_the_cpu.load_state_dict(scaler_on_the_cpu.state_dict() | {"scale": 2.0**40})
    assert train(llama(torch.float32), m=2).equal(flat(llama(torch.float32).parameters()))
    assert scaler_on_the_cpu.get_scale() == 2.0**38


@pytest.mark.parametrize(
    ("model", "labels"), [(gpt2, WORDS), (stock_bert, CLASSES)], ids=["lm", "cls"]
)
def test_a_tiny_radius_trains_and_logs_as_trainer_does_with_dropout(build, model, labels):
    from transformers import Trainer

    outcomes = []
    for options in ({"rho": 1e-9, "m": 1}, {"kind": Trainer}):
        (trainer := build(model(dropout=0.2), labels, **options)).train()
        outcomes.append((flat(trainer.model.parameters()), logged(trainer)))
    (found, losses), (expected, plain_losses) = outcomes
    assert_same_step(found, expected, model())
    assert len(losses) == 2 and losses == pytest.approx(plain_losses)


def test_the_logged_loss_is_unperturbed_and_evaluation_is_plain(build):
    trainer = build(llama(), m=2, eval_dataset=examples()[:8])
    expected = float(literal_backward(llama(), next_token_loss, *batches(8)[0], rho=0.0))
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected)
    trainer.train()
    assert logged(trainer)[0] == pytest.approx(expected)


def test_resuming_is_exact_with_dropout(build, train, tmp_path):
    settings = {"optim": "adamw_torch", "num_train_epochs": 2, "save_strategy": "steps"}
    settings |= {"save_steps": 1, "train_sampling_strategy": "random"}
    expected = train(gpt2(torch.float32, dropout=0.2), settings=settings, m=2)
    trainer = build(gpt2(torch.float32, dropout=0.2), settings=settings, m=2)
    trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert flat(trainer.model.parameters()).equal(expected)


def test_a_new_model_from_model_init_is_the_one_that_trains(build):
    trainer = build(None, model_init=lambda: llama(), m=2)
    trainer.train()
    trainer.train()
    expected = literal_steps(llama(), next_token_loss, whole(), rho=RHO, m=2)
    assert_same_step(flat(trainer.model.parameters()), expected, llama())


def test_it_combines_with_the_trainer_for_translation(tmp_path):
    from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

    class Mine(cogbottle.sam.SAMTrainer, Seq2SeqTrainer):
        pass

    sizes = {"d_kv": 4, "d_ff": 16, "num_decoder_layers": 1, "decoder_start_token_id": 0}
    t5 = partial(tiny, "T5ForConditionalGeneration", **sizes)
    args = Seq2SeqTrainingArguments(tmp_path, predict_with_generate=True, **PLAIN_SGD)
    trainer, model = Mine(t5(), args, train_dataset=examples()[:8], rho=RHO, m=2), t5()
    trainer.train()
    assert trainer.predict(examples()[:2], max_new_tokens=2).predictions.dtype == "int64"

    def decoder_inputs(_, args):  # Each row holds the source and then the shifted target.
        return args[0][:, 0], None, args[0][:, 1]

    model.register_forward_pre_hook(decoder_inputs)
    x = torch.stack([WORDS, model.prepare_decoder_input_ids_from_labels(LABELS)], dim=1)
    expected = literal_steps(model, tag_loss, [[(x[:8], LABELS[:8])]], rho=RHO, m=2)
    assert_same_step(flat(trainer.model.parameters()), expected, t5())


@pytest.mark.parametrize(
    ("changed", "name"),
    [
        (("is_deepspeed_enabled", True), "DeepSpeed"),
        (("is_fsdp_enabled", True), "FSDP"),
        (("is_distributed_loading_by_transformers", True), "tensor, context"),
        (("args._n_gpu", 2), "DataParallel"),
        (("args.ddp_static_graph", True), "static_graph"),
        (("args.optim", "adalomo"), "adalomo"),
        (("args.optim", "galore_adamw_layerwise"), "layerwise"),
    ],
)
def test_what_cannot_be_sam_is_refused_by_name(build, monkeypatch, changed, name):
    """These need GPUs or other packages, so the test sets what `Trainer` would have."""
    from transformers import Trainer

    (place, value), set_up = changed, Trainer.__init__

    def pretend(self, *args, **kwargs):
        set_up(self, *args, **kwargs)
        owner = self.args if place.startswith("args.") else self
        assert hasattr(owner, attribute := place.removeprefix("args."))
        setattr(owner, attribute, value)

    monkeypatch.setattr(Trainer, "__init__", pretend)
    with pytest.raises(UsageError, match=name):
        build(llama())


def test_sam_twice_over_is_refused(build):
    optimizer = SAM((model := llama()).parameters(), torch.optim.SGD, lr=0.1)
    with pytest.raises(UsageError, match="plain optimizer"):
        build(model, optimizers=(optimizer, None))


@pytest.mark.parametrize("missing", ["transformers", "accelerate"])
def test_a_missing_extra_is_named(monkeypatch, missing):
    monkeypatch.delitem(
        sys.modules, "cogbottle.sam.integrations.transformers_trainer", raising=False
    )
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=rf"needs {missing}: .*cogbottle\[transformers\]"):
        from cogbottle.sam import SAMTrainer  # noqa: F401
