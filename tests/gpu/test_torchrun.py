"""Two ranks that share one GPU, with cuhost around torchrun and under it."""

import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "ranks.py"
WORK_BY_RANK = ["--step", "work", "--plugin", "kernel_stats", "--opt", "group=rank"]


@pytest.fixture
def torchrun(python):
    return [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def check(report):
    assert {row["rank"]: row["calls"] for row in report.rows("kernel_stats", "kernels")} == {0: 10, 1: 20}
    assert report["run"]["complete"], report["run"]


def test_around_torchrun(cuhost, torchrun):
    check(cuhost.trace(*WORK_BY_RANK, "--record", "job.cuhost", "--", *torchrun, PROGRAM))
    check(cuhost.replay("job.cuhost", *WORK_BY_RANK))


def test_under_torchrun(cuhost, torchrun, python):
    command = [*torchrun, "--no-python", cuhost.path, "--record", "rank-{rank}.cuhost", "--", python, PROGRAM]
    subprocess.run(command, cwd=cuhost.folder, env=cuhost.env, check=True, timeout=180)
    check(cuhost.replay("rank-0.cuhost", "rank-1.cuhost", *WORK_BY_RANK))
