"""host_stats, and the functions that diagnose names, on scenarios and recordings."""

import gzip
import json

import duckdb
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from support import ROOT
from support.diagnosis import diagnose, findings
from support.dumps import dump_options, read_dump
from support.stack_answers import ANSWERS

MS = 1_000_000
PACKAGES = "/env/lib/python3.12/site-packages"
LIBRARY = "/env/lib/python3.12"
MAIN = "<module> (train.py:40)"
WORKER = f"{MAIN};BaseProcess._bootstrap ({LIBRARY}/multiprocessing/process.py:314)"
WORKER += f";_worker_loop ({PACKAGES}/torch/utils/data/_utils/worker.py:349)"
AWAITS_BATCH = (
    f"{MAIN};_try_get_data ({PACKAGES}/torch/utils/data/dataloader.py:1285);Queue.get ({LIBRARY}/queue.py:180)"
)


def loop(*in_gap, gap="40ms", steps=20):
    """A loop whose GPU works for 10 ms and then waits for the host. The lines of `in_gap` come as that wait begins."""
    lines = [
        "kernel gemm 10ms line=train.py:20",
        f'launch_stack stack="{MAIN};forward (train.py:20)"',
        f'stack_sample stack="{MAIN};forward (train.py:20)"',
        "wait 10.1ms",
        *in_gap,
        f"wait {gap}",
    ]
    return "\n  ".join([f"repeat {steps}", *lines])


def host_stats(cuhost, scenario, *options):
    (cuhost.folder / "run.scenario").write_text(scenario)
    return cuhost.replay("run.scenario", "--plugin", "host_stats", *options, "--output-dir", ".")


def idle_shares(report):
    rows = report.rows("host_stats", "functions")
    return {row["function"]: round(row["share"], 2) for row in rows if row["share"] >= 0.01}


def folded(cuhost, graph):
    lines = (cuhost.folder / f"{graph}.folded").read_text().splitlines()
    return {stack: int(ns) for stack, ns in (line.rsplit(" ", 1) for line in lines)}


def test_idle_time_goes_to_the_users_innermost_function(cuhost):
    in_numpy = f"{MAIN};augment (data.py:7);flip ({PACKAGES}/numpy/lib.py:3);memcpy [libc.so.6]"
    gap = [f'stack_sample 30ms stack="{in_numpy}"', f'stack_sample start=+30ms io stack="{MAIN};log (train.py:31)"']
    report = host_stats(cuhost, loop(*gap))
    assert idle_shares(report) == {"augment": 0.75, "log": 0.25}
    functions = {row["function"]: row for row in report.rows("host_stats", "functions")}
    assert set(functions) == {"augment", "log", "forward", "[not sampled]"}
    augment, log, forward = (functions[name] for name in ("augment", "log", "forward"))
    assert (augment["line"], augment["samples"], augment["cpu_ns"]) == ("data.py:7", 60, 600 * MS)
    assert augment["gpu_idle_ns"] + augment["outside_loop_ns"] == pytest.approx(19 * 30 * MS, rel=0.01)
    assert (log["state"], log["cpu_ns"], forward["gpu_idle_ns"]) == ("io", 0, 0)
    assert f"{MAIN};log (train.py:31);[waits: io]" in folded(cuhost, "idle")


def test_gaps_shorter_than_a_period_go_to_the_samples_that_fall_in_them(cuhost):
    scenario = f"""
repeat 30
  stack_sample start=+1ms 13.5ms samples=1 stack="{MAIN};forward (train.py:20)"
  repeat 4
    kernel gemm 2ms
    wait 3ms
  kernel gemm 2ms
  wait 2.5ms
  stack_sample start=+0 500us stack="{MAIN};sample (train.py:9)"
  wait 500us
"""
    shares = idle_shares(host_stats(cuhost, scenario))
    assert shares["sample"] > 0.95


def test_a_low_rate_does_not_take_time_from_the_gaps_that_it_often_misses(cuhost):
    """Each step of 51 ms waits for 20 ms in short gaps, and for as long in one."""
    stacks = {False: f"{MAIN};forward (train.py:20)", True: f"{MAIN};log (train.py:31)"}
    times = range(0, 51 * 200, 40)
    samples = [f'stack_sample start=+{ms}.5ms 40ms samples=1 stack="{stacks[ms % 51 >= 31]}"' for ms in times]
    steps = ["repeat 200", "  repeat 10", "    kernel a 1ms", "    wait 3ms", "  kernel b 1ms", "  wait 21ms"]
    shares = idle_shares(host_stats(cuhost, "\n".join(samples + steps)))
    assert shares == pytest.approx({"forward": 0.5, "log": 0.5}, abs=0.05)


@pytest.mark.parametrize("state", ["lock", "pipe"])
def test_a_wait_for_a_library_is_followed_to_its_workers_and_not_to_a_bystander(cuhost, state):
    gap = [
        f'stack_sample 40ms {state} stack="{AWAITS_BATCH}"',
        f'stack_sample 40ms pid=7 thread=7 stack="{WORKER};jitter (data.py:3)"',
        f'stack_sample 40ms pid=8 thread=8 io stack="{WORKER};read_image (data.py:9)"',
        f'stack_sample 40ms pid=9 thread=9 pipe stack="{WORKER}"',
        'stack_sample 40ms thread=2 stack="monitor (train.py:2)"',
    ]
    assert idle_shares(host_stats(cuhost, loop(*gap))) == {"jitter": 0.5, "read_image": 0.5}
    followed = next(stack for stack in folded(cuhost, "idle") if stack.endswith("jitter (data.py:3)"))
    assert followed.split(";")[2:5] == [
        "Queue.get (queue.py:180)",
        f"[waits: {state}]",
        "BaseProcess._bootstrap (multiprocessing/process.py:314)",
    ]


def test_a_lock_is_followed_to_its_holder_and_a_sleep_to_nobody(cuhost):
    others = [
        'stack_sample 40ms thread=2 lock awaited_thread=3 stack="relay (a.py:2)"',
        'stack_sample 40ms thread=3 stack="holder (a.py:3)"',
        'stack_sample 40ms thread=4 stack="bystander (a.py:4)"',
    ]
    for wait, charged in [("lock awaited_thread=2", "holder"), ("sleep", "waiter")]:
        report = host_stats(cuhost, loop(f'stack_sample 40ms {wait} stack="waiter (a.py:1)"', *others))
        assert idle_shares(report) == {charged: 1}


def test_time_without_samples_is_charged_to_no_function(cuhost):
    report = host_stats(cuhost, loop(f'stack_sample stack="{MAIN};log (train.py:31)"'))
    assert idle_shares(report) == {"[not sampled]": 0.75, "log": 0.25}


def test_gpu_time_is_divided_as_that_of_the_launches_with_stacks(cuhost):
    scenario = f"""
stack_sample stack=main
kernel gemm 3ms
launch_stack stack="{MAIN};forward (a.py:1)"
kernel gemm 1ms
launch_stack stack="{MAIN};backward (a.py:2)"
kernel gemm 4ms
kernel "void relu<float>(float*)" 2ms line=a.py:7
"""
    report = host_stats(cuhost, scenario)
    expected = {
        f"{MAIN};forward (a.py:1);gemm": 6 * MS,
        f"{MAIN};backward (a.py:2);gemm": 2 * MS,
        "a.py:7;relu<…>": 2 * MS,
    }
    assert folded(cuhost, "gpu") == expected
    assert {row["stack"]: row["ns"] for row in report.rows("host_stats", "stacks") if row["graph"] == "gpu"} == expected


def fields(message):
    """The fields of a protobuf message, by number."""
    found = {}
    for field in UnknownFieldSet(Empty.FromString(message)):
        found.setdefault(field.field_number, []).append(field.data)
    return found


def test_the_pprof_file_has_the_same_stacks(cuhost):
    host_stats(cuhost, 'stack_sample 100ns stack="main (a.py:9);read [libc.so.6]"')
    profile = fields(gzip.decompress((cuhost.folder / "cpu.pb.gz").read_bytes()))
    texts = [text.decode() for text in profile[6]]
    functions = {function[1][0]: texts[function[2][0]] for function in map(fields, profile[5])}
    lines = {location[1][0]: fields(location[4][0]) for location in map(fields, profile[4])}
    (sample,) = map(fields, profile[2])
    frames = [(functions[lines[location][1][0]], lines[location].get(2)) for location in sample[1][0]]
    assert (frames, list(sample[2][0])) == ([("read", None), ("main", [9])], [100])
    assert [texts[index] for (index,) in fields(profile[1][0]).values()] == ["cpu", "nanoseconds"]


def test_the_table_of_stacks_is_bounded_and_keeps_all_the_time(cuhost):
    report = host_stats(cuhost, 'repeat 5000\n  stack_sample stack="main (a.py:1);f{i} (a.py:2)"\n  wait 10ms')
    assert report.rows("host_stats", "stacks") == [{"graph": "cpu", "stack": "main (a.py:1)", "ns": 50_000 * MS}]
    assert len(folded(cuhost, "cpu")) == 5000


def test_a_recording_without_stacks_is_refused_except_by_explain(cuhost):
    recording = ROOT / "examples/recordings/saxpy.cuhost"
    assert "record with --stacks" in cuhost.run("replay", recording, "--plugin", "host_stats", status=125).stderr
    assert "host_stats" not in cuhost.run("explain", recording).stdout


def test_samples_survive_a_merge_and_an_export(cuhost):
    for name in "ab":
        (cuhost.folder / f"{name}.scenario").write_text(f'stack_sample stack="main ({name}.py:1);[libz.so]"')
    expected = [["main (a.py:1)", "[libz.so]"], ["main (b.py:1)", "[libz.so]"]]
    cuhost.replay("a.scenario", "b.scenario", *dump_options(cuhost.folder, "stack_sample"))
    assert sorted(row["stack"] for row in read_dump(cuhost.folder)["stack_sample"]) == expected
    cuhost.run("export", "a.scenario", "b.scenario", "-o", "out")
    query = f"select stack from '{cuhost.folder}/out/stack_sample/*/*.parquet' order by stack"
    assert [stack for (stack,) in duckdb.sql(query).fetchall()] == expected


def test_a_trace_of_torch_profiler_has_functions_too(cuhost):
    report = cuhost.replay(ROOT / "tests/data/imports/train.pt.trace.json.gz", "--plugin", "host_stats")
    first = report.rows("host_stats", "functions")[0]
    assert first["gpu_idle_ns"] > 0
    assert "train.py:" in first["line"]


def test_one_cause_before_several_calls_is_one_finding_of_explain(cuhost):
    lines = ["repeat 20"]
    for line in (20, 21, 22):
        lines += [
            f"kernel k{line} 2ms line=train.py:{line}",
            "wait 2.1ms",
            f'stack_sample 5ms gil awaited_thread=2 stack="{MAIN};step (train.py:{line})"',
            'stack_sample 5ms thread=2 stack="score (eval.py:8)"',
            "wait 5ms",
        ]
    (cuhost.folder / "run.scenario").write_text("\n  ".join(lines))
    report = json.loads(cuhost.run("explain", "run.scenario", "--format", "json").stdout)
    (warning,) = (finding for finding in report["findings"] if finding["severity"] == "warning")
    assert warning["text"] == "The GPU waits while another thread holds the GIL, in `score` at eval.py:8."
    assert warning["saving_ns"] == pytest.approx(15.3 * MS, rel=0.01)
    assert not (cuhost.folder / "cuhost-output").exists()


@pytest.mark.parametrize(
    ("sample", "text"),
    [
        (
            'stack="load (a.py:3);inflate [libz.so]"',
            "busy outside CUDA, in `load` at a.py:3. Most of that is in `inflate` (libz.so).",
        ),
        (f'stack="{MAIN};save ({PACKAGES}/kit/io.py:5)"', "busy outside CUDA, in `save` under train.py:40."),
        (f'stack="{MAIN}"', "busy outside CUDA, at train.py:40."),
        ('stack="solve [app]"', "busy outside CUDA, in `solve`."),
        ('io stack="load (a.py:3)"', "waits for a file or the network, in `load`"),
        ('run_queue stack="load (a.py:3)"', "has no CPU to run on"),
        ('throttled stack="load (a.py:3)"', "CPU quota"),
    ],
)
def test_a_finding_says_what_the_host_was_doing(cuhost, sample, text):
    assert text in findings(diagnose(cuhost, loop(f"stack_sample 40ms {sample}")), "warning")["host_gap"]["text"]


def test_two_causes_in_one_gap_each_get_their_own_function(cuhost):
    gap = [
        'stack_sample 30ms stack="augment (data.py:7)"',
        "range DataLoader.next 30ms",
        'stack_sample 10ms stack="log (train.py:31)"',
    ]
    warnings = findings(diagnose(cuhost, loop(*gap, gap="10ms")), "warning")
    functions = {code: finding["evidence"]["function"] for code, finding in warnings.items()}
    assert functions == {"slow_dataloader": "augment", "host_gap": "log"}


def test_samples_change_no_saving_and_scattered_ones_name_no_function(cuhost):
    plain = findings(diagnose(cuhost, loop()), "warning")
    assert findings(diagnose(cuhost, loop('stack_sample 40ms stack="f{i} (a.py:3)"')), "warning") == plain
    named = findings(diagnose(cuhost, loop('stack_sample 40ms stack="f (a.py:3)"')), "warning")
    assert named["host_gap"]["saving_ns"] == plain["host_gap"]["saving_ns"]


@pytest.mark.parametrize("recording", sorted((ROOT / "tests/data/stacks").iterdir()), ids=lambda path: path.stem)
def test_explain_names_the_function_and_line_of_a_real_job(cuhost, recording):
    (answer,) = (answer for answer in ANSWERS if answer.name == recording.stem)
    answer.check(json.loads(cuhost.run("explain", recording, "--format", "json", status=None).stdout))
