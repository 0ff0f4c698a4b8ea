"""Sort Flickr8k's photographs into five places by their captions, to try fine-tuning on.

A photograph belongs to a place if at least two of its captions name that place and none names
another. The training images are the first 40 of each place in the official training list, and the
test images are all those in the official test list.
"""

import argparse
import re
import shutil
from collections import Counter, defaultdict
from pathlib import Path

PLACES = {
    "beach": "beach",
    "grass": "grass|grassy",
    "pool": "pool",
    "snow": "snow|snowy",
    "street": "street|sidewalk",
}
TRAINING_IMAGES = 40  # of each place


def place_of(captions: list[str]) -> str | None:
    mentions = Counter(
        place
        for caption in captions
        for place, words in PLACES.items()
        if re.search(rf"\b({words})\b", caption.lower())
    )
    return next(iter(mentions)) if len(mentions) == 1 and mentions.total() >= 2 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    captions = defaultdict(list)
    for line in (args.flickr8k / "Flickr8k.token.txt").read_text("utf-8").splitlines():
        name, _, caption = line.partition("\t")
        captions[name.partition("#")[0]].append(caption)
    for split, most in (("train", TRAINING_IMAGES), ("test", None)):
        names = (args.flickr8k / f"Flickr_8k.{split}Images.txt").read_text("utf-8").split()
        for place in PLACES:
            (folder := args.out / split / place).mkdir(parents=True, exist_ok=True)
            for name in [name for name in names if place_of(captions[name]) == place][:most]:
                shutil.copy(args.flickr8k / "Flicker8k_Dataset" / name, folder)


if __name__ == "__main__":
    main()
