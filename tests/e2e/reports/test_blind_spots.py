"""One verdict on what a run could not see, in every format and every check."""

import subprocess

import duckdb
import pytest

from support import ROOT

DATA = ROOT / "tests/data"
UNTIMED = "kernel small 1ms x100\nkernel big start=null\n"
UNJOINED = "range step\n  kernel own 1ms\nkernel stray 1ms launch=null\n"
# A real capture vouches for these kinds. Without that, waits are not judged.
COVERED = "".join(f"coverage {kind}\n" for kind in ("kernel", "copy", "memset", "launch"))


@pytest.fixture
def replay(cuhost):
    def run(scenario, *arguments, **options):
        (cuhost.folder / "run.scenario").write_text(scenario)
        return cuhost.replay("run.scenario", *arguments, **options)

    return run


def codes(report):
    return [spot["code"] for spot in report["run"]["blind_spots"]]


def affected(report, plugin=0):
    columns = report["plugins"][plugin]["tables"][0]["columns"]
    return {column["name"]: column["affected_by"] for column in columns if "affected_by" in column}


def launched_at_once(*starts_ms, name="parent"):
    """Kernels of 100 us that are all launched in the first microseconds."""
    return "".join(f"kernel {name} 100us start={start}ms\n" for start in starts_ms)


@pytest.mark.parametrize(
    ("recording", "found", "named"),
    [
        ("silence/device_launch.cuhost", ["device_launch"], "parent()"),
        ("silence/while_node_late.cuhost", ["unseen_graph_nodes", "untimed_work"], "--late-attach"),
    ],
)
def test_unseen_work_is_stated_whichever_plugin_runs(cuhost, recording, found, named):
    report = cuhost.replay(DATA / recording)
    assert codes(report) == found
    assert named in report["run"]["blind_spots"][0]["text"]
    assert not report["run"]["complete"]
    assert found[0] in affected(report)["calls"]


def test_a_shared_gpu_leaves_counts_whole_and_marks_times(cuhost):
    # Each of its steps waits 2.4 ms for another process's time slice.
    report = cuhost.replay(ROOT / "tests/compat/0.1.0/saxpy.cuhost")
    assert codes(report) == ["shared_gpu"]
    assert report["run"]["complete"]
    assert "total_ns" in affected(report) and "calls" not in affected(report)


@pytest.mark.parametrize(
    "recording",
    [*sorted(DATA.glob("jobs/*_cured.cuhost")), DATA / "jobs/decode.cuhost", DATA / "planted/stream_dependency.cuhost"],
    ids=lambda path: path.stem,
)
def test_an_idle_gpu_or_a_host_function_is_no_blind_spot(cuhost, recording):
    report = cuhost.replay(recording, "--require-complete")
    assert (codes(report), affected(report)) == ([], {})


@pytest.mark.parametrize(
    ("scenario", "found"),
    [
        (COVERED + launched_at_once(*range(1, 30, 2)), ["device_launch"]),
        (COVERED + launched_at_once(1, 3, 5, 7, 9, 11), ["shared_gpu"]),
        (COVERED + "repeat 5\n  kernel parent 100us\n  sync 2ms\n", []),
        (COVERED + "repeat 5\n  kernel late 100us start=+2ms\n  sync\n", ["shared_gpu"]),
        (COVERED + "repeat 5\n  kernel prompt 100us\n  wait 2ms\n", []),
        (COVERED + launched_at_once(1, 30, 31), []),
        (COVERED + "kernel long 12ms stream=8\n" + launched_at_once(1, 3, 5, 7, 9, 11), []),
        (launched_at_once(1, 3, 5, 7, 9, 11), []),
    ],
    ids=[
        "behind a kernel",
        "a few",
        "late sync",
        "before each start",
        "slow host",
        "too few",
        "other stream",
        "made up",
    ],
)
def test_waits_that_nothing_explains(replay, scenario, found):
    assert codes(replay(scenario)) == found


def test_untimed_work_marks_times_and_not_counts(replay, cuhost):
    report = replay(UNTIMED)
    [spot] = report["run"]["blind_spots"]
    assert (spot["code"], spot["effect"], spot["count"]) == ("untimed_work", "untimed", 1)
    assert not report["run"]["complete"]
    assert affected(report)["total_ns"] == ["untimed_work"] and "calls" not in affected(report)
    for format in ("table", "markdown", "html"):
        text = cuhost.run("replay", "run.scenario", "--format", format).stdout
        assert "total?" in text and "calls?" not in text and "blind spot, 1 event" in text
    assert "blind spot, 1 event" in cuhost.run("replay", "run.scenario", "--format", "csv").stdout


def test_unjoined_work_counts_only_where_ranges_are_read(replay):
    assert replay(UNJOINED)["run"]["complete"]

    report = replay(UNJOINED, "--plugin", "kernel_stats", "--plugin", "nvtx_stats")
    assert codes(report) == ["unjoined_work"] and not report["run"]["complete"]
    assert affected(report, 0) == {} and affected(report, 1)["gpu_ns"] == ["unjoined_work"]


@pytest.mark.parametrize("choice", [["--step", "step"], ["--plugin", "nvtx_filter", "--opt", "range=step"]])
def test_a_view_or_a_filter_does_not_hide_the_work_that_it_cannot_place(replay, choice):
    report = replay(UNJOINED, *choice, "--plugin", "kernel_stats")
    assert report.by_name("kernel_stats", "kernels", "calls") == {"own": 1}
    assert affected(report, -1)["calls"] == ["unjoined_work"]


def test_a_loss_marks_the_plugins_that_read_its_kind(replay):
    scenario = "kernel k 1ms\ncopy 4MiB\nloss copy count=3 cause=full\n"
    report = replay(scenario, "--plugin", "kernel_stats", "--plugin", "memory_stats")
    assert affected(report, 1)["calls"] == ["lost_events"]


def test_a_blind_spot_names_its_process_and_stays_in_its_window(replay, cuhost):
    two = "process a pid=1\n  kernel k 1ms\nprocess b pid=2\n  kernel k start=null\n"
    assert replay(two)["run"]["blind_spots"][0]["processes"] == [1]
    assert "1 event in b (pid 2)" in cuhost.run("replay", "run.scenario").stdout

    windows = "window\nkernel k start=null\nwindow\nwait 1ms\nwindow\nkernel k 1ms\nsync\nwindow\n"
    assert codes(replay(windows, "--window", 1)) == ["untimed_work"]
    assert codes(replay(windows, "--window", 2)) == []


def test_the_exit_status_a_diff_and_an_export_go_by_the_same_verdict(replay, cuhost):
    stated = 'kernel k 1ms\nblind_spot code=other_tenants effect=shared text="Others ran."\n'
    replay(stated, status=0)
    replay(stated, "--require-complete", status=3)
    assert "Others ran." in cuhost.run("diff", "run.scenario", "run.scenario", "--fail-above", "5%", status=3).stdout

    replay(UNTIMED)
    done = cuhost.run("export", "run.scenario", "-o", "out", "--require-complete", status=3)
    assert "blind spot, 1 event" in done.stderr
    rows = duckdb.sql(f"SELECT code, effect, count FROM '{cuhost.folder}/out/blind_spot/*/*.parquet'").fetchall()
    assert rows == [("untimed_work", "untimed", 1)]


def test_a_live_run_and_its_replay_agree(cuhost, standin):
    live = standin.trace(cuhost, "kernel a; kernel b fate=zero; sync", "--record", "run.cuhost")
    assert codes(live) == ["untimed_work"]
    assert cuhost.replay("run.cuhost")["run"]["blind_spots"] == live["run"]["blind_spots"]


@pytest.mark.parametrize(
    ("function", "found"), [("__cudaCDP2LaunchDeviceV2", ["device_launch"]), ("__cudaCDP2GetDevice", [])]
)
def test_code_that_launches_kernels_is_noticed_as_it_loads(cuhost, standin, function, found):
    """A cubin is an ELF file, so an ordinary object stands in for one."""
    source = f"void {function}(void) {{}}"
    subprocess.run(["cc", "-c", "-xc", "-o", cuhost.folder / "module.o", "-"], input=source, text=True, check=True)
    report = standin.trace(cuhost, "module; module cubin=module.o; kernel parent; sync")
    assert codes(report) == found
