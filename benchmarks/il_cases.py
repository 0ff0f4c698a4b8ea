"""The engines and batches that the iterated learning benchmarks time."""

from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cogbottle.il.datasets.clevr_programs import CLEVR_ARITY, CLEVR_TEMPLATES, sample_question
from cogbottle.il.engine import Engine
from cogbottle.il.modules import module_engine
from cogbottle.il.networks.vqa_model import FeatureStem
from cogbottle.il.programs import encode, generated_splits
from cogbottle.il.recipes.shapes import build_engine


class Case(NamedTuple):
    engine: Engine
    images: Tensor
    programs: Tensor

    def to(self, device: torch.device) -> "Case":
        return Case(self.engine.to(device), self.images.to(device), self.programs.to(device))

    def step(self, literal: bool = False) -> tuple[Tensor, ...]:
        """Forward and backward: the logits, then every gradient."""
        logits = self.engine(self.images, self.programs, literal)
        answers = torch.arange(len(logits), device=logits.device) % logits.shape[1]
        loss = F.cross_entropy(logits, answers)
        weights = list(self.engine.parameters())
        return logits, *torch.autograd.grad(loss, weights, materialize_grads=True)


def shapes_case(modules: str, blocks: str, batch: int) -> Case:
    """Training examples with their true programs."""
    train = generated_splits()["train"]
    rows = torch.randint(len(train.answers), (batch,))
    return Case(
        build_engine(modules, blocks), train.images[rows], train.programs[train.question_ids[rows]]
    )


def clevr_programs(count: int) -> Tensor:
    """Programs from CLEVR's templates, the same every time."""
    rng = Random(0)
    programs = [sample_question(CLEVR_TEMPLATES, rng).program for _ in range(count)]
    return encode(programs, ("<pad>", *CLEVR_ARITY), max(map(len, programs)))


def clevr_case(modules: str, batch: int) -> Case:
    """Programs from CLEVR's templates, on random 14 x 14 x 1024 features, with 128 channels."""
    arities = (0, *CLEVR_ARITY.values())
    engine = module_engine(modules, FeatureStem(1024, 128), arities, 128, answers=28, hidden=512)
    return Case(engine, torch.randn(batch, 14, 14, 1024), clevr_programs(batch))
