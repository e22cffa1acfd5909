"""Where a live run's reports, recording and log go."""

import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest

from support.binary import Cuhost
from support.live import PATIENCE, calls
from support.standin_fixture import Standin

THREE_WINDOWS = "init; repeat 3 { profiler start; kernel inside%i; sync; profiler stop; kernel outside }; sync"
EACH_WINDOWS_KERNELS = [(1, {"inside0": 1}), (2, {"inside1": 1}), (3, {"inside2": 1})]


def trace_windows(cuhost: Cuhost, standin: Standin, output: str) -> subprocess.CompletedProcess[str]:
    options = ["--capture-range", "cuda", "--format", "json", "--output", output]
    return cuhost.run(*options, *standin.arguments(THREE_WINDOWS), env=standin.env)


def documents(text: str) -> Iterator[Any]:
    """Parses JSON documents that follow one another."""
    while text.strip():
        text = text.lstrip()
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


def kernels_by_window(text: str) -> list[tuple[int, dict[str, int]]]:
    return [(report["run"]["window"], calls(report)) for report in documents(text)]


def test_a_named_pipe_gets_every_window(cuhost: Cuhost, standin: Standin) -> None:
    """`cat` ends when the pipe is closed, so it also shows that cuhost keeps the pipe open between windows."""
    os.mkfifo(cuhost.folder / "pipe")
    with subprocess.Popen(["cat", "pipe"], cwd=cuhost.folder, stdout=subprocess.PIPE, text=True) as reader:
        try:
            trace_windows(cuhost, standin, "pipe")
            text, _ = reader.communicate(timeout=PATIENCE)
        finally:
            reader.kill()
    assert kernels_by_window(text) == EACH_WINDOWS_KERNELS
    assert os.listdir(cuhost.folder) == ["pipe"]


# These go through a link, so that a cuhost that wrongly writes beside its output does not litter /dev.
@pytest.mark.parametrize(("device", "expected"), [("/dev/stdout", EACH_WINDOWS_KERNELS), ("/dev/null", [])])
def test_a_device_gets_every_window(cuhost: Cuhost, standin: Standin, device: str, expected: list[Any]) -> None:
    (cuhost.folder / "device").symlink_to(device)
    done = trace_windows(cuhost, standin, "device")
    assert kernels_by_window(done.stdout) == expected
    assert done.stderr == ""
    assert os.listdir(cuhost.folder) == ["device"]


def test_stdout_gets_every_window_when_it_is_a_file(cuhost: Cuhost, standin: Standin) -> None:
    log = cuhost.folder / "log"
    log.write_text("earlier\n")
    # Unlike /dev, /dev/fd can't be littered.
    options = ["--capture-range", "cuda", "--format", "json", "--output", "/dev/fd/1"]
    with log.open("a") as stdout:
        command = [cuhost.path, *options, *standin.arguments(THREE_WINDOWS)]
        subprocess.run(command, env=cuhost.env | standin.env, stdout=stdout, timeout=PATIENCE, check=True)
    earlier, _, reports = log.read_text().partition("\n")
    assert earlier == "earlier"
    assert kernels_by_window(reports) == EACH_WINDOWS_KERNELS


@pytest.mark.parametrize("program", ["true", "/bin/true"])
def test_a_run_with_no_environment_is_recorded(cuhost: Cuhost, program: str) -> None:
    command = ["env", "-i", cuhost.path, "--record", "bare.cuhost", "--", program]
    subprocess.run(command, cwd=cuhost.folder, timeout=PATIENCE, check=True)
    run = cuhost.replay("bare.cuhost")["run"]
    assert (run["exit_code"], run["complete"]) == (0, True)


def test_a_recording_that_cannot_be_written_is_not_silent(cuhost: Cuhost) -> None:
    """The recording goes to a pipe whose reader leaves before the app ends."""
    os.mkfifo(cuhost.folder / "pipe")
    app = ["sh", "-c", "until [ -e closed ]; do sleep 0.05; done"]
    with subprocess.Popen(["sh", "-c", ": < pipe; touch closed"], cwd=cuhost.folder) as reader:
        try:
            done = cuhost.run("--record", "pipe", "--", *app, status=None)
        finally:
            reader.kill()
    assert "Broken pipe" in done.stderr


def replay_with_log(cuhost: Cuhost, setting: str) -> str:
    """Returns the log, having checked that it did not get into the report."""
    (cuhost.folder / "run.scenario").write_text("kernel tick 1ms")
    report = cuhost.replay("run.scenario", env={"CUHOST_LOG": setting})
    assert calls(report) == {"tick": 1}
    return report.done.stderr


def test_the_log_has_what_a_bug_report_needs(cuhost: Cuhost) -> None:
    log = replay_with_log(cuhost, "debug")
    version = cuhost.run("--version").stdout.split()[1]
    for part in (version, "run.scenario", "kernel_stats", "DEBUG"):
        assert part in log
    assert "\x1b" not in log


@pytest.mark.parametrize("setting", ["", "error"])
def test_a_healthy_run_logs_nothing_unless_asked(cuhost: Cuhost, setting: str) -> None:
    assert replay_with_log(cuhost, setting) == ""


def test_the_log_can_be_limited_to_one_crate(cuhost: Cuhost) -> None:
    lines = replay_with_log(cuhost, "cuhost_engine=debug").splitlines()
    assert lines
    assert [line for line in lines if "cuhost_engine" not in line] == []


def test_a_mistyped_log_setting_is_named_and_the_run_goes_on(cuhost: Cuhost) -> None:
    assert "CUHOST_LOG=debgu" in replay_with_log(cuhost, "debgu")


def test_a_live_runs_log_leaves_the_apps_output_alone(cuhost: Cuhost, standin: Standin) -> None:
    report = standin.trace(cuhost, "kernel tick; sync; print done", env={"CUHOST_LOG": "debug"})
    assert calls(report) == {"tick": 1}
    assert report.done.stdout == "done\n"
    assert "DEBUG" in report.done.stderr
