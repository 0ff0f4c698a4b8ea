"""Recall in both directions, as a multiple of the time of the bare matrix product."""

from functools import partial

import torch
from timing import relative_times, set_up
from torch import Tensor
from torch.nn import functional as F

from cogbottle.sparo.benchmarks.metrics import recalls


def product(images: Tensor, captions: Tensor, block: int = 1024) -> None:
    """Every score once, in blocks that stay in the cache, and nothing done with it."""
    table = images.new_empty(block * block)
    for left in captions.split(block):
        for right in images.split(block):
            torch.mm(left, right.T, out=table[: len(left) * len(right)].view(len(left), -1))


def main() -> None:
    args = set_up(__doc__, batch=50_000, repeats=1)
    print(f"{args.batch:,} captions, on {args.where}\nimages  width  ratio")
    for count in (args.batch, args.batch // 5):
        for width in (64, 512):
            images = F.normalize(torch.randn(count, width, device=args.device))
            owners = torch.randperm(args.batch, device=args.device) % count
            captions = F.normalize(images[owners] + 0.25 * torch.randn_like(images[owners]))
            texts = [f"caption {number}" for number in range(args.batch)]
            scoring = partial(recalls, images, captions, owners, texts)
            (ratio,) = relative_times(partial(product, images, captions), [scoring], args.repeats)
            print(f"{count:>6,}  {width:>5}  {ratio:5.2f}", flush=True)


if __name__ == "__main__":
    main()
