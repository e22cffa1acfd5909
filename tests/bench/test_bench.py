"""The benchmark's statistics, and its taking of turns."""

import random
import sys
from pathlib import Path

import pytest

from bench import baseline, targets, turns, watch, windows
from bench.figures import Estimate, Samples

WORKER = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    connection.sendall(b"%d\\n" % os.getpid())
    for line in connection.makefile():
        connection.sendall(b"%d\\n" % (len(sys.argv[2]) * int(line)))
"""


def drifting(seed, process_spread):
    """A peer adds 4 and ours adds 1, on a machine whose speed changes by far more between rounds."""
    chance = random.Random(seed)

    def play_set():
        own = {name: added + chance.gauss(0, process_spread) for name, added in [("bare", 0), ("peer", 4), ("ours", 1)]}
        levels = [chance.choice([10, 25]) for _ in range(15)]
        return [{name: level + added + chance.gauss(0, 0.3) for name, added in own.items()} for level in levels]

    return Samples([play_set() for _ in range(6)])


@pytest.mark.parametrize("process_spread", [0, 0.4])
def test_intervals_hold_the_truth_through_drift(process_spread):
    runs = [drifting(seed, process_spread) for seed in range(20)]
    added = [run.added("ours") for run in runs]
    assert sum(each.low <= 1 <= each.high for each in added) >= 17
    assert all(each.high - each.low < 0.5 + 5 * process_spread for each in added)
    assert sum(each.low <= 0.25 <= each.high for each in (run.added_ratio("ours", "peer") for run in runs)) >= 17


@pytest.mark.parametrize(("limit", "verdict"), [(3, "met"), (2, "the interval holds the limit"), (0.5, "missed")])
def test_a_verdict_needs_the_whole_interval(limit, verdict):
    assert targets.verdict(Estimate(1.5, 1, 3), limit) == verdict


def test_each_round_has_a_turn_of_each_tracer(cuhost, monkeypatch, tmp_path_factory):
    monkeypatch.setattr("bench.tracers.CUHOST", str(cuhost.path))
    folder = tmp_path_factory.mktemp("b")
    with turns.Table(lambda: [sys.executable, "-c", WORKER], ["bare", "cuhost"], 2, folder) as table:
        samples = table.play("10", 6)
    assert samples.sets == [[{"bare": 40, "cuhost": 60}] * 3] * 2
    assert samples.slowdown("cuhost") == Estimate(0.5, 0.5, 0.5)


def test_watched_players_have_their_window_and_go_on_after_being_stopped(cuhost, monkeypatch, tmp_path_factory):
    monkeypatch.setattr("bench.tracers.CUHOST", str(cuhost.path))
    monkeypatch.setenv("CUHOST_CACHE", cuhost.env["CUHOST_CACHE"])
    monkeypatch.setattr("bench.turns.CUHOST", str(cuhost.path))
    monkeypatch.setattr("bench.watch.STEP", "10")
    monkeypatch.setattr("bench.watch.TURN_SECONDS", 0.01)
    with turns.Table(lambda: [sys.executable, "-c", WORKER], watch.TRACERS, 1, tmp_path_factory.mktemp("b")) as table:
        watch.open_and_close_windows(table, ["10"])
        samples = watch.cost_of_looking(table, 2)
    assert samples.sets == [[{"bare": 120, "cuhost-watch": 120}] * 2]
    assert len(list(table.folder.glob("*-output/windows/latest/report.json"))) == 2


def test_a_baseline_comparison_alternates_and_sees_a_slowdown_through_drift() -> None:
    builds = [baseline.Build(name, Path(name), Path(name)) for name in ("baseline", "current")]
    order = []

    def run(build: baseline.Build) -> baseline.Figures:
        machine_slowness = 1 + len(order) // 2
        order.append(build.name)
        return {"time": machine_slowness * (1.25 if build.name == "current" else 1)}

    rounds = baseline.play(baseline.Case("case", run, 1), builds, seconds=0)
    assert order == ["baseline", "current", "current", "baseline", "baseline", "current"]
    assert baseline.compare(rounds["time"]) == Estimate(1.25, 1.25, 1.25)


@pytest.mark.parametrize(
    ("seconds", "peak_bytes", "found"),
    [(11, 105, []), (100, 100, ["time is not linear"]), (10, 200, ["memory is not flat"])],
)
def test_growth_with_windows_is_named(seconds: float, peak_bytes: int, found: list[str]) -> None:
    assert windows.problems(windows.Cost(10, 1, 100), windows.Cost(100, seconds, peak_bytes)) == found
