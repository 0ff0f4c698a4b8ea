"""Construct 100 classes from CIFAR-10's class folders, by setting two images side by side.

This is a construction, not a natural data set. A picture's class is the ordered pair of its two
halves' classes, such as cat-ship. Each half is squeezed so that the picture stays square. No image
is used twice, and test pictures are made of test images alone.
"""

import argparse
import random
from itertools import product
from pathlib import Path

from PIL import Image

PICTURES = {"train": 100, "test": 50}  # of each class
SIDE = 32


def side_by_side(left: Path, right: Path) -> Image.Image:
    wide = Image.new("RGB", (2 * SIDE, SIDE))
    for place, path in enumerate((left, right)):
        with Image.open(path) as half:
            wide.paste(half, (place * SIDE, 0))
    return wide.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="a folder with train/CLASS/IMAGE and test/")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    rng = random.Random(0)
    for split, count in PICTURES.items():
        folders = sorted((args.cifar / split).iterdir())
        unused = {folder.name: sorted(folder.iterdir()) for folder in folders}
        for paths in unused.values():
            rng.shuffle(paths)
        for left, right in product(unused, repeat=2):
            (folder := args.out / split / f"{left}-{right}").mkdir(parents=True, exist_ok=True)
            for number in range(count):
                picture = side_by_side(unused[left].pop(), unused[right].pop())
                picture.save(folder / f"{number:03}.png")


if __name__ == "__main__":
    main()
