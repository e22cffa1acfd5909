"""The timeline plugin, read back by Perfetto's schema and trace processor."""

from support import perfetto_trace

SCENARIO = """
process trainer pid=7 rank={i} host=node{i} x2
  resource_name loader object=thread handle=7
  allocation allocate memory=device device=0 4MiB
  range step
    wait 1us
    range forward
      wait 1us
      kernel first start=100us 50us line=train.py:3
      kernel overlapping start=120us 70us
      kernel inside start=130us 10us
      kernel untimed start=null
    range same_start 9us
      range same_start_child 4us
    mark checkpoint
    graph
      kernel node 5us x3
    copy host_to_device 1KiB 3us stream=9
    api_call cuMemFree 40us
metric_sample 1ms
  metric sm_busy=81.5
"""

SLICES = """
SELECT json_array(slice.name, dur, depth, track.name, extract_arg(arg_set_id, 'debug.line'))
FROM slice JOIN track ON track.id = track_id
"""
KERNEL_PLACES = """
SELECT json_array(extract_arg(arg_set_id, 'debug.range'), extract_arg(arg_set_id, 'debug.line'))
FROM slice WHERE name = 'gemm' ORDER BY ts
"""
FLOWS = """
SELECT json_array(source.name, target.name)
FROM flow JOIN slice source ON source.id = slice_out JOIN slice target ON target.id = slice_in
"""


def test_perfetto_shows_every_duration_as_it_was(cuhost, tmp_path):
    (tmp_path / "run.scenario").write_text(SCENARIO)
    [summary] = cuhost.replay("run.scenario", "--plugin", "timeline").rows("timeline", "trace")
    trace = tmp_path / "cuhost-output/timeline.pftrace"
    assert (summary["untimed"], summary["bytes"]) == (2, trace.stat().st_size)
    assert "overlapping" in perfetto_trace.names(trace)

    found = perfetto_trace.query(
        trace,
        slices=SLICES,
        flows=FLOWS,
        threads="SELECT json_array(process.name, thread.name) FROM thread JOIN process USING (upid) WHERE tid > 0",
        counters="SELECT json_array(name, value) FROM counter JOIN counter_track ON counter_track.id = track_id",
        errors="SELECT json_array(name) FROM stats WHERE value > 0 AND severity != 'info'",
    )
    assert found["errors"] == []
    durations = {"first": 50, "overlapping": 70, "inside": 10, "same_start": 9, "same_start_child": 4, "cuMemFree": 40}
    for name, microseconds in durations.items():
        assert [row[1] for row in found["slices"] if row[0] == name] == [microseconds * 1000] * 2, name
    slices = {name: rest for name, _, *rest in found["slices"]}
    assert (slices["step"][0], slices["forward"][0]) == (0, 1)
    assert slices["first"][2] == "train.py:3"
    assert slices["copy host_to_device"][1].endswith("stream 9")
    assert found["flows"].count(["cuLaunchKernel", "overlapping"]) == 2
    assert found["flows"].count(["cuGraphLaunch", "node"]) == 2
    assert sorted(found["threads"]) == [[f"trainer on node{rank}, rank {rank}", "loader"] for rank in (0, 1)]
    assert ["GPU 0 allocated bytes", 4 << 20] in found["counters"]
    assert ["GPU 0 on host sm_busy", 81.5] in found["counters"]


def test_like_kernels_each_name_their_own_numbered_range(cuhost, tmp_path):
    # So many names that their numbers in the trace outgrow one byte, and that the writer forgets them on the way.
    steps = 17_000
    scenario = (
        f'repeat {steps}\n  range "step {{i}}"\n    kernel gemm line=a.py:1\n    range inner\n      kernel gemm\n'
    )
    (tmp_path / "run.scenario").write_text(scenario + "  kernel gemm\n")
    cuhost.replay("run.scenario", "--plugin", "timeline")
    found = perfetto_trace.query(
        tmp_path / "cuhost-output/timeline.pftrace",
        kernels=KERNEL_PLACES,
        errors="SELECT json_array(name) FROM stats WHERE value > 0 AND severity != 'info'",
    )
    assert found["errors"] == []
    in_steps = [[[f"step {step}", "a.py:1"], ["inner", None], [None, None]] for step in range(steps)]
    assert found["kernels"] == [place for places in in_steps for place in places]


def test_a_file_name_with_a_folder_is_refused(cuhost, tmp_path):
    (tmp_path / "run.scenario").write_text("kernel a\n")
    done = cuhost.run("replay", "run.scenario", "--plugin", "timeline", "--opt", "file=a/b", status=125)
    assert "--output-dir" in done.stderr
