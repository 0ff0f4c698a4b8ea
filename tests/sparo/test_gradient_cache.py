"""Accumulation against one large batch."""

import sys

import pytest
import torch
from open_clip import ClipLoss

from cogbottle.lab.training.distributed import World, join_world
from cogbottle.lab.training.precision import Precision
from cogbottle.lab.training.settings import SpeedSettings
from cogbottle.sparo import create_clip, world
from cogbottle.sparo.gradient_cache import clip_backward

IMAGES, CAPTIONS = world.training_batch(12, torch.Generator().manual_seed(0))
IMAGES = IMAGES.double()


def small(readout="sparo", noisy=False):
    torch.manual_seed(0)
    tower = {"width": 8, "layers": 2}
    vision = {"image_size": 32, "patch_size": 8, "head_width": 4, "patch_dropout": 0.5 * noisy}
    text = {"context_length": world.CONTEXT, "vocab_size": len(world.WORDS), "heads": 2}
    towers = {"vision_cfg": tower | vision, "text_cfg": tower | text}
    model = create_clip("ViT-B-32", readout, slots=3, slot_dim=4, attn_dim=4, **towers)
    if noisy:
        model.text.transformer.resblocks[0].mlp.append(torch.nn.Dropout(0.3))
    return model.double()


def gradients(model):
    taken = {name: parameter.grad for name, parameter in model.named_parameters()}
    model.zero_grad()
    return taken


def literal(model, size=12):
    """One graph and one loss. `size` only sets the order in which noise is drawn."""
    parts = [model(*part) for part in zip(IMAGES.split(size), CAPTIONS.split(size), strict=True)]
    seen, read, scales = zip(*parts, strict=True)
    loss = ClipLoss()(torch.cat(seen), torch.cat(read), scales[0])
    loss.backward()
    return loss.detach(), gradients(model)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("readout", ["cls", "gap", "sparo"])
@pytest.mark.parametrize("micro_batch", [1, 5, 12, 99])
def test_every_gradient_is_that_of_one_large_batch(readout, micro_batch):
    model = small(readout)
    loss = clip_backward(model, IMAGES, CAPTIONS, micro_batch, World())
    same((loss, gradients(model)), literal(model))


@pytest.mark.parametrize("recompute", [False, True])
def test_both_passes_see_the_same_dropout(recompute):
    model = small(noisy=True)
    torch.manual_seed(1)
    expected, afterwards = literal(model, 5), torch.get_rng_state()
    model.set_grad_checkpointing(recompute)
    torch.manual_seed(1)
    loss = clip_backward(model, IMAGES, CAPTIONS, 5, World())
    same((loss, gradients(model)), expected)
    assert torch.equal(torch.get_rng_state(), afterwards)
    assert literal(model, 5)[0] != loss  # so there was noise to repeat


def test_a_tower_never_sees_more_than_a_micro_batch():
    model, sizes = small(), []
    model.visual.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    clip_backward(model, IMAGES, CAPTIONS, 5, World())
    assert sizes == [5, 5, 2] * 2


def test_mixed_precision_reaches_every_weight():
    model, results = small().float(), []
    for micro_batch, bf16 in [(12, False), (5, True)]:
        precision = Precision(SpeedSettings(bf16=bf16))
        loss = clip_backward(model, IMAGES.float(), CAPTIONS, micro_batch, World(), precision)
        assert loss.dtype == torch.float32
        results.append(torch.cat([each.flatten() for each in gradients(model).values()]))
    assert 1e-5 < (results[0] - results[1]).norm() / results[0].norm() < 0.2


@pytest.mark.trains
def test_two_processes_give_the_same_gradient(python):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = python(*torchrun, "--nproc-per-node=2", __file__)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("agreed") == 4


if __name__ == "__main__":
    with join_world(torch.device("cpu")) as processes:
        model = small()
        for size in (4, 6):
            loss = clip_backward(model, *map(processes.shard, (IMAGES, CAPTIONS)), size, processes)
            same((processes.mean(loss), gradients(model)), literal(model))
            sys.stdout.write("agreed\n")
