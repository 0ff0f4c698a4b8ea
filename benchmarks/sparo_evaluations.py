"""Put `evaluate_clip` through its paces on small real samples, and write the record.

    python benchmarks/sparo_evaluations.py SAMPLES CLASS_FOLDERS results/sparo-benchmarks.json

SAMPLES holds imagenet_sample/, coco/ and sugar_crepe/. CLASS_FOLDERS holds train/ and test/, such
as CIFAR-10's. It downloads timm's ResNet-50 and OpenAI's ViT-B/32 (700 MB in all).
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import open_clip
import timm
import torch
from sparo_classifier import (
    class_numbers,
    lay_out,
    misordered,
    pretrained_classifier,
)

from cogbottle.data.captions.coco import Item, read_items, read_sugarcrepe, sugarcrepe_files
from cogbottle.data.images.loading import open_image
from cogbottle.lab.records.results import RECORD_FORMAT, Record, RunRecord, write_record
from cogbottle.lab.training.runs import environment
from cogbottle.sparo import create_clip
from cogbottle.sparo.benchmarks.evaluate import evaluate_clip
from cogbottle.sparo.benchmarks.folders import find_benchmarks
from cogbottle.sparo.benchmarks.metrics import preferences

CLIP = "hf-hub:timm/vit_base_patch32_clip_224.openai"
RESNET = "resnet50.a1_in1k"
PROMPT = "a photo of a {}."  # all 80 would take this model hours on one core
PROBE_IMAGES = 500
SMALL: dict[str, Any] = {
    "slots": 8,
    "slot_dim": 8,
    "attn_dim": 8,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "layers": 2, "head_width": 16},
    "text_cfg": {"width": 32, "heads": 2, "layers": 2},
}


def score(model: Any, folder: Path, **options: Any) -> dict[str, float]:
    options.setdefault("templates", [PROMPT])
    return evaluate_clip(model, folder, batch_size=32, report=lambda note: None, **options)


def shorter_caption(items: Sequence[Item]) -> dict[str, float]:
    "SugarCrepe with no image: pick the caption of fewer words. A tie misses."
    lengths = torch.tensor([[len(i.caption.split()), len(i.negative.split())] for i in items])
    true, false = -lengths.T[:, :, None].float()
    return preferences(torch.ones_like(true), true, false, [item.category for item in items])


@torch.no_grad()
def as_classifier(sample: Path, transform: Any) -> float:
    "The ResNet's accuracy by timm's own code and list of classes, with none of ours."
    network = timm.create_model(RESNET, pretrained=True).eval()
    lists: Any = timm.data
    names, files = lists.ImageNetInfo().label_names(), sorted(sample.glob("n*/*"))
    said = [network(transform(open_image(file))[None]).argmax() for file in files]
    return fmean(names[label] == file.parent.name for label, file in zip(said, files, strict=True))


def runs(samples: Path, laid_out: Path, classes: Path) -> Iterator[RunRecord]:
    def everything(model: Any) -> dict[str, float]:
        # The six sets together, then the benchmarks that read captions, then the probe.
        return (
            score(model, laid_out)
            | score(model, samples, tasks=["hard_negatives", "retrieval"])
            | score(model, classes, limit=PROBE_IMAGES)
        )

    sugar = samples / "sugar_crepe"
    whole = [item for entry in sugarcrepe_files(sugar).items() for item in read_items(*entry)]
    for arm, items in {"all": whole, "sample": read_sugarcrepe(sugar).items}.items():
        yield {"arm": f"shorter-caption-{arm}", "seed": 0, "metrics": shorter_caption(items)}
    for seed in range(3):
        torch.manual_seed(seed)
        small = create_clip("ViT-B-32", **SMALL)
        scores = score(small, samples) | everything(small)  # the first also selects slots
        yield {"arm": "untrained", "seed": seed, "metrics": scores}
        scores = score(small, laid_out, tokenizer=misordered(small.tokenizer), templates=["{}"])
        yield {"arm": "untrained-misordered", "seed": seed, "metrics": scores}
    resnet, transform = pretrained_classifier(RESNET)
    own = {"zero_shot": as_classifier(samples / "imagenet_sample", transform)}
    yield {"arm": "resnet-classifier", "seed": 0, "metrics": own}
    for arm, names in {
        "resnet": class_numbers,
        "resnet-misordered": misordered(class_numbers),
    }.items():
        scores = score(resnet, laid_out, tokenizer=names, transform=transform, templates=["{}"])
        yield {"arm": arm, "seed": 0, "metrics": scores}
    yield {"arm": "openai", "seed": 0, "metrics": everything(open_clip.create_model(CLIP))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("samples", "classes", "record"):
        parser.add_argument(name, type=Path)
    given, began, done = parser.parse_args(), time.monotonic(), []
    items = read_sugarcrepe(given.samples / "sugar_crepe").items
    provenance = environment(torch.device("cpu"), 1)
    with TemporaryDirectory() as here:
        lay_out(given.samples / "imagenet_sample", Path(here))
        sets = find_benchmarks(Path(here)).imagenet
        for run in runs(given.samples, Path(here), given.classes):
            print(run["arm"], {name: round(x, 3) for name, x in run["metrics"].items()}, flush=True)
            done.append(run)
    config = {
        "clip": CLIP,
        "resnet": RESNET,
        "prompt": PROMPT,
        "probe_images": PROBE_IMAGES,
        "untrained": SMALL,
        "images": {key: len(images) for key, images in sets.items()},
        "items": Counter(item.category for item in items),
    }
    names = " ".join(path.resolve().name for path in (given.samples, given.classes, given.record))
    provenance["command"] = f"python benchmarks/sparo_evaluations.py {names}"
    provenance["seconds"] = round(time.monotonic() - began, 1)
    record = Record(
        format=RECORD_FORMAT,
        recipe="evaluate_clip",
        config=config,
        provenance=provenance,
        runs=done,
    )
    write_record(record, given.record)


if __name__ == "__main__":
    main()
