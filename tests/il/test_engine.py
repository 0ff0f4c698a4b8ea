import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from torch import nn

from cogbottle.il.agents import answer_accuracy
from cogbottle.il.datasets.shapes_syget import load_shapes
from cogbottle.il.engine import Library, attention_engine, run_by_level, run_one_by_one
from cogbottle.il.programs import (
    ARITIES,
    TOKENS,
    evaluate_tree,
    generated_splits,
    parse,
)
from cogbottle.il.shapes import ATTRIBUTES, DIRECTIONS, random_scenes, render

from .trees import batches, encoded, with_gradients


@given(batches)
def test_batched_engine_matches_the_loop(programs):
    rng = torch.manual_seed(0)
    engine = attention_engine(4).double()
    for weight in engine.library.parameters():
        nn.init.normal_(weight, std=0.5)
    images = render(random_scenes(len(programs), rng), rng)
    fast, slow = (
        with_gradients(
            engine(images, encoded(programs), literal=literal), list(engine.parameters())
        )
        for literal in (False, True)
    )
    torch.testing.assert_close(fast, slow, rtol=1e-9, atol=1e-9)


class Asymmetric(Library):
    """Tells its two inputs apart, which a product cannot, and passes maps of another shape."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(len(TOKENS), 3, 1, 1, dtype=torch.double))

    def forward(self, tokens, features, first, second):
        return (self.weights[tokens] * torch.stack([features, first, second], 1)).sum(1).sin()


@given(batches)
def test_batching_keeps_the_order_of_inputs_for_any_library(programs):
    torch.manual_seed(0)
    library = Asymmetric()
    features = torch.randn(len(programs), 2, 5, dtype=torch.double, requires_grad=True)
    arguments = (library, torch.tensor(ARITIES), features, encoded(programs))
    fast, slow = (
        with_gradients(run(*arguments), [features, library.weights])
        for run in (run_by_level, run_one_by_one)
    )
    torch.testing.assert_close(fast, slow, rtol=1e-9, atol=1e-9)


@given(batches)
def test_with_ideal_weights_the_modules_are_the_symbolic_executor(programs):
    library = attention_engine(len(ATTRIBUTES)).library.requires_grad_(False)
    library.move.zero_()
    library.detector.zero_()
    for index, token in enumerate(TOKENS):
        down, right = DIRECTIONS.get(token, (0, 0))
        library.move[index, 4 - 3 * down - right] = 20
        library.bias[index] = -30 if token in ATTRIBUTES else 30
        if token in ATTRIBUTES:
            library.detector[index, ATTRIBUTES.index(token)] = 60
    scenes = random_scenes(len(programs), torch.Generator().manual_seed(0))
    features = scenes.flatten(2).mT.float()
    found = run_by_level(library, torch.tensor(ARITIES), features, encoded(programs))
    exact = [
        evaluate_tree(parse(p), scene[None]) for p, scene in zip(programs, scenes, strict=True)
    ]
    torch.testing.assert_close(found, torch.cat(exact).flatten(1).float())


def test_the_number_of_module_calls_is_the_depth_and_not_the_batch():
    engine, train, calls = attention_engine(), generated_splits()["train"], []
    engine.library.register_forward_hook(lambda *_: calls.append(1))
    engine(train.images[:135], train.programs)
    assert len(calls) == 5


def test_bad_batches_are_refused():
    images = torch.zeros(2, 30, 30, 3, dtype=torch.uint8)
    with pytest.raises(ValueError, match="program 1 of the batch does not parse"):
        attention_engine()(images, encoded([["scene"], ["and", "scene"]]))
    with pytest.raises(ValueError, match="2 images but 1 programs"):
        attention_engine()(images, encoded([["scene"]]))


@pytest.mark.trains
def test_an_engine_trained_on_generated_scenes_answers_the_real_images(real_data):
    real = load_shapes(real_data("shapes_syget"))["val_iid"]
    torch.manual_seed(0)
    engine, train, steps = attention_engine(), generated_splits()["train"], 800
    optimizer = torch.optim.Adam(engine.parameters(), lr=1e-2)
    for rows in torch.randint(len(train.answers), (steps, 64)):
        logits = engine(train.images[rows], train.programs[train.question_ids[rows]])
        optimizer.zero_grad()
        F.cross_entropy(logits, train.answers[rows]).backward()
        nn.utils.clip_grad_norm_(engine.parameters(), 1.0)
        optimizer.step()
    accuracy = answer_accuracy(engine.eval(), real.programs, real)
    print(f"{accuracy:.4f} of {len(real.answers)} real examples")
    assert len(real.answers) == 1080 and accuracy >= 0.97
