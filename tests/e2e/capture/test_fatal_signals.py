"""A process that a signal ends keeps its work, and the app can't tell that the collector has a handler."""

import os
import signal
import subprocess
import sys

import pytest

from support.binary import Cuhost
from support.live import Live, calls, statuses
from support.standin_fixture import Standin

# Only a final flush can then deliver the work.
NO_TIMER = ["--flush-period", "1m"]


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_work_is_kept_and_the_signal_still_ends_the_process(cuhost: Cuhost, standin: Standin, name: str) -> None:
    script = f"repeat 30 {{ kernel k }}; sync; raise {name}; print survived"
    report = standin.trace(cuhost, script, *NO_TIMER, status=128 + signal.Signals[f"SIG{name}"])
    assert (calls(report), statuses(report), report.done.stdout) == ({"k": 30}, ["complete"], "")


def test_a_hung_gpu_does_not_keep_the_process_alive(cuhost: Cuhost, standin: Standin) -> None:
    script = "kernel good; sync; kernel stuck fate=hang; thread { sleep 50; raise TERM }; sync; print survived"
    report = standin.trace(cuhost, script, *NO_TIMER, status=143)
    assert report.by_name("kernel_stats", "kernels", "untimed") == {"good": 0, "stuck": 1}
    assert report.done.stdout == ""


PRELUDE = """
import ctypes, multiprocessing, os, signal, subprocess, sys
from signal import SIG_DFL, SIG_IGN, SIGTERM
libc = ctypes.CDLL(None)
def work(_=None):
    ctypes.CDLL(sys.argv[1]).standin_run(b"kernel k; sync")
def terminate():
    os.kill(os.getpid(), SIGTERM)
def handler(*_):
    print("handled")
"""

# Each does its work once, and must print and end the same way with and without cuhost.
CASES = {
    "handler_before": "signal.signal(SIGTERM, handler); work(); terminate(); print('alive')",
    "handler_after": "work(); print(signal.signal(SIGTERM, handler)); terminate(); print('alive')",
    "ignored_before": "signal.signal(SIGTERM, SIG_IGN); work(); terminate(); print('alive')",
    "ignored_after": "work(); signal.signal(SIGTERM, SIG_IGN); terminate(); print('alive')",
    "getsignal": "work(); print(signal.getsignal(SIGTERM)); terminate()",
    "restored": "old = signal.signal(SIGTERM, handler); work(); signal.signal(SIGTERM, old); terminate()",
    "raised_again": """
signal.signal(SIGTERM, lambda *_: (handler(), signal.signal(SIGTERM, SIG_DFL), terminate()))
work(); terminate(); print('alive')""",
    "waited_for": """
signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])
work(); terminate(); print(signal.sigwait([SIGTERM]))""",
    # These functions are looked up after CUDA has started, as by a library that is loaded then.
    "read_later": """
work()
action = (ctypes.c_size_t * 19)()
print(libc.sigaction(SIGTERM, None, action), action[0], libc.signal(SIGTERM, 1), libc.signal(SIGTERM, 0))
terminate()""",
    "keyboard_interrupt": "work(); signal.raise_signal(signal.SIGINT)",
    "fork": """
work()
if (child := os.fork()) == 0:
    terminate()
print(os.waitpid(child, 0)[1])""",
    "spawn": "work(); print(subprocess.run(['sh', '-c', 'kill $$']).returncode); terminate()",
    "terminated_worker": """
done = multiprocessing.Event()
worker = multiprocessing.get_context("fork").Process(target=lambda: (work(), done.set(), signal.pause()))
worker.start(); done.wait(); worker.terminate(); worker.join()
print(worker.exitcode)""",
    "pool": """
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(work, [0]))""",
}


@pytest.mark.parametrize("case", CASES)
def test_the_app_behaves_as_without_cuhost(cuhost: Cuhost, standin: Standin, case: str) -> None:
    command = [sys.executable, "-u", "-c", PRELUDE + CASES[case], str(standin.library)]
    bare = subprocess.run(command, capture_output=True, text=True, check=False)
    status = 128 - bare.returncode if bare.returncode < 0 else bare.returncode
    report = cuhost.trace(*NO_TIMER, "--", *command, env=standin.env, status=status)
    assert (report.done.stdout, report.done.stderr) == (bare.stdout, bare.stderr)
    assert (calls(report), statuses(report)) == ({"k": 1}, ["complete"])


def test_an_exit_that_is_looked_up_after_cuda_has_started_flushes(cuhost: Cuhost, standin: Standin) -> None:
    command = [sys.executable, "-c", PRELUDE + "work(); libc._exit(7)", standin.library]
    report = cuhost.trace(*NO_TIMER, "--", *command, env=standin.env, status=7)
    assert (calls(report), statuses(report)) == ({"k": 1}, ["complete"])


@pytest.mark.parametrize(
    "script", ["thread { sleep 100; raise TERM }; _exit 0", "thread { raise TERM }; sleep 100; _exit 0"]
)
def test_an_exit_during_a_slow_flush_loses_neither_the_work_nor_the_signal(
    cuhost: Cuhost, standin: Standin, script: str
) -> None:
    """The worker of a Pool is told to exit and sent the signal at about the same time."""
    env = {"STANDIN_FORCED_FLUSH_MS": "500"}
    report = standin.trace(cuhost, f"kernel k; sync; {script}", *NO_TIMER, env=env, status=143)
    assert (calls(report), statuses(report)) == ({"k": 1}, ["complete"])


@pytest.mark.parametrize("state", ["until never { }", "sleep 600000"])
def test_a_flush_that_hangs_does_not_keep_the_process_alive(cuhost: Cuhost, standin: Standin, state: str) -> None:
    env = standin.env | {"STANDIN_FORCED_FLUSH_MS": "600000"}
    with Live(cuhost, *NO_TIMER, *standin.arguments(f"kernel k; sync; pid; {state}"), env=env) as live:
        os.kill(int(live.read().removeprefix("pid ")), signal.SIGTERM)
        assert statuses(live.finish(143)) == ["partial"]
