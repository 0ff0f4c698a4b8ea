"""The manual's examples, as printed, against the definition. Lightning and DDP have their own."""

from functools import partial

import pytest
import torch

from tests.sam.frameworks import (
    PRINTED,
    assert_same_step,
    batches,
    gpt2,
    next_token_loss,
    plain_sgd_by_default,
    reset_accelerate,
    run_section,
    sections,
)
from tests.sam.literal import error, flat, literal_steps

pytestmark = pytest.mark.trains
ONE_BY_ONE = [[batch] for batch in batches(8)]
IN_PAIRS = [batches(4)[:2], batches(4)[2:]]


@pytest.fixture(autouse=True)
def in_a_fresh_folder_and_on_the_fast_path(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    caplog.set_level("INFO", "cogbottle.sam")
    yield
    reset_accelerate()
    assert [r.message for r in caplog.get_records("call") if r.name == "cogbottle.sam"] == []


def trained_by(heading, model):
    run_section(heading, model)
    return flat(model.parameters())


def test_every_section_of_the_page_has_a_test():
    here = ["The transformers Trainer", "Accelerate", "PEFT", "torch.compile"]
    assert set(sections()) == {"", *here, "DistributedDataParallel", "Lightning"}


@pytest.mark.parametrize("mistake", [{"rho": 0.0}, {"m": None}, {"m": 4}])
def test_these_data_tell_the_printed_options_from_others(mistake):
    steps = partial(literal_steps, loss_fn=next_token_loss, steps=ONE_BY_ONE)
    with pytest.raises(AssertionError):
        assert_same_step(steps(gpt2(), **PRINTED | mistake), steps(gpt2(), **PRINTED), gpt2(), 1e-2)


def test_the_trainer_runs_on_the_pages_own_model_and_data():
    exec(sections()[""], names := {})
    start = flat(names["model"].parameters())
    exec(sections()["The transformers Trainer"], names)
    assert 0 < error(flat(names["model"].cpu().parameters()), start) < 0.1


def test_the_trainer():
    """It counts the tokens of both accumulated batches, so that they act as one."""
    with plain_sgd_by_default():
        found = trained_by("The transformers Trainer", gpt2())
    assert_same_step(found, literal_steps(gpt2(), next_token_loss, ONE_BY_ONE, **PRINTED), gpt2())


def test_accelerate_accumulates_and_clips():
    expected = literal_steps(gpt2(), next_token_loss, IN_PAIRS, clip=0.5, **PRINTED)
    assert_same_step(trained_by("Accelerate", gpt2()), expected, gpt2())


def test_accelerate_in_bfloat16(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    model, types = gpt2(torch.float32), set()
    model.lm_head.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    found = trained_by("Accelerate", model)
    expected, plain = (
        literal_steps(
            gpt2(torch.float32), next_token_loss, IN_PAIRS, clip=0.5, bf16=True, **options
        )
        for options in (PRINTED, {"rho": 0.0})
    )
    assert types == {torch.bfloat16}
    assert error(found, expected) < 0.3 * error(plain, expected)


def test_accelerate_with_a_scaler(scaler_on_the_cpu):
    expected = literal_steps(gpt2(torch.float32), next_token_loss, IN_PAIRS, clip=0.5, **PRINTED)
    found = trained_by("Accelerate", gpt2(torch.float32))
    assert_same_step(found, expected, gpt2(torch.float32), within=0.02)
    assert scaler_on_the_cpu.state_dict()["_growth_tracker"] == 2


def test_peft():
    import peft

    found = trained_by("PEFT", gpt2())
    model = gpt2()
    exec(sections()[""], {})  # as above, so that the adapters start from the same draws
    peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    start = flat(model.parameters())
    expected = literal_steps(model, next_token_loss, ONE_BY_ONE, **PRINTED)
    assert error(found - start, expected - start) < 1e-5


def test_torch_compile():
    expected = literal_steps(gpt2(), next_token_loss, ONE_BY_ONE, **PRINTED)
    assert_same_step(trained_by("torch.compile", gpt2()), expected, gpt2())
