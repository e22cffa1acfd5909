"""Conditional nodes, updates and virtual memory, whose records don't name their launch or capture in the plain way."""

from collections import Counter

import pytest

from support.dumps import trace_events


def kernels_by_range(report):
    return report.by_name("nvtx_stats", "ranges", "kernels")


LOOP = "conditional 3 { range turn { kernel body ns=50000 } }"


@pytest.mark.parametrize("graph", [f"kernel a; {LOOP}; kernel b", f"kernel a; {LOOP}", f"{LOOP}; kernel b"])
def test_bodies_belong_to_their_replay(cuhost, standin, graph):
    script = f"capture g {{ {graph} }}; repeat 4 {{ range solve%i {{ replay g }} }}; sync"
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats")
    each = 3 + graph.count("kernel") - 1
    assert kernels_by_range(report) == {"turn": 12} | {f"solve{index}": each for index in range(4)}
    assert (report["run"]["anomalies"], set(report["run"]["events"])) == ({}, {"kernel", "range"})


def test_nested_bodies_of_two_graphs_on_two_streams_are_joined_in_the_recording(cuhost, standin):
    script = (
        f"stream s; stream t; capture g {{ kernel a; conditional 2 {{ {LOOP}; copy d2d 64 }} }}; "
        f"capture h {{ kernel a; {LOOP} }}; repeat 3 {{ range g {{ replay g stream=s }}; range h {{ replay h stream=t }} }}; sync"
    )
    standin.trace(cuhost, script, "--record", "run.cuhost")
    report = cuhost.replay("run.cuhost", "--plugin", "nvtx_stats")
    assert (kernels_by_range(report), report["run"]["anomalies"]) == ({"g": 21, "h": 12, "turn": 27}, {})


def test_a_bare_loop_is_joined_until_replays_queue_up(cuhost, standin):
    script = (
        "capture g { conditional 3 { kernel body ns=50000000 } }; "
        "repeat 2 { range apart { replay g }; sync; sleep 2 }; repeat 2 { range queued { replay g } }; sync"
    )
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats")
    kernels, anomalies = kernels_by_range(report), report["run"]["anomalies"]
    assert kernels["apart"] == 6 and kernels["queued"] <= 1
    assert kernels["queued"] + anomalies["unjoined_work"] == 6


def test_each_window_gets_its_own_bodies(cuhost, standin):
    script = f"capture g {{ kernel a; {LOOP} }}; repeat 2 {{ range step {{ replay g }}; sleep 100; replay g; sync }}"
    standin.trace(cuhost, script, "--capture-range", "nvtx:step", "--record", "run.cuhost")
    report = cuhost.replay("run.cuhost", "--window", "1", "--plugin", "nvtx_stats")
    assert (kernels_by_range(report)["step"], report["run"]["events"]["kernel"]) == (4, 4)


@pytest.mark.parametrize(
    ("graph", "is_blind"), [(f"kernel a; {LOOP}", True), (LOOP, True), ("kernel a; memset 8; kernel b", False)]
)
def test_a_conditional_node_from_before_a_late_attach_is_a_blind_spot(cuhost, standin, graph, is_blind):
    script = f"capture g {{ {graph} }}; range step {{ replay g; sync }}"
    options = ["--late-attach", "--capture-range", "nvtx:step", *standin.arguments(script)]
    events, _ = trace_events(cuhost, "blind_spot kernel", *options, env=standin.env)
    assert {(row["code"], row["effect"]) for row in events["blind_spot"]} == (
        {("unseen_graph_nodes", "unseen")} if is_blind else set()
    )


@pytest.mark.parametrize("shape", ["{}", "kernel a; child {{ {} }}", "child {{ kernel a; child {{ {} }} }}"])
def test_an_updated_graph_takes_its_new_capture_ranges(cuhost, standin, shape):
    prefill, decode, refused = (
        shape.format(f"range {name} {{ kernel k }}") for name in ("prefill", "decode", "refused")
    )
    script = (
        f"capture g {{ {prefill} }}; repeat 10 {{ replay g }}; update g {{ {decode} }}; repeat 25 {{ replay g }}; "
        f"update g error=910 {{ {refused} }}; repeat 5 {{ replay g }}; sync"
    )
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats")
    assert kernels_by_range(report) == {"prefill": 10, "decode": 30, "refused": 0}


def test_virtual_memory_has_its_call_and_range(cuhost, standin):
    script = "range grow { repeat 2 { map 4096 { kernel k } } }; sync"
    events, _ = trace_events(cuhost, "allocation", *standin.arguments(script), env=standin.env)
    found = Counter((row["launch_call"], *row["scope"]) for row in events["allocation"])
    assert found == {("cuMemSetAccess", "grow"): 2, ("cuMemUnmap", "grow"): 2}
