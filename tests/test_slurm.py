"""The manual's Slurm script, with stand-ins for Slurm that make two nodes of this machine."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cogbottle.lab.records.checkpoints import load_checkpoint
from cogbottle.lab.records.results import read_record

STAND_INS = {
    "scontrol": "echo 127.0.0.1; echo 127.0.0.1",
    "srun": """
        while [ "$1" != bash ]; do shift; done
        SLURM_PROCID=0 SLURM_LOCALID=0 "$@" & first=$!
        SLURM_PROCID=1 SLURM_LOCALID=0 "$@" & echo $first $! > tasks
        wait $!; status=$?
        wait $first && exit $status
    """,
}


@pytest.mark.slow
def test_the_script_saves_on_its_signal_and_the_next_job_carries_on(root, tiny, tmp_path):
    (script,) = re.findall(r"```bash\n(.*?)```", (root / "docs/scaling.md").read_text(), re.DOTALL)
    for name, body in {**STAND_INS, "train.sbatch": script}.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"JOB_NODELIST": "a,b", "NTASKS": 2, "CPUS_PER_TASK": 1}
    env = os.environ | {f"SLURM_{name}": str(value) for name, value in job.items()}
    env["PATH"] = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), env["PATH"]])
    env["PORT"] = str(port)
    command = ["train.sbatch", "sam-digits", "--arms=obf", "--out=run", *tiny["sam-digits"]]
    command += ["steps=300", "checkpoint_seconds=9999"]
    log = tmp_path / "run/obf-seed0/log.jsonl"
    with subprocess.Popen(command, cwd=tmp_path, env=env) as first_job:
        while first_job.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.01)
        for task in (tmp_path / "tasks").read_text().split():
            os.kill(int(task), signal.SIGTERM)
    assert first_job.returncode == 128 + signal.SIGTERM
    assert 0 < load_checkpoint(log.with_name("checkpoint.safetensors"))["progress"]["step"] < 300
    subprocess.run(command, cwd=tmp_path, env=env, check=True, timeout=300)
    record = read_record(tmp_path / "run/results.json")
    assert (record["provenance"]["processes"], len(record["runs"])) == (2, 1)
