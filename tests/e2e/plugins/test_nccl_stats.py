"""nccl_stats on a real one-rank recording, and on typed runs of many ranks."""

import pytest

MS = 1_000_000
MIB = 1 << 20
COMMUNICATOR = '"NCCL communicator ID"=0xc0'


def rank(number, late_ms, *, style="group", steps=range(5), host=None, skew_ms=0, size=4):
    """A rank whose all-reduces end 10 ms into each step. It joins them `late_ms` in, and computes for the first 3."""
    lines = [f"process rank={number} host={host or f'node{number}'} skew={skew_ms}ms"]
    lines += ["  range ncclCommInitRank domain=NCCL", f'    field {COMMUNICATOR} "No. of ranks"={size}']
    for step in steps:
        start = 100 * (step + 1)
        call = ["  range ncclAllReduce domain=NCCL 1us", f'    field {COMMUNICATOR} "Message size [bytes]"=1MiB']
        kernel = f"    kernel ncclDevKernel_AllReduce start={start + late_ms}ms {10 - late_ms}ms stream=20"
        lines += [f"  kernel gemm at={start - 1}ms start={start}ms 3ms"]
        if style == "group":
            lines += [
                "  range ncclGroupStart domain=NCCL 1us",
                *call,
                *call,
                "  range ncclGroupEnd domain=NCCL",
                kernel,
            ]
        else:
            lines += [*call, kernel]
    return "\n".join(lines) + "\n"


def play(cuhost, *ranks):
    (cuhost.folder / "run.scenario").write_text("".join(ranks))
    report = cuhost.replay("run.scenario", "--plugin", "nccl_stats")
    (collective,) = report.rows("nccl_stats", "collectives")
    return report, collective, {finding["code"]: finding for finding in report.plugin("nccl_stats")["findings"]}


@pytest.mark.parametrize(("style", "calls"), [("group", 2), ("plain", 1)])
def test_the_straggler_is_named_although_its_kernels_look_fastest(cuhost, style, calls):
    late, skew = [0, 1, 8, 0], [0, 750, 3, 2000]
    report, total, findings = play(cuhost, *(rank(n, late[n], style=style, skew_ms=skew[n]) for n in range(4)))
    assert (total["name"], total["ranks"], total["last"]) == ("AllReduce", 4, "rank 2")
    assert (total["calls"], total["bytes"]) == (20 * calls, 20 * calls * MIB)
    assert (total["transfer_ns"], total["wait_ns"]) == (5 * 4 * 2 * MS, 5 * (8 + 7 + 8) * MS)
    assert total["bytes_per_second"] == pytest.approx(calls * MIB / 0.002)
    assert report.by_name("nccl_stats", "ranks", "arrived_last") == {"rank 0": 0, "rank 1": 0, "rank 2": 5, "rank 3": 0}
    exposed = {"rank 0": 35 * MS, "rank 1": 35 * MS, "rank 2": 10 * MS, "rank 3": 35 * MS}
    assert report.by_name("nccl_stats", "ranks", "exposed_ns") == exposed
    assert list(findings) == ["straggler"]
    assert "rank 2" in findings["straggler"]["text"]


def test_skewed_clocks_alone_make_no_straggler(cuhost):
    _, total, findings = play(cuhost, *(rank(n, 2, skew_ms=n * 40) for n in range(4)))
    assert (total["wait_ns"], total["last"], findings) == (0, None, {})


def test_a_rank_that_missed_the_first_collectives_falls_into_step(cuhost):
    ranks = rank(0, 0, host="a", size=2), rank(1, 6, host="a", size=2, steps=range(2, 5))
    _, total, findings = play(cuhost, *ranks)
    assert (total["wait_ns"], total["last"]) == (3 * 6 * MS, "rank 1")
    assert "unmatched" in findings


def test_ranks_that_were_not_traced_are_mentioned(cuhost):
    assert list(play(cuhost, rank(0, 0))[2]) == ["missing_ranks"]


def test_a_real_one_rank_run(cuhost, root):
    """tests/gpu/programs/collectives.py makes five rounds, of 4 MiB each, with two all-reduces in a round."""
    report = cuhost.replay(root / "tests/data/nccl.cuhost", "--plugin", "nccl_stats")
    rows = {row["name"]: row for row in report.rows("nccl_stats", "collectives")}
    sizes = [(rows[name]["calls"], rows[name]["bytes"]) for name in ("AllReduce", "Broadcast", "AllGather")]
    assert sizes == [(10, 40 * MIB), (5, 20 * MIB), (5, 20 * MIB)]
    assert {(row["ranks"], row["communicator"]) for row in rows.values()} == {(1, rows["AllReduce"]["communicator"])}
    assert rows["AllReduce"]["transfer_ns"] == rows["AllReduce"]["gpu_ns"] > 0
    assert report.plugin("nccl_stats")["findings"] == []
