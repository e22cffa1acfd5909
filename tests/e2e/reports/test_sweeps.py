"""Processes that follow each other on one GPU, as the runs of a sweep do, and other ways to share out steps."""

import json
import shlex

import pytest

from support.binary import Report

WIDE = {"COLUMNS": "400"}


def run(pid, at_ms, steps=40, gemm_us=600, host_us=200, words=""):
    """A process whose step takes `gemm_us` + 200 µs on the GPU, and then `host_us` with the GPU idle."""
    step = f"    kernel gemm {gemm_us}us\n    kernel relu 200us\n    sync\n    wait {host_us}us\n"
    return f"process train pid={pid} {words}\n  wait {at_ms}ms\n  range step x{steps}\n{step}"


ALONE = run(1, 1)
SWEEP = run(1, 1) + run(2, 200) + run(3, 400)
UNEVEN_SWEEP = run(1, 1, steps=20) + run(2, 200, steps=90) + run(3, 400)
RESTART = run(1, 1, steps=60, words="rank=0") + run(2, 200, words="rank=0")
SIDE_BY_SIDE = run(1, 1) + run(2, 1) + run(3, 1)
TURNS = "".join(run(pid, at_ms) for pid, at_ms in [(1, 1), (2, 50), (1, 60), (2, 60), (1, 60), (2, 60)])
SMALL_AND_LARGE = run(1, 1, steps=200) + run(2, 400, gemm_us=4600)


def saved(cuhost, scenario, name="run"):
    (cuhost.folder / f"{name}.scenario").write_text(scenario)
    return f"{name}.scenario"


def explain(cuhost, file, *options):
    done = cuhost.run("explain", file, "--format", "json", *options)
    return Report(done.stdout, done)


def parts(report):
    return {row["part"]: row["step_ns"] for row in report.rows("diagnose", "step_parts")}


def savings(report):
    return {finding["code"]: finding["saving_ns"] for finding in report.plugin("diagnose")["findings"]}


def diff(cuhost, before, after, *options):
    files = [saved(cuhost, before, "before"), saved(cuhost, after, "after")]
    done = cuhost.run("diff", *files, "--fail-above", "5%", "--format", "json", *options, status=None)
    return json.loads(done.stdout)


def verdicts(result):
    return {change["verdict"] for table in result["tables"] for change in table["changes"]}


@pytest.mark.parametrize("scenario", [SWEEP, UNEVEN_SWEEP, RESTART], ids=["sweep", "uneven", "restart"])
def test_each_step_has_the_parts_and_savings_of_one_run(cuhost, scenario):
    alone = explain(cuhost, saved(cuhost, ALONE))
    together = explain(cuhost, saved(cuhost, scenario))
    assert savings(alone) == {"sync_in_loop": pytest.approx(200_000, rel=0.03)}
    assert savings(together) == pytest.approx(savings(alone), rel=0.01)
    assert parts(together) == pytest.approx(parts(alone), rel=0.01)


@pytest.mark.parametrize("options", [[], ["--step", "auto"]], ids=["whole", "steady"])
@pytest.mark.parametrize("gpus", [2, 8, 20])
def test_gpus_that_take_steps_in_turn_count_those_of_the_others(cuhost, gpus, options):
    step = f"  range step device={{i}} x{gpus}\n    kernel gemm 800us\n    sync\n    wait 200us\n"
    report = explain(cuhost, saved(cuhost, f"repeat 60\n{step}"), *options)
    assert sum(parts(report).values()) == pytest.approx(1_000_000, rel=0.01)
    assert parts(report)["matrix product"] == pytest.approx(800_000 / gpus, rel=0.02)


def test_processes_that_take_turns_add_up_their_steps(cuhost):
    assert sum(parts(explain(cuhost, saved(cuhost, TURNS))).values()) == pytest.approx(1_000_000, rel=0.01)


def test_a_live_sweep_has_the_work_of_one_step_in_a_step(cuhost, standin):
    one_run = shlex.join([str(standin.app), "repeat 30 { range step { kernel _Z4tickv ns=800 }; sync }"])
    sweep = ["sh", "-c", f"for run in 1 2 3; do {one_run}; done"]
    report = cuhost.trace("--plugin", "diagnose", "--cupti", standin.cupti, "--", *sweep, env=standin.env)
    assert parts(report)["tick"] == 800


@pytest.mark.parametrize(
    ("scenario", "steps"), [(SWEEP, 117), (RESTART, 98), (SIDE_BY_SIDE, 39)], ids=["sweep", "restart", "side"]
)
def test_steps_add_up_only_where_processes_follow_each_other(cuhost, scenario, steps):
    file = saved(cuhost, scenario)
    assert cuhost.replay(file, "--step", "auto")["run"]["steps"] == steps
    assert cuhost.replay(file, "--step", "step", "--skip", "1")["run"]["steps"] == steps
    phases = cuhost.replay(file, "--plugin", "step_stats").rows("step_stats", "phases")
    assert [row["steps"] for row in phases if row["phase"] == "steady"] == [steps]


def test_ranks_that_were_recorded_apart_still_take_each_step_together(cuhost):
    ranks = run(1, 1, words="rank=0") + run(2, 200, words="rank=1")
    assert cuhost.replay(saved(cuhost, ranks), "--step", "auto")["run"]["steps"] == 39


def test_an_explanation_says_that_it_mixes_different_steps(cuhost):
    file = saved(cuhost, SMALL_AND_LARGE)
    text = cuhost.run("explain", file, env=WIDE).stdout
    headline = "A step takes 1.00 ms to 5.00 ms, depending on the process, and the GPU works for 88% of it."
    assert text.startswith(f"{headline}\n2 processes have steps, and the figures below mix them.")
    assert "saves: about 199 µs a step (12%)" in text
    assert json.loads(cuhost.run("explain", file, "--brief").stdout)["summary"] == headline


def test_a_minor_process_with_a_loop_is_no_part_of_a_mix_or_of_a_verdict(cuhost):
    def with_poller(wait_us):
        return f"{ALONE}process pid=2\n  wait 2ms\n  range step x200\n    kernel poll 1us\n    wait {wait_us}us\n"

    assert cuhost.run("explain", saved(cuhost, with_poller(20))).stdout.startswith("A step takes 1.00 ms, and")
    assert diff(cuhost, with_poller(20), with_poller(40))["step"]["verdict"] == "unchanged"


@pytest.mark.parametrize("options", [[], ["--step", "step", "--skip", "1"]], ids=["found", "named"])
class TestDiff:
    def test_the_lengths_of_a_sweeps_runs_change_nothing(self, cuhost, options):
        for before, after in [(SWEEP, UNEVEN_SWEEP), (UNEVEN_SWEEP, SWEEP)]:
            result = diff(cuhost, before, after, *options)
            assert (result["step"]["verdict"], verdicts(result), result["notes"]) == ("unchanged", {"unchanged"}, [])

    def test_a_longer_run_does_not_hide_more_work_in_each_step(self, cuhost, options):
        heavier = {"gemm_us": 700, "host_us": 100}
        after = run(1, 1, steps=120, **heavier) + run(2, 200, **heavier) + run(3, 400, **heavier)
        changes = diff(cuhost, SWEEP, after, *options)["tables"][0]["changes"]
        (gemm,) = (change for change in changes if (change["key"], change["column"]) == ({"name": "gemm"}, "total_ns"))
        assert (gemm["before"], gemm["after"], gemm["verdict"]) == (600_000, 700_000, "regressed")

    def test_a_slower_step_in_a_later_process_fails(self, cuhost, options):
        result = diff(cuhost, SWEEP, run(1, 1) + run(2, 200, host_us=900) + run(3, 400), *options)
        assert result["failed"]
        assert result["step"]["median"]["change"] == pytest.approx(0.7, abs=0.01)

    def test_the_order_of_different_runs_changes_nothing(self, cuhost, options):
        reordered = run(1, 1, gemm_us=4600) + run(2, 400, steps=200)
        result = diff(cuhost, SMALL_AND_LARGE, reordered, *options)
        assert (result["step"]["verdict"], result["failed"]) == ("unchanged", False)

    def test_more_processes_get_a_note(self, cuhost, options):
        (note,) = diff(cuhost, ALONE, SWEEP, *options)["notes"]
        assert note.startswith("BEFORE has 1 process with steps and AFTER has 3")
