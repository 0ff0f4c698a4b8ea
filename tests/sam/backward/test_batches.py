"""Whatever has one entry for each example is split with the batch, and nothing else is."""

from collections import UserList
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cogbottle.sam import sam_backward

NAMES = ["ant", "bee", "cat"]


@dataclass(frozen=True)
class Inputs:
    features: torch.Tensor
    names: list
    scale: float = 1.0


class Column:
    """As a pandas Series is: sliced by position, but indexed by label."""

    def __init__(self, values):
        self.values = np.asarray(values)

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        return Column(self.values[rows])


def encoding(x):
    return pytest.importorskip("transformers").BatchEncoding({"features": x, "mask": x > 0})


def ragged(x):
    return [row.expand(1 + i % 3, -1) for i, row in enumerate(x)]


# How a tensor is packed, and how the model or the loss gets it back.
INPUTS = {
    "a dataclass": (lambda x: Inputs(x, list("abcdefghij")), lambda x: x.features * x.scale),
    "a BatchEncoding": (encoding, lambda x: x.features),
    "a read-only dict": (lambda x: MappingProxyType({"a": x}), lambda x: x["a"]),
    "a ragged list": (ragged, lambda x: torch.stack([each.mean(0) for each in x])),
    "a list of rows": (list, torch.stack),
    "lists of numbers": (torch.Tensor.tolist, lambda x: torch.tensor(x, dtype=torch.float64)),
    "an array": (torch.Tensor.numpy, torch.from_numpy),
    "a list of dicts": (
        lambda x: [{"row": row} for row in x],
        lambda x: torch.stack([each["row"] for each in x]),
    ),
    "a list of views": (lambda x: {"views": [x, -x, x]}, lambda x: sum(x["views"])),
    "a tuple of views": (lambda x: {"views": (x, -x, x)}, lambda x: sum(x["views"])),
    "flags and sizes": (
        lambda x: {
            "table": np.ones(3),
            "a": x,
            "text": "0123456789",
            "size": (5, 1),
            "none": None,
            "t": x[0, 0],
        },
        lambda x: x["a"][:, : x["size"][0]] * (len(x["text"]) == 10) * x["table"][2],
    ),
}
LABELS = {
    "a list": (torch.Tensor.tolist, torch.tensor),
    "an array": (torch.Tensor.numpy, torch.tensor),
    "a tuple of strings": (
        lambda y: tuple(NAMES[i] for i in y),
        lambda y: torch.tensor([NAMES.index(name) for name in y]),
    ),
    "an array of strings": (
        lambda y: np.array(NAMES)[y],
        lambda y: torch.tensor([NAMES.index(name) for name in y]),
    ),
    "a column": (Column, lambda y: torch.tensor(y.values)),
    "a list of another class": (lambda y: UserList(y.tolist()), lambda y: torch.tensor([*y])),
    "a namespace": (lambda y: SimpleNamespace(label=y), lambda y: y.label),
    "mixup's triple": (lambda y: (y, y.flip(0), 0.3), lambda y: y[0]),
    "labels and names": (lambda y: (y, list("abcdefghij")), lambda y: y[0][: len(y[1])]),
    "ragged boxes": (
        lambda y: [{"boxes": label.repeat(1 + i % 4, 4)} for i, label in enumerate(y)],
        lambda y: torch.stack([each["boxes"][0, 0] for each in y]),
    ),
}


class Unpacking(nn.Sequential):
    def forward(self, x):
        return super().forward(x if isinstance(x, torch.Tensor) else self.unpack(x))


@pytest.mark.parametrize("m", [1, 4])
@pytest.mark.parametrize("name", INPUTS)
def test_inputs(is_sam, network, batch, name, m):
    model, (x, y) = Unpacking(*network()), batch
    pack, model.unpack = INPUTS[name]
    is_sam(model, F.cross_entropy, x, y, given=(F.cross_entropy, pack(x), y), m=m)


@pytest.mark.parametrize("m", [1, 4])
@pytest.mark.parametrize("name", LABELS)
def test_labels(is_sam, network, batch, name, m):
    (pack, unpack), (x, y) = LABELS[name], batch
    given = lambda z, y: F.cross_entropy(z, unpack(y)), x, pack(y)  # noqa: E731
    assert is_sam(network(), F.cross_entropy, x, y, given=given, m=m) == ""


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize(
    "name", ["a ragged list", "a list of rows", "a list of views", "a tuple of views"]
)
def test_sizes_that_coincide_are_split_rightly_or_refused(is_sam, network, batch, name, size):
    model, x, y = Unpacking(*network()), batch[0][:size], batch[1][:size]
    pack, model.unpack = INPUTS[name]
    try:
        is_sam(model, F.cross_entropy, x, y, given=(F.cross_entropy, pack(x), y), m=1)
    except ValueError as error:
        assert "cannot tell how to split" in str(error)
        assert (name, size) in (("a list of rows", 5), ("a list of views", 3))


def test_a_packed_sequence_cannot_be_split():
    packed = nn.utils.rnn.pack_sequence(list(torch.randn(4, 3, 2)))
    with pytest.raises(ValueError, match="PackedSequence"):
        sam_backward(nn.GRU(2, 3), lambda z, _: z[1].sum(), packed, torch.arange(4), m=2)


class Opaque:
    def __init__(self, labels):
        self.labels = labels


@pytest.mark.parametrize(
    "x, y, error, cause",
    [
        (torch.zeros(0, 5), torch.zeros(0), ValueError, "holds no examples"),
        ("text", None, ValueError, "no tensor, array or list"),
        (torch.zeros(4, 5), Opaque(torch.arange(4)), TypeError, "Opaque cannot be split"),
    ],
)
def test_a_batch_that_cannot_be_split_is_explained(x, y, error, cause):
    with pytest.raises(error, match=cause):
        sam_backward(nn.Linear(5, 4), lambda z, y: F.cross_entropy(z, y.labels), x, y, m=2)
