"""Peak resident memory of the readers, on N images and on ten times as many. Linux only.

Each figure comes from a fresh process that reads every image once. It is the process's peak, less
its peak once the imports were done.
"""

import argparse
import io
import json
import re
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cogbottle.cli.checking import check_data
from cogbottle.data.captions.batches import Faults, PairOrder
from cogbottle.data.captions.pairs import find_pairs
from cogbottle.data.images.features import Backbone, cached_features
from cogbottle.data.images.imagenet import read_imagenet, wordnet_labels
from cogbottle.data.images.loading import open_image, pil_to_tensor
from cogbottle.data.images.splits import choose_splits
from cogbottle.lab.training.recipe import Run
from cogbottle.sam.recipes.cifar import CifarSettings, read_splits

SIDE, CLASSES, SHARD, BATCH, LANES = 64, 10, 100, 100, 4


def write_data(folder: Path, count: int) -> None:
    """The same JPEG of noise `count` times over, in ImageNet's layout and in shards."""
    noise, jpeg = np.random.default_rng(0).bytes(3 * SIDE * SIDE), io.BytesIO()
    Image.frombytes("RGB", (SIDE, SIDE), noise).save(jpeg, "JPEG")
    for name in list(wordnet_labels())[:CLASSES]:
        (inner := folder / "imagenet/train" / name).mkdir(parents=True)
        for number in range(count // CLASSES):
            (inner / f"{name}_{number}.JPEG").write_bytes(jpeg.getvalue())
    (folder / "shards").mkdir()
    for shard in range(count // SHARD):
        (folder / f"shards/{shard:05}_stats.json").write_text(json.dumps({"successes": SHARD}))
        with tarfile.open(folder / f"shards/{shard:05}.tar", "w") as tar:
            for number in range(SHARD):
                for ending, content in ("jpg", jpeg.getvalue()), ("txt", b"some noise"):
                    header = tarfile.TarInfo(f"{shard:05}{number:04}.{ending}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))


def imagenet(folder: Path) -> int:
    paths = read_imagenet(folder / "imagenet")["train"].paths
    batches = (paths[start : start + BATCH] for start in range(0, len(paths), BATCH))
    return sum(len([pil_to_tensor(open_image(path)) for path in batch]) for batch in batches)


def class_folders(folder: Path) -> int:
    run = Run("plain", data=folder / "imagenet")
    splits, _ = read_splits(choose_splits(CifarSettings(limit=0), run, "sam-cifar10"), SIDE)
    return sum(
        len(images[batch])
        for images, labels in splits.values()
        for batch in torch.arange(len(labels)).split(BATCH)
    )


def shards(folder: Path) -> int:
    pairs, faults = find_pairs(folder / "shards"), Faults()
    order, steps = PairOrder(pairs, BATCH, LANES, seed=0), range(len(pairs) // BATCH)
    read = sum(len([order.read(step, row, faults) for row in range(BATCH)]) for step in steps)
    return read - len(faults.reasons)


class Pooling(nn.Module):
    """Stands in for a ResNet, whose memory does not depend on the number of images."""

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [pixels[:, :, ::16, ::16].repeat(1, 20, 1, 1)]


def features(folder: Path) -> int:
    paths = read_imagenet(folder / "imagenet")["train"].paths
    backbone = Backbone(Pooling(), [0.5] * 3, [0.25] * 3)
    return len(cached_features(paths, backbone, torch.device("cpu"), folder / "cache"))


JOBS: dict[str, Callable[[Path], int]] = {  # each gives the number of images that it read
    "ImageNet's reader": imagenet,
    "class folders for `sam-cifar10`": class_folders,
    "shards": shards,
    "feature extraction": features,
    "`data check`, ImageNet": lambda folder: check_data(folder / "imagenet")["examples"],
    "`data check`, shards": lambda folder: check_data(folder / "shards")["examples"],
}


def peak() -> float:
    """In MB. Not `ru_maxrss`, which a new process inherits from the one that started it."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-3


def measured(job: str, folder: Path, count: int) -> float:
    command = [sys.executable, __file__, "--job", job, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or (found := json.loads(done.stdout))["images"] != count:
        sys.exit(f"{job} did not read all {count:,} images:\n{done.stdout}{done.stderr}")
    return float(found["megabytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3000, help=f"N, a multiple of {SHARD}")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.images < SHARD or args.images % SHARD:
        parser.error(f"--images must be a positive multiple of {SHARD}")
    if sys.platform != "linux":
        parser.error("the peak is read from /proc, which only Linux has")
    torch.set_num_threads(1)
    if args.job:
        imported, images = peak(), JOBS[args.job[0]](Path(args.job[1]))
        print(json.dumps({"images": images, "megabytes": peak() - imported}))
        return
    counts = args.images, 10 * args.images
    print(f"| job | MB at {counts[0]:,} images | MB at {counts[1]:,} |\n|---|---|---|")
    with TemporaryDirectory() as here:
        for count in counts:
            write_data(Path(here, str(count)), count)
        for job in JOBS:
            few, many = (measured(job, Path(here, str(count)), count) for count in counts)
            print(f"| {job} | {few:.0f} | {many:.0f} |", flush=True)
    print(f"\nThe imports take {peak():.0f} MB more.")


if __name__ == "__main__":
    main()
