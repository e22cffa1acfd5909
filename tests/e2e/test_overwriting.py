"""cuhost replaces only what it wrote itself."""

import os

import pytest

from support import ROOT

RECORDING = ROOT / "examples/recordings/saxpy.cuhost"
SCRIPT = "print('precious')\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--record", "script.py", "--", "touch", "started"],
        ["--output", "script.py", "--", "touch", "started"],
        ["explain", "--record", "script.py", "--", "touch", "started"],
        ["replay", RECORDING, "-o", "script.py"],
        ["diff", RECORDING, RECORDING, "-o", "script.py"],
    ],
)
def test_a_file_of_another_kind_is_kept(cuhost, arguments):
    script = cuhost.folder / "script.py"
    script.write_text(SCRIPT)
    assert "script.py exists and is not a cuhost" in cuhost.run(*arguments, status=125).stderr
    assert script.read_text() == SCRIPT
    assert not (cuhost.folder / "started").exists()


def test_a_report_does_not_replace_a_recording_or_the_other_way_round(cuhost):
    cuhost.run("--record", "run.cuhost", "-o", "report.json", "--", "true")
    cuhost.run("--record", "report.json", "--", "true", status=125)
    cuhost.run("-o", "run.cuhost", "--", "true", status=125)
    cuhost.run("--record", "run.cuhost", "-o", "report.json", "--", "true")


def test_an_input_is_kept_under_any_name(cuhost):
    recording = cuhost.folder / "run.cuhost"
    recording.write_bytes(RECORDING.read_bytes())
    os.link(recording, cuhost.folder / "link.cuhost")
    assert "part of the command" in cuhost.run("--record", "link.cuhost", "--", "cat", recording, status=125).stderr
    assert "being replayed" in cuhost.run("replay", recording, "-o", "link.cuhost", status=125).stderr
    assert recording.read_bytes() == RECORDING.read_bytes()


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "html"])
def test_each_format_of_report_can_be_replaced(cuhost, format):
    for _ in ("new", "again"):
        cuhost.run("replay", RECORDING, "--format", format, "-o", "out")
    assert (cuhost.folder / "out").stat().st_size > 0


@pytest.mark.parametrize("format", ["table", "json", "markdown"])
@pytest.mark.parametrize("check", [[], ["--fail-above", "5%"]])
def test_each_format_of_comparison_can_be_replaced(cuhost, format, check):
    for _ in ("new", "again"):
        cuhost.run("diff", RECORDING, RECORDING, *check, "--format", format, "-o", "out")
    assert (cuhost.folder / "out").stat().st_size > 0
