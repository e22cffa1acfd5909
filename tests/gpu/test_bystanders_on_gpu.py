"""Processes that a signal ends, that the collector is not in, or that belong to somebody else."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from support.dumps import dump_options, read_dump, trace_events
from support.live import Live, calls, statuses


@pytest.fixture
def busy(nvcc):
    return nvcc("tests/gpu/programs/busy.cu")


def texts(events, code):
    return [row["text"] for row in events["blind_spot"] if row["code"] == code]


def test_every_worker_is_counted_or_stated(cuhost, python, root, busy):
    command = [python, root / "tests/gpu/programs/workers.py", busy, "brief"]
    events, report = trace_events(cuhost, "kernel blind_spot", "--flush-period", "1m", "--", *command)
    assert Counter(row["name"] for row in events["kernel"]) == {f"worker_{n}": n for n in (5, 10, 20, 30)}
    assert set(statuses(report)) == {"complete"}
    [text] = texts(events, "untraced_process")
    assert text.startswith(f"busy (pid {report.done.stdout.strip()}) started CUDA")


def test_children_that_do_not_start_cuda_are_no_blind_spot(cuhost):
    load = "import ctypes, time; driver = ctypes.CDLL('libcuda.so.1')"
    script = f"""
        env -i $(which nvidia-smi) &
        env -u CUDA_INJECTION64_PATH {sys.executable} -c "{load}; time.sleep(1)" &
        CUDA_VISIBLE_DEVICES= {sys.executable} -c "{load}; driver.cuInit(0); time.sleep(1)" &
        wait"""
    events, _ = trace_events(cuhost, "kernel blind_spot", "--", "sh", "-c", script)
    assert events["blind_spot"] == []


@pytest.mark.parametrize("state", ["idle", "hung", "launching"])
def test_sigterm_ends_a_process_in_any_state(cuhost, busy, state):
    with Live(cuhost, "--flush-period", "1m", "--", busy, state) as live:
        pid = int(live.read())
        time.sleep(0.2)
        os.kill(pid, signal.SIGTERM)
        report = live.finish(143)
    assert statuses(report) == ["complete"]
    assert calls(report)["spin"] >= {"idle": 1, "hung": 2, "launching": 100}[state]


def test_settings_are_recorded(cuhost, busy):
    events, _ = trace_events(cuhost, "setting", "--", busy, "brief", env={"CUDA_LAUNCH_BLOCKING": "1"})
    assert ("CUDA_LAUNCH_BLOCKING", "1") in [(row["name"], row["value"]) for row in events["setting"]]


@pytest.mark.timing
@pytest.mark.parametrize("neighbour", ["brief", "idle", "computing"])
def test_a_neighbour_is_a_blind_spot_only_if_it_computes(cuhost, busy, neighbour):
    # The run's own two processes are no neighbours of each other.
    two = ["sh", "-c", '"$0" computing & "$0" computing; wait', busy]
    with (
        subprocess.Popen([busy, neighbour], cwd=cuhost.folder, stdout=subprocess.DEVNULL),
        Live(cuhost, *dump_options(cuhost.folder, "kernel", "blind_spot"), "--", *two) as live,
    ):
        live.read(), live.read()
        time.sleep(2.5)
        (cuhost.folder / "stop").touch()
        report = live.finish()
    shared = [text for text in texts(read_dump(cuhost.folder), "shared_gpu") if "outside this run computed" in text]
    assert len(shared) == (neighbour == "computing")
    if neighbour != "computing":
        assert any("had a context" in note for note in report["run"]["notes"]) == (neighbour == "idle")
