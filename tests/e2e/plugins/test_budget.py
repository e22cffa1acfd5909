"""The budget plugin fails on a miss, and never passes over what it could not see."""

import pytest

from support import ROOT

MIB = 1 << 20
BUDGET = ["--plugin", "budget", "--opt", "file=budget.toml"]


def codes(report):
    return [finding["code"] for finding in report.plugin("budget")["findings"]]


def results(report):
    return {row["measure"]: row["result"] for row in report.rows("budget", "checks")}


STEPS = """
range step
  kernel "scale(float*)" 1ms
range step
  range inner
    kernel "scale(float*)" 2ms x2
  copy 1MiB
  sync
"""
WITHIN = '[[range]]\nname = "step"\nlaunches = 3\nsyncs = 1\nbytes = "1 MiB"\n[[kernel]]\nname = "scale"\np99 = "2ms"\n'


@pytest.mark.parametrize(
    ("change", "more", "findings"),
    [
        (("\n", "\r\n"), "", []),
        (("launches = 3", "launches = 2"), "", ["over_budget"]),
        (("syncs = 1", "syncs = 0"), "", ["over_budget"]),
        (('"1 MiB"', "1_000_000"), "", ["over_budget"]),
        (("2ms", "1900µs"), "", ["over_budget"]),
        (("scale", "scal"), "", ["no_match"]),
        (("", ""), "loss kernel count=1 cause=full\n", ["incomplete"]),
        (("", ""), 'kernel "scale(float*)" start=null\n', ["incomplete"]),
        (("", ""), "process status=partial\n  kernel other\n", ["incomplete"]),
    ],
)
def test_budget_fails_on_a_miss_a_typo_or_lost_data(cuhost, play, change, more, findings):
    (cuhost.folder / "budget.toml").write_text(WITHIN.replace(*change), encoding="utf-8-sig")
    report = play(STEPS + more, *BUDGET, status=3 if findings else 0)
    assert codes(report) == findings
    assert [row["worst"] for row in report.rows("budget", "checks")][:3] == [3, 1, MIB]


@pytest.mark.parametrize(
    ("glob", "late", "results", "findings"),
    [
        ("gemm*", "kernel gemm_big 50ms x10", {"ok", "over"}, ["over_budget"]),
        ("*", "kernel gemm_big 50ms\nkernel gemm_tiny 1us x200", {"ok", "unknown"}, ["incomplete"]),
        ("*", "kernel gemm_big 1ms", {"ok"}, []),
    ],
)
def test_budget_sees_a_kernel_after_thousands_of_other_names(cuhost, play, glob, late, results, findings):
    (cuhost.folder / "budget.toml").write_text(f'[[kernel]]\nname = "{glob}"\np99 = "1ms"\n')
    scenario = "kernel gemm_small 10us\nkernel autotune_{i} 1us x8200\n" + late
    report = play(scenario, *BUDGET, status=3 if findings else 0)
    assert {row["result"] for row in report.rows("budget", "checks")} == results
    assert codes(report) == findings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[range]]\nname = "step"\nlaunchs = 3\n', "line 3"),
        ('[[range]]\nname = "step"\n', "has no limit"),
        ('[[kernel]]\nname = "k"\np99 = 5\n', "with its unit"),
        ("", "no [[range]] or [[kernel]]"),
    ],
)
def test_a_bad_budget_is_refused(cuhost, text, message):
    (cuhost.folder / "budget.toml").write_text(text)
    assert message in cuhost.run(*BUDGET, "--", "true", status=125).stderr


EVERY_MEASURE = WITHIN.replace("syncs = 1", "syncs = 1\nkernels = 2")


@pytest.mark.parametrize(
    ("more", "hidden"),
    [
        (
            "blind_spot code=device_launch effect=unseen text=Hidden.",
            {"launches", "kernels", "syncs", "bytes", "p99_ns"},
        ),
        ("blind_spot code=tasks effect=ambiguous text=Hidden.", {"launches", "kernels", "syncs", "bytes"}),
        ("blind_spot code=ranges effect=unjoined text=Hidden.", {"kernels", "bytes"}),
        ("kernel other launch=null", {"kernels", "bytes"}),
        ("graph_trace 1ms", {"kernels", "bytes", "p99_ns"}),
        ("blind_spot code=shared_gpu effect=shared text=Slower.", set()),
        ("kernel other start=null", set()),
    ],
)
def test_a_blind_spot_fails_the_checks_in_which_it_could_hide_a_miss(cuhost, play, more, hidden):
    (cuhost.folder / "budget.toml").write_text(EVERY_MEASURE)
    report = play(STEPS + more, *BUDGET, status=3 if hidden else 0)
    assert {measure for measure, result in results(report).items() if result != "ok"} == hidden
    assert codes(report) == (["incomplete"] if hidden else [])


def test_a_missing_rank_does_not_pass(cuhost):
    (cuhost.folder / "budget.toml").write_text('[[kernel]]\nname = "*"\np99 = "1s"\n')
    for rank in range(4):
        (cuhost.folder / f"{rank}.scenario").write_text(f"process rank={rank}\n  kernel gemm\n")
    report = cuhost.replay("0.scenario", "1.scenario", "3.scenario", *BUDGET, status=3)
    assert results(report) == {"p99_ns": "unknown"}


def test_a_kernel_with_no_timed_call_is_unknown(cuhost, play):
    (cuhost.folder / "budget.toml").write_text('[[kernel]]\nname = "*"\np99 = "100ms"\n')
    report = play("kernel small 1ms x100\nkernel big start=null\n", *BUDGET, status=3)
    assert report.by_name("budget", "checks", "result") == {"kernel small": "ok", "kernel big": "unknown"}


@pytest.mark.parametrize(
    ("rule", "view"),
    [
        ('[[range]]\nname = "solve"\nkernels = 5\n', []),
        ('[[kernel]]\nname = "*"\np99 = "100us"\n', ["--step", "solve"]),
    ],
)
def test_the_bodies_of_a_while_node_do_not_pass_unseen(cuhost, rule, view):
    (cuhost.folder / "budget.toml").write_text(rule)
    report = cuhost.replay(ROOT / "tests/data/stats/while_node.cuhost", *view, *BUDGET, status=3)
    assert set(results(report).values()) != {"ok"}


def test_kernels_that_the_gpu_launched_do_not_pass_unseen(cuhost):
    (cuhost.folder / "budget.toml").write_text('[[kernel]]\nname = "*"\np99 = "1s"\n')
    report = cuhost.replay(ROOT / "tests/data/silence/device_launch.cuhost", *BUDGET, status=3)
    assert results(report) == {"p99_ns": "unknown"}


def test_a_range_that_a_graph_captured_is_judged_at_each_replay(cuhost, play):
    (cuhost.folder / "budget.toml").write_text('[[range]]\nname = "attention"\nkernels = 5\n')
    report = play("graph x3\n  range attention\n    kernel softmax x12\n", *BUDGET, status=3)
    assert report.by_name("budget", "checks", "worst") == {"range attention": 12}


def test_a_quick_kernel_does_not_hide_a_slow_one_of_the_same_name(cuhost, play):
    (cuhost.folder / "budget.toml").write_text('[[kernel]]\nname = "mix"\np99 = "1ms"\n')
    scenario = "kernel mix 4us registers_per_thread=22 x500\nkernel mix 2ms registers_per_thread=24\n"
    assert results(play(scenario, *BUDGET, status=3)) == {"p99_ns": "over"}


def test_a_rule_that_matches_nothing_lists_near_names(cuhost, play):
    (cuhost.folder / "budget.toml").write_text(WITHIN.replace('"step"', '"Step"').replace("scale", "scael"))
    findings = play(STEPS, *BUDGET, status=3).plugin("budget")["findings"]
    assert [finding["text"] for finding in findings] == [
        "No range `Step` ran, so its budget can't be checked. Near names: `step`.",
        "No kernel `scael` ran, so its budget can't be checked. Near names: `scale(float*)`.",
    ]
