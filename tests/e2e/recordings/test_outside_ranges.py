"""The ranges that say what a graph's work means outlast `--step`, `--from` and capture windows."""

import pytest

from support.dumps import dump_options, read_dump

STEP = """
  range step
    graph
      range reduce domain=library
        field bytes=4096
        kernel node 1ms
    sync
    wait 9ms
"""


def payload(row):
    return [field["integer"] for field in row.get("outside_range_field", [])]


def outside_ranges(cuhost, file, *flags):
    """The name and payload of each outside range."""
    cuhost.replay(file, *dump_options(cuhost.folder, "outside_range", "outside_range_field", "kernel"), *flags)
    rows = read_dump(cuhost.folder)
    assert rows["kernel"]
    return [(row["name"], payload(row)) for row in rows["outside_range"]]


@pytest.mark.parametrize("flags", [["--step", "step", "--skip", "2"], ["--from", "15ms"]])
def test_a_view_hands_on_the_ranges_of_libraries(cuhost, flags):
    (cuhost.folder / "run.scenario").write_text("repeat 5" + STEP)
    assert outside_ranges(cuhost, "run.scenario", *flags) == [("reduce", [4096])]
    assert outside_ranges(cuhost, "run.scenario") == []


def test_a_scenario_tells_each_later_window_of_its_captures(cuhost):
    (cuhost.folder / "run.scenario").write_text("repeat 3\n  window" + STEP + "  window\n")
    assert outside_ranges(cuhost, "run.scenario", "--window", "1") == []
    assert outside_ranges(cuhost, "run.scenario", "--window", "3") == [("reduce", [4096])]


def test_a_live_run_tells_each_window_of_first_and_captured_ranges(cuhost, standin):
    script = """
        range create domain=library int=8 { }
        repeat 2000 { range call domain=library int=1 { } }
        capture g { range call domain=library int=2 { }; range launch domain=library { kernel node } }
        repeat 2000 { range call domain=library int=3 { } }
        repeat 2 { range window { replay g; sync }; sleep 300 }
    """
    standin.trace(cuhost, script, "--capture-range", "nvtx:window", "--record", "run.cuhost")
    for window in ("1", "2"):
        ranges = outside_ranges(cuhost, "run.cuhost", "--window", window)
        assert ranges[0] == ("create", [8])
        assert ranges[-2:] == [("call", [2]), ("launch", [])]
        assert len(ranges) < 1500
