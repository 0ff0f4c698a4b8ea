"""Install the build of PyTorch that an older GPU needs, at the version in constraints.txt.

The default build for Linux is for CUDA 13, which begins at compute capability 7.5. A V100 has 7.0.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"


def needed_build() -> str | None:
    """The build for this machine's GPUs, or None if the default will do."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True).stdout
    except OSError:
        return None
    capabilities = map(float, re.findall(r"(?m)^\d+\.\d+$", listed))
    return "cu126" if any(capability < 7.5 for capability in capabilities) else None


def install(build: str) -> int:
    """Install through uv, which knows where each build is published. Returns the exit status."""
    pins = re.findall(r"(?m)^torch(?:vision)?==\S+", CONSTRAINTS.read_text("utf-8"))
    # Without the suffix, another build of the same version would be kept.
    wanted = [f"--torch-backend={build}", *(f"{pin}+{build}" for pin in pins)]
    for words in (["pip", "install", "uv"], ["uv", "pip", "install", *wanted]):
        if status := subprocess.run([sys.executable, "-m", *words]).returncode:
            return status
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", help="such as cu126; by default, what the GPUs need")
    build = parser.parse_args().build or needed_build()
    return install(build) if build else 0


if __name__ == "__main__":
    sys.exit(main())
