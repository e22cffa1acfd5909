"""Joins, windows, crashes and a server, on a real GPU."""

import json
import os
import signal
import urllib.request

import pytest

from support.live import Live, calls, dump_options, dumped, end_at_random, statuses

BOTH = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]


@pytest.fixture(scope="session")
def cases(nvcc):
    return nvcc("tests/gpu/programs/capture_cases.cu")


def test_graph_work_is_tied_to_its_replay_and_its_capture(cuhost, cases):
    report = cuhost.trace(*BOTH, *dump_options("kernel", "copy", "launch"), "--", cases, "graph")
    rows = dumped(cuhost.folder)
    replays = [row["id"] for row in rows["launch"] if row["call"] == "cuGraphLaunch"]
    assert (len(replays), report["run"]["anomalies"]) == (10, {})
    assert sorted(row["launch"] for row in rows["kernel"]) == sorted(replays * 3)
    assert sorted(row["launch"] for row in rows["copy"]) == sorted(replays)
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"captured": 20, "instantiate": 0}


def test_another_threads_work_is_credited_and_starts_after_its_launch(cuhost, cases):
    report = cuhost.trace(*BOTH, *dump_options("kernel", "device"), "--", cases, "threads")
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"held": 5, "request": 3}
    rows = dumped(cuhost.folder)
    for kernel in rows["kernel"]:
        # CUPTI places the GPU's times on the host's clock only to within some microseconds.
        assert kernel["launch_time"] - 100_000 < kernel["start"] <= kernel["end"] < report["run"]["duration_ns"]
        assert kernel["device"] == rows["device"][0]["id"] >= 1 << 33


@pytest.mark.parametrize("trigger", ["cuda", "nvtx:step"])
def test_each_capture_range_holds_exactly_its_work(cuhost, cases, trigger):
    cuhost.trace("--capture-range", trigger, "--capture-repeat", "3", "--", cases, "windows")
    reports = [json.loads(path.read_text()) for path in cuhost.folder.glob("report*.json")]
    assert [calls(report) for report in reports] == [{"inside()": 100, "spin(long long)": 1}] * 3
    assert {row["untimed"] for report in reports for row in report["plugins"][0]["tables"][0]["rows"]} == {0}


def test_a_kill_keeps_earlier_work_and_counts_the_rest(cuhost, cases):
    report = cuhost.trace("--", cases, "crash", status=137)
    missing = report["run"]["anomalies"].get("launches_without_work", 0)
    assert (calls(report)["inside()"], calls(report).get("outside()", 0) + missing) == (1000, 10)
    assert statuses(report) == ["partial"]


@pytest.mark.timing
@pytest.mark.parametrize("size", ["1MiB", "8MiB"])
def test_a_kill_keeps_the_work_of_a_gpu_that_was_never_idle(cuhost, cases, size):
    report = cuhost.trace("--buffer-size", size, "--", cases, "never_idle", status=137)
    assert calls(report).get("spin(long long)", 0) >= int(report.done.stdout) > 0


def test_a_stall_hands_over_the_running_kernel(cuhost, cases):
    cuhost.trace("--stall-timeout", "500ms", *dump_options("kernel", "stall"), "--", cases, "stall")
    rows = dumped(cuhost.folder)
    assert ([(row["name"], row["end"]) for row in rows["kernel"]], len(rows["stall"])) == (
        [("spin(long long)", None)],
        1,
    )


def test_with_a_tiny_queue_delivered_and_lost_add_up(cuhost, cases):
    report = cuhost.trace("--queue-size", "1MiB", "--buffer-size", "8MiB", "--", cases, "burst", 300_000)
    lost = sum(loss["count"] for loss in report["run"]["losses"] if loss["kind"] == "kernel")
    assert sum(calls(report).values()) + lost == 300_000


def test_runs_ended_by_random_signals_have_right_counts(cuhost, cases):
    seeds = range(int(os.environ.get("CUHOST_RANDOM_ENDINGS", "20")))
    assert any(end_at_random(cuhost, ["--", cases, "rounds"], {}, seeds, workers=12))


def test_a_server_reports_on_three_windows_and_keeps_serving(cuhost, python, root):
    with Live(cuhost, "--paused", *BOTH, "--", python, root / "examples/server/server.py", "--port", "0") as live:
        address = live.read()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def request():
            assert "last_token" in json.load(direct.open(f"{address}/generate?tokens=10"))

        per_request = set()
        for requests in (1, 3, 5):
            request()
            live.ctl("start")
            for _ in range(requests):
                request()
            report = live.ask("stop")
            ranges = {row["name"]: row for row in report["plugins"][1]["tables"][0]["rows"]}
            assert (ranges["request"]["calls"], ranges["decode"]["calls"]) == (requests, 10 * requests)
            assert ranges["request"]["kernels"] == sum(calls(report).values())
            # The graph was captured before any window, and its kernels still carry their layers.
            assert ranges["layer0"]["kernels"] >= 2 * 11 * requests
            assert (report["run"]["complete"], report["run"]["anomalies"]) == (True, {})
            per_request.add(ranges["request"]["kernels"] / requests)
        assert len(per_request) == 1
        request()
        os.kill(live.pid, signal.SIGTERM)
        live.finish(143)
