"""The built-in plugins that count, on typed scenarios whose answers are known."""

import json

import pytest

from support import ROOT

MS = 1_000_000
MIB = 1 << 20


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def codes(report, plugin):
    return [finding["code"] for finding in report.plugin(plugin)["findings"]]


def test_kernel_stats_gives_the_contracts_keys(play):
    report = play("kernel tick 1ms\nkernel tick 3ms\nkernel tick start=null\nkernel tock 1ms\n")
    tick = {"name": "tick", "calls": 3, "untimed": 1, "total_ns": 4 * MS, "mean_ns": 2 * MS, "min_ns": MS, "p50_ns": MS}
    tick |= {
        "exposed_ns": 4 * MS,
        "p95_ns": 3 * MS,
        "p99_ns": 3 * MS,
        "max_ns": 3 * MS,
        "stddev_ns": pytest.approx(2**0.5 * MS),
        "share": 0.8,
    }
    assert report.rows("kernel_stats", "kernels")[0] == tick


GROUPS = """
process rank=0
  range load
    kernel a 8ms grid=2,3 block=64 line=app.py:7
  kernel a 4ms stream=9
process rank=1
  kernel a 2ms
  kernel b 1ms
"""


@pytest.mark.parametrize(
    ("group", "keys", "expected"),
    [
        ("rank", ["rank"], [(0, 12), (1, 3)]),
        ("device", ["device"], [(0, 12), (1, 3)]),
        ("process,name", ["pid", "name"], [(1000, "a", 12), (1001, "a", 2), (1001, "b", 1)]),
        ("stream", ["pid", "stream"], [(1000, 7, 8), (1000, 9, 4), (1001, 7, 3)]),
        ("shape", ["grid", "block"], [("2x3x1", "64x1x1", 8), ("1024x1x1", "256x1x1", 7)]),
        ("range, line", ["range", "line"], [("load", "app.py:7", 8), (None, None, 7)]),
    ],
)
def test_kernel_stats_groups(play, group, keys, expected):
    rows = play(GROUPS, "--opt", f"group={group}").rows("kernel_stats", "kernels")
    assert [(*(row[key] for key in keys), row["total_ns"] // MS) for row in rows] == expected


def test_a_filter_affects_only_the_plugins_after_it(play):
    scenario = 'range step\n  kernel out\n  range "back[0]"\n    range inner\n      kernel in 2ms\n'
    scenario += '  graph\n    range "back[0]"\n      kernel captured 1ms\n    kernel uncaptured\n'
    plugins = ["--plugin", "kernel_stats", "--plugin", "nvtx_filter", "--opt", "range=back[*]"]
    report = play(scenario, *plugins, "--plugin", "kernel_stats", "--plugin", "nvtx_stats")
    before, _, after, _ = report["plugins"]
    assert len(before["tables"][0]["rows"]) == 4
    assert columns(after["tables"][0]["rows"], "name") == [("in",), ("captured",)]
    assert report.by_name("nvtx_stats", "ranges", "gpu_ns") == {"back[0]": 3 * MS, "inner": 2 * MS, "step": 3 * MS}
    assert codes(play(scenario, "--plugin", "nvtx_filter", "--opt", "range=absent"), "nvtx_filter") == ["no_match"]


CALLS = """
api_call cudaMalloc 4ms result=0
  parameter size=4096 offset=-1
api_call cudaMalloc 2ms result=2
api_call cudaEventQuery 1ms result=600
"""


def test_each_plugin_gets_the_functions_that_it_asked_for(play):
    report = play(CALLS, "--plugin", "api_stats", "--plugin", "api_stats", "--opt", "function=*Query")
    every, some = (
        columns(plugin["tables"][0]["rows"], "name", "calls", "total_ns", "errors") for plugin in report["plugins"]
    )
    assert every == [("cudaMalloc", 2, 6 * MS, 1), ("cudaEventQuery", 1, MS, 0)]
    assert some == every[1:]


def test_event_dump_nests_children_and_names_scopes(cuhost, play):
    scenario = CALLS + 'range outer\n  range "in\\u009bner"\n    copy device_to_host 1KiB\n'
    dump = ["--plugin", "event_dump", "--opt", "kind=api_call,cop?"]
    play(scenario, *dump, "--opt", "format=jsonl", "--opt", "function=cudaMalloc", *dump)
    first, second, copy = map(json.loads, (cuhost.folder / "cuhost-output/events.jsonl").read_text().splitlines())
    assert columns(first["api_parameter"], "name", "integer") == [("size", 4096), ("offset", -1)]
    assert (second["api_parameter"], second["result"], second["scope"]) == ([], 2, None)
    assert (copy["kind"], copy["direction"], copy["scope"]) == ("copy", "device_to_host", ["outer", "in\x9bner"])
    text = (cuhost.folder / "cuhost-output/events.txt").read_text()
    assert 'copy bytes=1024 direction="device_to_host"' in text
    assert r'scope=["outer","in\u009bner"]' in text


def test_memory_stats_follows_allocations_to_their_release(play):
    scenario = """
copy host_to_device 1MB 1ms x2
range load
  allocation allocate memory=device address=0x100 4MiB at=1s
range step x2
  wait 1ms
  allocation allocate memory=device address=0x200 1MiB
  wait 1ms
  allocation release memory=device address=0x200 1MiB
"""
    report = play(scenario, "--plugin", "memory_stats")
    copies, ranges, peaks = (report.rows("memory_stats", table) for table in ("copies", "allocations", "peaks"))
    assert columns(copies, "direction", "bytes", "bytes_per_second") == [("host_to_device", 2_000_000, 1e9)]
    usage = ["allocations", "peak_bytes", "never_freed_bytes"]
    assert columns(ranges, "range", *usage) == [("load", 1, 4 * MIB, 4 * MIB), ("step", 2, MIB, 0)]
    assert columns(peaks, *usage) == [(3, 5 * MIB, 4 * MIB)]


def test_a_graphs_memory_counts_in_the_peak_and_is_no_leak(cuhost):
    report = cuhost.replay(ROOT / "tests/data/stats/pools_graph.cuhost", "--plugin", "memory_stats")
    usage = ["peak_bytes", "never_freed_bytes", "graph_pool_bytes"]
    assert columns(report.rows("memory_stats", "peaks"), *usage) == [(512 * MIB, 0, 512 * MIB)]


@pytest.mark.parametrize(("released", "left"), [(2, 6), (6, 2), (8, 0)])
def test_memory_with_no_address_is_released_by_its_size(play, released, left):
    allocate = "allocation allocate memory=device address=0 2MiB x4\nwait 1ms\n"
    report = play(f"{allocate}allocation release memory=device address=0 {released}MiB\n", "--plugin", "memory_stats")
    assert columns(report.rows("memory_stats", "peaks"), "peak_bytes", "never_freed_bytes") == [(8 * MIB, left * MIB)]


def test_gpu_metrics_weighs_samples_by_a_ranges_kernels(play):
    def sample(start, percent):
        names = ["sm__cycles_active", "sm__pipe_tensor_cycles_active_realtime", "dram__throughput"]
        values = " ".join(f"{name}.avg.pct_of_peak_sustained_elapsed={percent / n}" for n, name in enumerate(names, 1))
        return f"metric_sample 10ms start={start}ms\n  metric {values}\n"

    kernels = "range busy\n  kernel a start=10ms 10ms\nrange both\n  kernel b start=27ms 4ms\n"
    report = play(sample(10, 90) + sample(20, 60) + sample(30, 0) + kernels, "--plugin", "gpu_metrics")
    measures = ["sm_active", "tensor_active", "dram_throughput"]
    assert columns(report.rows("gpu_metrics", "devices"), *measures) == [pytest.approx((0.5, 0.25, 0.5 / 3))]
    assert report.by_name("gpu_metrics", "ranges", "sm_active") == pytest.approx({"busy": 0.9, "both": 0.45})


NAMES = "range Forward domain=App\n  kernel gemm\n  api_call cudaMalloc\n"


@pytest.mark.parametrize(
    ("plugin", "options", "text"),
    [
        ("nvtx_filter", ["range=forward"], "No range matched `forward`. Near names: `Forward`."),
        ("nvtx_filter", ["range=F*", "range=Fowrard"], "No range matched `Fowrard`. Near names: `Forward`."),
        ("nvtx_filter", ["range=Forward", "domain=app"], "a domain that matches `app`. Near names: `App`."),
        ("flight_recorder", ["range=FORWARD"], "No range matched `FORWARD`. Near names: `Forward`."),
        ("flight_recorder", ["functions=culaunch*"], "No call matched `culaunch*`. Near names: `cuLaunch*`"),
        ("timeline", ["functions=cudamalloc"], "No call matched `cudamalloc`. Near names: `cudaMalloc*`"),
        ("api_stats", ["function=cudaMalloc,cudaMaloc"], "No call matched `cudaMaloc`. Near names: `cudaMalloc"),
        ("event_dump", ["function=cudaMalloc,cudafree"], "No call matched `cudafree`. Near names: `cudaFree*`"),
    ],
)
def test_a_name_that_matches_nothing_says_so_with_near_names(play, plugin, options, text):
    flags = [word for option in options for word in ("--opt", option)]
    [finding] = play(NAMES, "--plugin", plugin, *flags).plugin(plugin)["findings"]
    assert (finding["severity"], finding["code"]) == ("warning", "no_match")
    assert text in finding["text"]


def test_what_a_table_cannot_time_or_keep_apart_is_stated(play):
    untimed = "range step\n  kernel ncclDevKernel_AllReduce start=null\n"
    plugins = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats", "--plugin", "nccl_stats"]
    report = play(untimed + "kernel autotune_{i} x8200\n", *plugins)
    [crowd] = report.plugin("kernel_stats")["findings"]
    assert (crowd["code"], crowd["evidence"][0]["value"]) == ("too_many_names", 9)
    assert report.by_name("nvtx_stats", "ranges", "untimed") == {"step": 1}
    assert "untimed" in codes(report, "nccl_stats")


def test_an_address_on_another_gpu_is_another_block(play):
    block = "memory=device address=0x100 4MiB"
    scenario = f"allocation allocate {block} device={{i}} x2\nwait 1ms\nallocation release {block} device=1\n"
    peaks = play(scenario, "--plugin", "memory_stats").rows("memory_stats", "peaks")
    assert columns(peaks, "device", "never_freed_bytes") == [(0, 4 * MIB), (1, 0)]
