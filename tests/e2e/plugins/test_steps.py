"""The steps of real programs against what they measured themselves, and `--step` wherever it is taken."""

import json
import shutil
from collections import Counter

import pytest

from support import ROOT
from support.dumps import dump_options, read_dump

JOBS = ROOT / "tests/data/jobs"
CASES = ROOT / "tests/data/steps"
ANSWERS = json.loads((JOBS / "answers.json").read_text())

# These run the same step before the loop that they time.
UNTIMED_STEPS = {"small_model": 3}
COMPILING = {"compiled", "convnet", "jax_mlp"}

TRAINING = """
kernel init
repeat 6
  kernel forward 1ms
  thread 2
    kernel backward 2ms
  sync
kernel save
"""


def main_loop(report):
    return report.rows("step_stats", "steps")[0]


def phases(report):
    return {row["phase"]: row["total_ns"] for row in report.rows("step_stats", "phases")}


@pytest.mark.parametrize("job", [job for job, answer in ANSWERS.items() if answer["steps"]])
def test_a_job_has_the_steps_that_it_measured(cuhost, job):
    answer = ANSWERS[job]
    report = cuhost.replay(JOBS / f"{job}.cuhost", "--plugin", "step_stats")
    found = main_loop(report)
    assert found["steps"] == answer["steps"] + UNTIMED_STEPS.get(job, 0)
    assert found["p50_ns"] / 1e6 == pytest.approx(answer["step_ms"], rel=0.05)
    assert found["steady_steps"] >= 0.85 * found["steps"]
    assert 0 < found["gpu_busy_ns"] <= 1.02 * found["p50_ns"]
    assert ("compilation" in phases(report)) == (job in COMPILING)


def test_a_job_with_no_loop_says_so(cuhost):
    report = cuhost.replay(JOBS / "no_loop.cuhost", "--plugin", "step_stats")
    assert report.rows("step_stats", "steps") == []
    assert [finding["code"] for finding in report.plugin("step_stats")["findings"]] == ["no_steps"]


@pytest.mark.parametrize(("job", "interludes"), [("checkpoint", 4), ("evaluate", 3)])
def test_interludes_count_in_the_mean_and_not_in_the_median(cuhost, job, interludes):
    found = main_loop(cuhost.replay(JOBS / f"{job}.cuhost", "--plugin", "step_stats"))
    assert found["outliers"] == interludes
    assert found["mean_ns"] / 1e6 == pytest.approx(ANSWERS[job]["mean_ms"], rel=0.06)


def test_requests_are_the_loop_around_tokens(cuhost):
    _, outer = cuhost.replay(JOBS / "decode.cuhost", "--plugin", "step_stats").rows("step_stats", "steps")
    assert (outer["loop"], outer["steps"]) == ("outer", ANSWERS["decode"]["requests"]["steps"])


@pytest.mark.parametrize(
    ("case", "steps", "step_ms", "found_by"),
    [
        ("llama", 13, 54, "range optimizer.step"),
        ("llama_padded", 13, 40, "range optimizer.step"),
        ("llama_compiled", 13, 29, "range optimizer.step"),
        # The median of the four calls after the first.
        ("llama_generate", 240, 12.7, "range LlamaForCausalLM"),
        ("lightning_fixed", 24, 50, "range optimizer.step"),
        ("lightning_slow", 24, 195, "range optimizer.step"),
        ("jax_layers", 21, 9.8, "range XlaModule:#hlo_module=jit_train_step"),
        ("overlap_4_streams", 25, 1, "range step"),
        ("overlap_1_stream", 25, 4, "range step"),
    ],
)
def test_a_recording_has_its_known_steps(cuhost, case, steps, step_ms, found_by):
    found = main_loop(cuhost.replay(CASES / f"{case}.cuhost", "--plugin", "step_stats"))
    assert found["steps"] == steps
    assert found["found_by"].startswith(found_by)
    assert found["p50_ns"] / 1e6 == pytest.approx(step_ms, rel=0.05)


def test_a_step_named_by_its_forward_pass_holds_its_backward_pass(cuhost):
    flags = ["--step", "PeftModelForCausalLM", "--skip", "3"]
    report = cuhost.replay(CASES / "llama.cuhost", "--plugin", "diagnose", *flags)
    (time,) = report.rows("diagnose", "time")
    assert time["idle_share"] == pytest.approx(0.10, abs=0.01)
    assert report["run"]["steps"] == 10
    assert any("whole steps were kept" in note for note in report["run"]["notes"])


def test_a_run_and_its_replay_have_the_same_steps(cuhost, standin):
    script = "kernel init; repeat 12 { copy h2d 64; kernel a ns=300000; kernel b ns=200000; sync; sleep 30 }"
    live, replayed = cuhost.folder / "live", cuhost.folder / "replayed"
    kinds = ["step", "kernel", "copy"]
    plugins = ["--plugin", "step_stats"]
    run = standin.trace(cuhost, script, "--record", "run.cuhost", *plugins, *dump_options(live, *kinds))
    replay = cuhost.replay("run.cuhost", *plugins, *dump_options(replayed, *kinds))

    assert main_loop(run)["steps"] == 12
    assert run.plugin("step_stats")["tables"] == replay.plugin("step_stats")["tables"]
    rows = read_dump(live)
    assert rows == read_dump(replayed)
    assert Counter(kernel.get("step") for kernel in rows["kernel"]) == {None: 1} | dict.fromkeys(range(12), 2)


def test_auto_works_live_with_nothing_recorded(cuhost, standin):
    script = "kernel init; repeat 8 { kernel a ns=300000; sync }; kernel save; sync"
    report = standin.trace(cuhost, script, "--step", "auto", "--skip", "2", "--steps", "5")
    assert (report.by_name("kernel_stats", "kernels", "calls"), report["run"]["steps"]) == ({"a": 5}, 5)


def test_steps_are_not_looked_for_unless_somebody_wants_them(cuhost):
    (cuhost.folder / "run.scenario").write_text(TRAINING)
    cuhost.replay("run.scenario", *dump_options(cuhost.folder, "kernel"))
    assert {kernel.get("phase") for kernel in read_dump(cuhost.folder)["kernel"]} == {None}


def test_auto_works_in_replay_diff_and_export(cuhost):
    (cuhost.folder / "short.scenario").write_text(TRAINING)
    (cuhost.folder / "long.scenario").write_text(TRAINING.replace("repeat 6", "repeat 20").replace("init", "init 1s"))
    report = cuhost.replay("short.scenario", "--step", "auto")
    assert report.by_name("kernel_stats", "kernels", "calls") == {"forward": 5, "backward": 5}
    cuhost.run("diff", "short.scenario", "long.scenario", "--step", "auto", "--fail-above", "1%")

    listing = cuhost.run("export", "short.scenario", "--step", "auto", "--output", "job").stdout
    rows = {path: int(count) for count, path in (line.split() for line in listing.splitlines() if " job/" in line)}
    assert (rows["job/kernel"], rows["job/step"]) == (10, 5)


def test_auto_works_in_a_plugins_test(cuhost):
    (cuhost.folder / "run.scenario").write_text(TRAINING)
    shutil.copy(ROOT / "tests/compat/0.1.0/rust/core.wasm", cuhost.folder)
    test = "[tests.steady]\ninputs = ['run.scenario']\nargs = ['--plugin', 'kernel_stats', '--step', 'auto']"
    (cuhost.folder / "plugin.toml").write_text(f"name = 'core'\n{test}")
    cuhost.run("plugin", "test", "--update")
    saved = (cuhost.folder / "tests/steady.expected.json").read_text()
    assert ('"backward"' in saved, '"init"' in saved) == (True, False)
