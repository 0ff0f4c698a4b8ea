"""Is a whole training step of SPARO CLIP any slower than one of stock open_clip?

A step is both towers, open_clip's loss, the backward pass and AdamW's update.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import open_clip
import torch
from timing import race, set_up

from cogbottle.lab.records.results import format_table
from cogbottle.sparo import create_clip


def training_step(model: Any, batch: int, device: torch.device) -> Callable[[], None]:
    images = torch.randn(batch, 3, *model.visual.image_size, device=device)
    captions = open_clip.tokenize([f"a photo of {n} things on a table" for n in range(batch)])
    model, captions = model.to(device), captions.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    loss = open_clip.ClipLoss()

    def step() -> None:
        loss(*model(images, captions)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def compare(name: str, batch: int, repeats: int, device: torch.device) -> list[str]:
    models = open_clip.create_model(name), create_clip(name, readout="sparo")
    stock, sparo = (training_step(model, batch, device) for model in models)
    stock_ms, sparo_ms, ratios = race(stock, sparo, repeats)
    return [
        name,
        *(f"{sum(p.numel() for p in model.parameters()):,}" for model in models),
        f"{stock_ms:.0f}",
        f"{sparo_ms:.0f}",
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", nargs="+", default=["ViT-B-32", "ViT-B-16"])
    args = set_up(__doc__, batch=4, repeats=7, parser=parser)
    print(f"batch {args.batch}, {args.where}, median of {args.repeats} (and range)\n")
    header = ["model", "stock parameters", "SPARO's", "stock ms", "SPARO ms", "times faster"]
    rows = [compare(name, args.batch, args.repeats, args.device) for name in args.models]
    print(format_table([header, *rows]))


if __name__ == "__main__":
    main()
