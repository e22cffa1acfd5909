"""nccl_stats on a real NCCL, with one rank."""

from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
MIB = 1 << 20


def calls_and_bytes(report):
    assert report.plugin("nccl_stats")["findings"] == []
    rows = report.rows("nccl_stats", "collectives")
    assert {row["ranks"] for row in rows} == {1}
    return {row["name"]: (row["calls"], row["bytes"]) for row in rows}


def test_every_call_is_counted(cuhost, python):
    found = calls_and_bytes(cuhost.trace("--plugin", "nccl_stats", "--", python, PROGRAMS / "collectives.py"))
    assert found["AllReduce"] == (10, 40 * MIB)
    assert found["Broadcast"] == found["AllGather"] == (5, 20 * MIB)


@pytest.mark.parametrize("flags", [["--capture-range", "cuda"], ["--step", "step", "--skip", "6"]])
def test_a_graph_that_was_captured_earlier(cuhost, python, flags):
    program = PROGRAMS / "captured_collectives.py"
    found = calls_and_bytes(cuhost.trace(*flags, "--plugin", "nccl_stats", "--", python, program))
    assert found["AllGather"] == (4, 16 * MIB)
    assert len(found) == 2
