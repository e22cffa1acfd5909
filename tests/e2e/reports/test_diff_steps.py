"""`cuhost diff` judges steady steps: their time first, and then their kernels."""

import json
import random
import subprocess

import pytest

from support import ROOT

STEPS = ROOT / "tests/data/steps"
JOBS = ROOT / "tests/data/jobs"
GATE = ROOT / "tests/data/gate"
CHECK = ["--fail-above", "5%", "--format", "json"]


def check(cuhost, before, after, *options):
    done = cuhost.run("diff", before, after, *CHECK, *options, status=None)
    assert done.returncode in (0, 3), done.stderr
    result = json.loads(done.stdout)
    assert result["failed"] == (done.returncode == 3)
    return result


def check_scenarios(cuhost, before, after, *options):
    (cuhost.folder / "before.scenario").write_text(before)
    (cuhost.folder / "after.scenario").write_text(after)
    return check(cuhost, "before.scenario", "after.scenario", *options)


def rows_with(result, verdict):
    changes = [change for table in result["tables"] for change in table["changes"]]
    return {change["key"]["name"] for change in changes if change["key"] and change["verdict"] == verdict}


def loop(steps=40, gemm="6ms", relu="2ms", host="2ms"):
    return f"range step x{steps}\n  kernel gemm {gemm}\n  kernel relu {relu}\n  sync\n  wait {host}\n"


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("llama", "llama_padded", "improved"),
        ("llama_padded", "llama", "regressed"),
        ("llama", "llama_compiled", "improved"),
        ("lightning_fixed", "lightning_slow", "regressed"),
        ("lightning_slow", "lightning_fixed", "improved"),
        ("overlap_4_streams", "overlap_1_stream", "regressed"),
        ("overlap_1_stream", "overlap_4_streams", "improved"),
    ],
)
def test_real_changes_are_judged_by_the_step(cuhost, before, after, verdict):
    result = check(cuhost, STEPS / f"{before}.cuhost", STEPS / f"{after}.cuhost")
    assert (result["step"]["verdict"], result["problems"]) == (verdict, [])
    assert result["failed"] == (verdict == "regressed")


@pytest.mark.parametrize("job", ["checkpoint", "cupy_blur", "lengths", "loader", "particles", "small_model", "solver"])
def test_a_cure_passes_and_its_removal_fails(cuhost, job):
    runs = [JOBS / f"{job}.cuhost", JOBS / f"{job}_cured.cuhost"]
    assert not check(cuhost, *runs)["failed"]
    assert check(cuhost, *reversed(runs))["step"]["verdict"] == "regressed"


def test_reruns_on_a_noisy_host_pass_though_their_medians_differ(cuhost):
    result = check(cuhost, GATE / "launch_bound_fast.cuhost", GATE / "launch_bound_slow.cuhost")
    median = result["step"]["median"]
    assert median["low"] < 0
    assert 0.1 < median["change"] < median["high"]
    assert not result["failed"]
    assert "may be noise" in result["notes"][0]


def test_more_launches_fail_on_a_noisy_host_even_where_the_step_seems_faster(cuhost):
    result = check(cuhost, GATE / "launch_bound_slow.cuhost", GATE / "launch_bound_more_launches.cuhost")
    assert result["step"]["median"]["change"] < 0
    assert result["failed"]


def test_reruns_pass_though_other_steps_are_their_outliers(cuhost):
    runs = [GATE / "decode_1.cuhost", GATE / "decode_2.cuhost"]
    for result in [check(cuhost, *runs), check(cuhost, *reversed(runs))]:
        assert result["step"]["before"]["outliers"] != result["step"]["after"]["outliers"]
        assert not result["failed"]


def test_one_slow_step_is_an_accident(cuhost):
    assert not check_scenarios(cuhost, loop(), loop(steps=20) + loop(steps=1, gemm="90ms") + loop(steps=19))["failed"]


def test_a_slower_step_fails_though_no_kernel_changed(cuhost):
    for options in [[], ["--step", "auto"], ["--step", "step", "--skip", "3"], ["--plugin", "api_stats"]]:
        result = check_scenarios(cuhost, loop(), loop(host="3ms"), *options)
        assert result["step"]["median"]["change"] == pytest.approx(0.1, abs=0.001)
        assert result["failed"]
    for options in [["--whole-run"], ["--column", "total_ns"]]:
        assert not check_scenarios(cuhost, loop(), loop(host="3ms"), *options)["failed"]


def test_jitter_averages_out(cuhost):
    def jittering(seed, step_us):
        chance = random.Random(seed)
        waits = [round(step_us * chance.uniform(0.85, 1.15)) for _ in range(200)]
        return "".join(f"range step\n  kernel gemm 20us\n  sync\n  wait {wait}us\n" for wait in waits)

    for seed in range(1, 4):
        assert not check_scenarios(cuhost, jittering(0, 5000), jittering(seed, 5000))["failed"]
        assert check_scenarios(cuhost, jittering(0, 5000), jittering(seed, 5500))["failed"]


def test_a_slower_kernel_fails_unless_the_step_got_faster(cuhost):
    hidden = check_scenarios(cuhost, loop(), loop(relu="3ms", host="1ms"))
    assert (hidden["failed"], rows_with(hidden, "regressed")) == (True, {"relu"})

    outweighed = check_scenarios(cuhost, loop(), loop(gemm="3ms", relu="3ms"))
    assert (outweighed["failed"], rows_with(outweighed, "outweighed")) == (False, {"relu"})
    assert "relu" in outweighed["notes"][0]


def test_warm_up_and_length_do_not_count(cuhost):
    before = "kernel tune 10ms\nsync\n" + loop()
    after = "kernel tune 90ms\nkernel compile 50ms\nsync\nwait 2s\n" + loop(steps=150)
    result = check_scenarios(cuhost, before, after)
    assert (result["failed"], rows_with(result, "warm_up")) == (False, {"tune"})
    assert check_scenarios(cuhost, before, after, "--whole-run")["failed"]


def test_a_slower_kernel_after_the_steps_still_fails(cuhost):
    before = loop() + "kernel evaluate 5ms x10\n"
    assert not check_scenarios(cuhost, before, loop() + "kernel evaluate 5ms x14\n")["failed"]
    result = check_scenarios(cuhost, before, loop() + "kernel evaluate 7ms x10\n")
    assert (result["failed"], rows_with(result, "regressed")) == (True, {"evaluate"})


def test_one_slower_rank_fails(cuhost):
    def job(hosts):
        indented = [loop(host=host).replace("\n", "\n  ").rstrip() for host in hosts]
        return "".join(f"process rank={rank}\n  {steps}\n" for rank, steps in enumerate(indented))

    result = check_scenarios(cuhost, job(["2ms"] * 3), job(["2ms", "2ms", "4ms"]))
    assert result["step"]["verdict"] == "regressed"


def test_losing_the_steps_fails_and_gaining_them_does_not(cuhost):
    assert "only BEFORE has steady steps" in check_scenarios(cuhost, loop(), loop(steps=1))["problems"][0]
    # A loop that is a small part of the work is not the main one.
    gained = check_scenarios(cuhost, *[f"kernel small 1ms x100\nkernel big {big}\n" for big in ("500ms", "5ms")])
    assert (gained["failed"], gained["step"], gained["problems"]) == (False, None, [])


def test_without_steps_overlap_counts_once(cuhost):
    one_stream = "kernel left 10ms\nkernel right 10ms\n"
    two_streams = "kernel left 12ms stream=7\nkernel right 12ms stream=9\n"
    result = check_scenarios(cuhost, one_stream, two_streams)
    assert (result["step"], result["failed"], rows_with(result, "overlapped")) == (None, False, {"left", "right"})
    assert check_scenarios(cuhost, two_streams, one_stream)["failed"]


def test_a_pipe_is_read_only_once(cuhost):
    command = '"$0" diff <(cat "$1") <(cat "$2") --fail-above 5%'
    runs = [STEPS / "overlap_4_streams.cuhost", STEPS / "overlap_1_stream.cuhost"]
    done = subprocess.run(["bash", "-c", command, cuhost.path, *runs], env=cuhost.env, capture_output=True, check=False)
    assert (done.returncode, b"step time +2" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("name", "opening"), [("a.html", "<!doctype"), ("a.md", "## cuhost diff"), ("a.json", "{"), ("a.txt", "Before")]
)
def test_the_outputs_name_picks_the_format(cuhost, name, opening):
    runs = [STEPS / "overlap_4_streams.cuhost", STEPS / "overlap_1_stream.cuhost"]
    for _ in ("new", "again"):
        cuhost.run("diff", *runs, "-o", name)
        text = (cuhost.folder / name).read_text()
        assert text.startswith(opening)
        assert "regressed" in text
    cuhost.run("diff", *runs, "-o", name, "--format", "markdown")
    assert (cuhost.folder / name).read_text().startswith("## cuhost diff")
