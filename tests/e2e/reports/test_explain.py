"""`cuhost explain`: one screen, built from plugins. What diagnose finds in each job is tested with that plugin."""

import json
import re
import shlex

import pytest

from support import ROOT

JOBS = ROOT / "tests/data/jobs"
ANSWERS = json.loads((JOBS / "answers.json").read_text())
SCREEN = {"COLUMNS": "120"}
SCREEN_LINES = 42


def explain(cuhost, *arguments, **options):
    return json.loads(cuhost.run("explain", "--format", "json", *arguments, **options).stdout)


@pytest.mark.parametrize("job", ["loader", "lightning_gc", "decode", "solver", "jax_mlp"])
def test_the_answer_fits_a_screen_and_gives_the_step(cuhost, job):
    lines = cuhost.run("explain", JOBS / f"{job}.cuhost", env=SCREEN).stdout.splitlines()
    assert len(lines) <= SCREEN_LINES
    assert all(len(line) <= 120 for line in lines if not line.startswith("Next"))
    step_ms = float(re.match(r"A step takes ([\d.]+) ms", lines[0])[1])
    assert step_ms == pytest.approx(ANSWERS[job]["step_ms"], rel=0.05)


def test_a_finding_has_its_place_its_saving_and_its_change(cuhost):
    text = cuhost.run("explain", JOBS / "checkpoint.cuhost").stdout
    advice = text.split("What to change")[1]
    assert "checkpoint.py:" in advice and "saves: about" in advice and "change: " in advice


def test_the_parts_sum_to_the_step(cuhost):
    text = cuhost.run("explain", JOBS / "lengths.cuhost").stdout
    work, modules, idle = [], [], []
    lists = iter([work, modules, idle])
    for line in text.split("Where the mean step goes")[1].split("\n\n")[0].splitlines()[1:]:
        if not line.startswith(" "):
            shares = next(lists)
        shares.append(float(re.search(r"([\d.]+)%", line)[1]))
    assert work[0] + idle[0] == pytest.approx(100, abs=0.2)
    for whole, *parts in (work, modules, idle):
        assert sum(parts) == pytest.approx(whole, abs=0.4)


def test_a_healthy_program_gets_no_warning_and_no_caveat(cuhost):
    text = cuhost.run("explain", JOBS / "compiled.cuhost").stdout
    assert "Nothing stands out." in text and "compilation" in text
    assert "warning" not in text and "What could not be seen" not in text


def test_a_program_with_no_loop_is_told_so(cuhost):
    text = cuhost.run("explain", JOBS / "no_loop.cuhost").stdout
    assert text.startswith("No steady steps were found.") and "escape" in text


def test_unseen_work_is_not_called_idle(cuhost):
    text = cuhost.run("explain", ROOT / "tests/data/silence/device_launch.cuhost").stdout
    assert "as far as could be seen" in text.splitlines()[0]
    assert "launches kernels from the GPU" in text.split("What could not be seen")[1]


def test_json_ranks_the_findings_of_all_plugins(cuhost):
    (cuhost.folder / "budget.toml").write_text('[[kernel]]\nname = "*"\np99 = "1ns"\n')
    budget = ["--plugin", "budget", "--opt", "file=budget.toml"]
    report = explain(cuhost, JOBS / "loader.cuhost", *budget, status=3)
    assert report["plugins"][0]["name"] == "kernel_stats"

    findings = report["findings"]
    assert len(findings) == sum(len(plugin["findings"]) for plugin in report["plugins"])
    assert set(findings[0]) == {"plugin", "severity", "code", "text", "evidence", "saving_ns"}
    assert (findings[0]["plugin"], findings[0]["severity"]) == ("budget", "error")
    warning = next(finding for finding in findings if finding["severity"] == "warning")
    assert warning["saving_ns"] == max(finding["saving_ns"] or 0 for finding in findings)


@pytest.mark.parametrize("job", ["loader", "heat", "no_loop"])
def test_the_next_command_runs_as_printed(cuhost, job):
    recording = cuhost.folder / "a run's.cuhost"
    recording.write_bytes((JOBS / f"{job}.cuhost").read_bytes())
    program, *arguments = shlex.split(explain(cuhost, recording)["look_deeper"]["command"])
    assert program == "cuhost"
    assert "cuhost: " in cuhost.run(*arguments).stdout


def test_a_live_run_needs_no_flag_and_its_recording_says_the_same(cuhost, standin):
    script = "repeat 12 { kernel _Z4tickv ns=300000; kernel _Z4tockv ns=100000; sync }"
    arguments = ["explain", "--record", "run.cuhost", "-o", "live.json", *standin.arguments(script)]
    cuhost.run(*arguments, env=standin.env)
    live = json.loads((cuhost.folder / "live.json").read_text())
    assert live["run"]["complete"] and live["run"]["notes"] == []
    assert live["plugins"][1]["tables"][0]["rows"][0]["steps"] == 12

    replayed = explain(cuhost, "run.cuhost")
    assert (replayed["plugins"], replayed["findings"]) == (live["plugins"], live["findings"])


def test_a_program_without_cuda_keeps_its_status(cuhost):
    done = cuhost.run("explain", "--", "sh", "-c", "exit 7", status=7)
    assert "No timed GPU work was seen." in done.stderr and "cuhost doctor" in done.stderr


def test_a_recording_of_kernels_alone_is_explained(cuhost, standin):
    standin.trace(
        cuhost, "repeat 8 { kernel a ns=200000; kernel b; sync }", "--record", "k.cuhost", "--collect", "none"
    )
    text = cuhost.run("explain", "k.cuhost").stdout
    assert "A step takes" in text and "--collect" in text


@pytest.mark.parametrize(("name", "opening"), [("a.HTML", "<!doctype"), ("a.md", "## cuhost"), ("a.txt", "A step")])
def test_the_outputs_name_picks_the_format(cuhost, name, opening):
    for _ in ("new", "again"):
        cuhost.run("explain", JOBS / "heat.cuhost", "-o", name)
        text = (cuhost.folder / name).read_text()
        assert text.startswith(opening) and "A step takes" in text


@pytest.mark.parametrize("arguments", [[], ["a.cuhost", "--", "true"], ["a.cuhost", "--pytorch"]])
def test_it_takes_either_files_or_a_command(cuhost, arguments):
    assert "Usage: cuhost explain" in cuhost.run("explain", *arguments, status=2).stderr
