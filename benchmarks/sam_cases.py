"""The models on which a SAM step is timed, and the steps themselves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import pytorch_optimizer
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer, create_model
from torch import Tensor, nn

from cogbottle.sam import OBF, sam_backward
from cogbottle.sam.backward.batches import call

CLASSES = 10
RATE = 1e-9  # too small to learn, so that every turn does the same work
VARIANTS: dict[str, dict[str, Any]] = {
    "sam": {},
    "obf": {"perturb_loss": OBF()},
    "gsam": {"gsam_alpha": 0.4},
    "asam": {"adaptive": True},
}


def mlp(inputs: int, width: int) -> nn.Module:
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, CLASSES))


def small_vit() -> nn.Module:
    return VisionTransformer(32, 8, num_classes=CLASSES, embed_dim=64, depth=4, num_heads=4)


def small_cnn() -> nn.Module:
    first = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32 * 8 * 8, CLASSES))


class Model(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of one example; with `text`, its number of tokens
    batch: int
    text: str = ""  # "classify" or "generate"
    least_m: int = 1


def from_timm(name: str, batch: int, side: int = 224, least_m: int = 1, **options: Any) -> Model:
    build = partial(create_model, name, num_classes=CLASSES, **options)
    return Model(build, (3, side, side), batch, least_m=least_m)


def from_transformers(name: str, text: str, lora: bool = False, **sizes: Any) -> Model:
    """The architecture with random weights, which cost what the pretrained ones do."""

    def build() -> nn.Module:
        architecture = getattr(import_module("transformers"), name)
        model: nn.Module = architecture(architecture.config_class(use_cache=False, **sizes))
        if lora:
            peft = import_module("peft")
            config = peft.LoraConfig(lora_dropout=0.05, fan_in_fan_out="GPT2" in name)
            model = peft.get_peft_model(model, config)
        return model.train()

    return Model(build, (48,), 16, text)


distilgpt2 = partial(from_transformers, "GPT2LMHeadModel", "generate", n_layer=6)
t5 = partial(from_transformers, "T5ForConditionalGeneration", "generate", decoder_start_token_id=0)
SMALL = {
    "mlp": Model(lambda: mlp(784, 512), (784,), 128),
    "narrow-mlp": Model(lambda: mlp(196, 256), (196,), 128),
    "vit": Model(small_vit, (3, 32, 32), 128),
    "cnn": Model(small_cnn, (3, 32, 32), 128),
}
MODELS = SMALL | {
    "distilbert": from_transformers(
        "DistilBertForSequenceClassification", "classify", num_labels=CLASSES
    ),
    "distilgpt2": distilgpt2(),
    "distilgpt2-lora": distilgpt2(lora=True),
    "t5-small": t5(),
    "t5-small-lora": t5(lora=True),
    "vit-s/32": from_timm("vit_small_patch32_224", 32, drop_path_rate=0.1),
    "vit-t/16": from_timm("vit_tiny_patch16_224", 16, drop_path_rate=0.1),
    "swin-t": from_timm("swin_tiny_patch4_window7_224", 8, drop_path_rate=0.1),
    "convnext-t": from_timm("convnext_tiny", 8, drop_path_rate=0.1),
    "resnet-18": from_timm("resnet18", 32, least_m=4),
    "resnet-18-cifar": from_timm("resnet18", 128, side=32, least_m=4),
}


def cross_entropy_of_logits(output: Any, y: Tensor) -> Tensor:
    return F.cross_entropy(output.logits, y)


@dataclass
class Case:
    """A model and a batch. Each kind of step ends with the same update by SGD."""

    model: nn.Module
    x: Any
    y: Tensor
    loss_fn: Callable[[Any, Tensor], Tensor] = F.cross_entropy
    bf16: bool = False

    def __post_init__(self) -> None:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.SGD(weights, RATE)
        self.peer = pytorch_optimizer.SAM(weights, torch.optim.SGD, lr=RATE)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.y.device.type, torch.bfloat16, enabled=self.bf16)

    def backward(self) -> None:
        with self.autocast():
            loss = self.loss_fn(call(self.model, self.x), self.y)
        loss.backward()

    def plain_step(self) -> None:
        self.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def sam_step(self, **options: Any) -> None:
        with self.autocast():
            sam_backward(self.model, self.loss_fn, self.x, self.y, **options)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def peer_step(self) -> None:
        self.backward()
        self.peer.first_step(zero_grad=True)
        self.backward()
        self.peer.second_step(zero_grad=True)

    def sam_gradient(self, **options: Any) -> Tensor:
        sam_backward(self.model, self.loss_fn, self.x, self.y, **options)
        grads = [w.grad.flatten() for w in self.model.parameters() if w.grad is not None]
        self.optimizer.zero_grad()
        return torch.cat(grads)


def make_case(name: str, batch: int | None, device: torch.device, bf16: bool = False) -> Case:
    """With no `batch`, the model's usual one."""
    kind = MODELS[name]
    model, size = kind.build().to(device), batch or kind.batch
    y = torch.randint(CLASSES, (size,)).to(device)
    if not kind.text:
        return Case(model, torch.randn(size, *kind.shape).to(device), y, bf16=bf16)
    words = torch.randint(1000, 30000, (size, *kind.shape)).to(device)
    real = torch.arange(kind.shape[0]) < torch.linspace(0.5, 1, size)[:, None] * kind.shape[0]
    x = {"input_ids": words, "attention_mask": real.long().to(device)}
    if kind.text == "classify":
        return Case(model, x, y, cross_entropy_of_logits, bf16)
    y = words.masked_fill(~real.to(device), -100)
    return Case(model, x | {"labels": y}, y, lambda output, _: output.loss, bf16)
