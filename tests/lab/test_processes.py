import pytest
import torch

from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.distributed import choose_device


@pytest.fixture
def machine(monkeypatch):
    def equip(gpus=0, mps=False, capability=(8, 0), built="sm_75 sm_80 sm_90 sm_120"):
        monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Tesla")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return equip


@pytest.mark.parametrize(
    "gpus, mps, chosen", [(2, True, "cuda:0"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_prefers_cuda_then_mps(machine, gpus, mps, chosen):
    machine(gpus, mps)
    assert choose_device() == torch.device(chosen)


def test_each_process_takes_its_own_gpu(machine, monkeypatch):
    machine(gpus=2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device() == torch.device("cuda:1")


@pytest.mark.parametrize(
    "name, message",
    [("cuda:1", "sees 1 CUDA"), ("mps", "not available"), ("cdua", "did you mean 'cuda'")],
)
def test_a_missing_device_is_refused(machine, name, message):
    machine(gpus=1)
    with pytest.raises(UsageError, match=message):
        choose_device(name)


@pytest.mark.parametrize(
    "capability, built",
    [((8, 9), "sm_86"), ((7, 0), "sm_70"), ((12, 0), "compute_90"), ((9, 0), "sm_90a gfx90a")]
    + [((12, 1), "sm_120"), ((9, 4), "gfx942")],
)
def test_a_gpu_with_kernels_is_taken(machine, capability, built):
    machine(1, capability=capability, built=built)
    assert choose_device() == torch.device("cuda:0")


@pytest.mark.parametrize(
    "capability, advice", [((7, 0), "CUDA 12.6"), ((6, 1), "CUDA 12.6"), ((10, 0), "a later CUDA")]
)
def test_a_gpu_without_kernels_is_refused(machine, capability, advice):
    machine(1, capability=capability)
    with pytest.raises(UsageError, match=f"no kernels for the Tesla .*{advice}"):
        choose_device()
    assert choose_device("cpu") == torch.device("cpu")
