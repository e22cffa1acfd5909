"""The collector beside the real driver and CUPTI: launch forms, forks, windows and other profilers."""

import subprocess
import time
from pathlib import Path

import pytest

from support.dumps import calls_in_all_windows, trace_events
from support.live import Live, eventually, statuses
from support.live import calls as calls_by_kernel

STATS = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]
FORMS = {
    "runtime": "cuLaunchKernel",
    "driver": "cuLaunchKernel",
    "extended": "cuLaunchKernelEx",
    "cooperative": "cuLaunchCooperativeKernel",
    "per_thread": "cuLaunchKernel",
}
UNHARMED = "cudaSuccess\n"


@pytest.fixture
def lifecycle(nvcc):
    return nvcc("tests/gpu/programs/lifecycle.cu", "-lcuda")


def calls(report):
    return report.by_name("kernel_stats", "kernels", "calls")


def test_each_form_of_launch_is_tied_to_its_call(cuhost, lifecycle):
    events, report = trace_events(cuhost, "kernel", "--", lifecycle, "forms")
    assert {row["name"]: row["launch_call"] for row in events["kernel"]} == FORMS
    assert report.done.stdout == UNHARMED and not report["run"]["anomalies"]


def test_forks_reset_and_exec_give_each_kernel_once(cuhost, lifecycle):
    events, report = trace_events(cuhost, "process kernel", "--", lifecycle, "processes")
    pids = {row["id"]: row["pid"] for row in events["process"]}
    owners = {row["name"]: pids[row["process"]] for row in events["kernel"] if row["start"]}
    assert sorted(row["name"] for row in events["kernel"]) == sorted(["worker", "parent", "after_reset", *FORMS])
    assert owners["worker"] != owners["parent"] == owners["after_reset"] == owners["runtime"]
    assert report.done.stdout == UNHARMED and report["run"]["complete"]


def test_a_hundred_windows_close_while_eight_threads_launch(cuhost, lifecycle):
    report = cuhost.trace(*STATS, "--capture-range", "cuda", "--capture-repeat", "100", "--", lifecycle, "windows")
    assert report.done.stdout == UNHARMED
    total = calls_in_all_windows(cuhost.folder)
    assert (total["inside"], total["outside"]) == (100, 0)


def test_graphs_captured_outside_a_window_keep_their_scopes(cuhost, lifecycle):
    report = cuhost.trace(*STATS, "--capture-range", "nvtx:measured", "--", lifecycle, "graphs")
    assert report.done.stdout == UNHARMED
    assert calls(report) == {"captured": 5, "nested": 5}
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"measured": 10, "top": 5, "child": 5}


def test_late_attach_finds_the_graphs_and_the_device_that_exist(cuhost, lifecycle):
    options = ["--late-attach", "--capture-range", "nvtx:measured"]
    events, report = trace_events(cuhost, "device kernel", *options, "--", lifecycle, "graphs")
    assert report.done.stdout == UNHARMED and report["run"]["complete"] and not report["run"]["anomalies"]
    assert sorted(row["name"] for row in events["kernel"] if row["start"]) == ["captured"] * 5 + ["nested"] * 5
    assert {row["device"] for row in events["kernel"]} <= {row["id"] for row in events["device"]}


@pytest.mark.parametrize("attempt", range(4))
def test_late_attach_while_eight_threads_launch(cuhost, lifecycle, attempt):
    with Live(cuhost, "--paused", "--late-attach", *STATS, "--", lifecycle, "crowd") as live:
        eventually((cuhost.folder / "running").exists)
        live.ctl("start")
        eventually(lambda: calls_by_kernel(live.ask("report")))
        (cuhost.folder / "stop").touch()
        report = live.finish()
        assert live.read() == UNHARMED.strip()
    assert list(calls_by_kernel(report)) == ["background"]
    assert (report["run"]["losses"], statuses(report)) == ([], ["complete"])
    # What was launched as CUPTI attached has no launch, and other tests share the GPU.
    assert {spot["code"] for spot in report["run"]["blind_spots"]} <= {"unjoined_work", "shared_gpu"}


def test_flushes_do_not_spoil_a_capture(cuhost, lifecycle):
    report = cuhost.trace(*STATS, "--", lifecycle, "graphs")
    assert (report.done.stdout, calls(report)) == (UNHARMED, {"captured": 7, "nested": 7})


def test_graphs_instantiated_outside_a_window_are_traced_whole(cuhost, lifecycle):
    options = ["--graphs", "graph", "--capture-range", "nvtx:measured"]
    events, _ = trace_events(cuhost, "graph_trace kernel", *options, "--", lifecycle, "graphs")
    assert (len(events["graph_trace"]), len(events["kernel"])) == (5, 0)


def test_the_app_outlives_a_killed_cuhost(cuhost, lifecycle, tmp_path):
    command = [cuhost.path, "--record", "run.cuhost", "--", lifecycle, "serve"]
    with subprocess.Popen(command, cwd=tmp_path, env=cuhost.env, stdout=subprocess.PIPE, text=True) as host:
        while not (tmp_path / "running").exists() and host.poll() is None:
            time.sleep(0.05)
        time.sleep(2)
        host.kill()
        time.sleep(1)
        (tmp_path / "stop").touch()
        assert host.stdout.read() == UNHARMED
    assert calls(cuhost.replay("run.cuhost", status=None))["background"] > 0


def test_a_program_built_with_address_sanitizer_is_traced(cuhost, nvcc):
    program = nvcc("tests/gpu/programs/lifecycle.cu", "-lcuda", "-Xcompiler", "-fsanitize=address")
    env = {"ASAN_OPTIONS": "protect_shadow_gap=0:detect_leaks=0"}
    report = cuhost.trace(*STATS, "--", program, "processes", env=env)
    assert report.done.stdout == UNHARMED and calls(report)["worker"] == 1 and report["run"]["complete"]


LATE_TORCH = """
import ctypes
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
import torch
data = torch.ones(8, device="cuda")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
    data += 1
print(int(data.sum()))
"""


def test_torch_loads_after_cuda_has_started_and_runs_its_own_profiler(cuhost, python):
    report = cuhost.trace(*STATS, "--", python, "-c", LATE_TORCH)
    assert report.done.stdout == "16\n" and report["run"]["complete"]
    assert sum(calls(report).values()) == 3


def test_torch_profiler_is_named_as_a_rival(cuhost, python):
    report = cuhost.trace(*STATS, "--", python, "-c", "import torch" + LATE_TORCH)
    assert report.done.stdout == "16\n" and sum(calls(report).values()) == 3
    assert str(report["run"]).count("a CUPTI profiler of its own") == 1


def test_nccl_payloads_are_named_fields(cuhost, python):
    program = Path(__file__).with_name("programs") / "collectives.py"
    events, _ = trace_events(cuhost, "range range_field", "--", python, program)
    assert sum(row["name"] == "ncclAllReduce" and row["domain"] == "NCCL" for row in events["range"]) == 10
    sizes = {row["integer"] for row in events["range_field"] if row["name"] == "Message size [bytes]"}
    assert 4 << 20 in sizes
    assert any(row["name"] == "NCCL communicator ID" for row in events["range_field"])
    assert any(row["name"] == "Reduction operation" and row["text"] == "Sum" for row in events["range_field"])
