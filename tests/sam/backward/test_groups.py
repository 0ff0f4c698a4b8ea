"""With `m` set, any loss gives the gradient of the whole batch's loss, or is refused by name."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cogbottle.sam import OBF, sam_backward
from tests.sam.literal import assert_near, found_gradient, literal_gradient

CLASS_WEIGHTS = torch.tensor([0.1, 1.0, 5.0]).double()


def each(z, y):
    return F.cross_entropy(z, y, reduction="none")


def one_hot(y):
    return F.one_hot(y, 3).double()


def dice(z, y):
    p = z.softmax(1)
    return 1 - (2 * (p * one_hot(y)).sum() + 1) / (p.square().sum() + len(y) + 1)


def contrastive(z, y):
    return F.cross_entropy(z @ z.flip(1).T, torch.arange(len(z)))


def masked_mean(z, y):
    return (each(z, y) * (y == 1)).sum() / (y == 1).sum().clamp_min(1)


def skipping(z, y):
    return each(z, y)[y == 1].mean() if (y == 1).any() else z.new_zeros(())


SEPARABLE = {
    "sum": nn.CrossEntropyLoss(reduction="sum"),
    "class weights": nn.CrossEntropyLoss(CLASS_WEIGHTS),
    "smoothed and ignored": nn.CrossEntropyLoss(label_smoothing=0.2, ignore_index=0),
    "soft": lambda z, y: F.cross_entropy(z, one_hot(y), label_smoothing=0.1),
    "sigmoid": lambda z, y: F.binary_cross_entropy_with_logits(z, one_hot(y)),
    "focal": lambda z, y: ((1 - (-each(z, y)).exp()) ** 2 * each(z, y)).mean(),
    "hinge": lambda z, y: F.multi_margin_loss(z, y, margin=0.05),
    "masked mean": masked_mean,
    "selected rows": lambda z, y: F.cross_entropy(z[y > 0], y[y > 0]),
    "a constant if nothing counts": skipping,
    "flat": lambda z, y: 0 * z.sum(),
}
COUPLED = {
    "RMSE": lambda z, y: F.mse_loss(z, one_hot(y)).sqrt(),
    "Dice": dice,
    "contrastive": contrastive,
    "worst example": lambda z, y: each(z, y).max(),
    "hard examples": lambda z, y: each(z, y).topk((len(y) + 1) // 2).values.mean(),
    "a mean plus a sum": lambda z, y: F.cross_entropy(z, y) + 0.1 * z.square().sum(),
    "two denominators": lambda z, y: masked_mean(z, y) + z.square().mean(),
    "balanced in the batch": lambda z, y: F.cross_entropy(z, y, 1 / (one_hot(y).sum(0) + 1)),
    "detached weights": lambda z, y: each(z, y) @ each(z, y).detach().softmax(0),
    "the mean prediction": lambda z, y: F.cross_entropy(z, y) + z.softmax(1).mean(0).square().sum(),
}


@pytest.fixture
def batch(batch):
    return batch[0], torch.tensor([0, 0, 0, 1, 2, 2, 1, 1, 0, 2])


@pytest.mark.parametrize("m", [1, 3])
@pytest.mark.parametrize("name", SEPARABLE)
def test_a_weighted_sum_over_examples_takes_the_fast_path(is_sam, network, batch, name, m):
    assert is_sam(network(), SEPARABLE[name], *batch, m=m, gsam_alpha=0.4 * (m == 3)) == ""


@pytest.mark.parametrize("m", [1, 3])
@pytest.mark.parametrize("name", COUPLED)
def test_a_loss_that_couples_examples(is_sam, network, batch, name, m):
    is_sam(network(), COUPLED[name], *batch, m=m)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("name", ["RMSE", "class weights", "sum", "Dice", "two denominators"])
@pytest.mark.parametrize("ascent", [None, nn.CrossEntropyLoss(ignore_index=1)])
def test_gsam(is_sam, network, batch, name, ascent, normalized):
    options = {"gsam_alpha": 0.4, "gsam_normalized": normalized, "perturb_loss": ascent}
    is_sam(network(), (SEPARABLE | COUPLED)[name], *batch, **options)


@pytest.mark.parametrize("name", ["RMSE", "contrastive", "sum"])
def test_as_the_perturbations_loss(is_sam, network, batch, name):
    is_sam(network(), F.cross_entropy, *batch, perturb_loss=(SEPARABLE | COUPLED)[name])


@pytest.mark.parametrize("name", ["two denominators", "balanced in the batch", "hard examples"])
def test_a_loss_that_couples_only_some_batches(is_sam, network, batch, name):
    model, (x, y) = network(), batch
    for labels in (torch.ones_like(y), torch.arange(10) % 3, y):
        is_sam(model, COUPLED[name], x[:9], labels[:9])


def per_task(z, y):
    return (((z - 1).square() * (y >= 0)).sum(0) / (y >= 0).sum(0).clamp_min(1)).mean()


def two_tasks(z, y):
    return F.cross_entropy(z, y[:, 0]) + F.cross_entropy(-z, y[:, 1])


def same_task_twice(z, y):
    return F.cross_entropy(z, y[:, 0]) + 0.4 * F.cross_entropy(z.square(), y[:, 0])


@pytest.mark.parametrize("loss_fn", [per_task, two_tasks, same_task_twice])
def test_labels_that_go_missing_only_in_a_later_batch(is_sam, network, batch, loss_fn):
    model, y = network(), torch.randint(3, (10, 3))
    assert is_sam(model, loss_fn, batch[0], y) == ""
    y[1, 0] = -100
    assert (is_sam(model, loss_fn, batch[0], y) == "") == (loss_fn is same_task_twice)


def test_labels_that_go_missing_later_in_the_perturbations_loss(is_sam, network, batch):
    model, y = network(), torch.randint(3, (10, 3))
    assert is_sam(model, same_task_twice, batch[0], y, perturb_loss=two_tasks) == ""
    y[1, 1] = -100
    is_sam(model, same_task_twice, batch[0], y, perturb_loss=two_tasks)


def flooded(z, y, level):
    return loss if (loss := F.cross_entropy(z, y)) > level else 2 * level - loss


def plus(term):
    return lambda z, y, c: F.cross_entropy(z, y) + c * term(z, y)


# A loss with a setting, which goes from the first value to the second as training proceeds.
SCHEDULED = {
    "flooding": (lambda z, y, level: (F.cross_entropy(z, y) - level).abs(), 0.01, 1.1),
    "flooding in Python": (flooded, 0.01, 1.1),
    "a contrastive term": (plus(contrastive), 0, 1),
    "a contrastive term from nearly zero": (plus(contrastive), 1e-15, 1.0),
    "a sum": (plus(SEPARABLE["sum"]), torch.tensor(0.0), torch.tensor(1.0)),
    "a margin": (
        lambda z, y, c: F.cross_entropy(z, y) + ((z - z.roll(1, 0)).abs() - c).relu().mean(),
        50.0,
        0.01,
    ),
    "the share of hard examples": (
        lambda z, y, c: each(z, y).topk(max(1, int(c * len(y)))).values.mean(),
        1.0,
        0.7,
    ),
}


@pytest.mark.parametrize("name", SCHEDULED)
def test_a_loss_that_starts_to_couple_examples_later(is_sam, network, batch, name):
    model, (loss_fn, *settings) = network(), SCHEDULED[name]
    for setting in settings:
        is_sam(model, lambda z, y, c=setting: loss_fn(z, y, c), *batch)


@pytest.mark.parametrize("path", ["auto", "loop"])
def test_a_mean_that_samples_rows_of_a_weight(network, batch, path):
    model, (x, y) = network(), batch

    def sampled(z, y):
        return (z * model[0].weight[torch.randint(1, 8, y.shape), :3]).sigmoid().mean()

    rng_state = torch.get_rng_state()
    sum(sampled(model(x[rows]), y[rows]) / 2 for rows in (slice(5), slice(5, 10))).backward()
    plain = found_gradient(model)
    model.zero_grad()
    torch.set_rng_state(rng_state)
    sam_backward(model, sampled, x, y, rho=0.0, m=5, path=path)
    assert_near(found_gradient(model), plain)


def test_a_coupled_loss_of_a_detached_output_is_refused_by_name(network, batch):
    model = network()
    model.register_forward_hook(lambda _, __, z: (z, z.detach()))
    with pytest.raises(ValueError, match="detached output"):
        sam_backward(model, lambda z, y: contrastive(z[0] + z[1], y), *batch, m=3)


def test_a_loss_that_differentiates_the_model(network, batch):
    def slopes(output, _):
        z, x = output
        return torch.autograd.grad(z.sum(), x, create_graph=True)[0].square().mean()

    model, x = network(), batch[0].requires_grad_()
    model.register_forward_hook(lambda _, inputs, z: (z, *inputs))
    for group in x.detach().split(5):
        sam_backward(model, slopes, group.requires_grad_(), None, rho=0.4, loss_weight=0.5)
    expected = found_gradient(model)
    model.zero_grad()
    sam_backward(model, slopes, x, None, rho=0.4, m=5)
    assert_near(found_gradient(model), expected)


def test_a_confident_model_takes_the_fast_path(network, caplog):
    caplog.set_level("INFO", "cogbottle.sam")
    model, x = network().float(), torch.randn(64, 5)
    model[-1].weight.data *= 300
    sam_backward(model, F.cross_entropy, x, model(x).argmax(1), m=1)
    assert caplog.text == "" and found_gradient(model).isfinite().all()


def test_no_grad_is_an_error_as_in_plain_training(network, batch):
    with torch.no_grad(), pytest.raises(RuntimeError, match="no_grad"):
        sam_backward(network(), F.cross_entropy, *batch, m=3)


def test_a_batch_with_no_counted_label_is_as_in_plain_training(network, batch):
    for path in ("auto", "loop"):
        model, y = network(), torch.full((10,), -100)
        assert sam_backward(model, F.cross_entropy, batch[0], y, m=3, path=path).isnan()
        assert not found_gradient(model).any()


def test_coupled_losses_under_a_scaler_and_accumulation(network, batch):
    model, scaler = network(), torch.amp.GradScaler("cpu", 1024.0)
    _, expected = literal_gradient(model, dice, *batch, rho=0.4, m=3)
    for _ in range(2):
        sam_backward(model, dice, *batch, rho=0.4, m=3, scaler=scaler, loss_weight=0.5)
    assert_near(found_gradient(model), 1024 * expected)


@pytest.mark.parametrize("loss_fn", [F.cross_entropy, contrastive])
def test_a_temperature_outside_the_model_gets_its_gradient_once(network, batch, loss_fn):
    model, temperature = network(), torch.tensor(2.0).double().requires_grad_()

    def tempered(z, y):
        return loss_fn(z * temperature, y)

    _, expected = literal_gradient(model, tempered, *batch, rho=0.4, m=3)
    sam_backward(model, tempered, *batch, rho=0.4, m=3)
    assert_near(found_gradient(model), expected)
    [plain] = torch.autograd.grad(tempered(model(batch[0]), batch[1]), temperature)
    temperature.grad = torch.ones_like(plain)
    sam_backward(model, tempered, *batch, rho=0.0, m=3)
    assert_near(temperature.grad, 1 + plain)


def test_a_temperature_in_the_model_is_perturbed_if_it_scales_each_example(is_sam, around, batch):
    is_sam(around(lambda s, h: h * s.gain[0].exp()), contrastive, *batch)


@pytest.mark.parametrize(
    "loss_fn",
    [lambda z, y, w: contrastive(z * w, y), lambda z, y, w: each(z, y).sum() + w.square()],
    ids=["a temperature", "a penalty on a sum"],
)
def test_a_loss_that_reads_a_weight_and_is_no_mean_is_refused_by_name(network, batch, loss_fn):
    model = network()
    model.extra = nn.Parameter(torch.tensor(2.0).double())
    with pytest.raises(ValueError, match="uses a parameter itself"):
        sam_backward(model, lambda z, y: loss_fn(z, y, model.extra), *batch, m=3)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("name", ["class weights", "smoothed and ignored", "masked mean"])
@pytest.mark.parametrize("m", [1, 3])
def test_a_penalty_on_the_weights_counts_once(network, batch, name, m):
    model, (x, y) = network(), batch

    def penalised(z, y):
        return SEPARABLE[name](z, y) + 0.1 * sum(w.square().sum() for w in model.parameters())

    penalised(model(x), y).backward()
    plain = found_gradient(model)
    model.zero_grad()
    sam_backward(model, penalised, x, y, rho=1e-9, m=m)
    assert_near(found_gradient(model), plain, 1e-6)


@pytest.mark.parametrize("ascent", [None, OBF()])
def test_a_penalty_sees_each_groups_perturbed_weights(network, batch, ascent):
    model, (x, y) = network(), batch

    def penalised(z, y):
        return F.cross_entropy(z, y) + sum(w.square().sum() for w in model.parameters())

    for group in zip(x.split(3), y.split(3), strict=True):
        share = len(group[1]) / 10
        sam_backward(model, penalised, *group, rho=0.4, perturb_loss=ascent, loss_weight=share)
    expected = found_gradient(model)
    model.zero_grad()
    sam_backward(model, penalised, x, y, rho=0.4, m=3, perturb_loss=ascent)
    assert_near(found_gradient(model), expected)


class Tagger(nn.Module):
    """Gives `finish(logits, tags)`, for logits of shape (examples, tokens, classes)."""

    def __init__(self, finish=lambda z, _: z):
        super().__init__()
        self.net = nn.Sequential(nn.Embedding(9, 5), nn.Tanh(), nn.Linear(5, 3)).double()
        self.finish = finish

    def forward(self, words, tags=None):
        return self.finish(self.net(words), tags)


def tag_loss(z, tags):
    return F.cross_entropy(z.flatten(0, -2), tags.flatten())


def two_heads(z, tags):
    return tag_loss(z, tags) + z[:, 0].square().mean()


def first_token(z, tags):
    return (z[:, 0, 0] - tags[:, 0].clamp_min(0)).square().mean()


# The definition's loss, the model's output, and the loss of that output.
OUTPUTS = {
    "only the loss": (tag_loss, tag_loss, lambda loss, _: loss),
    "only a coupled loss": (two_heads, two_heads, lambda loss, _: loss),
    "a dict of losses": (
        two_heads,
        lambda z, y: {"tags": tag_loss(z, y), "size": z[:, 0].square().mean()},
        lambda losses, _: sum(losses.values()),
    ),
    "a loss and logits": (tag_loss, lambda z, y: (tag_loss(z, y), z), lambda both, _: both[0]),
    "several heads": (
        two_heads,
        lambda z, _: {"tags": z, "size": z[:, 0], "unused": -z, "name": "heads"},
        lambda z, y: tag_loss(z["tags"], y) + z["size"].square().mean(),
    ),
    "sequence first": (tag_loss, lambda z, _: z.transpose(0, 1), lambda z, y: tag_loss(z, y.T)),
    "flattened": (tag_loss, lambda z, _: z.flatten(0, 1), tag_loss),
    "flattened, sequence first": (
        tag_loss,
        lambda z, _: z.transpose(0, 1).flatten(0, 1),
        lambda z, y: tag_loss(z, y.T),
    ),
    "only the counted tokens": (
        tag_loss,
        lambda z, y: z[y >= 0],
        lambda z, y: F.cross_entropy(z, y[y >= 0]),
    ),
    "squeezed": (
        first_token,
        lambda z, _: z[:, 0, :1].squeeze(),
        lambda z, y: (z - y[:, 0].clamp_min(0)).square().mean(),
    ),
    "a list of examples": (
        tag_loss,
        lambda z, _: list(z),
        lambda z, y: tag_loss(torch.stack(z), y),
    ),
    "a distribution": (
        first_token,
        lambda z, _: torch.distributions.Normal(z[:, 0, 0], 1.0),
        lambda z, y: (z.mean - y[:, 0].clamp_min(0)).square().mean(),
    ),
}


@pytest.mark.parametrize("tokens, m", [(5, 1), (2, 2), (5, 3)])
@pytest.mark.parametrize("name", OUTPUTS)
def test_outputs_of_any_shape(name, tokens, m):
    (definition, finish, loss_fn), model = OUTPUTS[name], Tagger()
    words, tags = torch.randint(9, (5, tokens)), torch.randint(3, (5, tokens))
    tags[torch.arange(tokens) >= torch.tensor([[5], [1], [0], [0], [3]])] = -100
    if definition is two_heads:  # With a NaN for its loss, a group would have no perturbation.
        tags[:, 0] = 1
    loss, expected = literal_gradient(model, definition, words, tags, rho=0.4, m=m)
    model.finish = finish
    for path in ("auto", "loop"):
        model.zero_grad()
        assert_near(
            sam_backward(model, loss_fn, (words, tags), tags, rho=0.4, m=m, path=path), loss
        )
        assert_near(found_gradient(model), expected)


@pytest.mark.parametrize("lengths", [[2, 1, 3, 1, 5], [5, 1, 3, 1, 2]], ids=str)
@pytest.mark.parametrize("own_loss", [False, True])
def test_outputs_padded_to_the_longest_input(lengths, own_loss):
    def cut_loss(z, tags):
        return tag_loss(z, tags[:, : z.shape[1]])

    class Cutting(Tagger):
        def forward(self, words, tags):
            h = self.net[:2](words)[:, : (tags >= 0).sum(1).max()]
            return self.finish(self.net[2](h), tags)

    words, tags, model = torch.randint(9, (5, 5)), torch.randint(3, (5, 5)), Tagger()
    tags[torch.arange(5) >= torch.tensor(lengths)[:, None]] = -100
    _, expected = literal_gradient(model, tag_loss, words, tags, rho=0.4, m=2)
    cutting = Cutting(cut_loss) if own_loss else Cutting()
    cutting.net, loss_fn = model.net, (lambda loss, _: loss) if own_loss else cut_loss
    sam_backward(cutting, loss_fn, (words, tags), tags, rho=0.4, m=2)
    assert_near(found_gradient(model), expected)


def test_a_model_that_shows_no_output_must_return_a_plain_mean(batch):
    class Bare(nn.Linear):
        def forward(self, x, y=None, weight=None):
            z = super().forward(x)
            return z if y is None else F.cross_entropy(z, y, CLASS_WEIGHTS if weight else None)

    model = Bare(5, 3).double()
    _, expected = literal_gradient(model, F.cross_entropy, *batch, rho=0.4, m=3)
    sam_backward(model, lambda loss, _: loss, batch, None, rho=0.4, m=3)
    assert_near(found_gradient(model), expected)
    with pytest.raises(ValueError, match="must be a mean"):
        sam_backward(model, lambda loss, _: loss, (*batch, True), None, rho=0.4, m=3)


@pytest.mark.parametrize("loss_fn", [SEPARABLE["class weights"], dice])
def test_a_loss_of_features_that_a_hook_collects(is_sam, network, batch, loss_fn):
    model, kept = network(), {}
    model[0].register_forward_hook(lambda _, __, h: kept.update(h=h))

    def given(z, y):
        return loss_fn(z + kept["h"][:, :3], y)

    def read(z):
        return z + kept["h"][:, :3]

    is_sam(model, loss_fn, *batch, given=(given, *batch), read=read)
