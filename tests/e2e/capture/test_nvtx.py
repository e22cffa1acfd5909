"""The collector's NVTX, with NVIDIA's headers and PyPI's `nvtx` as its clients."""

import subprocess
import sys

from support import ROOT
from support.dumps import trace_events

PROGRAMS = ROOT / "tests/support/programs"


def trace_script(cuhost, standin, kinds, script):
    return trace_events(cuhost, kinds, *standin.arguments(script), env=standin.env)


def values(fields):
    return {
        field["name"]: next(v for v in (field["text"], field["real"], field["integer"]) if v is not None)
        for field in fields
    }


def test_each_form_of_text_arrives_from_each_library(cuhost, standin):
    script = f"""
        name_category 5 io; name_thread main
        mark plain; mark "wide é" text=wide; mark known text=registered domain=d category=5 color=255
        library {standin.second_library} "mark second category=5; push outer show=1"
        init; push inner show=1; pop show=1; pop show=1
    """
    events, report = trace_script(cuhost, standin, "mark range resource_name", script)
    assert [(row["name"], row["domain"], row["category_name"], row["color"]) for row in events["mark"]] == [
        ("plain", "", None, None),
        ("wide é", "", None, None),
        ("known", "d", None, 255),
        ("second", "", "io", None),
    ]
    assert [int(line.split()[-1]) for line in report.done.stdout.splitlines()] == [0, 1, 1, 0]
    assert {row["name"]: row["depth"] for row in events["range"]} == {"outer": 0, "inner": 1}
    assert [(row["object"], row["name"]) for row in events["resource_name"]] == [("thread", "main")]


def test_runs_of_empty_ranges_get_the_rows_that_other_ranges_get(cuhost, standin):
    body = "repeat 3000 { range a TEXT {}; range b TEXT {} }; range busy TEXT { kernel k }; range c TEXT {}"
    script = f"range outer TEXT {{ {body} }}; repeat 300 {{ range top%i TEXT {{}} }}; sync"

    def rows(text):
        ranges = trace_script(cuhost, standin, "range", script.replace("TEXT", f"text={text}"))[0]["range"]
        assert len({row["id"] for row in ranges}) == len(ranges) == 6303
        assert all(row["start"] <= row["end"] for row in ranges)
        assert [row["end"] for row in ranges] == sorted(row["end"] for row in ranges)
        varying = ("id", "start", "end", "thread")
        return [{key: value for key, value in row.items() if key not in varying} for row in ranges]

    # Wide names take neither the collector's short path nor the host's.
    plain = rows("ascii")
    assert plain == rows("wide")
    assert [(row["name"], row["depth"]) for row in (plain[0], plain[-1])] == [("a", 1), ("top299", 0)]


def test_domains_nest_alone_and_mistakes_are_marked(cuhost, standin):
    script = """
        pop show=1
        push a domain=one; push b domain=two; pop domain=one; push c domain=two; pop domain=two
        start handed; thread { end handed; push abandoned }; join
    """
    events, report = trace_script(cuhost, standin, "range", script)
    assert {row["name"]: (row["domain"], row["depth"], row["unfinished"]) for row in events["range"]} == {
        "a": ("one", 0, False),
        "b": ("two", 0, True),
        "c": ("two", 1, False),
        "handed": ("", None, False),
        "abandoned": ("", 0, True),
    }
    assert int(report.done.stdout.split()[-1]) < 0
    assert report["run"]["anomalies"]["stray_pops"] == 1


def test_awkward_names_keep_their_first_text(cuhost, standin):
    long = "x" * 100_000
    script = rf'mark "bad \xff"; mark "say \x22hi\x22\x0a\x1b[31m"; mark "=1<script>"; mark null; mark ""; mark {long}'
    events, _ = trace_script(cuhost, standin, "mark", script)
    assert [row["name"] for row in events["mark"]] == ["bad \ufffd", 'say "hi"\n\x1b[31m', "=1<script>", "", "", long]


def test_ranges_survive_sigkill(cuhost, standin):
    script = "repeat 1000 { range step { } }; raise KILL"
    report = standin.trace(cuhost, script, "--plugin", "nvtx_stats", status=137)
    assert report.by_name("nvtx_stats", "ranges", "calls") == {"step": 1000}


def test_ranges_that_find_no_room_are_counted(cuhost, tmp_path):
    program = """
import os, signal, nvtx
nvtx.mark("joined")
os.kill(os.getppid(), signal.SIGSTOP)
try:
    for _ in range(40_000):
        nvtx.push_range("step")
        nvtx.pop_range()
finally:
    os.kill(os.getppid(), signal.SIGCONT)
"""
    report = cuhost.trace("--plugin", "nvtx_stats", "--queue-size", "1MiB", "--", sys.executable, "-c", program)
    delivered, lost = report.by_name("nvtx_stats", "ranges", "calls")["step"], report["run"]["lost_events"]
    # The one range that was open as the room ran out may be both delivered and counted, for its end.
    assert lost > 0 and delivered + lost - 40_000 in (0, 1)


def test_extended_payloads_become_named_fields(cuhost, root, standin, tmp_path):
    headers = root / ".tools/standin/cuda/nvidia/cu13/include"
    subprocess.run(["cc", "-isystem", headers, PROGRAMS / "payloads.c", "-o", tmp_path / "payloads"], check=True)
    events, _ = trace_events(cuhost, "range* mark*", "--", tmp_path / "payloads")
    shape = {"small": -3, "points[0].x": 1.5, "points[0].tag": 1, "points[1].x": 2.5, "points[1].tag": 2}
    shape |= {"label": "abc", "ratio": 0.25, "registered": "known"}
    collective = {"communicator": 0xFEDCBA9876543210, "Message size [bytes]": 4096, "operation": "Max"}
    assert [(row["name"], row["color"]) for row in events["mark"]] == [("shape", 0xFF00FF00)]
    assert values(events["mark_field"]) == shape
    assert [(row["name"], row["domain"]) for row in events["range"]] == [("AllReduce", "library"), ("shape", "library")]
    assert values(events["range_field"]) == collective | shape | {"payload": "01ff"}


PYTHON_CLIENT = """
import atexit, os, nvtx

class Last:
    def __del__(self, mark=nvtx.get_domain("app").mark, attributes=nvtx.get_domain("app").get_event_attributes("teardown")):
        mark(attributes)

last = Last()
atexit.register(nvtx.mark, "atexit", domain="app")

@nvtx.annotate("work", domain="app", category="compute", color="red", payload=2.5)
def work():
    nvtx.mark("inside", domain="app", payload=7)

work()
if os.fork() == 0:
    work()
    os._exit(0)
os.wait()
"""


def test_pypi_nvtx_is_traced_through_fork_and_interpreter_shutdown(cuhost):
    events, report = trace_events(cuhost, "range* mark*", "--", sys.executable, "-c", PYTHON_CLIENT)
    ranges = [(row["name"], row["domain"], row["category_name"]) for row in events["range"]]
    assert ranges == [("work", "app", "compute")] * 2
    assert len({row["process"] for row in events["range"]}) == 2
    assert sorted(row["name"] for row in events["mark"]) == ["atexit", "inside", "inside", "teardown"]
    assert (values(events["range_field"]), values(events["mark_field"])) == ({"payload": 2.5}, {"payload": 7})
    assert report["run"]["complete"]


def test_nvtx_functions_are_api_calls_with_parameters(cuhost, standin):
    events, _ = trace_script(cuhost, standin, "api_call api_parameter", "mark hello category=3; push step; pop")
    assert [row["name"] for row in events["api_call"]] == ["nvtxMarkEx", "nvtxRangePushA", "nvtxRangePop"]
    assert values(events["api_parameter"]) == {
        "eventAttrib.category": 3,
        "eventAttrib.message": "hello",
        "message": "step",
    }


VERSION_2_CLIENT = """
import ctypes, importlib.resources
nvtx = ctypes.CDLL(str(importlib.resources.files("nvidia.nvtx") / "lib/libnvToolsExt.so.1"))
print(nvtx.nvtxRangePushA(b"outer"), nvtx.nvtxRangePushW("wide"), nvtx.nvtxRangePop(), nvtx.nvtxRangePop())
nvtx.nvtxNameOsThreadW(7, "worker")
"""


def test_the_shared_library_of_nvtx_2_is_traced(cuhost):
    events, report = trace_events(cuhost, "range resource_name", "--", sys.executable, "-c", VERSION_2_CLIENT)
    assert report.done.stdout == "0 1 1 0\n"
    assert [(row["name"], row["scope"]) for row in events["range"]] == [("wide", ["outer"]), ("outer", None)]
    assert [(row["handle"], row["name"]) for row in events["resource_name"]] == [(7, "worker")]
