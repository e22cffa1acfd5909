"""Real programs on a real GPU: exact counts, every piece of work joined to its launch, and replays that repeat."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from bench import turns

PROGRAMS = Path(__file__).with_name("programs")
STATS = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]


def only(glob):
    return ["--plugin", "nvtx_filter", "--opt", f"range={glob}"]


def calls(report):
    return report.by_name("kernel_stats", "kernels", "calls")


@pytest.fixture
def trace(cuhost):
    """Traces and records a command, and checks what must hold of every run."""

    def checked(*command, plugins=STATS):
        live = cuhost.trace(*plugins, "--record", "run.cuhost", "--", *command)
        run = live["run"]
        assert run["complete"] and run["lost_events"] == 0, run
        assert "unjoined_work" not in run["anomalies"], run
        assert not any(row["untimed"] for row in live.rows("kernel_stats", "kernels"))
        assert cuhost.replay("run.cuhost", *plugins)["plugins"] == live["plugins"]
        return live

    return checked


def test_saxpy(trace, nvcc):
    report = trace(nvcc("examples/cuda/saxpy.cu"))
    assert report.done.stdout == "mean of y: 21\n"
    assert {name.split("(")[0]: count for name, count in calls(report).items()} == {"fill": 1, "saxpy": 10, "sum": 10}
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"setup": 1, "step": 20, "update": 10, "reduce": 10}
    assert (report["run"]["events"]["copy"], report["run"]["events"]["memset"]) == (11, 10)


def test_launch_storm_is_exact(trace, nvcc):
    report = trace(nvcc("examples/workloads/launch_storm.cu"))
    assert calls(report) == {"tick()": 202_500}
    assert report.by_name("nvtx_stats", "ranges", "calls") == {"step": 100_000}


@pytest.mark.timing
def test_a_launch_costs_less_than_under_nsight_systems(cuhost, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.tracers.CUHOST", str(cuhost.path))
    with turns.Table(turns.storm_worker, ["bare", "nsys", "cuhost"], 2, tmp_path) as table:
        launches = table.play("launch_ns", 40)
    launches.print("launch_ns")
    assert launches.added("cuhost", base="nsys").value < 0


@pytest.mark.parametrize(
    ("framework", "expected"),
    [
        ("cupy", {"twice": 100, "sqrt": 7}),
        ("triton", {"increment": 50}),
        ("jax", {"add": 40}),
        ("numba", {"increment": 30}),
    ],
)
def test_frameworks_are_exact(trace, python, framework, expected):
    found = calls(trace(python, PROGRAMS / "frameworks.py", framework))
    assert len(found) == len(expected), found
    assert {part: count for part in expected for name, count in found.items() if part in name} == expected


def test_forked_workers_are_exact(trace, python):
    plugins = ["--plugin", "kernel_stats", "--opt", "group=name,process"]
    rows = trace(python, PROGRAMS / "frameworks.py", "forked", plugins=plugins).rows("kernel_stats", "kernels")
    assert sorted(row["calls"] for row in rows if row["name"] == "twice") == [10, 20, 30]
    assert [row["calls"] for row in rows if row["name"] != "twice"] == [7, 7, 7]


def comparable(calls_by_name):
    """Drops what two demanglers spell differently: return types, where `const` stands, and the types of numbers."""
    spelling = r"\bvoid\b|\bconst\b|\(unsigned \w+\)(?=\d)|(?<=\d)ul?\b| "
    return sorted((re.sub(spelling, "", name), count) for name, count in calls_by_name.items())


def under_torch_profiler(python):
    return json.loads(subprocess.check_output([python, PROGRAMS / "measured_steps.py", "--profile"]))


def test_training_calls_equal_torch_profilers(cuhost, trace, python):
    expected = under_torch_profiler(python)
    report = trace(python, PROGRAMS / "measured_steps.py", plugins=[*only("measured"), *STATS])
    assert comparable(calls(report)) == comparable(expected["calls"])

    backward = cuhost.replay("run.cuhost", *only("measured"), *only("backward"), *STATS)
    assert comparable(calls(backward)) == comparable(expected["backward"])
    from_another_thread = backward.by_name("nvtx_stats", "ranges", "inherited_kernels")["backward"]
    assert from_another_thread > 0.9 * sum(expected["backward"].values())


@pytest.mark.timing
def test_training_gpu_time_is_within_5_percent_of_torch_profilers(trace, python):
    expected = under_torch_profiler(python)["total_ns"]
    report = trace(python, PROGRAMS / "measured_steps.py", plugins=[*only("measured"), *STATS])
    total = sum(report.by_name("kernel_stats", "kernels", "total_ns").values())
    print(f"GPU time: cuhost {total} ns, torch.profiler {expected:.0f} ns")
    assert total == pytest.approx(expected, rel=0.05)


@pytest.mark.timing
def test_30_million_graph_kernels_arrive_in_level_memory(cuhost, nvcc):
    report = cuhost.trace("--plugin", "kernel_stats", "--", nvcc("tests/gpu/programs/soak.cu"), 30_000_000)
    tenths = [json.loads(line) for line in report.done.stdout.splitlines()]
    print(*tenths, sep="\n")
    [row] = report.rows("kernel_stats", "kernels")
    assert (row["calls"], row["untimed"]) == (30_000_000, 0)
    assert report["run"]["complete"] and not report["run"]["anomalies"]
    # A leak of one byte for each kernel would add 21 MB after the third tenth.
    for place in ("gpu", "app", "cuhost"):
        assert tenths[-1][place] - max(tenth[place] for tenth in tenths[:3]) < 16e6, place
