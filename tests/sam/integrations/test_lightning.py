"""The manual's Lightning modules, as printed, against the definition, with class weights."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cogbottle.sam import sam_backward
from tests.sam.frameworks import (
    QUIET,
    classifier,
    like_lightning,
    points,
    run_section,
    weighted_loss,
)

pytestmark = pytest.mark.trains
RHO = 0.5


def by_definition(dtype=torch.float64, k=1, **options):
    steps = [points(dtype)[start : start + k] for start in range(0, 3, k)]
    return like_lightning(classifier(dtype), steps, rho=RHO, weight=1 / k, **options)


@pytest.fixture(scope="module")
def page():
    return run_section("Lightning")


@pytest.fixture
def fit(page, tmp_path):
    """Two epochs of a module; with `resume`, the second is a new module's, from a checkpoint."""

    def fit(form, dtype=torch.float64, resume=False, options=None, **settings):
        saved, options = None, {"rho": RHO} | (options or {})
        for epochs in (1, 2) if resume else (2,):
            fit.module = page.get(form, form)(classifier(dtype), weighted_loss, **options)
            trainer = page["L"].Trainer(
                max_epochs=epochs, default_root_dir=tmp_path, **QUIET, **settings
            )
            loader = torch.utils.data.DataLoader(points(dtype), batch_size=None)
            trainer.fit(fit.module, loader, ckpt_path=saved, weights_only=True)
            trainer.save_checkpoint(saved := tmp_path / "last.ckpt")
        return fit.module.net.state_dict()

    return fit


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(("k", "m"), [(1, None), (2, None), (2, 4)])
def test_manual_accumulates_clips_schedules_and_resumes(fit, k, m, resume):
    assert_close(fit("Manual", resume=resume, options={"k": k, "m": m}), by_definition(k=k, m=m))


@pytest.mark.parametrize("resume", [False, True])
def test_automatic_clips_schedules_and_resumes(fit, resume):
    assert_close(fit("Automatic", resume=resume, gradient_clip_val=0.3), by_definition(clip=0.3))


@pytest.mark.parametrize(("form", "m"), [("Manual", None), ("Manual", 4), ("Automatic", None)])
def test_in_bfloat16(fit, form, m):
    clip = {"gradient_clip_val": 0.5} if form == "Automatic" else {}

    def trained(rho):
        options = {"rho": rho} | ({"m": m} if m else {})
        return fit(form, torch.float32, options=options, precision="bf16-mixed", **clip)["0.weight"]

    expected = by_definition(torch.float32, m=m, bf16=True)["0.weight"]
    assert (trained(RHO) - expected).norm() < 0.1 * (trained(0.0) - expected).norm()


def test_a_module_can_pass_itself_as_the_model(page, fit):
    class Itself(page["Manual"]):
        def forward(self, x):
            return self.net(x)

        def training_step(self, batch, index):
            self.log("loss", sam_backward(self, self.loss_fn, *batch, **self.options))
            self.optimizers().step()
            self.optimizers().zero_grad()
            self.lr_schedulers().step()

    assert_close(fit(Itself, options={"m": 2}), by_definition(m=2))


def half_precision():
    from lightning.pytorch.plugins import MixedPrecision

    return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256.0))


def test_manual_with_a_scaler(fit):
    found = fit("Manual", torch.float32, options={"k": 2}, plugins=half_precision())
    assert_close(found, by_definition(torch.float32, k=2), rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"accumulate_grad_batches": 2}, "accumulat"),
        (lambda: {"plugins": half_precision()}, "two passes"),
    ],
)
def test_what_automatic_cannot_do_is_refused_at_once(fit, settings, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        fit("Automatic", torch.float32, **settings())
    start = classifier(torch.float32).parameters()
    assert_close([*fit.module.parameters()], [*start], rtol=0, atol=0)


@pytest.mark.parametrize("with_closure", [False, True])
def test_manual_with_the_calls_of_davda54(page, fit, with_closure):
    class TwoCalls(page["Automatic"]):
        automatic_optimization = False

        def training_step(self, batch, index):
            def backward():
                self.manual_backward(self.loss_fn(self.net(batch[0]), batch[1]))
                nn.utils.clip_grad_norm_(self.parameters(), 0.3)

            optimizer = self.optimizers()
            backward()
            if with_closure:
                optimizer.step(backward)
            else:
                optimizer.first_step(zero_grad=True)
                backward()
                optimizer.second_step(zero_grad=True)
            self.lr_schedulers().step()

    assert_close(fit(TwoCalls), by_definition(clip=0.3))
