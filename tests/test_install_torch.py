"""The choice of PyTorch's build, with stand-ins for nvidia-smi and pip."""

import subprocess
import sys

import pytest

from tools import install_torch


@pytest.mark.parametrize(
    "listed, words, installs",
    [
        ("7.0\n7.0\n", [], True),
        ("8.0\n6.1\n", [], True),
        ("7.5\n12.0\n", [], False),
        ("NVIDIA-SMI has failed. Driver 1.0\n", [], False),
        (None, [], False),
        (None, ["cu126"], True),
    ],
)
def test_only_an_older_gpu_gets_another_build(monkeypatch, root, listed, words, installs):
    installed = []

    def run(command, **options):
        if command[0] != "nvidia-smi":
            installed.extend(word for word in command if "==" in word)
        elif listed is None:
            raise FileNotFoundError
        return subprocess.CompletedProcess(command, 0, listed)

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(sys, "argv", ["install_torch.py", *words])
    assert install_torch.main() == 0
    pins = (root / "constraints.txt").read_text().splitlines()
    assert installed == [f"{pin}+cu126" for pin in pins if installs and pin.startswith("torch")]
