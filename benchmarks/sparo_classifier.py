"""An ImageNet classifier behind CLIP's interface, so that wrong labels have somewhere to show.

An untrained CLIP scores nothing whether our labels are right or wrong. A trained classifier's last
layer has one vector for each class, which is all that zero-shot classification needs of a text
tower. A classifier ranks the classes by w . f + b, and CLIP by a cosine. To make these the same
order, each row w gets its b, and one more number that brings all the rows to the same length. The
features f get a 1 and a 0.

`lay_out` files a sample of ImageNet as each test set's publisher would have. A and R get only the
images of their own classes. ObjectNet gets a red border, and made-up mappings in the release's
format, in which each class has two labels and the true one comes second.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from open_clip import IMAGENET_CLASSNAMES
from PIL import ImageOps
from torch import Tensor, nn
from torch.nn import functional as F

from cogbottle.data.images.imagenet import (
    BORDER,
    FOLDERS,
    OVERLAP,
    read_set,
    subset_labels,
    wordnet_names,
)
from cogbottle.data.images.loading import open_image


class ClassifierAsClip(nn.Module):
    "`visual` gives features, and the rows of `head` are the encodings of the classes' numbers."

    def __init__(self, visual: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        rows = torch.cat([head.weight, head.bias[:, None]], dim=1).detach()
        squares = rows.square().sum(dim=1, keepdim=True)
        rows = F.normalize(torch.cat([rows, (squares.max() - squares).sqrt()], dim=1))
        self.visual, self.rows = visual, nn.Parameter(rows, requires_grad=False)

    def encode_image(self, pixels: Tensor) -> Tensor:
        return F.pad(F.pad(self.visual(pixels), (0, 1), value=1.0), (0, 1))

    def encode_text(self, numbers: Tensor) -> Tensor:
        return self.rows[numbers]

    def forward(self, text: Tensor) -> Tensor:  # as open_clip's zero-shot builder calls it
        return self.encode_text(text)


def class_numbers(names: Sequence[str]) -> Tensor:
    "Its tokenizer. Use it with the one template `{}`."
    return torch.tensor([IMAGENET_CLASSNAMES.index(name) for name in names])


def misordered(tokenizer: Any) -> Any:
    "`tokenizer`, but each class gets the name that has its place in the alphabet."
    alphabetical = sorted(IMAGENET_CLASSNAMES, key=str.lower)
    return lambda names: tokenizer([alphabetical[n] for n in class_numbers(names).tolist()])


def pretrained_classifier(name: str = "resnet50.a1_in1k") -> tuple[ClassifierAsClip, Any]:
    "A pretrained timm classifier as a CLIP, and its preprocessing."
    data: Any = timm.data
    network: Any = timm.create_model(name, pretrained=True).eval()
    head = network.get_classifier()
    network.reset_classifier(0)
    return ClassifierAsClip(network, head), data.create_transform(
        **data.resolve_model_data_config(network)
    )


def lay_out(sample: Path, folder: Path) -> None:
    "Copy the WordNet-id folders of `sample` into `folder`, once for each of the six test sets."
    images, names = read_set("v1", sample), wordnet_names()
    subsets = {f"imagenet-{key}": subset_labels(key) for key in "ar"}
    spare = [n for n in range(1000) if n not in images.labels and names.count(names[n]) == 1]
    overlap, objectnet = {}, folder / "objectnet-1.0"
    for path, label in zip(images.paths, images.labels.tolist(), strict=True):
        sets = ["val", "sketch", *(name for name in subsets if label in subsets[name])]
        targets = [folder / each / images.classes[label] for each in sets]
        for target in (*targets, folder / f"imagenetv2-matched-frequency-format-val/{label}"):
            target.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / path.name)
        overlap[f"Thing {label}"] = f"{names[spare[label % len(spare)]]}; {names[label]}"
        (target := objectnet / f"images/thing_{label}").mkdir(parents=True, exist_ok=True)
        framed = ImageOps.expand(open_image(path), BORDER, "red")
        framed.save(target / f"{path.stem}.png", compress_level=0)
    things = {thing.lower().replace(" ", "_"): thing for thing in overlap}
    (objectnet / "mappings").mkdir(exist_ok=True)
    for name, content in {FOLDERS: things, OVERLAP: overlap}.items():
        (objectnet / "mappings" / name).write_text(json.dumps(content), "utf-8")
