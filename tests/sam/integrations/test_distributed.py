"""SAM on two processes, by itself and in each framework. As a script, this file is one of them.

They start once and run every case, because starting takes longer than training.
"""

import os
import sys
from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

from cogbottle.lab.training.distributed import join_world
from cogbottle.sam import sam_backward, sharpness
from tests.sam.frameworks import (
    LABELS,
    PRINTED,
    QUIET,
    WORDS,
    assert_same_step,
    batches,
    classifier,
    gpt2,
    like_lightning,
    next_token_loss,
    plain_sgd_by_default,
    points,
    reset_accelerate,
    run_section,
    weighted_loss,
)
from tests.sam.literal import flat, literal_steps
from tests.test_two_processes import gloo_threads

pytestmark = pytest.mark.trains
SECTIONS = ["DistributedDataParallel", "Accelerate", "The transformers Trainer"]


def averages_once(rank):
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)).double()
    x, y = torch.randn(8, 5).double(), torch.arange(8) % 3
    parallel = nn.parallel.DistributedDataParallel(deepcopy(alone))
    static = nn.parallel.DistributedDataParallel(deepcopy(alone), static_graph=True)
    with pytest.raises(ValueError, match="static_graph"):
        sam_backward(static, F.cross_entropy, x, y)
    mine, options = slice(4 * rank, 4 * rank + 4), {"rho": 0.5, "m": 2, "gsam_alpha": 0.4}
    pairs = []

    def note_gradients():
        pairs.append([flat(w.grad for w in model.parameters()) for model in (parallel, alone)])
        parallel.zero_grad()
        alone.zero_grad()

    buckets = []
    parallel.register_comm_hook(
        None, lambda _, bucket: buckets.append(1) or allreduce_hook(None, bucket)
    )
    forward = type(parallel).forward
    with patch.object(type(parallel), "forward", autospec=True) as called:
        called.side_effect = forward
        sam_backward(parallel, F.cross_entropy, x[mine], y[mine], **options)
    calls = sum(call.args[0] is not parallel for call in called.call_args_list), len(buckets)
    sam_backward(alone, F.cross_entropy, x, y, **options)
    note_gradients()

    with parallel.no_sync():
        sam_backward(parallel, F.cross_entropy, x[mine][:2], y[mine][:2], **options)
    sam_backward(parallel, F.cross_entropy, x[mine][2:], y[mine][2:], **options)
    sam_backward(alone, F.cross_entropy, x, y, loss_weight=2.0, **options)
    note_gradients()

    if rank == 0:
        pairs.append([sharpness(model, F.cross_entropy, [(x, y)]) for model in (parallel, alone)])
    F.cross_entropy(parallel(x[mine]), y[mine]).backward()
    F.cross_entropy(alone(x), y).backward()
    note_gradients()
    return calls, pairs


def counting_each_token(rank):
    parallel, (x, y) = nn.parallel.DistributedDataParallel(gpt2()), batches(8)[rank]
    weight = float(2 * (y[:, 1:] >= 0).sum() / (LABELS[:, 1:] >= 0).sum())
    batch = {"input_ids": x, "labels": y}
    sam_backward(parallel, lambda out, _: out.loss, batch, y, loss_weight=weight, **PRINTED)
    torch.optim.SGD(parallel.parameters(), lr=0.1).step()
    return flat(parallel.parameters())


def halves(batch):
    return list(zip(*(part.chunk(2) for part in batch), strict=True))


def without_batch_norm():
    return nn.Sequential(classifier()[0], *classifier()[2:])


def in_lightning(rank):
    page = run_section("Lightning")
    settings = {"devices": 2, "strategy": "ddp", "use_distributed_sampler": False}
    module = page["Manual"](without_batch_norm(), weighted_loss, rho=0.5, m=2)
    loader = DataLoader([halves(batch)[rank] for batch in points()], batch_size=None)
    page["L"].Trainer(max_epochs=2, **settings, **QUIET).fit(module, loader)
    return dict(module.net.state_dict())


def as_printed(heading):
    with plain_sgd_by_default():
        run_section(heading, model := gpt2())
    reset_accelerate()
    return flat(model.parameters())


def one_of_two(folder):
    os.chdir(folder)
    os.environ["ACCELERATE_USE_CPU"] = "true"
    with join_world(torch.device("cpu")) as world:
        seen = {heading: as_printed(heading) for heading in SECTIONS}
        for case in (averages_once, counting_each_token, in_lightning):
            seen[case.__name__] = case(world.rank)
    torch.save(seen | {"threads": gloo_threads()}, f"{world.rank}.pt")


@pytest.fixture(scope="module")
def seen(python, root, tmp_path_factory):
    """`seen(case)` gives what each process ended with."""
    folder = tmp_path_factory.mktemp("two")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    this_file = ["-m", "tests.sam.integrations.test_distributed", folder]
    result = python(*torchrun, "--nproc-per-node=2", *this_file, cwd=root)
    assert result.returncode == 0, result.stderr[-5000:]
    both = [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in (0, 1)]
    return lambda case: [each[case] for each in both]


def assert_both_took(found, steps, **options):
    expected = literal_steps(gpt2(), next_token_loss, steps, **PRINTED, **options)
    assert_same_step(found[0], expected, gpt2())
    assert found[0].equal(found[1])


def test_two_processes_equal_one(seen):
    for calls, pairs in seen("averages_once"):
        assert calls == (1, 0)
        assert_close(*zip(*pairs, strict=True))


def test_the_whole_batchs_loss_is_the_mean_of_the_processes_losses(seen):
    rows = [torch.tensor([*DistributedSampler(WORDS, 2, rank)]).split(4) for rank in (0, 1)]
    steps = [[(WORDS[mine], LABELS[mine]) for mine in step] for step in zip(*rows, strict=True)]
    assert_both_took(seen("DistributedDataParallel"), steps)


def test_a_loss_weight_makes_each_token_count_equally(seen):
    assert_both_took(seen("counting_each_token"), [batches(16)])


def test_accelerate_averages_over_processes_and_accumulated_batches(seen):
    assert_both_took(seen("Accelerate"), [batches(4)], clip=0.5)


def test_the_trainer_counts_the_tokens_of_every_process(seen):
    assert_both_took(seen("The transformers Trainer"), [batches(16)])


def test_lightning(seen):
    expected = like_lightning(without_batch_norm(), [*map(halves, points())], rho=0.5, m=2)
    assert_close(seen("in_lightning"), [expected] * 2)


def test_no_worker_thread_is_left_to_abort_the_exit(seen):
    assert seen("threads") == [0, 0]


if __name__ == "__main__":
    one_of_two(sys.argv[1])
