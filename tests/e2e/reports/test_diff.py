"""`cuhost diff`, on recordings from a real GPU and on scenarios."""

import json

import pytest

CHECK = ["--fail-above", "5%"]
BLUR = "blur(float*, int)"


@pytest.fixture
def pipeline(root):
    """Recordings of examples/regression/pipeline.cu: `before`, `rerun`, `longer` (150 steps) and `slower`."""
    return lambda name: root / f"examples/regression/{name}.cuhost"


def regressed(done):
    changes = [change for table in json.loads(done.stdout)["tables"] for change in table["changes"]]
    return {
        (change["key"] and change["key"]["name"], change["column"]): change["change"]
        for change in changes
        if change["verdict"] == "regressed"
    }


def test_two_real_runs_of_one_program_pass(cuhost, pipeline):
    for before, after in [("before", "rerun"), ("rerun", "before")]:
        done = cuhost.run("diff", pipeline(before), pipeline(after), *CHECK)
        assert done.stdout.endswith("passed: nothing got worse by more than 5%\n")


def test_a_planted_slowdown_fails_and_is_named(cuhost, pipeline):
    done = cuhost.run("diff", pipeline("before"), pipeline("slower"), *CHECK, "--format", "json", status=3)
    assert regressed(done) == pytest.approx({(BLUR, "total_ns"): 0.1, (BLUR, "p50_ns"): 0.1}, abs=0.01)
    assert BLUR in done.stderr


def test_only_a_check_fails_and_only_on_what_got_worse(cuhost, pipeline):
    assert "regressed" in cuhost.run("diff", pipeline("before"), pipeline("slower")).stdout
    assert "improved" in cuhost.run("diff", pipeline("slower"), pipeline("before"), *CHECK).stdout


def test_markdown_goes_to_a_file(cuhost, pipeline):
    output = ["--format", "markdown", "--output", "diff.md"]
    cuhost.run("diff", pipeline("before"), pipeline("slower"), *CHECK, *output, status=3)
    assert f"| `{BLUR}` | `total_ns` |" in (cuhost.folder / "diff.md").read_text()


def test_runs_of_different_lengths_compare_per_step(cuhost, pipeline):
    runs = [pipeline("before"), pipeline("longer"), *CHECK]
    cuhost.run("diff", *runs, "--whole-run", status=3)
    assert "Totals are per step" in " ".join(cuhost.run("diff", *runs).stdout.split())
    assert "Totals are per step" in cuhost.run("diff", *runs, "--step", "step").stdout
    assert "matched no range" in cuhost.run("diff", *runs, "--step", "stpe", status=3).stdout


def test_a_cut_off_recording_fails_a_check(cuhost, pipeline):
    (cuhost.folder / "cut.cuhost").write_bytes(pipeline("rerun").read_bytes()[:-20])
    assert (
        "AFTER: the report is incomplete"
        in cuhost.run("diff", pipeline("before"), "cut.cuhost", *CHECK, status=3).stdout
    )


def test_any_plugin_can_be_compared(cuhost):
    for name, launches in [("before", 10), ("after", 12)]:
        (cuhost.folder / f"{name}.scenario").write_text(
            f"range forward\n  kernel gemm {60 // launches}ms x{launches}\n"
        )
    options = ["--plugin", "nvtx_stats", "--format", "json", *CHECK]
    done = cuhost.run("diff", "before.scenario", "after.scenario", *options, status=3)
    assert regressed(done) == {("forward", "kernels"): 0.2}


def test_a_glob_merges_recordings(cuhost, pipeline):
    for name in ["before", "rerun"]:
        (cuhost.folder / f"rank-{name}.cuhost").write_bytes(pipeline(name).read_bytes())
    runs = [pipeline("before"), "rank-*.cuhost", "--format", "json"]
    assert regressed(cuhost.run("diff", *runs, "--whole-run"))[BLUR, "calls"] == 1
    # One was recorded after the other, so there are twice the steps too.
    assert regressed(cuhost.run("diff", *runs)) == {}


def test_bad_input_is_named_and_nothing_is_overwritten(cuhost, pipeline):
    assert "missing.cuhost" in cuhost.run("diff", pipeline("before"), "missing.cuhost", status=125).stderr
    assert "5%" in cuhost.run("diff", "a", "b", "--fail-above", "0.05", status=2).stderr
    mine = cuhost.folder / "mine.cuhost"
    mine.write_bytes(pipeline("before").read_bytes())
    assert "overwrite" in cuhost.run("diff", mine, mine, "--output", mine, status=125).stderr
    assert mine.read_bytes() == pipeline("before").read_bytes()


def test_untimed_kernels_cannot_be_judged(cuhost):
    for name, big in [("timed", "500ms"), ("untimed", "start=null")]:
        (cuhost.folder / f"{name}.scenario").write_text(f"kernel small 1ms x100\nkernel big {big}\n")
    for runs in [("timed.scenario", "untimed.scenario"), ("untimed.scenario", "timed.scenario")]:
        printed = cuhost.run("diff", *runs, *CHECK, status=3).stdout
        assert "can't be judged" in printed
        assert "improved" not in printed
        assert "regressed" not in printed


def test_a_missing_rank_fails_a_check(cuhost):
    for name, ranks in [("four", 4), ("three", 3)]:
        (cuhost.folder / f"{name}.scenario").write_text(f"process trainer rank={{i}} x{ranks}\n  kernel gemm 1ms\n")
    assert "AFTER lacks rank 3" in cuhost.run("diff", "four.scenario", "three.scenario", *CHECK, status=3).stdout


def compare_scenarios(cuhost, before, after, status):
    for side, scenario in [("before", before), ("after", after)]:
        (cuhost.folder / f"{side}.scenario").write_text(scenario)
    sides = ["before.scenario", "after.scenario"]
    return cuhost.run("diff", *sides, *CHECK, "--format", "json", status=status)


def fused(counter, registers, time):
    return f"kernel triton_red_fused_sum_{counter} {time} registers_per_thread={registers}\n"


@pytest.mark.parametrize(
    ("after", "change"),
    [
        (fused(1, 32, "9ms") + fused(1, 40, "8ms"), 8.0),
        (fused(0, 32, "2ms") + fused(0, 48, "8ms"), 1.0),
        (fused(1, 40, "12ms"), 0.5),
    ],
)
def test_kernels_that_share_a_name_pair_up_after_a_recompilation(cuhost, after, change):
    done = compare_scenarios(cuhost, fused(0, 32, "1ms") + fused(0, 40, "8ms"), after, status=3)
    rows = [size for (name, column), size in regressed(done).items() if name and column == "p50_ns"]
    assert rows == [pytest.approx(change)]


def test_names_past_the_limit_cannot_be_judged(cuhost):
    crowd = "kernel autotune_{i} 1us x8200\n"
    before, after = (f"{crowd}kernel gemm {gemm}ms\nkernel norm {9 - gemm}ms\n" for gemm in (1, 8))
    [problem] = json.loads(compare_scenarios(cuhost, before, after, status=3).stdout)["problems"]
    assert "too many names to keep apart" in problem


def test_numba_kernels_pair_up_though_they_were_compiled_in_another_order(cuhost, root):
    runs = [root / f"tests/data/diff/{name}.cuhost" for name in ["numba_names", "numba_names_swapped"]]
    tables = json.loads(cuhost.run("diff", *runs, "--format", "json").stdout)["tables"]
    pairs = [change for table in tables for change in table["changes"] if change["column"] == "p50_ns"]
    assert [change["key_before"] != change["key"] for change in pairs] == [True, True]

    (kernels,) = json.loads(cuhost.run("diff", *runs, "--whole-run", "--format", "json").stdout)["tables"]
    calls = [change for change in kernels["changes"] if change["column"] == "calls" and change["key"]]
    assert [(change["before"], change["after"]) for change in calls] == [(30, 30), (20, 20)]
    assert all(change["key_before"] != change["key"] for change in calls)
