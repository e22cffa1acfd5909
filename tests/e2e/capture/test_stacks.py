"""--stacks on real Python and C programs."""

import ctypes
import itertools
import os
import platform
import signal
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.dumps import trace_events
from support.interpreters import interpreter
from support.live import Live, dump_options, dumped, eventually
from support.receiver import dead_address
from support.running import Running
from support.stacks import await_sample, compile_c, has_frames, rows_so_far

VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]
SAMPLES = dump_options("stack_sample")

THREADS = """\
import ctypes, functools, multiprocessing, os, sys, threading, time
def spin():
    while goes_on: pass
def naps():
    time.sleep(1000)
def récupère(event):
    event.wait()
def compare():
    ctypes.CDLL(None).pause()
def sorts():
    ctypes.CDLL(None).qsort(ctypes.create_string_buffer(2), 2, 1, ctypes.CFUNCTYPE(None)(compare))
def works(end):
    end.recv()
if __name__ == "__main__":
    ends = [multiprocessing.Pipe() for _ in range(2)]
    for method, (end, _) in zip(("fork", "spawn"), ends):
        multiprocessing.get_context(method).Process(target=works, args=[end], daemon=True).start()
    goes_on = True
    for target in (naps, sorts, functools.partial(récupère, threading.Event()), spin, spin):
        # CPython 3.10 can crash if a thread drops the GIL while the interpreter ends.
        threading.Thread(target=target, daemon=target is not spin).start()
    print(os.getpid(), flush=True)
    sys.stdin.readline()
    goes_on = False
"""

GENERATORS = """\
import json
while True:
    "".join(json.JSONEncoder().iterencode([{"step": [step]} for step in range(1000)]))
"""

RUNNING = """\
import ctypes, multiprocessing, os, time
standin = ctypes.CDLL(os.environ["STANDIN_LIBRARY"])
def tokenize():
    sum(range(200_000))
def works(end):
    end.recv()
ends = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=works, args=ends[:1], daemon=True).start()
standin.standin_run(b"kernel first; sync; print ready")
while True:
    tokenize()
    standin.standin_run(b"kernel gemm; sync")
    time.sleep(0.005)
"""

LAUNCHES = """\
import ctypes, os, time
standin = ctypes.CDLL(os.environ["STANDIN_LIBRARY"])
def launch():
    standin.standin_run(b"kernel gemm")
def forward():
    launch()
def backward():
    launch()
for _ in range(1500):
    forward()
    backward()
standin.standin_run(b"sync")
print(flush=True)
input()
"""


@pytest.fixture(params=["as_allowed", "without_perf"])
def wrapper(request, tmp_path):
    """What to run cuhost under. Without perf events, as in a container, it stops threads to sample them."""
    if request.param == "as_allowed":
        return []
    if platform.machine() != "x86_64":
        pytest.skip("threads are stopped only on x86-64")
    return [compile_c(tmp_path, "deny"), "perf"]


@pytest.mark.parametrize("version", VERSIONS)
def test_python_and_native_frames_and_waits_in_threads_and_children(cuhost, tmp_path, version):
    (tmp_path / "app.py").write_text(THREADS)
    with Live(cuhost, *SAMPLES, "--", interpreter(version), "app.py") as live:
        pid = int(live.read())
        await_sample(tmp_path, "sleep", "naps (app.py:5)")
        await_sample(tmp_path, "lock", "récupère (app.py:7)")
        await_sample(tmp_path, "other_wait", "sorts (app.py:11)", "qsort", "compare (app.py:9)", "pause [libc")

        # While the threads start, any of them can hold the GIL. After that, the two spinners wait for each other.
        one = await_sample(tmp_path, None, "spin (app.py:3)")
        await_sample(tmp_path, "gil", "spin (app.py:3)", where=lambda row: row["awaited_thread"] == one["thread"])

        first = await_sample(tmp_path, "pipe", "works (app.py:13)")
        second = await_sample(tmp_path, "pipe", "works (app.py:13)", where=lambda row: row["pid"] != first["pid"])
        assert pid not in (first["pid"], second["pid"])
        live.step()
        assert live.finish()["run"]["processes"] == []


@pytest.mark.parametrize("version", ["3.9", "3.12", "3.14"])
def test_generators_that_yield_while_they_are_read_keep_their_callers(cuhost, tmp_path, version):
    (tmp_path / "app.py").write_text(GENERATORS)

    def since_the_loop_began():
        rows = rows_so_far(tmp_path, "stack_sample")
        return list(itertools.dropwhile(lambda row: "_iterencode_" not in str(row["stack"]), rows))

    with Live(cuhost, *SAMPLES, "--stack-rate", "500", "--", interpreter(version), "app.py"):
        eventually(lambda: len(since_the_loop_began()) >= 300)
        rows = since_the_loop_began()
    assert sum(has_frames(row, "<module> (app.py:3)") for row in rows) > 0.9 * len(rows)


@pytest.mark.parametrize("flags", [["-O0", "-g"], ["-O2", "-fomit-frame-pointer"]], ids=" ".join)
def test_the_states_and_stacks_of_a_c_program(cuhost, tmp_path, wrapper, flags):
    program = compile_c(tmp_path, "states", *flags)
    with Live(cuhost, *SAMPLES, "--", program, wrapper=wrapper) as live:
        sleeper = int(live.read().removeprefix("sleeper "))
        asleep = await_sample(tmp_path, "sleep", "sleeps", "nap", "sleep [libc")
        locked = await_sample(tmp_path, "lock", "locks")
        assert locked["awaited_thread"] == locked["pid"]
        assert await_sample(tmp_path, "lock", "joins")["awaited_thread"] == sleeper == asleep["thread"]
        await_sample(tmp_path, "pipe", "polls_pipe")
        await_sample(tmp_path, "io", "accepts")
        await_sample(tmp_path, "child", "awaits_child")
        await_sample(tmp_path, "run_queue")
        running = await_sample(tmp_path, None, "compete", "spin")
        live.step()
        live.finish()

    own_frames = [frame for frame in asleep["stack"] if "[libc" not in frame]
    if "-g" in flags:
        source = ROOT / "tests/support/programs/states.c"
        assert own_frames == [f"sleeps ({source}:40)", f"nap ({source}:33)"]
        assert running["stack"][-1] == f"spin ({source}:19)"
    else:
        assert own_frames == ["sleeps [states]", "nap [states]"]

    rows = sorted(dumped(tmp_path)["stack_sample"], key=lambda row: (row["thread"], row["start"]))
    for row, following in itertools.pairwise(rows):
        assert row["thread"] != following["thread"] or row["end"] <= following["start"]


def test_a_stripped_program_has_its_name_in_place_of_functions(cuhost, tmp_path):
    with Live(cuhost, *SAMPLES, "--", compile_c(tmp_path, "states", "-O2", "-s")) as live:
        asleep = await_sample(tmp_path, "sleep", "[states]", "sleep [libc")
        assert asleep["stack"].count("[states]") == 1
        live.step()


def running_samples_with_stacks(folder):
    rows = rows_so_far(folder, "stack_sample")
    return sum(row["state"] in ("running", "run_queue") and row["stack"] is not None for row in rows)


def test_a_program_cannot_tell_that_it_is_sampled(cuhost, tmp_path, wrapper):
    program = compile_c(tmp_path, "touchy", "-O1")
    with Live(cuhost, *SAMPLES, "--stack-rate", 1000, "--", program, wrapper=wrapper) as live:
        live.read()
        eventually(lambda: running_samples_with_stacks(tmp_path) >= 300)
        assert live.step() == "0 interruptions, 0 short writes, 0 lost signals"
        live.finish()


def test_a_program_runs_on_when_cuhost_is_killed(cuhost, tmp_path, wrapper):
    program = compile_c(tmp_path, "touchy", "-O1")
    with Live(cuhost, *SAMPLES, "--stack-rate", 1000, "--", program, wrapper=wrapper) as live:
        pid = int(live.read())
        eventually(lambda: running_samples_with_stacks(tmp_path))
        live.process.kill()
        live.process.wait()
        for status in Path(f"/proc/{pid}/task").glob("*/status"):
            assert "\nTracerPid:\t0\n" in status.read_text()
            assert "stop" not in status.read_text().split("State:")[1].splitlines()[0]
        assert live.step().endswith("0 lost signals")


def test_a_debugger_can_attach_and_sampling_goes_on(cuhost, tmp_path, wrapper):
    ptrace_seize = 0x4206
    libc = ctypes.CDLL(None)
    (tmp_path / "app.py").write_text("import os\nprint(os.getpid(), flush=True)\nwhile True: pass")
    with Live(cuhost, *SAMPLES, "--", sys.executable, "app.py", wrapper=wrapper) as live:
        pid = int(live.read())
        await_sample(tmp_path, None, "<module> (app.py:3)")
        eventually(lambda: libc.ptrace(ptrace_seize, pid, None, None) == 0)
        # Delivery trails by up to a second.
        later = max(row["end"] for row in rows_so_far(tmp_path, "stack_sample")) + 1_500_000_000
        await_sample(tmp_path, None, "<module> (app.py:3)", where=lambda row: row["start"] > later)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        assert not any("native frames" in note for note in live.finish(128 + signal.SIGKILL)["run"]["notes"])


def test_without_any_permission_a_note_says_what_to_grant_and_python_frames_remain(cuhost, tmp_path):
    (tmp_path / "app.py").write_text("def spin():\n    while True: pass\nspin()")
    wrapper = [compile_c(tmp_path, "deny"), "perf,ptrace"]
    with Live(cuhost, *dump_options("stack_sample", "notice"), "--", sys.executable, "app.py", wrapper=wrapper):
        assert await_sample(tmp_path, None, "spin (app.py:2)")["stack"][-1] == "spin (app.py:2)"
        (note,) = eventually(lambda: rows_so_far(tmp_path, "notice"))
        assert "sysctl kernel.perf_event_paranoid=2" in note["text"]


def test_samples_come_only_from_windows_and_follow_an_exec(cuhost, tmp_path):
    program = compile_c(tmp_path, "states")
    script = f"echo; read line; exec {program}"
    with Live(cuhost, *SAMPLES, "--record", "run.cuhost", "--paused", "--", "sh", "-c", script) as live:
        live.read()
        live.ctl("start")
        await_sample(tmp_path, "pipe", "read [libc")
        live.step()
        await_sample(tmp_path, "sleep", "nap")
        live.ctl("stop")
        live.step()
        live.finish()
    cuhost.replay("run.cuhost", *dump_options("stack_sample", "window"))
    rows = dumped(tmp_path)
    opened, closed = (window["time"] for window in rows["window"])
    assert all(opened <= row["start"] <= closed for row in rows["stack_sample"])
    assert any(has_frames(row, "nap") for row in rows["stack_sample"])


@pytest.mark.parametrize("flags", [["--no-stacks"], ["--leave-alone", "sleep"]], ids=" ".join)
def test_nothing_is_sampled_where_the_user_says_so(cuhost, flags):
    rows, _ = trace_events(cuhost, "stack_sample app_exit", *flags, "--", "sleep", "0.2")
    assert (len(rows["app_exit"]), rows["stack_sample"]) == (1, [])


def test_a_plugin_turns_sampling_on_for_a_while(cuhost, standin, pushy):
    script = """kernel a; sleep 500; mark "probe stacks 3000"; mark "write asked"; await cuhost-output/asked
                sleep 5000; mark "write later"; sleep 300; sync"""
    with dead_address() as url:
        flags = ["--plugin", pushy, "--allow-control", "--allow-post", url, "--opt", "probe=stacks"]
        standin.trace(cuhost, script, *flags, "--record", "run.cuhost")
        refused = standin.trace(cuhost, script.replace("5000", "0"), *flags, "--no-stacks")
    assert refused.rows("pushy", "control_requests")[0]["result"] == "refused: --no-stacks was given"

    cuhost.replay("run.cuhost", *dump_options("stack_sample", "mark"))
    rows = dumped(cuhost.folder)
    asked, _, later = sorted(mark["time"] for mark in rows["mark"])
    assert rows["stack_sample"]
    assert all(asked < row["start"] and row["end"] < later for row in rows["stack_sample"])


def test_a_running_process_and_its_children_are_sampled(cuhost, standin, tmp_path, wrapper):
    (tmp_path / "app.py").write_text(RUNNING)
    env = standin.env | {"STANDIN_LIBRARY": str(standin.library), "TMPDIR": str(tmp_path)}
    with Running(sys.executable, "app.py", env=env, cwd=tmp_path) as app:
        with Live(cuhost, "--pid", app.pid, *SAMPLES, wrapper=wrapper) as live:
            serving = await_sample(tmp_path, None, "tokenize (app.py:4)", where=lambda row: row["process"])
            worker = await_sample(tmp_path, "pipe", "works (app.py:6)", where=lambda row: row["process"])
            live.process.send_signal(signal.SIGINT)
            assert live.finish()["run"]["complete"]
        app.await_release()
    assert serving["pid"] == app.pid != worker["pid"]
    assert serving["process"] == worker["process"]


def launch_stacks(cuhost, standin, python, *flags):
    (cuhost.folder / "app.py").write_text(LAUNCHES)
    env = standin.env | {"STANDIN_LIBRARY": str(standin.library)}
    options = [*dump_options("launch_stack", "kernel"), *flags, "--cupti", standin.cupti]
    with Live(cuhost, *options, "--", python, "app.py", env=env) as live:
        live.read()
        eventually(lambda: rows_so_far(cuhost.folder, "launch_stack"))
        live.step()
        live.finish()
    rows = dumped(cuhost.folder)
    kernels = sorted(rows["kernel"], key=lambda kernel: kernel["launch_time"])
    stacks = {row["launch"]: row for row in rows["launch_stack"]}
    return [stacks.get(kernel["launch"]) for kernel in kernels]


@pytest.mark.parametrize("version", ["3.9", "3.11", "3.14"])
def test_every_launch_can_carry_its_whole_stack(cuhost, standin, version):
    stacks = launch_stacks(cuhost, standin, interpreter(version), "--launch-stacks")
    assert len(stacks) == 3000
    callers = [("<module> (app.py:10)", "forward (app.py:6)"), ("<module> (app.py:11)", "backward (app.py:8)")]
    for row, caller in zip(stacks, itertools.cycle(callers)):
        assert has_frames(row, *caller, "launch (app.py:4)", "standin_run [libscript.so]")
        assert not any("libcuhost" in frame for frame in row["stack"])


def test_by_default_only_some_launches_do(cuhost, standin):
    stacks = launch_stacks(cuhost, standin, sys.executable)
    assert stacks[0] is not None
    assert 50 < sum(row is not None for row in stacks[2000:]) < 200


def test_samples_that_no_flag_asked_for_thin_out_once_there_are_many_launches(cuhost, standin):
    """A busy machine can only make a period longer, so the shortest one shows the rate."""
    script = "repeat 50000 { kernel tick ns=1 }; sync; sleep 1500; mark thinned; sleep 1000"
    options = ["--plugin", "kernel_stats", *standin.arguments(script)]
    rows, _ = trace_events(cuhost, "stack_sample mark", *options, env=standin.env)
    later = [row for row in rows["stack_sample"] if row["start"] > rows["mark"][0]["time"] and row["samples"] > 4]
    assert min((row["end"] - row["start"]) / row["samples"] for row in later) > 20_000_000
