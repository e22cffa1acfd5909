"""`--watch` with the real NVML, CUPTI and PyTorch."""

import csv
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from support import ROOT
from support.binary import Cuhost
from support.live import Live, calls, eventually
from support.watching import latest_window, rows, status_when, steps

STEPS = 60


@pytest.mark.parametrize(("mode", "found_by"), [("train", "optimizer step"), ("replay", "graph replay")])
def test_pytorch_has_steps_throughout_and_kernels_in_its_windows(
    cuhost: Cuhost, python: str, mode: str, found_by: str
) -> None:
    windows = []
    command = ["--", python, ROOT / "tests/gpu/programs/watched.py", mode]
    with Live(cuhost, "--watch", "--duration", "1h", *command) as live:
        assert live.read().isdigit()
        for _ in range(2):
            live.ctl("start")
            live.step()
            windows.append(live.ask("stop"))
            live.step()
        live.process.stdin.close()
        signs = live.finish()

    print(steps(signs), rows(signs, "functions"), signs["run"], *(window["run"] for window in windows), sep="\n")
    # The first few steps go to the model's calls, which come before the optimizer's.
    assert 5 * STEPS - 3 <= steps(signs)[found_by] < 5 * STEPS
    for window in windows:
        assert window["run"]["lost_events"] == 0
        assert sum(calls(window).values()) >= 3 * STEPS
        assert rows(window, "steps", "step_stats")[0]["steps"] == pytest.approx(STEPS, abs=2)
    assert sum(calls(windows[0]).values()) == sum(calls(windows[1]).values())
    if mode == "train":
        for window in windows:
            operators = rows(window, "operators", "operator_stats")
            places = {(row["module"], row["phase"]) for row in operators}
            assert {("up", "forward"), ("down", "forward"), ("up", "backward"), ("down", "backward")} <= places


def test_a_busy_program_has_readings_and_no_cupti_until_its_windows(cuhost: Cuhost, nvcc: Callable[..., Path]) -> None:
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total,clocks.max.sm", "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(query, text=True).splitlines()
    limits = {uuid: rest for uuid, *rest in csv.reader(lines, skipinitialspace=True)}
    command = ["--", nvcc("tests/gpu/programs/endless.cu"), 2, 1, 0]
    with Live(cuhost, "--watch", "--duration", "200ms", *command) as live:
        live.read()
        status_when(live, steps)
        # NVML is read once a second, and it takes two readings to give a busy time.
        time.sleep(3)
        signs = live.ask("status")
        print(signs["run"]["notes"], rows(signs, "gpus"), rows(signs, "errors"), sep="\n")
        [process] = signs["run"]["processes"]
        assert "libcupti" not in Path(f"/proc/{process['pid']}/maps").read_text()

        for window in range(1, 6):
            live.ctl("start")
            eventually(lambda window=window: latest_window(cuhost.folder) == window)
            report = live.ask("report")
            assert {"plain(int*, int)", "in_graph(int*, int)"} <= calls(report).keys(), json.dumps(report["run"])
        live.step()
        time.sleep(0.2)
        counts = json.loads(live.step())
        assert counts["rounds"] > 0 and counts["wrong"] == 0
        live.process.stdin.close()
        live.finish()

    gpu = max(rows(signs, "gpus"), key=lambda row: row["busy_ns"] or 0)
    mebibytes, top_clock = map(int, limits[gpu["uuid"]])
    assert gpu["up"] == 1 and gpu["busy_ns"] > 0 and 0 < gpu["utilisation"] <= 1
    assert 100 << 20 < gpu["memory_used_bytes"] <= mebibytes << 20
    assert 100 < gpu["sm_clock_mhz"] <= top_clock and gpu["memory_clock_mhz"] > 100
    assert 5 < gpu["temperature_celsius"] < 110 and 10 < gpu["power_watts"] < 2000
    assert rows(signs, "throttling")


@pytest.mark.parametrize(
    "options",
    [
        ["--watch"],
        ["--paused", "--plugin", "kernel_stats", "--plugin", "api_stats"],
        ["--paused", "--plugin", "kernel_stats", "--record", "run.cuhost", "--collect", "kernel,api_activity"],
    ],
    ids=["watch", "calls", "api_activity"],
)
def test_a_thread_that_waits_as_a_window_closes_is_traced_in_the_next(cuhost, nvcc, options):
    """One thread launches and one replays, so a kernel's name shows that its thread is still traced."""
    with Live(cuhost, *options, "--duration", "1h", "--", nvcc("tests/gpu/programs/endless.cu"), 1, 1, 0) as live:
        live.read()
        for _ in range(15):
            live.ctl("start")
            eventually(lambda: {"plain(int*, int)", "in_graph(int*, int)"} <= calls(live.ask("report")).keys())
            live.ctl("stop")
        live.process.stdin.close()
        live.finish()
