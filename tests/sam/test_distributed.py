"""Two processes with DistributedDataParallel; run as a script, this file is one of them."""

from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.testing import assert_close

from cogbottle.lab.processes import join_world
from cogbottle.sam import sam_backward, sharpness


def one_process(rank):
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)).double()
    x, y = torch.randn(8, 5).double(), torch.arange(8) % 3
    parallel = nn.parallel.DistributedDataParallel(deepcopy(alone))
    mine, options = slice(4 * rank, 4 * rank + 4), {"rho": 0.5, "m": 2, "gsam_alpha": 0.4}

    def assert_same_gradients():
        assert_close(*([w.grad for w in model.parameters()] for model in (parallel, alone)))
        parallel.zero_grad()
        alone.zero_grad()

    buckets = []
    parallel.register_comm_hook(
        None, lambda _, bucket: buckets.append(1) or allreduce_hook(None, bucket)
    )
    with patch.object(distributed, "all_reduce", wraps=distributed.all_reduce) as reduced:
        sam_backward(parallel, F.cross_entropy, x[mine], y[mine], **options)
    assert (reduced.call_count, buckets) == (1, [])
    sam_backward(alone, F.cross_entropy, x, y, **options)
    assert_same_gradients()

    with parallel.no_sync():
        sam_backward(parallel, F.cross_entropy, x[mine][:2], y[mine][:2], **options)
    sam_backward(parallel, F.cross_entropy, x[mine][2:], y[mine][2:], **options)
    sam_backward(alone, F.cross_entropy, x, y, loss_weight=2.0, **options)
    assert_same_gradients()

    if rank == 0:
        assert_close(*(sharpness(model, F.cross_entropy, [(x, y)]) for model in (parallel, alone)))
    F.cross_entropy(parallel(x[mine]), y[mine]).backward()
    F.cross_entropy(alone(x), y).backward()
    assert_same_gradients()


@pytest.mark.trains
def test_two_processes_equal_one(python):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = python(*torchrun, "--nproc-per-node=2", __file__)
    assert result.returncode == 0, result.stderr[-3000:]


if __name__ == "__main__":
    with join_world(torch.device("cpu")) as world:
        one_process(world.rank)
