"""The flight_recorder plugin, on scenarios and on the stand-in driver."""

import pytest

from support import ROOT, perfetto_trace

STEPS = "range step x30\n  kernel healthy 10ms\n  sync\n"


def replay(cuhost, scenario, *options):
    (cuhost.folder / "run.scenario").write_text(scenario)
    return cuhost.replay("run.scenario", "--plugin", "flight_recorder", *options)


def only_finding(report):
    [finding] = report.plugin("flight_recorder")["findings"]
    return finding


def written(cuhost):
    return sorted(path.name for path in cuhost.folder.glob("cuhost-output/*"))


def test_a_healthy_run_writes_nothing(cuhost):
    report = replay(cuhost, STEPS + "api_call cuModuleGetFunction result=500\n")
    assert report.plugin("flight_recorder")["findings"] == []
    assert written(cuhost) == []


def test_a_slow_run_writes_only_the_time_before_it(cuhost):
    slow = "range step\n  kernel straggler 90ms\n  sync\n"
    report = replay(cuhost, f"kernel ancient 1ms\nwait 9s\n{STEPS}{slow}wait 1ms\nkernel later 1ms\n")
    assert only_finding(report)["text"].startswith("`step` took 90.0ms, against a median of 10.0ms.")
    names = perfetto_trace.names(cuhost.folder / "cuhost-output/flight-1-slow_range.pftrace")
    assert names & {"ancient", "healthy", "straggler", "later"} == {"healthy", "straggler"}


def test_files_are_limited_for_each_kind_of_alarm(cuhost):
    errors = "api_call cuMemAlloc result=2\napi_call cuMemFree result=1\napp_exit code=1\n"
    report = replay(cuhost, STEPS + errors, "--opt", "max_files=1")
    assert written(cuhost) == ["flight-1-cuda_error.pftrace", "flight-2-death.pftrace"]
    assert report.rows("flight_recorder", "alarms")[0] == {"alarm": "cuda_error", "count": 2, "files": 1}


def test_a_long_stall_keeps_what_came_before_and_skips_overtaken_kernels(cuhost):
    hang = "range exchange\n  kernel culprit start=null\nkernel queued start=null\nbatch\nstall at=60s\n"
    report = replay(cuhost, "kernel overtaken start=null\n" + STEPS + hang)
    assert "oldest unfinished kernel is `culprit` in `exchange`" in only_finding(report)["text"]
    assert {"healthy", "culprit", "queued"} <= perfetto_trace.names(
        cuhost.folder / "cuhost-output/flight-1-stall.pftrace"
    )


def test_a_live_stall_is_written_while_the_app_still_hangs(cuhost, standin):
    script = "kernel fine; range exchange { kernel stuck fate=hang }; kernel behind; await cuhost-output/flight-1-stall.pftrace"
    options = ["--stall-timeout", "300ms", "--plugin", "flight_recorder"]
    report = standin.trace(cuhost, script + "; release; sync", *options)
    assert "oldest unfinished kernel is `stuck` in `exchange`" in report.done.stderr


def test_a_fault_names_the_kernels_since_the_last_good_sync(cuhost, standin):
    script = "kernel cleared; sync; range update { kernel guilty fate=fault }; sync; sync; exit 1"
    report = standin.trace(cuhost, script, "--plugin", "flight_recorder", status=1)
    assert only_finding(report)["code"] == "fault"
    assert [(row["kernel"], row["range"]) for row in report.rows("flight_recorder", "unfinished")] == [
        ("guilty", "update")
    ]


def test_a_killed_app_leaves_its_last_launches(cuhost, standin):
    script = "kernel cleared; sync; range update { kernel last fate=hang }; raise KILL"
    report = standin.trace(cuhost, script, "--plugin", "flight_recorder", status=137)
    assert "newest first: `last` in `update`." in only_finding(report)["text"]
    assert written(cuhost) == ["flight-1-death.pftrace"]


RERUN = "CUDA_LAUNCH_BLOCKING=1 cuhost --plugin flight_recorder --opt functions='cuLaunch*' --python-lines"
BLOCKING = 'setting CUDA_LAUNCH_BLOCKING value="1"\n'
QUEUED = "".join(f"kernel {name} start=null\n" for name in ("embed", "linear", "gelu", "norm", "total"))
LOOKUP = "kernel lookup start=null line=train.py:11\n"
FAILED_LAUNCH = f"api_call cuLaunchKernel result=710\n  {LOOKUP}"
FAILED_SYNC = "api_call cuStreamSynchronize result=710\n"


def watching(ending):
    return ["--opt", "functions=cuLaunch*"] if FAILED_LAUNCH in ending else []


def named_in(text, report):
    suspects = [row["kernel"] for row in report.rows("flight_recorder", "unfinished")]
    return [name for name in suspects if f"`{name}`" in text]


def test_a_real_assert_blames_no_kernel_and_gives_the_rerun(cuhost):
    report = cuhost.replay(ROOT / "tests/data/stats/device_assert.cuhost", "--plugin", "flight_recorder")
    text = only_finding(report)["text"]
    assert "a device-side assert" in text
    assert RERUN in text
    assert "device_assert.py:12" not in text
    assert report.rows("flight_recorder", "unfinished")[0]["line"] == "device_assert.py:11"


@pytest.mark.parametrize(("run", "options"), [("rerun", ["--opt", "functions=cuLaunch*"]), ("blocking", [])])
def test_a_real_rerun_names_the_kernel_and_its_line(cuhost, run, options):
    recording = ROOT / f"tests/data/stats/device_assert_{run}.cuhost"
    report = cuhost.replay(recording, "--plugin", "flight_recorder", *options)
    assert "is `indexSelectSmallIndex<…>` at device_assert.py:11." in only_finding(report)["text"]
    assert len(report.rows("flight_recorder", "unfinished")) == 1


@pytest.mark.parametrize("ending", [FAILED_SYNC, FAILED_LAUNCH, "app_exit code=1\n"])
def test_a_fault_behind_many_kernels_blames_none_however_it_shows(cuhost, ending):
    report = replay(cuhost, STEPS + QUEUED + ending, *watching(ending))
    text = only_finding(report)["text"]
    assert RERUN in text
    assert named_in(text, report) == []


@pytest.mark.parametrize(
    "ending",
    [
        FAILED_LAUNCH + "wait 1ms\nlaunch refused\n",
        LOOKUP + "launch refused\n" + FAILED_SYNC,
        LOOKUP + "app_exit code=1\n",
    ],
)
def test_with_blocking_launches_the_kernel_and_its_line_are_named(cuhost, ending):
    report = replay(cuhost, BLOCKING + QUEUED + ending, *watching(ending))
    text = only_finding(report)["text"]
    assert "is `lookup` at train.py:11." in text
    assert named_in(text, report) == ["lookup"]
    assert RERUN not in text


def test_a_launch_that_returned_clears_its_thread_and_a_graph_is_not_cleared(cuhost):
    other = "thread 2\n  api_call cuLaunchKernel 5us result=0\n    kernel grad start=null stream=9\n"
    report = replay(cuhost, BLOCKING + other + FAILED_LAUNCH, "--opt", "functions=cuLaunch*")
    evidence = {fact["name"]: fact["value"] for fact in only_finding(report)["evidence"]}
    assert (evidence["kernel"], evidence["line"]) == ("lookup", "train.py:11")

    graph = "graph\n  kernel node start=null\n"
    report = replay(cuhost, BLOCKING + graph + FAILED_LAUNCH, "--opt", "functions=cuLaunch*")
    text = only_finding(report)["text"]
    assert sorted(named_in(text, report)) == ["lookup", "node"]
    assert "turn CUDA graphs off" in text


def test_ranges_past_the_limit_of_names_are_not_compared_with_each_other(cuhost):
    report = replay(cuhost, 'range "request {i}" 1us x8300\nrange checkpoint 1s\n')
    assert only_finding(report)["code"] == "too_many_names"
