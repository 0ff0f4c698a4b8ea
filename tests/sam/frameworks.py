"""The manual's examples for other frameworks, and tiny models and data to run them on."""

import re
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import nn

from tests.sam.literal import error, flat, literal_steps

PAGE = Path(__file__).parents[2] / "docs/frameworks.md"
PRINTED = {"rho": 0.05, "m": 2}

WORDS = torch.randint(13, (16, 6), generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([6, 2, 6, 5, 2, 3, 2, 2, 4, 6, 3, 2, 6, 6, 5, 2])
LABELS = WORDS.masked_fill(torch.arange(6) >= LENGTHS[:, None], -100)
LABELS[:, 0] = -100  # Never predicted, though Trainer would count it for GPT-2.
CLASSES = torch.tensor([0, 0, 1, 0, 2, 2, 1, 2, 0, 1, 0, 0, 2, 1, 0, 0])


def sections():
    """The page's code, by heading. What comes before the first is under ""."""
    parts = ["", *re.split(r"^## (.*)", PAGE.read_text("utf-8"), flags=re.MULTILINE)]
    code = ("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)) for text in parts[1::2])
    return dict(zip(parts[::2], code, strict=True))


def run_section(heading, model=None):
    """Run the page's set-up, and then one section on `model` and our data. Gives its names."""
    exec(sections()[""], names := {})
    exec(sections()[heading], names := names | {"model": model, "examples": examples()})
    return names


def examples(labels=LABELS):
    return [{"input_ids": w, "labels": y} for w, y in zip(WORDS, labels, strict=True)]


def batches(size, labels=LABELS):
    return list(zip(WORDS.split(size), labels.split(size), strict=True))


def tiny(architecture, dtype=torch.float64, dropout=0.0, **options):
    import transformers

    build = getattr(transformers, architecture)
    options |= {"vocab_size": 13, "hidden_size": 8, "initializer_range": 0.3}
    options |= {"num_hidden_layers": 1, "num_attention_heads": 2, "bos_token_id": 0}
    config = build.config_class(eos_token_id=0, intermediate_size=16, **options)
    for name in vars(config):
        if name.endswith(("pdrop", "dropout_prob", "dropout_rate")):
            setattr(config, name, dropout)
    torch.manual_seed(0)
    return build(config).to(dtype).train()


gpt2 = partial(tiny, "GPT2LMHeadModel")


def next_token_loss(logits, labels, **options):
    return F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], **options)


def assert_same_step(found, expected, start, within=1e-5):
    """The models of `transformers` compute their losses in single precision."""
    start = flat(start.parameters())
    assert error(found - start, expected - start) < within


def reset_accelerate():
    """Its settings are the whole process's."""
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(True)
    GradientState._reset_state()


PLAIN_SGD = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant"}
PLAIN_SGD |= {"num_train_epochs": 1, "train_sampling_strategy": "sequential", "max_grad_norm": 0}
PLAIN_SGD |= {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}


@contextmanager
def plain_sgd_by_default():
    """So that the page's `Trainer` takes steps that are easy to write out."""
    import transformers

    arguments = partial(transformers.TrainingArguments, **PLAIN_SGD)
    with patch("transformers.TrainingArguments", arguments):
        yield


QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
QUIET |= {"enable_model_summary": False, "accelerator": "cpu"}


def weighted_loss(logits, y):
    return F.cross_entropy(logits, y, weight=logits.new_tensor([0.2, 1.0, 3.0]))


def classifier(dtype=torch.float64):
    torch.manual_seed(3)
    layers = nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
    return nn.Sequential(*layers).to(dtype)


def points(dtype=torch.float64):
    x = torch.randn(3, 8, 5, generator=torch.Generator().manual_seed(4), dtype=dtype)
    return [(part, part[:, :3].argmax(1)) for part in x]


def like_lightning(model, steps, clip=0.5, **options):
    """Two epochs of what the page's Lightning modules should do."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    literal_steps(model, weighted_loss, 2 * steps, optimizer, clip, schedule, **options)
    return model.state_dict()
