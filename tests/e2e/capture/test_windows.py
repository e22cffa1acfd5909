"""Capture windows, `cuhost ctl` and `cuhost listen`."""

import json
import os
import shlex
import signal
import subprocess

import pytest

from support.live import Live, calls, eventually, statuses


def window_reports(folder):
    paths = [folder / "report.json", *sorted(folder.glob("report.window*.json"))]
    return [json.loads(path.read_text()) for path in paths]


def stop_after_the_window(live):
    eventually(lambda: live.output.exists() and live.output.stat().st_size)
    (live.cuhost.folder / "stop").touch()
    return live.finish()


def test_ctl_gives_each_window_its_report_while_the_app_runs(cuhost, standin):
    serve = "readline; repeat 3 { kernel plain%i }; replay g; sync; print served"
    script = f"capture g {{ range captured {{ kernel node }} }}; print ready; repeat 6 {{ {serve} }}; readline"
    plugins = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]
    with Live(cuhost, "--paused", *plugins, *standin.arguments(script), env=standin.env) as live:
        assert live.read() == "ready"
        assert "no window is open" in live.ctl("stop", status=125).stderr
        for window, requests in [(1, 1), (2, 2), (3, 0)]:
            assert live.step() == "served"
            assert live.ctl("start").stdout == f"window {window} is open\n"
            assert [live.step() for _ in range(requests)] == ["served"] * requests
            expected = dict.fromkeys(["plain0", "plain1", "plain2", "node"], requests) if requests else {}
            assert live.ask("report")["run"]["events"].get("kernel", 0) == 4 * requests
            # A plugin that is behind answers with what it has so far.
            eventually(lambda expected=expected: calls(live.ask("report")) == expected)
            report = live.ask("stop")
            assert (calls(report), report["run"]["window"], report["run"]["anomalies"]) == (expected, window, {})
            ranges = report["plugins"][1]["tables"][0]["rows"]
            assert [(row["name"], row["kernels"]) for row in ranges] == [("captured", requests)][:requests]
        live.step()
        live.finish()


def test_late_attach_leaves_cupti_alone_until_the_first_window(cuhost, standin):
    log = cuhost.folder / "cupti.log"
    script = "capture g { kernel node }; print ready; repeat 4 { readline; kernel plain; replay g; sync; print served }"
    flags = ["--paused", "--late-attach", "--opt", "group=name,device"]
    arguments = ["--plugin", "kernel_stats", *flags, *standin.arguments(f"{script}; readline")]
    with Live(cuhost, *arguments, env=standin.env | {"STANDIN_LOG": str(log)}) as live:
        assert live.read() == "ready"
        for window in (1, 2):
            assert live.step() == "served"
            assert log.exists() == (window == 2)
            live.ctl("start")
            assert live.step() == "served"
            report = live.ask("stop")
            assert (calls(report), report["run"]["anomalies"]) == ({"plain": 1, "node": 1}, {})
            assert "have no capture ranges" in report["run"]["notes"][0]
            assert all(row["uuid"] for row in report["plugins"][0]["tables"][0]["rows"])
        live.step()
        live.finish()
    assert statuses(json.loads((cuhost.folder / "live.window2.json").read_text())) == ["complete"]


def test_a_range_attaches_late_before_its_first_launch(cuhost, standin):
    script = "kernel outside; range step { repeat 3 { kernel inside } }; kernel outside; sync"
    report = standin.trace(cuhost, script, "--late-attach", "--capture-range", "nvtx:step")
    assert calls(report) == {"inside": 3} and report["run"]["complete"]
    report = standin.trace(cuhost, script, "--late-attach", "--paused")
    assert report["run"]["complete"] and "`cuhost ctl start` was never run" in report["run"]["notes"][0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "needs --paused"), (["--capture-range", "cuda"], "range cuda"), (["--paused", "--graphs", "graph"], "graph")],
)
def test_late_attach_refuses_what_needs_cupti_from_the_start(cuhost, flags, cause):
    assert cause in cuhost.run("--late-attach", *flags, "--", "true", status=125).stderr


def test_ctl_names_what_is_wrong(cuhost):
    with Live(cuhost, "--", "sh", "-c", "echo ready; read _") as live:
        assert live.read() == "ready"
        assert "already open" in live.ctl("start", status=125).stderr
        assert "not a running cuhost" in cuhost.run("ctl", "start", "--pid", os.getpid(), status=125).stderr


@pytest.mark.parametrize(
    ("trigger", "start", "stop"), [("cuda", "profiler start", "profiler stop"), ("nvtx:step*", "push step%i", "pop")]
)
def test_a_capture_range_repeats_up_to_its_limit(cuhost, standin, trigger, start, stop):
    script = f"init; repeat 4 {{ kernel outside; {start}; repeat 3 {{ kernel inside }}; {stop}; kernel outside; sync }}"
    standin.trace(cuhost, script, "--capture-range", trigger, "--capture-repeat", "2")
    assert [calls(report) for report in window_reports(cuhost.folder)] == [{"inside": 3}] * 2


def test_one_process_opens_the_window_for_all(cuhost, standin):
    worker = "kernel before; sync; touch ready; until stop { kernel during; sync; sleep 2 }; kernel after; sync"
    script = f"fork {{ {worker} }}; await ready; profiler start; print open; readline; profiler stop; wait"
    with Live(cuhost, "--capture-range", "cuda", *standin.arguments(script), env=standin.env) as live:
        assert live.read() == "open"
        eventually(lambda: calls(live.ask("report")))
        print(file=live.process.stdin, flush=True)
        assert list(calls(stop_after_the_window(live))) == ["during"]


def test_delay_and_duration_bound_the_window(cuhost, standin):
    script = "kernel early; sync; until stop { kernel steady; sync; sleep 2 }; kernel late; sync"
    with Live(cuhost, "--delay", "2s", "--duration", "1s", *standin.arguments(script), env=standin.env) as live:
        assert list(calls(stop_after_the_window(live))) == ["steady"]


def test_a_window_that_never_opens_is_explained(cuhost, standin):
    report = standin.trace(cuhost, "kernel work; sync", "--capture-range", "nvtx:absent")
    assert calls(report) == {} and "no process reached the --capture-range" in report["run"]["notes"][0]


def test_listen_traces_processes_that_are_not_its_children(cuhost, standin):
    with Live(cuhost, command=["listen"]) as live:
        exports = "\n".join(live.read() for _ in range(3))
        for rank in (0, 1):
            app = shlex.join([str(standin.app), f"repeat 5 {{ kernel rank{rank} }}; sync"])
            subprocess.run(["sh", "-c", f"{exports}\nRANK={rank} {app}"], env=standin.env, check=True)
        os.kill(live.pid, signal.SIGTERM)
        report = live.finish()
    assert (calls(report), statuses(report)) == ({"rank0": 5, "rank1": 5}, ["complete"] * 2)
    assert [process["rank"] for process in report["run"]["processes"]] == [0, 1]
