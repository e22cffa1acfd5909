"""The collector inside the app, on the stand-in: it collects all that it can, and never harms the app."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import ROOT
from support.dumps import calls_in_all_windows, trace_events

PROGRAMS = ROOT / "tests/support/programs"
KERNELS = ["--plugin", "kernel_stats"]


def calls(report):
    return report.by_name("kernel_stats", "kernels", "calls")


def statuses(report):
    return [process["status"] for process in report["run"]["processes"]]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("release", "env", "cause"),
    [
        ("13.0", {"STANDIN_DRIVER_VERSION": "12080"}, "too new for a driver that supports CUDA 12.8"),
        ("12.9", {"STANDIN_CAPABILITY": "130"}, "doesn't know this GPU"),
    ],
)
def test_a_cupti_that_does_not_fit_is_explained(cuhost, standin, release, env, cause):
    cupti = standin.cupti_of(release)
    script = "range step { kernel k }; sync; print done; exit 4"
    options = [*KERNELS, "--plugin", "nvtx_stats", "--cupti", cupti]
    report = cuhost.trace(*options, "--", standin.app, script, env=env, status=4)
    (process,) = report["run"]["processes"]
    assert (report.done.stdout, process["status"]) == ("done\n", "not_collected")
    assert all(part in process["reason"] for part in (cause, str(cupti), "pip install"))
    assert report.by_name("nvtx_stats", "ranges", "calls") == {"step": 1}


def test_another_cupti_that_fits_is_used(cuhost, standin):
    folders = f"{standin.cupti_of('13.0').parent}:{standin.cupti_of('12.9').parent}"
    env = {"LD_LIBRARY_PATH": folders, "STANDIN_DRIVER_VERSION": "12080"}
    report = cuhost.trace(*KERNELS, "--", standin.app, "kernel k; sync", env=env)
    assert (calls(report), statuses(report)) == ({"k": 1}, ["complete"])


def test_a_cupti_that_the_app_has_loaded_is_preferred(cuhost, standin):
    script = f"dlopen {standin.cupti_of('13.5')}; kernel k; sync"
    events, _ = trace_events(cuhost, "process kernel", "--", standin.app, script, env=standin.env)
    assert (events["process"][-1]["cupti_version"], len(events["kernel"])) == (130501, 1)


RECYCLING = """\
import ctypes, sys
ctypes.CDLL(sys.argv[1]).standin_run(b"repeat 2000 { kernel a }; sync")
ask = ctypes.CDLL(sys.argv[2]).standin_keeps_freed_blocks
ask.restype = ctypes.c_bool
print(ask())
"""
OWN_MALLOC = "void *__libc_malloc(unsigned long); void *malloc(unsigned long bytes) { return __libc_malloc(bytes); }"


@pytest.mark.parametrize("has_own_malloc", [False, True])
def test_cuptis_small_blocks_are_recycled_only_under_glibcs_malloc(cuhost, standin, tmp_path, has_own_malloc):
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "own.so"]
    subprocess.run(build, input=OWN_MALLOC, text=True, check=True)
    preload = [f"LD_PRELOAD={tmp_path / 'own.so'}"] * has_own_malloc
    app = ["env", *preload, sys.executable, "-c", RECYCLING, standin.library, standin.cupti]
    report = cuhost.trace(*KERNELS, "--cupti", standin.cupti, "--", *app, env=standin.env)
    assert report.done.stdout == f"{not has_own_malloc}\n"
    assert calls(report) == {"a": 2000}


def test_the_library_path_is_left_as_it_is(cuhost):
    done = cuhost.run("--", "sh", "-c", 'echo "$LD_LIBRARY_PATH|$LD_PRELOAD"', env={"LD_LIBRARY_PATH": "/mine"})
    assert done.stdout == "/mine|\n"


def test_an_app_that_subscribes_first_keeps_its_subscription(cuhost, standin):
    report = standin.trace(cuhost, f"subscribe {standin.cupti}; kernel k; sync", *KERNELS)
    (process,) = report["run"]["processes"]
    assert (report.done.stdout, process["status"]) == ("subscribe 0\n", "not_collected")
    assert "another tool" in process["reason"] and "--leave-alone" in process["reason"]


def test_an_app_that_subscribes_later_is_refused_unless_left_alone(cuhost, standin):
    script = f"kernel k; subscribe {standin.cupti}; kernel k; sync"
    traced = standin.trace(cuhost, script, *KERNELS)
    assert (traced.done.stdout, calls(traced)) == ("subscribe 39\n", {"k": 2})
    alone = standin.trace(cuhost, script, *KERNELS, "--leave-alone", "app")
    assert (alone.done.stdout, calls(alone)) == ("subscribe 0\n", {})


@pytest.mark.parametrize(
    ("failure", "threads"), [("", 1), ("cuptiSubscribe=15", 0), ("cuptiActivityRegisterCallbacks=15", 0)]
)
def test_only_a_collected_process_gets_the_collectors_thread(cuhost, standin, failure, threads):
    script = "kernel k; sync; pid; await stop"
    command = [cuhost.path, *KERNELS, *standin.arguments(script)]
    env = cuhost.env | standin.env | {"STANDIN_FAIL": failure}
    with subprocess.Popen(command, cwd=cuhost.folder, env=env, stdout=subprocess.PIPE, text=True) as host:
        try:
            tasks = Path("/proc", host.stdout.readline().split()[1], "task")

            def collector_threads():
                return [name.read_text() for name in tasks.glob("*/comm")].count("cuhost\n")

            # A thread names itself once it runs.
            wait_until(lambda: collector_threads() >= threads)
            assert collector_threads() == threads
        finally:
            (cuhost.folder / "stop").touch()
    assert host.returncode == 0


def test_a_later_profiler_is_named_once(cuhost, standin, tmp_path):
    libraries = [standin.library, standin.cupti, f"-Wl,-rpath,{standin.library.parent}"]
    subprocess.run(["cc", PROGRAMS / "rival.c", *libraries, "-o", tmp_path / "rival"], check=True)
    report = cuhost.trace(*KERNELS, "--", tmp_path / "rival", env=standin.env, status=39)
    assert calls(report) == {"k": 1} and str(report["run"]).count("a CUPTI profiler of its own") == 1


def test_each_kernel_of_forks_and_execs_arrives_once_under_its_process(cuhost, standin):
    script = """
        mark early
        fork { pid; kernel worker; sync; _exit 0 }; wait
        pid; kernel parent; sync
        fork { mark late; _exit 0 }; fork { exit 0 }; fork { exec "pid; kernel spawned; sync" }; wait
        reset; kernel after_reset; sync
        exec "kernel after_exec; sync"
    """
    events, report = trace_events(cuhost, "process kernel mark", *standin.arguments(script), env=standin.env)
    worker, parent, spawned = map(int, report.done.stdout.split()[1::2])
    pids = {row["id"]: row["pid"] for row in events["process"]}
    assert sorted((row["name"], pids[row["process"]]) for row in events["kernel"]) == [
        ("after_exec", parent),
        ("after_reset", parent),
        ("parent", parent),
        ("spawned", spawned),
        ("worker", worker),
    ]
    assert all(row["start"] for row in events["kernel"])
    assert [pids[row["process"]] == parent for row in events["mark"]] == [True, False]
    assert report["run"]["complete"]


@pytest.fixture(scope="module")
def leaver(standin, tmp_path_factory):
    """The same program with lazy binding, with read-only import tables, and at a fixed address."""
    folder = tmp_path_factory.mktemp("leave")
    builds = {"lazy": ["-Wl,-z,lazy"], "now": ["-fno-plt", "-Wl,-z,now,-z,relro"], "fixed": ["-fno-pie", "-no-pie"]}
    for name, flags in builds.items():
        library = [standin.library, f"-Wl,-rpath,{standin.library.parent}"]
        subprocess.run(["cc", *flags, PROGRAMS / "leave.c", *library, "-o", folder / name], check=True)
    return folder


@pytest.mark.parametrize(
    ("build", "way"),
    [
        ("lazy", "_exit"),
        ("now", "_exit"),
        ("fixed", "pointer"),
        ("now", "pointer"),
        ("lazy", "quick_exit"),
        ("lazy", "execlp"),
        ("lazy", "failed_exec"),
        ("lazy", "vfork"),
        ("lazy", "signal_handler"),
        ("lazy", "exit_handler"),
        ("lazy", "closed_descriptors"),
    ],
)
def test_every_way_out_flushes(cuhost, standin, leaver, build, way):
    options = [*KERNELS, "--flush-period", "1m", "--cupti", standin.cupti]
    report = cuhost.trace(*options, "--", leaver / build, way, env=standin.env, status=7)
    assert (calls(report), statuses(report), report.done.stdout) == ({"k": 3}, ["complete"], "")


def test_a_way_out_that_cannot_be_seen_leaves_the_process_partial(cuhost, standin):
    report = standin.trace(cuhost, "kernel k; sync; exit_group 0", *KERNELS, "--flush-period", "1m")
    assert (statuses(report), report["run"]["complete"]) == (["partial"], False)


def test_the_app_outlives_a_killed_cuhost(cuhost, standin, tmp_path):
    script = "until stop { range step { kernel k }; sync; touch running; sleep 2 }; repeat 9 { kernel k }; print done"
    log, recording = tmp_path / "calls.log", tmp_path / "run.cuhost"
    env = cuhost.env | standin.env | {"STANDIN_LOG": str(log)}
    shared_files = set(os.listdir("/dev/shm"))
    command = [cuhost.path, *KERNELS, "--record", recording, *standin.arguments(script)]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as host:
        try:
            wait_until((tmp_path / "running").exists)
            # The file stays empty until the first batch.
            wait_until(lambda: recording.stat().st_size > 1000)
            wait_until(lambda: calls(cuhost.replay(shutil.copy(recording, tmp_path / "so_far"), status=None)))
            host.kill()
            wait_until(lambda: "cuptiActivityDisable" in log.read_text())
        finally:
            (tmp_path / "stop").touch()
        assert host.stdout.read() == "done\n"
    replayed = cuhost.replay(recording, status=None)
    assert calls(replayed)["k"] > 0 and not replayed["run"]["complete"]
    assert not any("cuhost" in name for name in set(os.listdir("/dev/shm")) - shared_files)


def test_each_form_of_launch_is_tied_to_its_call(cuhost, each_standin):
    forms = {"plain": "cuLaunchKernel", "ex": "cuLaunchKernelEx", "cooperative": "cuLaunchCooperativeKernel"}
    forms["per_thread"] = "cuLaunchKernel"
    launches = [f"kernel {form}_{api} form={form} api={api}" for form in forms for api in ("runtime", "driver")]
    script = "; ".join([*launches, "kernel refused error=1", "sync"])
    events, report = trace_events(cuhost, "kernel", *each_standin.arguments(script), env=each_standin.env)
    expected = {f"{form}_{api}": call for form, call in forms.items() for api in ("runtime", "driver")}
    assert {row["name"]: row["launch_call"] for row in events["kernel"]} == expected
    assert not report["run"]["anomalies"]


def test_a_hundred_windows_close_while_eight_threads_launch(cuhost, standin):
    launcher = "thread { until stop { repeat 5 { kernel background }; sleep 1 } }"
    window = "profiler start; kernel inside; profiler stop; kernel outside"
    script = f"init; repeat 8 {{ {launcher} }}; repeat 100 {{ {window} }}; touch stop; join; sync; print done"
    report = standin.trace(cuhost, script, *KERNELS, "--capture-range", "cuda", "--capture-repeat", "100")
    assert report.done.stdout == "done\n"
    total = calls_in_all_windows(cuhost.folder)
    assert (total["inside"], total["outside"]) == (100, 0)


def test_a_graph_captured_outside_a_window_keeps_its_scope(cuhost, standin):
    script = "capture g { range layer { kernel k } }; replay g; sync; range measured { replay g }; replay g; sync"
    report = standin.trace(cuhost, script, *KERNELS, "--plugin", "nvtx_stats", "--capture-range", "nvtx:measured")
    assert calls(report) == {"k": 1}
    assert report.by_name("nvtx_stats", "ranges", "kernels") == {"measured": 1, "layer": 1}


def test_kernels_that_cannot_be_switched_off_are_cut_to_the_window(cuhost, standin):
    script = "kernel before ns=50000000; range measured { kernel inside }; kernel after; sync"
    env = {"STANDIN_CUPTI_VERSION": "130000", "STANDIN_LOG": str(cuhost.folder / "calls.log")}
    report = standin.trace(cuhost, script, *KERNELS, "--capture-range", "nvtx:measured", env=env)
    assert calls(report) == {"inside": 1} and not report["run"]["anomalies"]
    assert "cuptiActivityDisable 10\n" not in (cuhost.folder / "calls.log").read_text()


def test_the_drivers_start_is_seen_although_it_brings_no_data(cuhost, standin):
    events, _ = trace_events(cuhost, "resource_callback", *standin.arguments("kernel k; sync"), env=standin.env)
    assert events["resource_callback"][0]["name"] == "cu_init_finished"


def test_a_kind_that_cupti_refuses_is_reported(cuhost, standin):
    env = standin.env | {"STANDIN_FAIL": "cuptiActivityEnable:49=27"}
    arguments = standin.arguments("malloc a 64; kernel k; sync")
    events, _ = trace_events(cuhost, "coverage allocation host_launch kernel", *arguments, env=env)
    reasons = {row["subject"]: row["reason"] for row in events["coverage"] if row["state"] == "unavailable"}
    assert "(27)" in reasons["allocation"] and "13.1" in reasons["host_launch"]
    assert len(events["kernel"]) == 1


def test_a_fatal_error_in_cupti_ends_collection_but_not_the_app(cuhost, standin):
    report = standin.trace(cuhost, "kernel k; state 1 broken; kernel k; sync; print done", *KERNELS)
    (process,) = report["run"]["processes"]
    assert report.done.stdout == "done\n" and process["status"] != "complete" and "broken" in process["reason"]


def test_listed_settings_are_recorded_as_they_are_when_cuda_starts(cuhost, standin):
    script = f"""
import ctypes, os
run = ctypes.CDLL({str(standin.library)!r}).standin_run
run(b"mark joined")
os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
run(b"kernel k; sync")
"""
    private = {"CUDA_MPS_PIPE_DIRECTORY": "/home/me/mps", "CUDA_TOKEN": "secret"}
    env = standin.env | private | {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
    events, _ = trace_events(cuhost, "setting", "--", sys.executable, "-c", script, env=env)
    assert {row["name"]: row["value"] for row in events["setting"]} == {
        "CUDA_LAUNCH_BLOCKING": "1",
        "CUDA_MPS_PIPE_DIRECTORY": "(set)",
        "PYTORCH_ALLOC_CONF": "expandable_segments:True",
    }
