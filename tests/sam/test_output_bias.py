from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from cogbottle.sam import OBF, sam_backward


def logit_gradient(loss_fn, logits, y):
    logits = logits.detach().requires_grad_()
    return torch.autograd.grad(loss_fn(logits, y), logits)[0]


@given(st.integers(2, 12), st.floats(0, 1), st.none() | st.floats(0, 0.9), st.booleans())
def test_the_gradient_is_the_published_one(classes, gamma, lam, sigmoid):
    z, y = 3 * torch.randn(6, classes).double(), torch.randint(classes, (6,))
    p, threshold = z.sigmoid() if sigmoid else z.softmax(1), 1 / classes if lam is None else lam
    alpha = gamma * ((1 - threshold / p.gather(1, y[:, None])) / (1 - threshold)).clamp_min(0)
    expected = (1 / classes - alpha * p - (1 - alpha) * F.one_hot(y, classes)) / 6
    assert_close(
        logit_gradient(OBF(gamma, lam, "sigmoid" if sigmoid else "softmax"), z, y), expected
    )


def test_soft_labels_take_the_place_of_the_one_hot():
    z, soft = torch.randn(4, 5), torch.randn(4, 5).softmax(1)
    assert_close(logit_gradient(OBF(gamma=0.0), z, soft), (0.2 - soft) / 4)


def test_ignored_examples_count_for_nothing():
    z, y = torch.randn(4, 5), torch.tensor([1, 3, -100, -100])
    assert_close(
        logit_gradient(OBF(), z, y),
        torch.cat([logit_gradient(OBF(), z[:2], y[:2]), torch.zeros(2, 5)]),
    )
    assert OBF()(z[2:], y[2:]) == 0


def test_a_label_for_each_position_is_laid_out_as_in_cross_entropy():
    z, y = torch.randn(2, 5, 3), torch.randint(5, (2, 3))
    assert_close(OBF()(z, y), OBF()(z.transpose(1, 2).reshape(6, 5), y.flatten()))


@pytest.mark.parametrize("lam", [None, 0.0])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_label_with_no_probability_gives_a_finite_gradient(lam, dtype):
    z = torch.tensor([[-5e3, 5e3, 0]], dtype=dtype)
    assert logit_gradient(OBF(lam=lam), z, torch.tensor([0])).isfinite().all()


@pytest.mark.parametrize(
    "name, value", [("gamma", -1.0), ("lam", 1.0), ("probs", "tanh"), ("ignore_index", "pad")]
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        OBF(**{name: value})


def test_logits_and_labels_that_do_not_fit_are_explained():
    with pytest.raises(ValueError, match="2\\+ classes"):
        OBF()(torch.randn(4, 1), torch.zeros(4, 1))
    with pytest.raises(ValueError, match="class numbers of shape"):
        OBF()(torch.randn(4, 3), torch.zeros(4))


@pytest.mark.parametrize("label", [3, 255, -1])
def test_a_label_out_of_range_is_named_also_under_vmap(label):
    z, y = torch.randn(2, 2, 3), torch.tensor([[0, 1], [label, 2]])
    for call in (lambda: OBF()(z[1], y[1]), lambda: torch.vmap(OBF())(z, y)):
        with pytest.raises(ValueError, match="out of range for 3 classes.*ignore_index"):
            call()


def masked_mean(z, y, ignored):
    counted = y != ignored
    return (F.cross_entropy(z, y * counted, reduction="none") * counted).sum() / counted.sum()


IGNORING = {
    "told": lambda i: OBF(ignore_index=i),
    "class": lambda i: OBF().matching(nn.CrossEntropyLoss(ignore_index=i)),
    "partial": lambda i: OBF().matching(partial(F.cross_entropy, ignore_index=i)),
    "nll": lambda i: OBF().matching(lambda z, y: F.nll_loss(z.log_softmax(1), y, ignore_index=i)),
    "mask": lambda i: OBF().matching(partial(masked_mean, ignored=i)),
}


@pytest.mark.parametrize("ignored", [0, 255, -1])
@pytest.mark.parametrize("build", IGNORING.values(), ids=IGNORING)
def test_a_custom_ignore_index_also_under_vmap(build, ignored):
    z, y = torch.randn(3, 2, 4), torch.tensor([[1, -100], [3, 2], [-100, 1]])
    obf, custom = build(ignored), y.where(y >= 0, ignored)
    expected = torch.stack([logit_gradient(OBF(), *group) for group in zip(z, y, strict=True)])
    assert_close(logit_gradient(obf, z[0], custom[0]), expected[0])
    assert_close(torch.vmap(torch.func.grad(obf))(z, custom), expected)
    assert_close(logit_gradient(lambda *a: torch.vmap(obf)(*a).sum(), z, custom), expected)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: {"hidden": z.repeat(1, 2), "logits": z},
        lambda z: {"out": z},
        lambda z: SimpleNamespace(logits=z),
        lambda z: (z,),
        lambda z: (z.sum(), z, (z.repeat(1, 2),)),
    ],
)
def test_logits_are_found_inside_an_output(wrap):
    z, y = torch.randn(4, 3), torch.tensor([0, 1, 2, 0])
    assert OBF()(wrap(z), y) == OBF()(z, y)


def test_only_the_training_loss_can_tell_logits_from_features():
    z, features, y = torch.randn(4, 3), torch.randn(4, 6), torch.tensor([0, 1, 2, 0])
    with pytest.raises(ValueError, match="where the logits are"):
        OBF()((features, z), y)

    def mixup(output, y):
        return F.cross_entropy(output[1], y) + F.cross_entropy(output[1], y.flip(0))

    for loss_fn in (lambda output, y: F.cross_entropy(output[1], y), mixup):
        assert OBF().matching(loss_fn)((features, z), y) == OBF()(z, y)


def by_hand(z, y):
    return -(z.log_softmax(-1).gather(-1, y.clamp_min(0)[..., None])[..., 0] * (y >= 0)).sum()


TOKEN_LOSSES = {
    "transposed": lambda z, y: F.cross_entropy(z.transpose(1, 2), y),
    "selected": lambda z, y: F.cross_entropy(z[y >= 0], y[y >= 0]),
    "masked": lambda z, y: masked_mean(z.flatten(0, 1), y.flatten(), -100),
    "by rows": lambda z, y: sum(map(partial(F.cross_entropy, reduction="sum"), z, y)),
    "by hand": by_hand,
}


@given(
    st.integers(2, 4),
    st.integers(2, 4),
    st.booleans(),
    st.sampled_from(list(TOKEN_LOSSES)),
    st.data(),
)
def test_tokens_get_the_labels_of_the_training_loss(tokens, classes, causal, name, data):
    row = st.lists(st.sampled_from([-100, *range(classes)]), min_size=tokens, max_size=tokens)
    z, y = torch.randn(2, tokens, classes).double(), torch.tensor([data.draw(row), data.draw(row)])
    y[0, -1] = 0

    def aligned(loss_fn):
        return lambda z, y: loss_fn(z[:, :-1], y[:, 1:]) if causal else loss_fn(z, y)

    literal = aligned(lambda z, y: OBF()(z.flatten(0, 1), y.flatten()))
    matched = OBF().matching(aligned(TOKEN_LOSSES[name]))
    assert_close(logit_gradient(matched, z, y), logit_gradient(literal, z, y))


@pytest.mark.parametrize("soft", [False, True])
def test_called_directly_it_takes_classes_last_unless_the_shape_is_ambiguous(soft):
    z, y = torch.randn(2, 5, 3), torch.tensor([[0, 1, 2, 0, 0], [2, 2, 1, 0, 1]])
    labels = F.one_hot(y).float() if soft else y
    assert_close(OBF()(z, labels), OBF()(z.flatten(0, 1), y.flatten()))
    with pytest.raises(ValueError, match="classes from the tokens"):
        OBF()(z[:1, :3], labels[:1, :3])


def test_labels_that_the_loss_rearranges_in_another_way_are_refused():
    z, y = torch.randn(1, 4, 5, requires_grad=True), torch.tensor([[0, 1, 2, 3]])
    with pytest.raises(ValueError, match="which label the loss gives"):
        OBF().matching(lambda z, y: by_hand(z, y.flip(1)))(z, y)
    with pytest.raises(ValueError, match="tensor of labels"):
        OBF()(z, None)


@pytest.mark.parametrize("task", ["CausalLM", "TokenClassification"])
def test_a_transformers_models_own_loss(task):
    build = getattr(pytest.importorskip("transformers"), f"LlamaFor{task}")
    sizes = {"vocab_size": 5, "num_labels": 5, "hidden_size": 4, "intermediate_size": 4}
    model = build(build.config_class(num_hidden_layers=1, num_attention_heads=1, **sizes))
    words = torch.randint(5, (2, 5))
    labels = words.masked_fill(torch.arange(5) >= torch.tensor([[5], [3]]), -100)
    output = model(input_ids=words, labels=labels)
    z, y = (output.logits[:, :-1], labels[:, 1:]) if task == "CausalLM" else (output.logits, labels)
    found = OBF().matching(lambda output, _: output.loss)(output, labels)
    assert_close(found, OBF()(z.flatten(0, 1), y.flatten()))
    if task == "CausalLM":
        with pytest.raises(ValueError, match="labels shift"):
            OBF()(model(input_ids=words[:, :4]), labels[:, :4])


@pytest.mark.parametrize("m", [None, 2])
def test_sam_backward_gives_obf_the_training_losss_ignore_index(network, batch, m):
    (x, y), gradients = batch, []
    for ignored in (0, -100):
        model, loss_fn = network(), nn.CrossEntropyLoss(ignore_index=ignored)
        sam_backward(model, loss_fn, x, y.where(y != 0, ignored), rho=0.5, m=m, perturb_loss=OBF())
        gradients.append([weight.grad for weight in model.parameters()])
    assert_close(*gradients)
