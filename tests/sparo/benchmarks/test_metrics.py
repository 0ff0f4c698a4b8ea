from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from cogbottle.sparo.benchmarks import metrics
from cogbottle.sparo.benchmarks.metrics import (
    ProbeData,
    choose_penalty,
    fit_logistic,
    probe_accuracy,
    recalls,
    top1_hits,
)

CPU = torch.device("cpu")


def literal_recalls(images, captions, owners, texts):
    """From the whole table of scores, one query at a time."""
    table, owns = captions @ images.T, owners[:, None] == torch.arange(len(images))
    right = ((texts[:, None] == texts).float() @ owns.float()).bool()
    found = {}
    for way, pair in {"text_to_image": (table, right), "image_to_text": (table.T, right.T)}.items():
        for k in (k for k in (1, 5, 10) if k < len(images)):
            marks = []
            for row, own in zip(*pair, strict=True):
                best = row[own].max() if own.any() else -torch.inf
                ahead = ~(row[~own] < best)
                last = len(ahead) > 0 and ahead.all()
                marks.append(best > -torch.inf and ahead.sum() < k and not last)
            found[f"retrieval_{way}_{k}"] = sum(map(bool, marks)) / len(marks)
    return found | {"retrieval": found["retrieval_text_to_image_1"]}


@given(
    st.integers(0, 10**6), st.integers(2, 20), st.integers(1, 40), st.integers(3, 50), st.booleans()
)
def test_recall_agrees_with_counting_one_query_at_a_time(seed, count, told, block, shared):
    generator = torch.Generator().manual_seed(seed)
    images, written = (
        torch.randint(-1, 3, (n, 4), generator=generator).float() for n in (count, told)
    )
    if seed % 4 == 0:
        images[0] = written[0] = torch.nan
    owners, sampled = (torch.randint(n, (told,), generator=generator) for n in (count, told))
    texts = sampled if shared else torch.arange(told)
    with mock.patch.object(metrics, "CPU_BLOCK", block):
        found = recalls(images, written[texts], owners, texts.tolist() if shared else None)
    assert found == pytest.approx(literal_recalls(images, written[texts], owners, texts))


@pytest.mark.parametrize(("count", "dim"), [(3, 4096), (12, 100), (515, 768)])
def test_rounding_gives_a_collapsed_model_nothing(count, dim):
    owners = torch.arange(count + 7) % count
    for vector in (
        torch.ones(dim),
        *torch.rand(3, dim, generator=torch.Generator().manual_seed(0)),
    ):
        for unit in (F.normalize(vector, dim=0), vector):
            for texts in (None, (owners % 2).tolist()):
                same = unit.expand(count, -1), unit.expand(len(owners), -1)
                assert set(recalls(*same, owners, texts).values()) == {0}


def test_scores_are_not_rounded_by_the_callers_autocast():
    close, first = torch.tensor([[1.0], [0.9999]]), torch.zeros(1, 1, dtype=torch.long)
    with torch.autocast("cpu"):
        assert top1_hits(torch.ones(1, 1), close, first, torch.arange(2)).all()


def blobs(count, seed, dim=6, classes=4):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (count,), generator=generator)
    return torch.randn(count, dim, generator=generator) + 2 * F.one_hot(labels, dim), labels


def test_the_probe_agrees_with_scikit_learn_in_any_number_of_chunks(monkeypatch):
    monkeypatch.setattr(metrics, "CHUNK", 64)
    x, y = blobs(300, 0)
    ours = fit_logistic(ProbeData(x, y, torch.zeros(6), 1.0), torch.zeros(7, 4), penalty=0.01)
    theirs = LogisticRegression(C=1 / (0.01 * 300), tol=1e-8).fit(x.double().numpy(), y.numpy())
    assert torch.allclose(ours[:-1].T.double(), torch.tensor(theirs.coef_), atol=5e-3)
    assert torch.allclose(ours[-1].double(), torch.tensor(theirs.intercept_), atol=5e-3)


def test_the_probes_penalty_is_chosen_on_training_rows_that_it_was_not_fitted_on():
    x, y = blobs(200, 0)
    rows = ProbeData(
        x / 30, y, torch.zeros(6), 1.0
    )  # so small that a strong penalty learns nothing
    penalty, weights = choose_penalty(rows, 4)
    assert penalty < 0.1 and rows.accuracy(weights) > 0.7
    wrong = ProbeData(rows.encodings, torch.cat([(y[:20] + 1) % 4, y[20:]]), rows.mean, 1.0)
    assert choose_penalty(wrong, 4)[0] > penalty
    with torch.inference_mode():
        assert probe_accuracy(x.half(), y, *blobs(500, 1), CPU) > 0.75
