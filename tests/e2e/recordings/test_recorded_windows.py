"""Replays, merges and exports of files that have capture windows."""

from itertools import permutations

import duckdb
import pytest

from support import ROOT
from support.binary import Cuhost
from support.live import calls
from support.standin_fixture import Standin

WINDOWS = ROOT / "tests/data/windows"
# Rank 0 launches 10 kernels and closes its window. Rank 1 launches 30, and most of them after that.
RANK_ORDERS = list(permutations(["rank0.scenario", "rank1.scenario"]))


@pytest.mark.parametrize("names", RANK_ORDERS, ids="-".join)
@pytest.mark.parametrize("choice", [[], ["--window", "1"]], ids=["all", "first"])
def test_one_files_window_does_not_close_anothers(cuhost: Cuhost, names: tuple[str, ...], choice: list[str]) -> None:
    files = [WINDOWS / name for name in names]
    report = cuhost.replay(*files, *choice, "--opt", "group=rank")
    assert {row["rank"]: row["calls"] for row in report.rows("kernel_stats", "kernels")} == {0: 10, 1: 30}
    assert report["run"]["complete"]


@pytest.mark.parametrize("names", RANK_ORDERS, ids="-".join)
def test_an_export_has_the_kernels_of_every_files_window(cuhost: Cuhost, names: tuple[str, ...]) -> None:
    cuhost.run("export", *(WINDOWS / name for name in names), "--output", "job")
    kernels = duckdb.read_parquet(str(cuhost.folder / "job/kernel/*/*.parquet"), hive_partitioning=True)
    assert dict(kernels.aggregate("rank, count(*)").fetchall()) == {0: 10, 1: 30}


@pytest.mark.parametrize(
    ("choice", "kernels", "lost"),
    [(["--window", "1"], {"a": 1}, 0), (["--window", "2"], {"b": 1}, 12), ([], {"a": 1, "b": 1}, 12)],
)
def test_a_window_reports_only_its_own_losses(
    cuhost: Cuhost, choice: list[str], kernels: dict[str, int], lost: int
) -> None:
    report = cuhost.replay(WINDOWS / "late_loss.scenario", *choice)
    assert calls(report) == kernels
    assert report["run"]["lost_events"] == lost
    assert report["run"]["complete"] == (lost == 0)


def test_a_recorded_window_replays_to_its_live_report(cuhost: Cuhost, standin: Standin) -> None:
    script = "init; repeat 3 { profiler start; kernel inside%i; sync; profiler stop; kernel outside }; sync"
    first = standin.trace(cuhost, script, "--capture-range", "cuda", "--record", "run.cuhost")
    assert cuhost.replay("run.cuhost", "--window", 1)["plugins"] == first["plugins"]
    assert calls(cuhost.replay("run.cuhost", "--window", 3)) == {"inside2": 1}
    assert calls(cuhost.replay("run.cuhost")) == {"inside0": 1, "inside1": 1, "inside2": 1}
