"""Work is tied to its process, launch and ranges, on one time axis, in bounded memory."""

import os
import shlex
import signal
import sys

from support.live import Live, calls, dump_options, dumped, eventually, statuses


def events(cuhost, standin, script, *kinds, options=(), **keywords):
    report = standin.trace(cuhost, script, *options, *dump_options(*kinds), **keywords)
    return dumped(cuhost.folder), report["run"]


def test_ranks_with_the_same_ids_stay_apart_and_share_a_recording_path(cuhost, standin):
    rank = shlex.join(
        [str(cuhost.path), "--record", "run.cuhost", "--cupti", str(standin.cupti), "--", str(standin.app)]
    )
    work = "repeat $((r + 1)) { range rank$r { kernel work } }; sync; touch $r; await 0; await 1; await 2; await 3"
    cuhost.run("--", "sh", "-c", f'for r in 0 1 2 3; do RANK=$r {rank} "{work}" & done; wait', env=standin.env)
    recordings = list(cuhost.folder.glob("run*.cuhost"))
    report = cuhost.replay(*recordings, "--plugin", "nvtx_stats")
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {f"rank{r}": r + 1 for r in range(4)}
    assert (len(recordings), sorted(process["rank"] for process in report["run"]["processes"])) == (4, [0, 1, 2, 3])


def test_processes_of_one_run_have_their_own_streams_and_share_a_device(cuhost, standin):
    forks = "; ".join(f"fork {{ repeat {count} {{ kernel of{count} }}; sync }}" for count in (1, 2, 3, 4))
    rows, run = events(cuhost, standin, f"{forks}; repeat 4 {{ wait }}", "kernel", "device")
    kernels = rows["kernel"]
    distinct = {
        key: len({row[key] for row in kernels}) for key in ("launch", "process", "stream", "stream_id", "device")
    }
    assert distinct == {"launch": 10, "process": 4, "stream": 4, "stream_id": 1, "device": 1}
    assert {row["id"] for row in rows["device"]} == {kernels[0]["device"]} and run["complete"]


def test_graph_work_is_tied_to_its_replay(cuhost, each_standin):
    script = "capture g { kernel a; kernel b; copy d2d 64; kernel c }; repeat 10 { replay g }; sync"
    rows, run = events(cuhost, each_standin, script, "kernel", "copy", "launch")
    replays = [row["id"] for row in rows["launch"] if row["call"] == "cuGraphLaunch"]
    assert sorted(row["launch"] for row in rows["kernel"]) == sorted(replays * 3)
    assert sorted(row["launch"] for row in rows["copy"]) == sorted(replays)
    assert (len(replays), run["anomalies"]) == (10, {})


def test_graph_work_carries_the_range_of_its_capture(cuhost, standin):
    script = (
        "capture g { range attention { kernel a; kernel b }; kernel c }; range step { repeat 5 { replay g } }; sync"
    )
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats")
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"attention": 10, "step": 15}


def test_whole_graphs_are_traced_on_request(cuhost, standin):
    script = "capture g { kernel a; kernel b }; repeat 4 { replay g }; kernel plain; sync"
    rows, run = events(cuhost, standin, script, "kernel", "graph_trace", options=["--graphs", "graph"])
    assert [row["launch_call"] for row in rows["graph_trace"]] == ["cuGraphLaunch"] * 4
    assert ([row["name"] for row in rows["kernel"]], run["anomalies"]) == (["plain"], {})


def test_bad_times_are_counted_but_not_averaged(cuhost, standin):
    script = "; ".join(f"kernel k ns=700 fate={fate}" for fate in ("timed", "zero", "half", "reversed")) + "; sync"
    report = standin.trace(cuhost, script, "--plugin", "kernel_stats", *dump_options("kernel"))
    (row,) = report.rows("kernel_stats", "kernels")
    assert (row["calls"], row["untimed"], row["total_ns"], row["mean_ns"]) == (4, 3, 700, 700)
    assert [(row["start"], row["end"]) for row in dumped(cuhost.folder)["kernel"][1:]] == [(None, None)] * 3


def test_clock_steps_and_wrapping_ids_leave_one_axis_and_right_joins(cuhost, standin):
    burst = "repeat 10 { kernel k%i ns=500 }; sync"
    script = (
        f"init; correlation 4294967290; {burst}; step_clock 3600000; {burst}; sleep 250; step_clock -7200000; {burst}"
    )
    rows, run = events(cuhost, standin, script, "kernel", "launch")
    launches = {row["id"]: row for row in rows["launch"]}
    assert (len(rows["kernel"]), run["anomalies"]) == (30, {})
    for kernel in rows["kernel"]:
        assert kernel["name"] == launches.pop(kernel["launch"])["name"]
        assert kernel["end"] - kernel["start"] == 500
        assert kernel["launch_time"] - 50_000_000 < kernel["start"] < run["duration_ns"]


def test_another_threads_work_is_credited_to_the_range(cuhost, standin):
    script = "range backward { thread { kernel a }; join }; start request; thread { kernel b; end request }; join; kernel c; sync"
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats", *dump_options("range", "scope", "kernel"))
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"backward": 1, "request": 1}
    rows = dumped(cuhost.folder)
    assert {(row["name"], row["inherited"]) for row in rows["scope"]} == {("backward", True), ("request", True)}
    (request,) = [row for row in rows["range"] if row["name"] == "request"]
    assert request["end_thread"] not in (None, request["thread"]) and not request["unfinished"]


def test_what_cupti_lacks_is_null_with_a_reason(cuhost, standin):
    kinds = ["kernel", "host_launch", "coverage", "allocation"]
    env = {"STANDIN_FAIL": "cuptiActivityEnable:49=27"}
    rows, _ = events(cuhost, standin, "kernel k; sync", *kinds, env=env, status=None)
    reasons = {row["subject"]: row["reason"] for row in rows["coverage"] if row["reason"]}
    assert "13.1" in reasons["host_launch"] and "--queued-times" in reasons["kernel.queued"] and reasons["allocation"]
    columns = [subject.removeprefix("kernel.") for subject in reasons if subject.startswith("kernel.")]
    assert "priority" in columns and {rows["kernel"][0][column] for column in columns} == {None}


def test_kinds_that_cupti_never_emits_are_filled(cuhost, standin):
    script = "module; repeat 3 { kernel _Z4tickv }; kernel other; sync"
    kinds = ["code_module", "kernel_function", "device_attribute"]
    rows, _ = events(cuhost, standin, script, *kinds)
    assert [row["name"] for row in rows["kernel_function"]] == ["tick()", "other"]
    assert rows["code_module"][0]["loaded"] and rows["code_module"][0]["cubin_bytes"] > 0
    assert {row["name"]: row["value"] for row in rows["device_attribute"]}["compute_capability_major"] == 9


def test_a_stall_hands_over_the_unfinished_kernel(cuhost, standin):
    script = "kernel fine; sync; kernel stuck fate=hang; print launched; readline; release; sync"
    options = ["--stall-timeout", "300ms", "--plugin", "kernel_stats", *dump_options("kernel", "stall")]
    with Live(cuhost, *options, *standin.arguments(script), env=standin.env) as live:
        assert live.read() == "launched"
        eventually(lambda: "stuck" in calls(live.ask("report")))
        live.step()
        live.finish()
    rows = dumped(cuhost.folder)
    assert {row["name"]: row["end"] is None for row in rows["kernel"]} == {"fine": False, "stuck": True}
    assert len(rows["stall"]) == 1


def test_a_burst_never_waits_and_every_loss_is_counted(cuhost, standin):
    script = "init; print ready; readline; repeat 60000 { kernel work ns=1 }; sync; print done; readline"
    with Live(
        cuhost, "--queue-size", "1MiB", "--buffer-size", "64KiB", *standin.arguments(script), env=standin.env
    ) as live:
        assert live.read() == "ready"
        os.kill(live.pid, signal.SIGSTOP)
        assert live.step() == "done"
        os.kill(live.pid, signal.SIGCONT)
        live.step()
        report = live.finish()
    run = report["run"]
    assert run["lost_events"] > 0 and not run["complete"]
    assert (
        sum(calls(report).values()) + sum(loss["count"] for loss in run["losses"] if loss["kind"] == "kernel") == 60000
    )


def test_what_never_ends_is_evicted_and_counted(cuhost, standin):
    """`make capture-soak` shows that memory levels off at larger counts."""
    script = "repeat 280000 { kernel never fate=vanished ns=1 }; repeat 1000 { push leak%i }; kernel last; sync"
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats")
    anomalies = report["run"]["anomalies"]
    assert anomalies["evicted_launches"] > 0 and anomalies["evicted_ranges"] > 0
    assert anomalies["evicted_launches"] + anomalies["launches_without_work"] == 280000
    assert report["run"]["events"]["range"] == 1000
    assert report.by_name("nvtx_stats", "ranges", "kernels")["leak999"] == 1


SCRIBBLE = """
import ctypes, os, random, sys
ctypes.CDLL(sys.argv[1]).standin_run(b"repeat 1000 { range r { kernel spoilt } }; sync")
start = next(int(line.split("-")[0], 16) for line in open("/proc/self/maps") if "memfd:cuhost" in line)
ctypes.memmove(start, random.Random(1).randbytes(1 << 20), 1 << 20)
os.kill(os.getpid(), 9)
"""


def test_a_process_that_scribbles_spoils_only_its_own_data(cuhost, standin):
    good = shlex.join([str(standin.app), "repeat 500 { kernel good }; await go; repeat 500 { kernel good }; sync"])
    bad = shlex.join([sys.executable, "-c", SCRIBBLE, str(standin.library)])
    report = cuhost.trace("--", "sh", "-c", f"{good} & {bad}; touch go; wait", env=standin.env)
    assert (calls(report)["good"], statuses(report)) == (1000, ["complete", "partial"])


def test_a_backlog_in_many_processes_keeps_every_join(cuhost, standin):
    burst = "repeat 50 {{ range of{0} {{ repeat 100 {{ kernel k{0} ns=1 }} }} }}; sync; sleep 150"
    worker = "fork {{ init; print ready; await go; " + burst + "; print done; await end }}"
    script = "; ".join(worker.format(index) for index in range(5)) + "; repeat 5 { wait }"
    plugins = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]
    with Live(cuhost, *plugins, *standin.arguments(script), env=standin.env) as live:
        assert [live.read() for _ in range(5)] == ["ready"] * 5
        os.kill(live.pid, signal.SIGSTOP)
        (cuhost.folder / "go").touch()
        assert [live.read() for _ in range(5)] == ["done"] * 5
        os.kill(live.pid, signal.SIGCONT)
        (cuhost.folder / "end").touch()
        report = live.finish()
    assert (calls(report), report["run"]["anomalies"]) == ({f"k{index}": 5000 for index in range(5)}, {})
    ranges = {row["name"]: (row["calls"], row["kernels"]) for row in report["plugins"][1]["tables"][0]["rows"]}
    assert ranges == {f"of{index}": (50, 5000) for index in range(5)}
