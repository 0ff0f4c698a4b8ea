import pytest
import torch
from torch.testing import assert_close

from cogbottle.sam.plots.figures import (
    draw_descent,
    draw_perturbations,
    explore_descent,
    explore_perturbations,
    showcase,
)
from cogbottle.sam.recipes.digits import RECIPE

LOGITS = torch.tensor([0.0, 0.0, 0.5, 4.0, 0.0, 1.0, 0.0, 0.0, 3.0, 0.5])


def bowl(w):
    return 2 * w.square().sum(-1)


def descend(loss, w, rho, lr, steps):
    """SAM on `bowl`, whose gradient is 4w. It diverges at a learning rate above a half."""
    path = [w]
    for _ in range(steps):
        path.append(w := w - lr * 4 * (w + rho * torch.nn.functional.normalize(w, dim=0)))
    return torch.stack(path)


@pytest.mark.parametrize(
    "explore",
    [lambda: explore_descent(descend, bowl), lambda: explore_perturbations(LOGITS, 3, 8)],
    ids=["descent", "perturbations"],
)
def test_every_slider_changes_the_picture(explore):
    widget = explore()
    pictures = [bytes(widget.picture.value)]
    for control in widget.controls.values():
        control.value = control.max if control.value < control.max else control.min
        pictures.append(bytes(widget.picture.value))
    assert len(set(pictures)) == 5 and all(png.startswith(b"\x89PNG") for png in pictures)


def test_the_surface_shows_each_methods_own_path():
    lines = draw_descent(descend, bowl, 1.0, 0.0, rho=0.5, lr=0.1).axes[0].lines
    after_one_step = {line.get_label(): line.get_xydata()[:2, 0].tolist() for line in lines}
    assert after_one_step["plain"] == pytest.approx([1.0, 0.6])
    assert after_one_step["sam"] == pytest.approx([1.0, 0.4])


def test_the_bars_are_the_perturbations_of_the_equations():
    p, one_hot = LOGITS.softmax(0), torch.eye(10)[3]
    alpha = 0.5 * (1 - 0.1 / p[3]) / 0.9
    gradients = p - one_hot, 0.1 - one_hot, 0.1 - alpha * p - (1 - alpha) * one_hot
    panels = draw_perturbations(LOGITS, 3, norm=2.0, gamma=0.5).axes
    for top, bottom, gradient in zip(panels[:3], panels[3:], gradients, strict=True):
        move = 2 * gradient / gradient.norm()
        for axes, expected in ((top, move), (bottom, (LOGITS + move).softmax(0))):
            assert_close(torch.tensor(axes.containers[0].datavalues).float(), expected)


def test_the_showcase_writes_each_arms_own_answers():
    def always(digit):
        model = torch.nn.Linear(64, 10)
        model.bias.data[digit] = 1e3
        return model

    figure = showcase(RECIPE.settings, {"plain": always(3), "sam": always(7)})
    written = [axes.texts[-1].get_text() for axes in figure.axes[-24:]]
    assert written == ["3"] * 12 + ["7"] * 12
