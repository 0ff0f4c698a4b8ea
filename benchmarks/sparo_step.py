"""How much faster than stock open_clip is a SPARO CLIP, at the same precision?

A step is both towers, open_clip's loss, the backward pass and a fused AdamW's update. The
zero-shot classifier is timed on a sample of ImageNet's classes, each with all 80 prompts.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
import torch
from timing import full_precision, race, set_up

from cogbottle.data.captions.pairs import captioned_images, find_pairs
from cogbottle.lab.records.results import format_table
from cogbottle.sparo import create_clip
from cogbottle.sparo.benchmarks.evaluate import prompt_templates
from cogbottle.sparo.evaluation import class_encodings


def sample_captions(data: Path | None, count: int) -> list[str]:
    if data:
        images = captioned_images(find_pairs(data).parts, count)
        return [images[n % len(images)].captions()[0] for n in range(count)]
    return ["a dog " * int(words) for words in torch.randint(3, 10, (count,))]


def jobs(model: Any, captions: list[str], args: Any) -> dict[str, Callable[[], object]]:
    device, templates = args.device, prompt_templates(None)
    images = torch.randn(args.batch, 3, *model.visual.image_size, device=device)
    ids, names = open_clip.tokenize(captions).to(device), open_clip.IMAGENET_CLASSNAMES
    names = names[:: len(names) // args.classes][: args.classes]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    precision = torch.autocast(device.type, torch.bfloat16, enabled=args.bf16)

    def step() -> None:
        with precision:
            loss = open_clip.ClipLoss()(*model(images, ids[: args.batch]))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def encode() -> None:
        with precision:
            model.encode_text(ids)

    def classifier() -> None:
        with precision:
            class_encodings(model, open_clip.tokenize, names, templates)

    return {"training step": step, "encoding captions": encode, "zero-shot prompts": classifier}


def compare(name: str, args: Any) -> list[list[str]]:
    captions, device = sample_captions(args.data, 2 * args.batch), args.device
    stock = open_clip.create_model(name, force_custom_text=True, device=device)
    ours, ids = create_clip(name, "cls", device=device), open_clip.tokenize(captions[:4]).to(device)
    ours.load_state_dict(stock.state_dict())
    with torch.no_grad(), full_precision():
        torch.testing.assert_close(ours.encode_text(ids), stock.encode_text(ids), rtol=0, atol=1e-3)
    ours = ours if args.readout == "cls" else create_clip(name, args.readout, device=device)
    rows, theirs = [], jobs(stock, captions, args)
    for job, fast in jobs(ours, captions, args).items():
        stock_ms, our_ms, ratios = race(theirs[job], fast, args.repeats)
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([name, job, f"{stock_ms:.0f}", f"{our_ms:.0f}", spread])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", nargs="+", default=["ViT-B-32"])
    parser.add_argument("--readout", default="sparo")
    parser.add_argument("--data", type=Path, help="captioned images; without, made-up captions")
    parser.add_argument("--classes", type=int, default=2, help="of ImageNet's, for the prompts")
    parser.add_argument("--bf16", action="store_true")
    args = set_up(__doc__, batch=32, repeats=3, parser=parser)
    print(f"batch {args.batch}, {args.where}, median of {args.repeats} (and range)\n")
    header = ["model", "job", "stock ms", f"{args.readout} ms", "times faster"]
    print(format_table([header, *(row for name in args.models for row in compare(name, args))]))


if __name__ == "__main__":
    main()
