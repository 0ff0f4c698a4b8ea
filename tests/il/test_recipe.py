import io
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from cogbottle.il.agents import interaction_losses
from cogbottle.il.phases import interact, learn_engine, learn_generator, transmit
from cogbottle.il.plots.figures import showcase
from cogbottle.il.programs import PAD, decode, parse
from cogbottle.il.recipes.shapes import RECIPE
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.loop import fit
from cogbottle.lab.training.recipe import Run
from cogbottle.lab.training.runs import run_recipe

TINY = {"generations": 2, "interact_steps": 3, "generator_steps": 2, "engine_steps": 2}
TINY |= {"width": 8, "channels": 4, "transmit_samples": 2, "device": "cpu"}


def tiny(**changes):
    return RECIPE.preset(**TINY | changes)


def pair_of(arm="il", seed=0, **changes):
    torch.manual_seed(0)
    return RECIPE.trainer(tiny(**changes), Run(arm, seed))


def changed_by(phase, pair, step):
    """Which agents have another weight or buffer after one step of `phase`."""
    before = deepcopy(pair.model.state_dict())
    phase(pair, 0, step)
    after = pair.model.state_dict()
    return {name.split(".")[0] for name in before if not before[name].equal(after[name])}


def test_each_phase_trains_the_agents_that_it_should():
    pair = pair_of(spectral_norm=False)
    assert changed_by(interact, pair, 0) == {"generator", "engine"}
    assert changed_by(transmit, pair, 0) == set()
    assert changed_by(learn_generator, pair, 0) == {"generator"}
    assert changed_by(learn_engine, pair_of(spectral_norm=True), 0) == {"engine"}


def test_transmission_is_sampled_but_keeps_the_true_programs():
    pair = pair_of()
    transmit(pair, 0, 0)
    first, second = pair.transmitted.chunk(2)
    for copy in (first, second):
        assert copy[pair.known].equal(pair.train.programs[pair.known])
    assert not first.equal(second)
    assert all(parse(decode(row)) for row in pair.transmitted)


@pytest.mark.parametrize(
    ("phase", "agent", "restart", "forgets"),
    [
        (learn_generator, "generator", "keep", True),
        (learn_engine, "engine", "scratch", True),
        (learn_engine, "engine", "keep", False),
    ],
)
def test_a_new_agent_inherits_nothing_but_the_language(phase, agent, restart, forgets):
    young, old = pair_of(engine_restart=restart), pair_of(engine_restart=restart)
    transmit(young, 0, 0)
    for step in range(3):
        interact(old, 0, step)
    old.transmitted.copy_(young.transmitted)
    if agent == "engine":
        old.model.generator.load_state_dict(young.model.generator.state_dict())
    for pair in (young, old):
        phase(pair, 0, 0)
    ours, theirs = (getattr(pair.model, agent).state_dict() for pair in (young, old))
    assert all(ours[name].equal(theirs[name]) for name in ours) == forgets


def test_an_early_restart_returns_to_the_start_of_the_last_interacting_phase():
    pair = pair_of(engine_restart="early", generations=3, engine_lr=0.1)
    starts, restarts = [], []
    replace_by = pair.engine.replace_by
    pair.engine.replace_by = lambda new: (
        restarts.append(deepcopy(new.state_dict())),
        replace_by(new),
    )
    for step in range(pair.steps):
        if step % pair.settings.generation_steps == 0:
            starts.append(deepcopy(pair.model.engine.state_dict()))
        pair.step(step)
    torch.testing.assert_close(restarts, starts[:2], rtol=0, atol=0)
    assert not starts[0]["library.inner"].equal(starts[1]["library.inner"])


def test_the_plain_arm_alone_has_no_regulariser():
    for arm, regularised in [("plain", False), ("baseline", True), ("il", True)]:
        pair = pair_of(arm, spectral_norm=True)
        decay = pair.generator.optimizer.param_groups[0]["weight_decay"]
        normalised = hasattr(pair.model.generator.writer.cell, "parametrizations")
        assert [decay > 0, pair.settings.entropy_bonus > 0, normalised] == [regularised] * 3
        RECIPE.model(tiny(spectral_norm=True), arm).load_state_dict(pair.model.state_dict())


def test_a_new_generator_learns_what_was_transmitted():
    pair = pair_of(student_lr=0.05)
    pair.transmitted[:] = pair.train.programs[0]
    for step in range(30):
        learn_generator(pair, 0, step)
    assert (pair.model.generator(pair.train.questions).programs == pair.train.programs[0]).all()


@pytest.mark.parametrize("arm", ["baseline", "il"])
def test_hidden_programs_and_held_out_data_never_reach_training(arm):
    honest, blind = pair_of(arm), pair_of(arm)
    blind.train = deepcopy(blind.train)
    blind.train.programs.fill_(PAD)
    blind.exam = None
    for step in range(honest.steps):
        honest.step(step), blind.step(step)
    torch.testing.assert_close(honest.model.state_dict(), blind.model.state_dict(), rtol=0, atol=0)


def test_the_generators_loss_is_the_equation():
    pair = pair_of(modules="attention")
    batch, noise = pair.batch()
    pair.model.engine.head.scale.data.fill_(12)  # so that some rewards are clipped
    written = pair.model.generator(batch.questions, batch.given, noise)
    logits = pair.model.engine(batch.images, written.programs)
    losses = F.cross_entropy(logits, batch.answers, reduction="none").tolist()
    rewards = {i: -min(loss, 5) for i, loss in enumerate(losses) if batch.given[i, 0] == PAD}
    assert 0 < len(rewards) < len(losses) and min(rewards.values()) == -5
    mean = sum(rewards.values()) / len(rewards)
    terms = [
        -2 * (rewards[i] - mean) * log_prob - 0.1 * entropy if i in rewards else -log_prob
        for i, (log_prob, entropy) in enumerate(zip(written.log_prob, written.entropy, strict=True))
    ]
    answer_loss, generator_loss = interaction_losses(pair.model, batch, noise, 2.0, 0.1)
    assert answer_loss.item() == pytest.approx(sum(losses) / len(losses), rel=1e-5)
    torch.testing.assert_close(generator_loss, torch.stack(terms).mean(), rtol=1e-4, atol=1e-4)


def test_the_arms_get_the_same_true_programs_and_steps():
    baseline, il, oracle = (pair_of(arm) for arm in ("baseline", "il", "oracle"))
    assert pair_of("plain").revealed.equal(il.revealed) and pair_of("film").steps == il.steps
    assert baseline.revealed.equal(il.revealed) and il.known.sum() == 20 and oracle.known.all()
    assert not il.revealed.equal(pair_of(seed=1).revealed)
    plain, iterated = ([step.phase for step in pair.phases()] for pair in (baseline, il))
    assert plain == ["interact"] * len(iterated) and len(iterated) == il.steps
    assert len(set(iterated)) == 4


def test_conflicting_settings_are_refused():
    with pytest.raises(UsageError, match="there are 135 training questions"):
        pair_of(true_programs=136)
    with pytest.raises(UsageError, match="engine_restart=scratch needs engine_steps"):
        tiny(engine_restart="scratch", engine_steps=0)


@pytest.mark.trains
@pytest.mark.parametrize(
    "change",
    [
        {"true_programs": 0},
        {"true_programs": 0, "student_true_share": 1.0},
        {"true_programs": 135},
        {"batch_size": 1},
        *({"modules": kind, "blocks": "published"} for kind in ("tensor", "vector", "tensor-film")),
    ],
)
def test_extreme_settings_train(change):
    metrics = fit(RECIPE, tiny(**change), "il").metrics
    assert metrics.keys() == RECIPE.metrics.keys() and all(0 <= v <= 1 for v in metrics.values())


@pytest.mark.trains
@pytest.mark.parametrize("step", [2, 3, 4, 5, 6, 7, 9, 14])
@pytest.mark.parametrize("restart", ["scratch", "early"])
def test_a_run_resumes_exactly_from_every_phase(folder, interrupted, step, restart):
    settings = tiny(checkpoint_seconds=0.0, generations=3, engine_restart=restart, true_programs=1)
    where = {"data": folder, "checkpoint": folder / "checkpoint.safetensors"}
    with pytest.raises(KeyboardInterrupt):
        fit(interrupted(RECIPE, step), settings, "il", **where)
    resumed, whole = fit(RECIPE, settings, "il", **where), fit(RECIPE, settings, "il", data=folder)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.history == whole.history


@pytest.mark.trains
def test_the_real_folder_trains_with_a_note_for_each_split_without_images(real_data):
    record = run_recipe(RECIPE, tiny(), ["il"], data=real_data("shapes_syget"))
    assert [note.split()[0] for note in record["provenance"]["notes"]] == ["train", "val_ood"]
    assert record["runs"][0]["metrics"].keys() == RECIPE.metrics.keys()


def test_the_showcase_prints_what_each_arm_wrote():
    models = {arm: RECIPE.model(tiny(), arm) for arm in RECIPE.default_arms}
    models["il"].generator.writer.from_state.bias.data[1] = 100  # always `scene`
    figure = showcase(tiny(), models)
    figure.savefig(io.BytesIO())
    texts = [text.get_text() for text in figure.axes[1].texts]
    assert texts[texts.index("il") + 1 :][:2] == ["scene", "differs"]
    assert texts[texts.index("true") + 1].startswith("and(") and "baseline" in texts
