"""Both forms of SAM in other people's models, against the definition."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cogbottle.sam import OBF, SAM, sam_backward
from tests.sam.frameworks import classifier, points, weighted_loss
from tests.sam.literal import literal_backward

pytestmark = pytest.mark.trains
RHO = 0.5


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(12, 3)
        self.lstm = nn.LSTM(4, 6, num_layers=2, batch_first=True, bidirectional=True, dropout=0.2)

    def forward(self, words):
        return self.head(self.lstm(self.embed(words))[0].mean(1))


def model_and_inputs(name):
    if name == "lstm":
        return Reader().double(), torch.randint(7, (6, 5))
    import timm

    options = {"img_size": 32, "depth": 2} if "vit" in name else {}
    options |= {"drop_path_rate": 0.3, "drop_rate": 0.2} if name.endswith("+noise") else {}
    model = timm.create_model(name.removesuffix("+noise"), num_classes=3, **options)
    return model.double(), torch.randn(6, 3, 32, 32, dtype=torch.float64)


def by_function(model, x, y, **options):
    sam_backward(model, weighted_loss, x, y, rho=RHO, **options)
    torch.optim.SGD(model.parameters(), lr=0.05).step()


def by_optimizer(model, x, y):
    optimizer = SAM(model.parameters(), torch.optim.SGD, rho=RHO, model=model, lr=0.05)
    optimizer.step(lambda: weighted_loss(model(x), y).backward())


def by_hand(model, x, y, **options):
    literal_backward(model, weighted_loss, x, y, rho=RHO, **options)
    torch.optim.SGD(model.parameters(), lr=0.05).step()


def assert_steps_as_by_hand(step, model, x, options, wrap=lambda model: model, batch_noise=False):
    twin, y = deepcopy(model), torch.arange(len(x)) % 3
    for take_step, each in ((step, wrap(model)), (partial(by_hand, batch_noise=batch_noise), twin)):
        for seed in range(2):  # The second step is the one that would meet anything cached.
            torch.manual_seed(seed)
            each.zero_grad()
            take_step(each, x, y, **options)
    assert_close(model.state_dict(), twin.state_dict())


every_form = pytest.mark.parametrize(
    ("step", "options"),
    [
        (by_optimizer, {}),
        (by_function, {}),
        (by_function, {"m": 2}),
        (by_function, {"m": 4, "perturb_loss": OBF()}),
    ],
    ids=["SAM", "whole", "m=2", "obf,m=4"],
)


@every_form
@pytest.mark.parametrize("name", ["test_vit", "test_vit+noise", "test_resnet", "lstm"])
def test_timm_models_and_an_lstm(caplog, name, step, options):
    """The fast path draws dropout's masks for the whole batch, and the loop for each group."""
    caplog.set_level("INFO", "cogbottle.sam")
    assert_steps_as_by_hand(step, *model_and_inputs(name), options, batch_noise="noise" in name)
    assert ("runs in a loop" in caplog.text) == (name == "lstm" and "m" in options), caplog.text


@every_form
def test_a_compiled_model(step, options):
    def compiled(model):
        return torch.compile(model, backend="aot_eager", dynamic=False)

    assert_steps_as_by_hand(step, classifier(), points()[0][0], options, compiled)
