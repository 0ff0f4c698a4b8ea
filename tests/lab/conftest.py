from dataclasses import dataclass

import pytest
import torch
from torch import nn

from cogbottle.lab.training.recipe import Recipe, Trainer
from cogbottle.lab.training.settings import Settings, setting


@dataclass(frozen=True)
class ToySettings(Settings):
    steps: int = setting(12, "steps", low=1)
    lr: float = setting(0.05, "learning rate", above=0)
    dropout: float = setting(0.3, "dropout", low=0, below=1)
    clip: float | None = setting(None, "clipping", above=0)
    loss: str = setting("square", "loss", choices=("square", "absolute"))
    bias: bool = setting(True, "bias")


def toy_model(settings, arm):
    return nn.Sequential(
        nn.Linear(3, 8, settings.bias), nn.Dropout(settings.dropout), nn.Linear(8, 1)
    )


class ToyTrainer(Trainer):
    """All the state that a resume could lose: dropout, Adam, a schedule, a bare tensor."""

    log_every = 5

    def __init__(self, settings, run):
        self.run, self.steps = run, settings.steps
        self.x = torch.randn(20, 3, generator=run.generator("data"))
        self.model = toy_model(settings, run.arm)
        kind = torch.optim.Adam if run.arm == "adam" else torch.optim.SGD
        self.optimizer = kind(self.model.parameters(), settings.lr)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, 4, 0.5)
        self.total = torch.zeros(())

    def state(self):
        return {name: getattr(self, name) for name in ("model", "optimizer", "schedule", "total")}

    def error(self, x):
        return (self.model(x) - x[:, :1]).square().mean()

    def step(self, step):
        loss = self.error(self.x[self.run.batch(step, 8, len(self.x))])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        self.total += loss.detach()
        return {"loss": loss}

    def monitor(self):
        return {"error": float(self.error(self.x))}

    def evaluate(self):
        return {"error": float(self.error(self.x)), "total": float(self.total)}


@pytest.fixture(scope="session")
def toy():
    return Recipe(
        name="toy",
        summary="A toy.",
        settings=ToySettings(device="cpu"),
        arms={"sgd": "SGD", "adam": "Adam"},
        default_arms=("sgd", "adam"),
        metrics={"error": "error", "total": "sum of losses"},
        model=toy_model,
        trainer=ToyTrainer,
        presets={"quick": {"steps": 3}},
    )
