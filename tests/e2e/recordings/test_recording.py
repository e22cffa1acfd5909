"""Recordings and views, from the command line."""

import subprocess

import pytest

STATS = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]
SCRIPT = """
kernel warm_up
repeat 5 { range "step[%i]" { range "aten::mm, seq = %i" { kernel work%i } } }
sync
"""
VIEW = ["--range-name", r"^step\[\d+]=>step[]", "--step", "step[]", "--skip", "1", "--steps", "2"]


@pytest.fixture
def live(cuhost, standin):
    return standin.trace(cuhost, SCRIPT, *STATS, *VIEW, "--record", "run.cuhost")


def test_a_view_is_the_same_live_and_on_replay_and_leaves_the_recording_whole(cuhost, live):
    assert live.by_name("kernel_stats", "kernels", "calls") == {"work1": 1, "work2": 1}
    assert live.by_name("nvtx_stats", "ranges", "kernels") == {"step[]": 2, "aten::mm": 2}
    assert live["run"]["steps"] == 2
    assert cuhost.replay("run.cuhost", *STATS, *VIEW)["plugins"] == live["plugins"]

    whole = cuhost.replay("run.cuhost", *STATS, "--raw-range-names")
    assert len(whole.rows("kernel_stats", "kernels")) == 6
    assert whole.by_name("nvtx_stats", "ranges", "kernels")["aten::mm, seq = 4"] == 1


def test_a_cut_off_recording_replays_from_a_file_or_a_pipe_and_says_so(cuhost, live):
    cut = cuhost.folder / "cut.cuhost"
    cut.write_bytes((cuhost.folder / "run.cuhost").read_bytes()[:-4])
    with subprocess.Popen(["cat", cut], stdout=subprocess.PIPE) as pipe:
        piped = cuhost.replay("/dev/stdin", stdin=pipe.stdout)
    for name, report in (("cut.cuhost", cuhost.replay("cut.cuhost")), ("/dev/stdin", piped)):
        assert len(report.rows("kernel_stats", "kernels")) == 6
        assert not report["run"]["complete"]
        assert any(note.startswith(f"{name}: cut off after byte") for note in report["run"]["notes"])
    assert "cut.cuhost: cut off" in cuhost.run("export", "cut.cuhost", "--output", "job").stderr


def test_a_file_that_is_not_a_recording_is_refused(cuhost):
    (cuhost.folder / "report.json").write_text('{"run": {}}')
    assert "report.json: not a cuhost recording" in cuhost.run("replay", "report.json", status=125).stderr
