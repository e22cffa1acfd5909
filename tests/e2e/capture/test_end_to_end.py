"""The real collector, host and plugins, on the stand-in driver and CUPTI."""

import pytest

STATS = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]

# Four steps. As in PyTorch, another thread launches the backward pass while the main one holds the range.
TRAINING = """
range setup { malloc weights 4096; copy h2d 4096 blocking=1; kernel _Z4fillPff ns=500 }
stream side
repeat 4 {
  range step {
    range forward { kernel _Z6matmulIfEvPT_ ns=3000; kernel relu form=ex ns=200; memset 64 }
    range backward { thread { kernel _Z6matmulIfEvPT_ ns=5000 api=driver; kernel relu_grad ns=300 stream=side }; join }
    range reduce domain=comms { kernel all_reduce form=cooperative ns=700; copy d2h 8 }
  }
  sync
}
free weights
print done
"""
MATMUL = "void matmul<float>(float*)"


def test_work_is_counted_timed_and_joined(cuhost, each_standin):
    report = each_standin.trace(cuhost, TRAINING, *STATS)

    run = report["run"]
    assert (report.done.stdout, run["exit_code"], run["complete"], run["lost_events"]) == ("done\n", 0, True, 0)
    assert [process["status"] for process in run["processes"]] == ["complete"]
    assert not run["anomalies"]
    kernels = {
        row["name"]: (row["calls"], row["total_ns"], row["min_ns"], row["max_ns"])
        for row in report.rows("kernel_stats", "kernels")
    }
    assert kernels == {
        MATMUL: (8, 32000, 3000, 5000),
        "all_reduce": (4, 2800, 700, 700),
        "relu_grad": (4, 1200, 300, 300),
        "relu": (4, 800, 200, 200),
        "fill(float*, float)": (1, 500, 500, 500),
    }
    ranges = {
        (row["domain"], row["name"]): (row["calls"], row["kernels"], row["gpu_ns"])
        for row in report.rows("nvtx_stats", "ranges")
    }
    assert ranges == {
        ("", "setup"): (1, 1, 500),
        ("", "step"): (4, 20, 36800),
        ("", "forward"): (4, 8, 12800),
        ("", "backward"): (4, 8, 21200),
        ("comms", "reduce"): (4, 4, 2800),
    }


@pytest.mark.parametrize(
    ("glob", "expected"),
    [("backward", {MATMUL: 4, "relu_grad": 4}), ("*ward", {MATMUL: 8, "relu": 4, "relu_grad": 4}), ("absent", {})],
)
def test_a_filter_affects_only_the_plugins_after_it(cuhost, standin, glob, expected):
    plugins = [
        "--plugin",
        "nvtx_stats",
        "--plugin",
        "nvtx_filter",
        "--opt",
        f"range={glob}",
        "--plugin",
        "kernel_stats",
    ]
    report = standin.trace(cuhost, TRAINING, *plugins)
    assert report.by_name("kernel_stats", "kernels", "calls") == expected
    assert report.by_name("nvtx_stats", "ranges", "kernels")["step"] == 20


def test_a_replay_equals_the_live_run(cuhost, standin):
    # The pause spreads the run over several batches.
    script = f"{TRAINING}; sleep 400; {TRAINING}"
    live = standin.trace(cuhost, script, *STATS, "--record", "run.cuhost")
    replayed = cuhost.replay("run.cuhost", *STATS)

    assert replayed["plugins"] == live["plugins"]
    assert {**replayed["run"], "cost": None} == {**live["run"], "cost": None}
    events = live["run"]["events"]
    assert [events[kind] for kind in ("kernel", "copy", "memset", "range", "allocation")] == [42, 10, 8, 34, 4]
    assert not live["run"]["anomalies"]


def test_a_recording_is_written_before_any_filter(cuhost, standin):
    plugins = ["--plugin", "nvtx_filter", "--opt", "range=setup", "--plugin", "kernel_stats"]
    live = standin.trace(cuhost, TRAINING, *plugins, "--record", "run.cuhost")
    assert sum(live.by_name("kernel_stats", "kernels", "calls").values()) == 1
    assert sum(cuhost.replay("run.cuhost").by_name("kernel_stats", "kernels", "calls").values()) == 21


def test_a_launch_storm_arrives_whole(cuhost, standin):
    script = """
    repeat 20 { repeat 1000 { kernel _Z4tickv ns=10 }; sync }
    capture graph { repeat 500 { kernel _Z4tickv ns=10 } }
    repeat 41 { replay graph }; sync
    repeat 20000 { range step }
    """
    report = standin.trace(cuhost, script, *STATS)
    assert report.by_name("kernel_stats", "kernels", "calls") == {"tick()": 40_500}
    assert report.by_name("kernel_stats", "kernels", "total_ns") == {"tick()": 405_000}
    assert report.by_name("nvtx_stats", "ranges", "calls") == {"step": 20_000}
    assert report["run"]["complete"] and not report["run"]["anomalies"]


def test_the_plain_command_reports_on_stderr_and_keeps_the_status(cuhost, standin):
    command = ["--plugin", "kernel_stats.wasm", "--", standin.app, "kernel _Z4tickv; sync; print out; exit 7"]
    done = cuhost.run(*command, env=standin.env, status=7)
    assert done.stdout == "out\n"
    assert "tick" in done.stderr
